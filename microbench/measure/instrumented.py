"""Runs jobs with every driver call recorded, and without, in the same shuffled rounds of one worker."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import TYPE_CHECKING

from microbench.job import Device, Job
from microbench.measure.single import run_once
from microbench.measure.worker import visit
from microbench.opencl.devices import Listed
from microbench.opencl.observed import Observed

if TYPE_CHECKING:
    from microbench.opencl.executor import Prepared, Session

_SHORT_CALL_S = 0.002
_PREPARING_S = 900.0
_LONGEST_VISIT_S = 120.0


@dataclass(slots=True)
class Instrumented:
    """What a job's check returned, the seconds of its plain calls, and its recorded calls."""

    checked: object = None
    compile_s: float = 0.0
    plain_s: list[float] = field(default_factory=list)
    observed: list[Observed] = field(default_factory=list)


def run_instrumented(
    jobs: Sequence[Job],
    device: Listed | Device,
    rounds: int,
    seed: int = 0,
    on_warning: Callable[[str], None] | None = None,
) -> list[Instrumented]:
    """Check each job, then time it once a round in each way. A failure of any kind raises."""
    together = Job(
        jobs[0].name,
        jobs[0].plan,
        probe=False,
        routine=partial(_Together, tuple(jobs)),
        check=partial(_Together.measure, rounds=rounds, seed=seed),
    )
    timeout_s = _PREPARING_S + _LONGEST_VISIT_S * rounds * len(jobs)
    results = run_once(together, device, 0, timeout_s=timeout_s, on_warning=on_warning).checked
    assert isinstance(results, list)
    return results


class _Together:
    """In the worker: every job prepared at once, so that the machine's drift reaches them alike."""

    def __init__(self, jobs: Sequence[Job], session: Session) -> None:
        self._jobs = jobs
        self._plain = [session.prepare(job.plan, job.data() if job.data else {}) for job in jobs]
        self._profiled = [session.with_profiling(j.plan, p) for j, p in zip(jobs, self._plain, strict=True)]
        self.compile_s = sum(prepared.compile_s for prepared in self._plain)

    def call(self) -> float:
        return sum(prepared.call() for prepared in self._plain)

    def close(self) -> None:
        for prepared in self._plain:
            prepared.close()

    def measure(self, rounds: int, seed: int) -> list[Instrumented]:
        results = [
            Instrumented(job.check(prepared) if job.check else None, prepared.compile_s)
            for job, prepared in zip(self._jobs, self._plain, strict=True)
        ]
        usual_s = [prepared.call() for prepared in self._profiled]
        random = Random(seed)
        turns = [(number, recorded) for number in range(len(results)) for recorded in (False, True)]
        for _ in range(rounds):
            for number, recorded in random.sample(turns, len(turns)):
                if recorded:
                    results[number].observed.append(_observe(self._profiled[number], usual_s[number]))
                else:
                    results[number].plain_s += visit(self._plain[number], 1)
        return results


def _observe(prepared: Prepared, usual_s: float) -> Observed:
    """As warm as a plain call, and as free of garbage collection."""
    gc.disable()
    try:
        visit(prepared, 0)
        if usual_s < _SHORT_CALL_S:
            prepared.observe()  # in so short a call, the observer's own cold start would show
        return prepared.observe()
    finally:
        gc.enable()
