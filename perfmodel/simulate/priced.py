"""Commands with their prices: what the simulator takes, and what it gives. Times are seconds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from microbench.base.errors import InputError
from microbench.plan import Slot
from perfmodel.timeline.causes import Cause

WAIT_LABEL = "wait for the device"
"""Labels other than kernels' names hold a space, so that no stage can be named like one."""


@dataclass(frozen=True, slots=True)
class Enqueue:
    """A command for the device, with Q the depth at which the driver pushes back:

        host  = max(host, end of the command Q before this one) + host_s
        start = max(host + latency_s, max(engine free, queue free, events in `after`) + gap_s)
        end   = start + sum of `parts`

    Q counts Enqueues on all queues. An engine serves its commands in the order enqueued. An engine, a
    queue or a slot that has had no command holds nothing up.

    `host_s` and `gap_s` are put down to `cause`. `latency_s` goes to "sync", since it shows only when the
    device starts from idle, which is once for each wait. `label` is the kernel or the copy.
    """

    label: str
    cause: Cause
    host_s: float
    latency_s: float
    gap_s: float
    parts: tuple[tuple[Cause, float], ...]
    engine: int = 0
    queue: int = 0
    after: tuple[Slot, ...] = ()
    signal: Slot | None = None


@dataclass(frozen=True, slots=True)
class Sync:
    """`host = max(host + call_s, end of the queues' last commands + wake_s)`, put down to "sync"."""

    queues: tuple[int, ...]
    call_s: float
    wake_s: float


@dataclass(frozen=True, slots=True)
class HostWork:
    """`host = host + seconds`."""

    label: str
    cause: Cause
    seconds: float


@dataclass(frozen=True, slots=True)
class PricedLoop:
    """A Repeat of priced commands. Its index drives the slots inside, as in a Plan."""

    count: int
    body: tuple[Priced, ...]


Leaf = Enqueue | Sync | HostWork
Priced = Leaf | PricedLoop


@dataclass(frozen=True, slots=True)
class Simulated:
    """When the host and the device are both done, and the critical path up to then, split in two ways.

    `breakdown` has every cause, and `by_label` the labels on the path. Each sums to `seconds`, or is empty
    if no breakdown was asked for. While the host is blocked, the path follows the command that it waits
    for. Of several equally long paths, one is taken.
    """

    seconds: float
    breakdown: dict[Cause, float]
    by_label: dict[str, float]


def times_of(command: Leaf) -> tuple[float, ...]:
    if isinstance(command, Enqueue):
        return command.host_s, command.latency_s, command.gap_s, *(part_s for _, part_s in command.parts)
    return (command.call_s, command.wake_s) if isinstance(command, Sync) else (command.seconds,)


def leaves(commands: Sequence[Priced]) -> Iterator[Leaf]:
    """Each command as written, so a loop's only once."""
    for command in commands:
        yield from leaves(command.body) if isinstance(command, PricedLoop) else (command,)


def all_times(commands: Sequence[Priced]) -> list[float]:
    return [seconds for leaf in leaves(commands) for seconds in times_of(leaf)]


def checked_seconds(command: Leaf) -> float:
    """How long a command itself runs, once all of its costs are known to be usable. A Sync gives 0."""
    seconds = 0.0
    if isinstance(command, Enqueue):
        usable = 0 <= command.host_s < inf and 0 <= command.latency_s < inf and 0 <= command.gap_s < inf
        for _, part_s in command.parts:
            usable = usable and part_s >= 0
            seconds += part_s
    elif isinstance(command, Sync):
        usable = 0 <= command.call_s < inf and 0 <= command.wake_s < inf
    else:
        seconds = command.seconds
        usable = seconds >= 0
    if not (usable and seconds < inf):
        raise InputError(f"{command}: a cost is negative or not finite. Check the model or trace behind it.")
    return seconds


def slot_name(slot: Slot, indices: tuple[int, ...]) -> str:
    """What `slot` picks under these loop indices. A ring with no lead also turns backwards past 0."""
    index = slot.index.at(indices) if any(indices) else slot.index.base
    rotating = len(slot.items) - slot.lead
    if rotating > 0 and not slot.lead:
        return slot.items[index % rotating]
    if index < 0 or (rotating <= 0 and index >= len(slot.items)):
        raise InputError(f"{slot} has no item {index}. Check its index against the loops around it.")
    return slot.pick(index)


def check_count(loop: PricedLoop) -> None:
    if loop.count < 0:
        raise InputError(f"A loop has the count {loop.count}. Give a count of 0 or more.")
