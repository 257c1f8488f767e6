"""Times jobs in shuffled rounds, in one worker process after another, inside a budget of wall time."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from random import Random

from microbench.base.errors import InputError
from microbench.base.files import StrPath
from microbench.features import features_of
from microbench.job import Device, Job
from microbench.machine import Load, device_lock
from microbench.measure.opener import openable
from microbench.measure.orders import Prepare, Ready, VisitOnce
from microbench.measure.residency import Residency
from microbench.measure.rounds import Rounds
from microbench.measure.supervisor import Bench, Entry
from microbench.measure.timetable import Demand
from microbench.measure.worker_handle import IDLE_S, OrderFailed, WorkerHandle, pickled
from microbench.opencl.devices import Listed
from microbench.samples.fingerprint import kernels_hash, scrub, take_fingerprint
from microbench.samples.records import (
    CaseSamples,
    Failure,
    Fingerprint,
    Measurements,
    ProbeSamples,
    Sweep,
    Visit,
)
from microbench.samples.writing import SampleWriter

_PROBE_WEIGHT = 0.35
PROCESSES = 4
_VISITS_PER_S = 250  # of the budget; more would only make the file large
_PROGRESS_EVERY_S = 0.2


@dataclass(frozen=True, slots=True)
class Progress:
    """`elapsed_s` passes `budget_s` if the first round does, which ends when `jobs_done` reaches `jobs`."""

    elapsed_s: float
    budget_s: float
    rounds: int
    samples: int
    jobs_done: int
    jobs: int


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `measure`, with what had been finished."""

    def __init__(self, measurements: Measurements) -> None:
        super().__init__()
        self.measurements = measurements


@dataclass(frozen=True, slots=True)
class Run:
    """The seconds of each timed call, and what the job's check returned."""

    seconds: tuple[float, ...]
    compile_s: float
    checked: object
    warnings: tuple[str, ...]


@dataclass(slots=True)
class _Journal:
    """Passes what happens to the samples file and to the caller."""

    on_warning: Callable[[str], None] | None
    progressed: Callable[[], None] = lambda: None
    writer: SampleWriter | None = None
    failures: list[Failure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def visited(self, visits: Sequence[tuple[Job, Visit]]) -> None:
        if self.writer:
            self.writer.add_visits([(job.label, visit) for job, visit in visits if job.probe])

    def failed(self, job: Job, failure: Failure) -> None:
        if job.probe:
            self.failures.append(replace(failure, reason=scrub(failure.reason)))
            if self.writer:
                self.writer.add_failure(self.failures[-1])
        self.warn(str(failure))

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        if self.on_warning:
            self.on_warning(message)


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
    on_progress: Callable[[Progress], None] | None = None,
    on_warning: Callable[[str], None] | None = None,
) -> Measurements:
    """Time `jobs`, appending the probes' samples to `output`. The result holds this call's samples only.

    The budget covers set-up and compiling, but not a wait for another measurement of the device. Every
    job is visited `min_rounds` times, even past the budget. A job that is too big for the device or for
    `memory_bytes`, fails, or is silent for `timeout_s` is dropped with a warning. The callbacks run in
    this thread while the worker is idle: draw from them, never from a thread of your own.
    """
    _check_limits(budget_s, processes, min_rounds, max_rounds)
    _check_jobs(jobs)
    device = openable(device)
    fingerprint = take_fingerprint(device.info, context or {})
    journal = _Journal(on_warning)
    random = Random(seed)
    # The fit pools its probes, whereas a case has only its own visits.
    probe_weight = 1.0 if all(job.probe for job in jobs) else _PROBE_WEIGHT
    entries = [Entry(job, Demand(random.random(), weight=probe_weight if job.probe else 1.0)) for job in jobs]
    with ExitStack() as stack:
        earlier: Mapping[str, int] = {}
        if output is not None:
            probes = [_probe_samples(entry) for entry in entries if entry.job.probe]
            journal.writer = SampleWriter(output, fingerprint, probes, resume=resume, overwrite=overwrite)
            stack.callback(journal.writer.close)
            earlier = journal.writer.earlier_visits
            for warning in journal.writer.warnings:
                journal.warn(warning)
        stack.enter_context(device_lock(device.info, journal.warn))
        bench = Bench(entries, device, memory_bytes, timeout_s, journal)
        stack.callback(bench.stop_worker)
        if on_progress:
            journal.progressed = _reporter(bench, budget_s, on_progress)
        if max_rounds is None:
            max_rounds = max(min_rounds, math.ceil(_VISITS_PER_S * budget_s / len(jobs)))
        try:
            Rounds(bench, budget_s, min_rounds, max_rounds, random, journal.warn).run(processes, earlier)
        except KeyboardInterrupt:
            raise Interrupted(_measurements(bench, fingerprint, journal)) from None
        return _measurements(bench, fingerprint, journal)


def run_once(
    job: Job,
    device: Listed | Device,
    repeat: int,
    *,
    timeout_s: float = 900.0,
    on_warning: Callable[[str], None] | None = None,
) -> Run:
    """Check one job, then visit it with `repeat` timed calls. Here a failure of any kind raises."""
    if repeat < 0:
        raise InputError(f"Cannot time {repeat} calls. Give a count of 0 or more.")
    _check_jobs([job])
    device = openable(device)
    if refusals := Residency([job], device.info, None).refusals:
        raise InputError(f"{job.label}: {refusals[0]}")
    journal = _Journal(on_warning)
    with device_lock(device.info, journal.warn):
        load = Load.now()
        with closing(WorkerHandle(device)) as worker:
            try:
                ready: Ready = worker.ask(Prepare(0, job, share=False, check=True), timeout_s)
                limit_s = timeout_s + 10 * repeat * ready.first_call_s
                seconds = worker.ask(VisitOnce(0, repeat), limit_s) if repeat else ()
            except OrderFailed as error:
                remedy = ". Try smaller sizes, or another device." if error.lost else ""
                raise error.error(f"{job.label}: {error}{remedy}") from None
        if busy := load.warning():
            journal.warn(busy)
    return Run(seconds, ready.compile_s, ready.checked, tuple(journal.warnings))


def _check_limits(budget_s: float, processes: int, min_rounds: int, max_rounds: int | None) -> None:
    if not 0 <= budget_s < math.inf:
        raise InputError(f"The budget is {budget_s} s. Give a finite number of seconds, 0 or more.")
    if processes < 1 or min_rounds < 1:
        raise InputError(
            f"Cannot measure {min_rounds} rounds in {processes} processes. Give at least 1 of each."
        )
    if max_rounds is not None and max_rounds < min_rounds:
        raise InputError(f"max_rounds is {max_rounds}, which is below min_rounds. Give {min_rounds} or more.")


def _check_jobs(jobs: Sequence[Job]) -> None:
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
            done = sum(bool(entry.visits or entry.failure) for entry in bench.entries)
            on_progress(Progress(bench.elapsed_s, budget_s, bench.rounds, samples, done, len(bench.entries)))
            last_s = time.monotonic()

    return report


def _probe_samples(entry: Entry) -> ProbeSamples:
    job = entry.job
    features = features_of(job.plan) if job.generated else None
    return ProbeSamples(job.name, dict(job.axes), features, tuple(entry.visits), kernels_hash(job.plan))


def _case_samples(entry: Entry) -> CaseSamples:
    job, ready = entry.job, entry.ready or Ready(0.0)
    return CaseSamples(job.name, job.axes, tuple(entry.visits), ready.compile_s, ready.checked, entry.failure)


def _measurements(bench: Bench, fingerprint: Fingerprint, journal: _Journal) -> Measurements:
    probes = tuple(_probe_samples(entry) for entry in bench.entries if entry.job.probe and entry.visits)
    return Measurements(
        sweep=Sweep(fingerprint, probes, tuple(journal.failures)),
        cases=tuple(_case_samples(entry) for entry in bench.entries if not entry.job.probe),
        rounds=bench.rounds,
        processes=len({visit.process for entry in bench.entries for visit in entry.visits}),
        elapsed_s=bench.elapsed_s,
        warnings=tuple(journal.warnings),
    )
