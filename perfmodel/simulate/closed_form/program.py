"""Turn priced commands into operations on a list of clocks, with every slot resolved to its place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from operator import itemgetter
from typing import Generic, TypeVar

from microbench.plan import Slot
from perfmodel.simulate.closed_form import rotation
from perfmodel.simulate.closed_form.rotation import Indices
from perfmodel.simulate.closed_form.ticks import Ticks
from perfmodel.simulate.priced import (
    WAIT_LABEL,
    Enqueue,
    Priced,
    PricedLoop,
    Sync,
    check_count,
    checked_seconds,
    slot_name,
)
from perfmodel.timeline.causes import Cause

HOST = 0
Layout = TypeVar("Layout", bound=Ticks)

Issue = tuple[int, int, int, int, tuple[int, ...], tuple[int, ...]]
"""An Enqueue: the host's cost, the ticks to its end from the host and from the device being ready, its
queue's clock, and the other clocks that it reads and writes. A bare tuple, since that unpacks fastest."""


@dataclass(slots=True)
class Block:
    """The host moves on by `call`, and to `wake` after each of the `queues`."""

    call: int
    wake: int = 0
    queues: Sequence[int] = ()


@dataclass(slots=True)
class Rename:
    """Slots swap clocks, so that one body serves every iteration of a loop whose pages rotate."""

    reorder: Callable[[list[int]], Sequence[int]]


@dataclass(slots=True, eq=False)
class Repeated:
    count: int
    body: list[ClockOp]
    enqueues: int
    """In one pass of the body."""
    waits: bool


ClockOp = Issue | Block | Rename | Repeated


@dataclass(slots=True)
class _Summary:
    """Of one pass through a list of commands."""

    enqueues: int = 0
    bound_s: float = 0.0
    waits: bool = False
    slots: dict[int, Slot] = field(default_factory=dict)


class ClockProgram(Generic[Layout]):
    """`ops` act on `size` clocks: the host's, then those of the queues, the engines and the slots."""

    def __init__(
        self, commands: Sequence[Priced], layout: Callable[[Mapping[str, Cause], float], Layout]
    ) -> None:
        """`layout` makes the numbers, from the commands' labels and a bound on their time."""
        self._summaries: dict[int, _Summary] = {}
        self._labels: dict[str, Cause] = {WAIT_LABEL: "sync"}
        self._queues_of_engine: dict[int, set[int]] = defaultdict(set)
        self.least_host_s = inf
        whole = self._survey(commands)
        self.enqueues = whole.enqueues
        self.ticks = layout(self._labels, whole.bound_s)

        queues = sorted(set[int]().union(*self._queues_of_engine.values()))
        # An engine that serves one queue is never busy later than that queue, and needs no clock.
        engines = [engine for engine, served in self._queues_of_engine.items() if len(served) > 1]
        names = dict.fromkeys(name for slot in whole.slots.values() for name in slot.items)
        self.queues = {queue: n for n, queue in enumerate(queues, 1)}
        self._engines: dict[int, tuple[int, ...]] = {
            engine: (n,) for n, engine in enumerate(engines, 1 + len(queues))
        }
        self._slots = {name: n for n, name in enumerate(names, 1 + len(queues) + len(engines))}
        self.size = 1 + len(queues) + len(engines) + len(names)

        self.reach = 0
        """A clock that is this far behind the host's can hold nothing up."""
        self._loops: dict[tuple[int, ...], list[ClockOp]] = {}
        self.ops = self._translate(commands, ())

    def _survey(self, commands: Sequence[Priced]) -> _Summary:
        if (known := self._summaries.get(id(commands))) is not None:
            return known
        summary = self._summaries[id(commands)] = _Summary()
        slots = summary.slots
        for command in commands:
            if isinstance(command, Enqueue):
                summary.enqueues += 1
                summary.bound_s += (
                    checked_seconds(command) + command.host_s + command.latency_s + command.gap_s
                )
                self._labels.setdefault(command.label, command.cause)
                self._queues_of_engine[command.engine].add(command.queue)
                if command.host_s < self.least_host_s:
                    self.least_host_s = command.host_s
                for slot in command.after:
                    slots[id(slot)] = slot
                if command.signal is not None:
                    slots[id(command.signal)] = command.signal
            elif isinstance(command, PricedLoop):
                check_count(command)
                if command.count:
                    inner = self._survey(command.body)
                    summary.enqueues += command.count * inner.enqueues
                    summary.bound_s += command.count * inner.bound_s
                    summary.waits |= inner.waits
                    slots.update(inner.slots)
            elif isinstance(command, Sync):
                summary.bound_s += checked_seconds(command) + command.call_s + command.wake_s
                summary.waits = True
            else:
                summary.bound_s += checked_seconds(command)
                self._labels.setdefault(command.label, command.cause)
        return summary

    def _translate(self, commands: Sequence[Priced], indices: Indices) -> list[ClockOp]:
        ops: list[ClockOp] = []
        for command in commands:
            if isinstance(command, Enqueue):
                ops.append(self._issue(command, indices))
            elif isinstance(command, PricedLoop):
                ops += self._loop(command, indices) if command.count else []
            elif isinstance(command, Sync):
                call, wake = self.ticks.costs(command)
                self.reach = max(self.reach, wake - call)
                ops.append(Block(call, wake, [self.queues[q] for q in command.queues if q in self.queues]))
            else:
                ops.append(Block(self.ticks.costs(command)[0]))
        return ops

    def _issue(self, command: Enqueue, indices: Indices) -> Issue:
        host, latency, gap, *parts = self.ticks.costs(command)
        self.reach = max(self.reach, gap - latency - host)
        duration = sum(parts)
        reads = writes = self._engines.get(command.engine, ())
        for slot in command.after:
            reads += (self._slots[slot_name(slot, indices)],)
        if command.signal is not None:
            writes += (self._slots[slot_name(command.signal, indices)],)
        return host, latency + duration, gap + duration, self.queues[command.queue], reads, writes

    def _loop(self, loop: PricedLoop, indices: Indices) -> list[ClockOp]:
        slots = self._summaries[id(loop.body)].slots.values()
        positions = [rotation.position(slot, indices) for slot in slots] if any(indices) else []
        key = (id(loop.body), loop.count, len(indices), *positions)
        if key not in self._loops:
            regular = rotation.regular_range(slots, indices, loop.count)
            self._loops[key] = [
                *self._unrolled(loop, indices, range(regular.start)),
                *self._regular(loop, indices, regular.start, regular.stop - regular.start),
                *self._unrolled(loop, indices, range(regular.stop, loop.count)),
            ]
        return self._loops[key]

    def _regular(self, loop: PricedLoop, indices: Indices, first: int, count: int) -> list[ClockOp]:
        if count < 2:
            return self._unrolled(loop, indices, range(first, first + count))
        summary = self._summaries[id(loop.body)]
        slots = summary.slots.values()
        successors = rotation.renaming(slots, indices)
        if successors is not None:
            body = self._translate(loop.body, (*indices, first)) + self._rename(successors)
            undo = self._rename(rotation.undoing(successors, count))
            return [Repeated(count, body, summary.enqueues, summary.waits), *undo]
        period = rotation.period(slots, indices)
        rest = self._unrolled(loop, indices, range(first, first + count % period))
        if count < period:
            return rest
        body = self._unrolled(loop, indices, range(first, first + period))
        return [Repeated(count // period, body, period * summary.enqueues, summary.waits), *rest]

    def _unrolled(self, loop: PricedLoop, indices: Indices, iterations: range) -> list[ClockOp]:
        return [op for index in iterations for op in self._translate(loop.body, (*indices, index))]

    def _rename(self, sources: dict[str, str]) -> list[ClockOp]:
        if not sources:
            return []
        order = list(range(self.size))
        for name, source in sources.items():
            order[self._slots[name]] = self._slots[source]
        return [Rename(itemgetter(*order))]
