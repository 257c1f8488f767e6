"""Times jobs in shuffled rounds, in one worker process after another, inside a budget of wall time."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from microbench.base.errors import InputError
from microbench.base.files import StrPath
from microbench.features import features_of
from microbench.job import Device, DeviceSession, Job
from microbench.machine import Load, device_lock
from microbench.measure.orders import Ready
from microbench.measure.startup import time_startups
from microbench.measure.supervisor import Bench, Entry, Journal, OutOfTime
from microbench.measure.timetable import Demand, affordable_processes, shuffled_rounds, visit_counts
from microbench.measure.worker_handle import IDLE_S, pickled
from microbench.opencl.checks import left_pageable
from microbench.opencl.devices import Listed
from microbench.opencl.environment import prepare_environment
from microbench.plan import Plan
from microbench.probes.pace import waking
from microbench.samples.fingerprint import kernels_hash, take_fingerprint
from microbench.samples.records import CaseSamples, Fingerprint, Measurements, ProbeSamples, Sweep
from microbench.samples.writing import SampleWriter

_PROBE_WEIGHT = 0.35
PROCESSES = 4
_VISITS_PER_S = 250  # of the budget; more would only make the file large
_PROGRESS_EVERY_S = 0.2
_USUAL_COMMANDS, _COMMAND_BYTES = 200, 50_000


@dataclass(frozen=True, slots=True)
class Progress:
    """`elapsed_s` passes `budget_s` if the first round does, which ends when `jobs_done` reaches `jobs`."""

    elapsed_s: float
    budget_s: float
    rounds: int
    samples: int
    jobs_done: int
    jobs: int


@dataclass(frozen=True, slots=True)
class Guidance:
    """How to go on: with a new budget, which may be spent already, and `weights` for probes by label."""

    budget_s: float
    weights: Mapping[str, float]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `measure`, with what had been finished."""

    def __init__(self, measurements: Measurements) -> None:
        super().__init__()
        self.measurements = measurements


def measure(
    jobs: Sequence[Job],
    device: Listed | Device,
    *,
    budget_s: float,
    seed: int = 0,
    processes: int = PROCESSES,
    min_rounds: int = 1,
    max_rounds: int | None = None,
    memory_bytes: int | None = None,
    timeout_s: float = IDLE_S,
    output: StrPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    context: Mapping[str, int | float | str] | None = None,
    startup: bool = False,
    review: Callable[[Sweep], Guidance | None] | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_warning: Callable[[str], None] | None = None,
) -> Measurements:
    """Time `jobs`, appending the probes' samples to `output`. The result holds this call's samples only.

    The budget covers set-up and compiling, but not a wait for another measurement of the device. Every
    job is visited `min_rounds` times, even past the budget; with 0 the budget is kept whatever is left out.
    A job that is too big for the device or for `memory_bytes` of the host's, fails, or is silent for
    `timeout_s` is dropped with a warning. With `startup`, an OpenCL runtime's start and builds are timed too.

    `review` gets the samples so far, in a thread, while each later process is getting ready.
    The other callbacks run in this thread while the worker is idle: draw from them, never from your own.
    """
    _check_limits(budget_s, processes, min_rounds, max_rounds)
    check_jobs(jobs)
    index = device.index if isinstance(device, Listed) else None
    device = openable(device)
    fingerprint = take_fingerprint(device.info, context or {})
    journal = Journal(on_warning)
    random = Random(seed)
    # The fit pools its probes, whereas a case has only its own visits.
    probe_weight = 1.0 if all(job.probe for job in jobs) else _PROBE_WEIGHT
    entries = [
        Entry(job, Demand(random.random(), weight=job.weight * (probe_weight if job.probe else 1)))
        for job in jobs
    ]
    with ExitStack() as stack:
        earlier: Mapping[str, int] = {}
        if output is not None:
            probes = [_probe_samples(entry) for entry in entries if entry.job.probe]
            journal.writer = SampleWriter(output, fingerprint, probes, resume=resume, overwrite=overwrite)
            stack.callback(journal.writer.close)
            earlier = journal.writer.earlier_visits
            for warning in journal.writer.warnings:
                journal.warn(warning)
        for warning in dict.fromkeys(own for job in jobs for own in left_pageable(job.plan, device.info)):
            journal.warn(warning)
        stack.enter_context(device_lock(device.info, journal.warn, device.identity))
        bench = Bench(entries, device, memory_bytes, timeout_s, journal, math.inf if min_rounds else budget_s)
        stack.callback(bench.stop_worker)
        if on_progress:
            journal.progressed = _reporter(bench, budget_s, on_progress)
        if max_rounds is None:
            max_rounds = max(1, min_rounds, math.ceil(_VISITS_PER_S * budget_s / len(jobs)))
        rounds = Rounds(bench, budget_s, min_rounds, max_rounds, random, journal.warn)
        if review:
            rounds.review = lambda: partial(review, _measurements(bench, fingerprint, journal).sweep)
        try:
            if startup and index is not None:
                bench.precompile()  # first, since its share of the budget is counted from the beginning
                journal.started(time_startups(index, journal.warn))
            with suppress(OutOfTime):
                rounds.run(processes, earlier)
        except KeyboardInterrupt:
            raise Interrupted(_measurements(bench, fingerprint, journal)) from None
        return _measurements(bench, fingerprint, journal)


def check_budget(budget_s: float) -> None:
    if not 0 <= budget_s < math.inf:
        raise InputError(f"The budget is {budget_s} s. Give a finite number of seconds, 0 or more.")


def _check_limits(budget_s: float, processes: int, min_rounds: int, max_rounds: int | None) -> None:
    check_budget(budget_s)
    if processes < 1 or min_rounds < 0:
        raise InputError(f"Cannot measure {min_rounds} rounds in {processes} processes. Give at least 1.")
    if max_rounds is not None and max_rounds < min_rounds:
        raise InputError(f"max_rounds is {max_rounds}, which is below min_rounds. Give {min_rounds} or more.")


def check_jobs(jobs: Sequence[Job]) -> None:
    if not jobs:
        raise InputError("There is nothing to measure. Choose at least one probe or pipeline.")
    for label, count in Counter(job.label for job in jobs if job.probe).items():
        if count > 1:
            raise InputError(f"The probe {label} is listed {count} times. Give each value of an axis once.")
    for job in jobs:
        pickled((job.data, job.check, job.routine), f"The data or the check of {job.label}")


def _reporter(bench: Bench, budget_s: float, on_progress: Callable[[Progress], None]) -> Callable[[], None]:
    last_s = -math.inf

    def report() -> None:
        nonlocal last_s
        if time.monotonic() - last_s >= _PROGRESS_EVERY_S:
            samples = sum(len(entry.visits) for entry in bench.entries)
            done = sum(bool(entry.visits or not entry.live) for entry in bench.entries)
            on_progress(Progress(bench.elapsed_s, budget_s, bench.rounds, samples, done, len(bench.entries)))
            last_s = time.monotonic()

    return report


def _probe_samples(entry: Entry) -> ProbeSamples:
    job = entry.job
    if entry.described is None:
        features = features_of(job.plan) if job.generated else None
        entry.described = ProbeSamples(job.name, dict(job.axes), features, (), kernels_hash(job.plan))
    return replace(entry.described, visits=tuple(entry.visits))


def _case_samples(entry: Entry) -> CaseSamples:
    job, ready = entry.job, entry.ready or Ready(0.0)
    return CaseSamples(job.name, job.axes, tuple(entry.visits), ready.compile_s, ready.checked, entry.failure)


def _measurements(bench: Bench, fingerprint: Fingerprint, journal: Journal) -> Measurements:
    probes = tuple(_probe_samples(entry) for entry in bench.entries if entry.job.probe and entry.visits)
    return Measurements(
        sweep=Sweep(fingerprint, probes, tuple(journal.failures), startups=journal.startups),
        cases=tuple(_case_samples(entry) for entry in bench.entries if not entry.job.probe),
        rounds=bench.rounds,
        processes=len({visit.process for entry in bench.entries for visit in entry.visits}),
        elapsed_s=bench.elapsed_s,
        warnings=tuple(journal.warnings),
    )


def openable(device: Listed | Device) -> Device:
    if isinstance(device, Device):
        return device
    # Here too, so that with a read-only home the workers inherit one kernel cache, which we remove.
    prepare_environment()
    info, opener = device.info, partial(_open_opencl, device.index)
    return Device(info, opener, None if info.kind == "cpu" else waking(info), device.identity)


def _open_opencl(index: int) -> DeviceSession:
    from microbench.opencl.executor import Session  # loads the driver, so only a worker may

    return Session(index)


def _commands(plan: Plan) -> float:
    """A rough length, by which the long jobs come last in a first round that may be cut short."""
    counts = plan.counts()
    return counts.launches + counts.copies + (counts.bytes_to_device + counts.bytes_to_host) / _COMMAND_BYTES


@dataclass(slots=True)
class Rounds:
    """Shares the budget among the worker processes, and each one's share among its rounds.

    The first round visits every job and learns its cost. Later ones are planned a process at a time.
    """

    bench: Bench
    budget_s: float
    min_rounds: int
    max_rounds: int
    random: Random
    warn: Callable[[str], None]
    review: Callable[[], Callable[[], Guidance | None]] | None = None

    @property
    def _left_s(self) -> float:
        return self.budget_s - self.bench.elapsed_s

    def run(self, processes: int, earlier_visits: Mapping[str, int]) -> None:
        bench = self.bench
        given_s = self.budget_s
        load: Load | None = Load.now()
        first = bench.live()
        self.random.shuffle(first)
        first.sort(key=lambda key: earlier_visits.get(bench.entries[key].job.label, 0))
        if not self.min_rounds:
            first.sort(key=lambda key: max(_USUAL_COMMANDS, _commands(bench.entries[key].job.plan)))
        bench.run([first], lambda _: True)
        first_round_s = bench.elapsed_s

        processes = later = min(processes, self.max_rounds)
        new = False
        while later and bench.live():
            later = min(later - 1, self._affordable(new and not bench.has_worker))
            self._one_process(later, new)
            bench.stop_worker()
            new = True
            if load and (busy := load.warning()):
                self.warn(busy)
                load = None
            if later and self.review:
                with ThreadPoolExecutor(1) as beside:
                    guidance = beside.submit(self.review())
                    bench.prepare_ahead()
                self._follow(guidance.result())
                later *= self._left_s > 0

        if not self.min_rounds or self.budget_s != given_s:
            return
        if first_round_s > self.budget_s or (self.min_rounds > 1 and self._left_s < -0.05 * self.budget_s):
            least = "one complete round" if self.min_rounds == 1 else f"{self.min_rounds} complete rounds"
            self.warn(
                f"The measurement took {bench.elapsed_s:.1f} s, over its budget of {self.budget_s:g} s, "
                f"because it does at least {least}. Raise the budget, or measure less."
            )
        elif bench.live() and 2 * (bench.process + 1) <= processes:
            self.warn(
                f"The budget of {self.budget_s:g} s left time for {bench.process + 1} of {processes} worker "
                "processes, so intervals will be less sure. Raise the budget, or measure again now that the "
                "kernels are compiled."
            )

    def _follow(self, guidance: Guidance | None) -> None:
        if guidance is None:
            return
        self.budget_s = guidance.budget_s
        if not self.min_rounds:
            self.bench.deadline_s = guidance.budget_s
        for entry in self.bench.entries:
            entry.demand.emphasis = guidance.weights.get(entry.job.label, 1.0)

    def _affordable(self, new: bool) -> int:
        """How many processes can follow this one, which is about to start if it is `new`."""
        demands = [self.bench.entries[key].demand for key in self.bench.live()]
        by_time = affordable_processes(demands, self._left_s, self.bench.start_s)
        if not self.min_rounds and not self.bench.process and not new:
            # Only a second process shows how far one can be trusted, so it is worth a part of a round.
            by_time = max(
                by_time, self._left_s > self.bench.start_s + 2 * sum(one.setup_s for one in demands)
            )
        return max(0, min(by_time, self.max_rounds - self.bench.rounds) - new)

    def _one_process(self, later: int, new: bool) -> None:
        bench = self.bench
        entries = [bench.entries[key] for key in bench.live()]
        if new and not bench.has_worker:
            time_s = self._left_s / (later + 1) - bench.start_s
        else:
            # This one is ready, and the first has had a round too. Each later one has yet to pay for that.
            had_s = bench.start_s + sum(
                one.demand.setup_s + one.demand.visit_s * (not new) for one in entries
            )
            time_s = (self._left_s - later * had_s) / (later + 1)
        self._timetable(time_s, later, cover=new or not later)
        # Costs are estimates, so the last process goes on while another round is likely to fit.
        while not later and self._timetable(self._left_s, 0, cover=False):
            pass

    def _timetable(self, time_s: float, later: int, *, cover: bool) -> bool:
        """Plan and run rounds that take about `time_s`. False if that visited nothing."""
        bench = self.bench
        keys, before = bench.live(), bench.rounds
        if not keys:
            return False
        demands = [bench.entries[key].demand for key in keys]
        owed = [max(0, self.min_rounds - demand.visits) // (later + 1) for demand in demands]
        counts = visit_counts(demands, owed, cover, time_s, (self.max_rounds - before) // (later + 1))
        rounds = shuffled_rounds(demands, counts, before, self.random)
        bench.run(([keys[index] for index in indices] for indices in rounds), self._wanted)
        return bench.rounds > before

    def _wanted(self, entry: Entry) -> bool:
        return len(entry.visits) < self.min_rounds or entry.demand.cost_s(1) < self._left_s
