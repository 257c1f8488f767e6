"""The five constants of a replay, fitted on a trace's own stamps or taken from a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf
from statistics import fmean, median
from typing import Literal, NamedTuple

from microbench.features import features_of
from microbench.plan import Plan, Repeat, Wait
from microbench.probes.kernels import spin
from perfmodel.model.costs import Costs
from perfmodel.model.prices import price
from perfmodel.model.terms import CONSTANTS
from perfmodel.programs.script import STALL_S, Script, Step
from perfmodel.simulate.priced import Enqueue, PricedLoop, Sync
from perfmodel.timeline.timeline import Timeline

Origin = Literal["fitted", "shortest", "typical", "model"]

_FEW = 8
_OUTLIER = 10
"""A sample counts as at most so many medians, or one kernel's loading would be spread over every launch."""
_FINEST_S = 1e-6
"""Some profilers round to this, so that a median may be 0."""
_ONE_IN = 50
"""A case that is rarer than this among the samples is an accident, such as a program's first launch."""


class Constants(NamedTuple):
    """Seconds: an enqueue call; from its return to an idle queue's start, which is negative if the command
    starts first; between queued commands; from a command's end to a wait's return; a wait for nothing."""

    enqueue: float
    latency: float
    gap: float
    wake: float
    wait_call: float


@dataclass(frozen=True, slots=True)
class Constant:
    """`samples` counts the calls or commands of the trace that it rests on."""

    name: str
    seconds: float
    origin: Origin
    samples: int = 0


def values(constants: Sequence[Constant]) -> Constants:
    return Constants(**{constant.name: constant.seconds for constant in constants})


def fit_constants(timeline: Timeline, script: Script, until_s: float = inf) -> tuple[Constant, ...]:
    """Only calls and commands that ended by `until_s` are looked at."""
    seen = _Samples(timeline, until_s)
    for steps in script.hosts:
        seen.add(steps)
    is_opencl = any(call.name.startswith("clEnqueue") for call in timeline.calls)

    def constant(name: str, samples: list[float], term: str, most_s: float = inf) -> Constant:
        if len(samples) < _FEW or median(samples) < STALL_S:
            samples = [sample for sample in samples if sample < STALL_S]
        if samples:
            return Constant(name, _mean(samples), "fitted", len(samples))
        typical = CONSTANTS[term]
        return Constant(name, min(most_s, typical.on_cpu if is_opencl else typical.on_gpu), "typical")

    # The first call after a wait may have to wake the driver, which belongs to the latency.
    enqueue = constant("enqueue", seen.further_calls, "launch.enqueue")
    if len(seen.further_calls) * _ONE_IN < len(seen.first_calls) and min(seen.first_calls) < STALL_S:
        enqueue = Constant("enqueue", min(seen.first_calls), "shortest", len(seen.first_calls))
    starts = [(enqueue.seconds if call_s is None else call_s, *rest) for call_s, *rest in seen.starts]
    idle = [start_s for call_s, free_s, start_s in starts if free_s <= call_s]
    latency = constant("latency", idle, "launch.latency")
    if latency.samples:
        latency = replace(latency, seconds=latency.seconds - enqueue.seconds)
    ahead_s = max(0.0, latency.seconds)
    gaps = seen.gaps + [start_s - free_s for call_s, free_s, start_s in starts if free_s > call_s + ahead_s]
    if len(gaps) * _ONE_IN < len(idle):
        gaps = []
    wake = constant("wake", seen.wakes, "sync.wake")
    return (
        enqueue,
        latency,
        constant("gap", gaps, "launch.gap", enqueue.seconds + latency.seconds),
        wake,
        constant("wait_call", seen.idle_waits, "sync.nothing_queued", wake.seconds),
    )


def _mean(samples: list[float]) -> float:
    most_s = _OUTLIER * max(median(samples), _FINEST_S)
    return max(0.0, fmean(min(sample, most_s) for sample in samples))


class _Samples:
    def __init__(self, timeline: Timeline, until_s: float) -> None:
        self.calls, self.commands, self.until_s = timeline.calls, timeline.commands, until_s
        self.first_calls: list[float] = []
        self.further_calls: list[float] = []
        self.starts: list[tuple[float | None, float, float]] = []
        """From a call's start to: its return, unless it blocks; its queue being free; its command's start."""
        self.gaps: list[float] = []
        self.wakes: list[float] = []
        self.idle_waits: list[float] = []

    def add(self, steps: list[Step]) -> None:
        free_s: dict[int, float] = {}
        after_wait, done_s = True, -inf
        for step in steps:
            call = None if step.call is None else self.calls[step.call]
            for job in step.jobs:
                command, ready_s = self.commands[job.place], free_s.get(job.queue, -inf)
                free_s[job.queue] = max(ready_s, command.end_s)
                if command.end_s > self.until_s or job.after:
                    continue
                if call and job is step.jobs[0]:
                    call_s = None if call.blocking else call.seconds
                    self.starts.append((call_s, ready_s - call.start_s, command.start_s - call.start_s))
                elif ready_s > -inf:
                    self.gaps.append(command.start_s - ready_s)
            if call is None or call.end_s > self.until_s:
                continue
            if step.waits:
                done_s = max((self.commands[place].end_s for place in step.awaited), default=done_s)
                if done_s <= call.start_s and not step.enqueues:
                    self.idle_waits.append(call.seconds)
                elif call.start_s < done_s <= self.until_s:
                    self.wakes.append(call.end_s - done_s)
            elif step.jobs and not call.blocking:
                (self.first_calls if after_wait else self.further_calls).append(call.seconds)
            after_wait = bool(step.awaited) or (after_wait and not step.enqueues)


def model_constants(costs: Costs, compute_units: int, script: Script) -> tuple[Constant, ...]:
    """The model's costs for a loop of the script's median kernel, with as many launches between its waits.

    What the model adds to a kernel's own time is left out, since the trace's durations already hold it.
    """
    durations = [job.seconds for job in script.jobs()]
    waits = sum(bool(step.awaited) for step in script.steps())
    spin_s = costs["latency.spin"]
    kernel_s, burst = median(durations), max(1, len(durations) // max(1, waits))
    turn = (Repeat(burst, (spin(round(kernel_s / spin_s)),)), Wait())
    plan = Plan((Repeat(max(1, waits), turn),))
    leaves = list(_leaves(PricedLoop(1, price(features_of(plan), costs))))
    launch = next(leaf for leaf in leaves if isinstance(leaf, Enqueue))
    wait = next(leaf for leaf in leaves if isinstance(leaf, Sync))
    wake_s = max(wait.wake_s, wait.call_s - launch.latency_s - burst * kernel_s)
    found = Constants(launch.host_s, launch.latency_s, launch.gap_s, wake_s, costs["sync.nothing_queued"])
    return tuple(Constant(name, seconds, "model") for name, seconds in found._asdict().items())


def _leaves(loop: PricedLoop) -> Iterator[object]:
    for part in loop.body:
        yield from _leaves(part) if isinstance(part, PricedLoop) else (part,)
