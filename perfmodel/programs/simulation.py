"""Attaches a machine's costs to a trace's script, and runs it through the simulator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import inf
from operator import attrgetter
from typing import NamedTuple

from microbench.plan import Ring, Slot
from perfmodel.programs.constants import Constants, fit_constants, values
from perfmodel.programs.script import Job, Script, Step
from perfmodel.simulate.priced import WAIT_LABEL, Enqueue, HostWork, Leaf, Sync
from perfmodel.simulate.simulator import Timed, simulate, unroll
from perfmodel.timeline.causes import Cause
from perfmodel.timeline.timeline import Call, DeviceCommand, Timeline

_EVENTS = -1
"""A queue of empty commands, each of which stands for the events that one wait is for."""
_HOST_LABEL = "the host's own work"


@dataclass(frozen=True, slots=True)
class Machine:
    """`job_s` gives a job's duration on this machine."""

    constants: Constants
    job_s: Callable[[Job], float] = attrgetter("seconds")
    host_speed: float = 1.0
    queue_depth: int | None = None


class HeldOut(NamedTuple):
    """The span of the commands that the fit did not see."""

    predicted_s: float
    measured_s: float

    @property
    def error(self) -> float:
        return abs(self.predicted_s / self.measured_s - 1)


class Replayed:
    """A script on a machine. Each host has a simulation of its own, and the last to finish decides."""

    def __init__(self, script: Script, machine: Machine) -> None:
        self.machine, self.tail_s = machine, script.tail_s / machine.host_speed
        self._hosts = [_Costed(steps, script.backlog_s, machine) for steps in script.hosts]

    def breakdown(self) -> dict[str, float]:
        results = (simulate(host.leaves, self.machine.queue_depth) for host in self._hosts)
        parts = {str(cause): s for cause, s in max(results, key=attrgetter("seconds")).breakdown.items()}
        return parts | {"host": parts["host"] + self.tail_s}

    def device_span(self, first_place: int = 0) -> float:
        """Of the jobs from this place on."""
        start_s, end_s = inf, 0.0
        for host in self._hosts:
            for owner, timed in self._timed(host):
                if type(owner) is Job and owner.place >= first_place:
                    start_s, end_s = min(start_s, timed.start), max(end_s, timed.end)
        return max(0.0, end_s - start_s)

    def timeline(self, trace: Timeline) -> Timeline:
        """The calls that enqueue or wait, and the commands, at their simulated times."""
        calls: list[Call] = []
        commands: list[DeviceCommand] = []
        for host in self._hosts:
            step: Step | None = None
            for owner, timed in self._timed(host):
                if isinstance(owner, Step):
                    step = owner
                    if step.call is not None:
                        at_s = timed.host_end
                        calls.append(replace(trace.calls[step.call], start_s=at_s, end_s=at_s, awaits=None))
                    continue
                call = None if step is None or step.call is None else len(calls) - 1
                if call is not None and getattr(timed.command, "label", "") != _HOST_LABEL:
                    calls[call] = replace(calls[call], end_s=timed.host_end)
                if owner is not None:
                    command = replace(trace.commands[owner.place], name=owner.name, call=call)
                    commands.append(replace(command, start_s=timed.start, end_s=timed.end))
        order = sorted(range(len(calls)), key=lambda place: calls[place].start_s)
        moved = {old: new for new, old in enumerate(order)}
        commands.sort(key=attrgetter("start_s"))
        end_s = max(span.end_s for spans in (calls, commands) for span in spans)
        return Timeline(
            tuple(calls[place] for place in order),
            tuple(c if c.call is None else replace(c, call=moved[c.call]) for c in commands),
            end_s + self.tail_s,
        )

    def _timed(self, host: _Costed) -> Iterator[tuple[Step | Job | None, Timed]]:
        return zip(host.owners, unroll(host.leaves, self.machine.queue_depth, len(host.leaves)), strict=True)


class _Costed:
    """The simulator's commands. `owners` has each Step beside its gap, and each Job beside its Enqueue."""

    def __init__(self, steps: list[Step], backlog_s: dict[int, float], machine: Machine) -> None:
        self.leaves: list[Leaf] = []
        self.owners: list[Step | Job | None] = []
        self.machine, self.backlog_s = machine, dict(backlog_s)
        self.last: dict[int, int] = {}
        """The queue of each job that is now the last on one."""
        self.last_on: dict[int, int] = {}
        self.queued_at: dict[int, int] = {}
        for step in steps:
            self._add_step(step)

    def _add(self, leaf: Leaf, owner: Step | Job | None = None) -> None:
        self.leaves.append(leaf)
        self.owners.append(owner)

    def _add_step(self, step: Step) -> None:
        constants, speed = self.machine.constants, self.machine.host_speed
        if step.allocating_s:
            self._add(HostWork(_HOST_LABEL, "allocation", step.allocating_s / speed))
        self._add(HostWork(_HOST_LABEL, "host", max(0.0, step.gap_s - step.allocating_s) / speed), step)
        call_s = constants.enqueue if step.enqueues else 0.0
        # A command may start before its call returns. The call is then cut in two at that moment.
        before_s = max(0.0, call_s + min(0.0, constants.latency)) if step.jobs else 0.0
        for job in step.jobs:
            self._add_job(job, before_s if job is step.jobs[0] else 0.0)
        if call_s > before_s:
            self._add(HostWork("enqueue", "launch", call_s - before_s))
        if step.waits:
            self._add_wait(step)

    def _add_job(self, job: Job, host_s: float) -> None:
        constants, queue = self.machine.constants, job.queue
        cause: Cause = "transfer" if job.kind in ("copy", "map") else "launch"
        parts: tuple[tuple[Cause, float], ...] = (
            ("compute" if cause == "launch" else cause, self.machine.job_s(job)),
        )
        latency_s = self.backlog_s.pop(queue, max(0.0, constants.latency))
        after = self._slots(job.after) if job.after else ()
        self.last.pop(self.last_on.get(queue, -1), None)
        self.last[job.place], self.last_on[queue], self.queued_at[job.place] = (
            queue,
            job.place,
            len(self.leaves),
        )
        self._add(Enqueue(job.name, cause, host_s, latency_s, constants.gap, parts, queue, queue, after), job)

    def _add_wait(self, step: Step) -> None:
        constants = self.machine.constants
        queues = tuple(self.last[place] for place in step.awaited if place in self.last)
        if earlier := tuple(place for place in step.awaited if place not in self.last):
            self._add(Enqueue(WAIT_LABEL, "sync", 0, 0, 0, (), _EVENTS, _EVENTS, self._slots(earlier)))
            queues = (*queues, _EVENTS)
        self._add(Sync(queues, 0.0 if step.enqueues else constants.wait_call, constants.wake))

    def _slots(self, places: tuple[int, ...]) -> tuple[Slot, ...]:
        """Has each of these jobs, which are already enqueued, leave its event in a slot."""
        slots = tuple(Ring((str(place),)) for place in places)
        for place, slot in zip(places, slots, strict=True):
            if isinstance(leaf := self.leaves[self.queued_at[place]], Enqueue):
                self.leaves[self.queued_at[place]] = replace(leaf, signal=slot)
        return slots


def held_out(timeline: Timeline, script: Script, first: int | None = None) -> HeldOut | None:
    """Fit on what ended before the command at `first` began, and replay the span from that command on.

    By default that is the first quarter of the commands. None if there is too little to tell by.
    """
    first = len(timeline.commands) // 4 if first is None else first
    rest = timeline.commands[first:]
    if not first or not rest or (measured_s := max(c.end_s for c in rest) - rest[0].start_s) <= 0:
        return None
    constants = values(fit_constants(timeline, script, rest[0].start_s))
    return HeldOut(Replayed(script, Machine(constants)).device_span(first), measured_s)
