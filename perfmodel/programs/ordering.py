"""What the host's waits do in a lifted trace: which commands each is for, and which queues it orders."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from microbench.plan import DeviceTime, Slot, TracedCall


class Ordering(NamedTuple):
    """Only the step at `wait` keeps one command behind another queue's. They are counted as enqueued."""

    wait: int
    earlier: int
    later: int


def awaited(steps: Sequence[TracedCall]) -> Iterator[list[tuple[int, DeviceTime]]]:
    """For each step, the commands that it is the first to wait for, each with its number."""
    pending: dict[int, deque[tuple[int, DeviceTime]]] = defaultdict(deque)
    signals: dict[Slot, tuple[int, int]] = {}
    count = 0
    for step in steps:
        for command in step.commands:
            pending[command.queue].append((count, command))
            if command.signal:
                signals[command.signal] = command.queue, count
            count += 1
        done = [one for queue in step.queues for one in pending.pop(queue, ())]
        for queue, last in (signals[event] for event in step.events if event in signals):
            while pending[queue] and pending[queue][0][0] <= last:
                done.append(pending[queue].popleft())
        yield done


def orderings(steps: Sequence[TracedCall]) -> Iterator[Ordering]:
    """A command follows another if one writes what the other uses, or if either's buffers are not known."""
    if len({command.queue for step in steps for command in step.commands}) < 2:
        return
    touches, count = _Touches(), 0
    waits: dict[int, tuple[int, int]] = {}
    """Each queue's latest wait, and the last command that it was for."""
    behind: dict[int, dict[int, int]] = defaultdict(dict)
    """The last command of each other queue that a queue is known to be behind."""
    signals: dict[Slot, tuple[int, int]] = {}
    for place, (step, done) in enumerate(zip(steps, awaited(steps), strict=True)):
        for command in step.commands:
            known = behind[command.queue]
            for queue, number in (signals[event] for event in command.after if event in signals):
                known[queue] = max(number, known.get(queue, -1))
            for queue, number in touches.add(command, count).items():
                wait, last = waits.get(queue, (-1, -1))
                if queue != command.queue and (earlier := min(number, last)) > known.get(queue, -1):
                    known[queue] = earlier
                    yield Ordering(wait, earlier, count)
            if command.signal:
                signals[command.signal] = command.queue, count
            count += 1
        waits.update((command.queue, (place, number)) for number, command in done)


class _Touches:
    """The last command of each queue to read and to write each buffer, and the bounds of all such uses."""

    def __init__(self) -> None:
        self._last: dict[int, int] = {}
        self._unknown: dict[int, int] = {}
        self._buffers: dict[int, dict[tuple[int, bool], tuple[int, int, int]]] = defaultdict(dict)

    def add(self, command: DeviceTime, number: int) -> dict[int, int]:
        """Gives the last command of each queue that this one must follow."""
        found = dict(self._last if command.uses is None else self._unknown)
        self._last[command.queue] = number
        if command.uses is None:
            self._unknown[command.queue] = number
        for buffer, offset, nbytes, _, writes, _ in command.uses or ():
            seen, end = self._buffers[buffer], offset + nbytes
            for (queue, wrote), (last, low, high) in seen.items():
                if (wrote or writes) and low < end and offset < high:
                    found[queue] = max(last, found.get(queue, -1))
            _, low, high = seen.get((command.queue, writes), (number, offset, end))
            seen[command.queue, writes] = number, min(low, offset), max(high, end)
        return found
