"""Predict when a list of priced commands ends, and what its critical path is made of.

Lists without loops, and timelines, are walked one command at a time. Loops are advanced in closed form.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

from microbench.base.errors import InputError
from perfmodel.simulate.closed_form.machine import solve
from perfmodel.simulate.closed_form.program import ClockProgram
from perfmodel.simulate.closed_form.ticks import CountingTicks, Ticks
from perfmodel.simulate.priced import (
    WAIT_LABEL,
    Enqueue,
    Leaf,
    Priced,
    PricedLoop,
    Simulated,
    Sync,
    check_count,
    checked_seconds,
    slot_name,
)
from perfmodel.timeline.causes import CAUSES, Cause

Moment = tuple[float, Any, str, Cause, float, tuple[tuple[Cause, float], ...]]
"""A time, the Moment that decided it, and the label, cause, seconds and further parts between the two.
A bare tuple, since a trace makes millions."""

START: Moment = (0.0, None, "", "host", 0.0, ())
NEVER: Moment = (-inf, None, "", "host", 0.0, ())


def simulate(commands: Sequence[Priced], queue_depth: int | None, *, breakdown: bool = True) -> Simulated:
    """Run the recurrence of `priced`. The driver pushes back at `queue_depth` commands, or never if None.

    With `breakdown=False` only `seconds` is found, which is quicker.
    """
    _check_depth(queue_depth)
    if not any(isinstance(command, PricedLoop) for command in commands):
        return _walk(commands, queue_depth, breakdown)
    program = ClockProgram(commands, partial(Ticks, breakdown=breakdown))
    return program.ticks.read(solve(program, queue_depth))


def slopes(commands: Sequence[Priced], queue_depth: int | None) -> list[int]:
    """How often the critical path takes each time, in the order of `leaves` and then of `times_of`.

    The end is the sum of these counts times the times, so they are its exact slopes. An object that
    is listed twice has all its counts at its last place.
    """
    _check_depth(queue_depth)
    program = ClockProgram(commands, lambda _, bound_s: CountingTicks(commands, bound_s))
    return program.ticks.counts(solve(program, queue_depth))


class Timed(NamedTuple):
    """When the host was inside a command's call, blocked or not, and when the device ran it.

    A Sync or a HostWork runs on the host, so both of its pairs are the same.
    """

    command: Leaf
    host_start: float
    host_end: float
    start: float
    end: float


def unroll(commands: Iterable[Priced], queue_depth: int | None, limit: int | None) -> Iterator[Timed]:
    """The first `limit` commands in the order that the host issues them, with their times."""
    clocks = _Clocks(queue_depth)
    for command, indices in islice(_issued(commands, ()), limit):
        host_start = clocks.host[0]
        start, end = clocks.step(command, indices)
        yield Timed(command, host_start, clocks.host[0], start, end)


def _walk(commands: Sequence[Priced], queue_depth: int | None, breakdown: bool) -> Simulated:
    """Simulate in time proportional to the number of commands issued."""
    clocks = _Clocks(queue_depth)
    for command, indices in _issued(commands, ()):
        clocks.step(command, indices)
    last = _latest([clocks.host, *clocks.queues.values()])
    return _critical_path(last) if breakdown else Simulated(last[0], {}, {})


def _issued(commands: Iterable[Priced], indices: tuple[int, ...]) -> Iterator[tuple[Leaf, tuple[int, ...]]]:
    for command in commands:
        if not isinstance(command, PricedLoop):
            yield command, indices
        elif _issues_anything(command):
            for index in range(command.count):
                yield from _issued(command.body, (*indices, index))


def _issues_anything(loop: PricedLoop) -> bool:
    check_count(loop)
    return loop.count > 0 and any(
        not isinstance(part, PricedLoop) or _issues_anything(part) for part in loop.body
    )


def _check_depth(queue_depth: int | None) -> None:
    if queue_depth is not None and queue_depth < 1:
        raise InputError(
            f"The queue depth is {queue_depth}. Give 1 or more, or none if the queue never fills."
        )


class _Clocks:
    def __init__(self, queue_depth: int | None) -> None:
        _check_depth(queue_depth)
        self.host = START
        self.engines: dict[int, Moment] = {}
        self.queues: dict[int, Moment] = {}
        self.slots: dict[str, Moment] = {}
        self.queue_depth = queue_depth
        self.in_flight: deque[Moment] = deque(maxlen=queue_depth or 0)

    def step(self, command: Leaf, indices: tuple[int, ...]) -> tuple[float, float]:
        """Issue one command, and give its start and end."""
        seconds = checked_seconds(command)
        host = self.host
        if isinstance(command, Enqueue):
            return self._enqueue(command, indices, seconds)
        if isinstance(command, Sync):
            done = _latest(self.queues.get(queue, NEVER) for queue in command.queues)
            before, cost_s = host, command.call_s
            if done[0] + command.wake_s > host[0] + cost_s:
                before, cost_s = done, command.wake_s
            self.host = (before[0] + cost_s, before, WAIT_LABEL, "sync", cost_s, ())
        else:
            self.host = (host[0] + seconds, host, command.label, command.cause, seconds, ())
        return host[0], self.host[0]

    def _enqueue(self, command: Enqueue, indices: tuple[int, ...], duration_s: float) -> tuple[float, float]:
        host, in_flight = self.host, self.in_flight
        if len(in_flight) == self.queue_depth and in_flight[0][0] > host[0]:
            host = in_flight[0]
        label, cause = command.label, command.cause
        self.host = host = (host[0] + command.host_s, host, label, cause, command.host_s, ())

        ready = self.queues.get(command.queue, NEVER)
        if (other := self.engines.get(command.engine, NEVER))[0] > ready[0]:
            ready = other
        for slot in command.after:
            if (other := self.slots.get(slot_name(slot, indices), NEVER))[0] > ready[0]:
                ready = other
        delay_s, delay_cause = command.gap_s, cause
        if host[0] + command.latency_s > ready[0] + delay_s:
            ready, delay_s, delay_cause = host, command.latency_s, "sync"

        start = ready[0] + delay_s
        end = (start + duration_s, ready, label, delay_cause, delay_s, command.parts)
        self.queues[command.queue] = self.engines[command.engine] = end
        if (signal := command.signal) is not None:
            self.slots[slot_name(signal, indices)] = end
        in_flight.append(end)
        return start, end[0]


def _latest(moments: Iterable[Moment]) -> Moment:
    return max(moments, key=itemgetter(0), default=NEVER)


def _critical_path(last: Moment) -> Simulated:
    by_cause = dict.fromkeys(CAUSES, 0.0)
    by_label: dict[str, float] = defaultdict(float)
    moment = last
    while moment is not START:
        _, moment, label, cause, seconds, parts = moment
        by_cause[cause] += seconds
        for cause, part_s in parts:
            by_cause[cause] += part_s
            seconds += part_s
        by_label[label] += seconds
    return Simulated(last[0], by_cause, {label: seconds for label, seconds in by_label.items() if seconds})
