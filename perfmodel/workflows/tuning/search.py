"""Searches a pipeline's schedules with the model alone: a coarse grid, then descents from its best points."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from perfmodel.compiler.fuse.kernels import Kernels
from perfmodel.compiler.lower import Lowered, lower
from perfmodel.model.model import Model
from perfmodel.model.prices import simulate_plan
from perfmodel.pipeline.graph import Pipeline, Schedule
from perfmodel.target import Target
from perfmodel.timeline.causes import Cause
from perfmodel.workflows.tuning.space import Space
from perfmodel.workflows.tuning.variants import Variant

EQUAL = 0.01
"""Times this close count as equal, since no measurement repeats more closely."""
PROGRESS = 0.002
"""A descent ends when a step gains less."""
PROMISING = 1.3
"""A start that is slower than the best by more than this factor is given up."""
MAX_REGROUPINGS = 8


@dataclass(frozen=True, slots=True)
class Trial:
    """A schedule that was lowered and simulated. `excess_bytes` is how far it is from fitting.

    Only the short search fills in the `breakdown`.
    """

    schedule: Schedule
    seconds: float
    peak_device_bytes: int
    excess_bytes: int
    variant: Variant = Variant()
    breakdown: dict[Cause, float] = field(default_factory=dict, compare=False)


def excess_bytes(lowered: Lowered, target: Target) -> int:
    """How far it is from fitting the device."""
    in_buffers = sum(max(0, buffer.nbytes - target.max_buffer_bytes) for buffer in lowered.buffers)
    return in_buffers + max(0, lowered.peak_device_bytes - target.memory_bytes)


def ranked(trials: list[Trial]) -> list[Trial]:
    """Those that fit, fastest first, except that the simplest of the fastest's equals leads.

    The first of `trials` is the given schedule, and nothing slower than it can lead. Of schedules that come
    to the very same time and memory, only the simplest is kept.
    """
    fitting = sorted((trial for trial in trials if not trial.excess_bytes), key=_intricacy)
    distinct: dict[tuple[float, int], Trial] = {}
    for trial in fitting:
        distinct.setdefault((trial.seconds, trial.peak_device_bytes), trial)
    if not distinct:
        return []
    by_time = sorted(distinct.values(), key=lambda trial: trial.seconds)
    limit_s = by_time[0].seconds * (1 + EQUAL)
    if not trials[0].excess_bytes:
        limit_s = min(limit_s, trials[0].seconds)
    pick = next(trial for trial in distinct.values() if trial.seconds <= limit_s)
    return [pick, *(trial for trial in by_time if trial is not pick)]


def _intricacy(trial: Trial) -> tuple[int, float]:
    schedule = trial.schedule
    fusion = 2 if isinstance(schedule.fusion, tuple) else int(schedule.fusion == "none")
    switches = (schedule.transfer == "tile", schedule.sync != "end", schedule.scalars != "device")
    return fusion + len(schedule.tile) + schedule.pages - 1 + sum(switches) + sum(
        map(len, trial.variant)
    ), trial.seconds


def merit(trial: Trial) -> tuple[int, float]:
    """A descent first makes a schedule fit, and then makes it fast."""
    return trial.excess_bytes, trial.seconds


def gains(new: Trial, old: Trial) -> bool:
    return merit(new) < (old.excess_bytes, old.seconds * (1 - PROGRESS))


def _promising(starts: list[Trial]) -> list[Trial]:
    best = min(starts, key=merit)
    return [start for start in starts if merit(start) <= (best.excess_bytes, best.seconds * PROMISING)]


class Search:
    def __init__(
        self, pipeline: Pipeline, model: Model, cap_bytes: int, kernels: Kernels | None = None
    ) -> None:
        """`kernels` are the pipeline's own, if they have been made."""
        self._pipeline = pipeline
        self._target = model.target
        self._costs = model.table.fresh()
        self._capped = replace(model.target, memory_bytes=cap_bytes)
        self._space = Space(pipeline, kernels)
        self._trials: dict[Schedule, Trial] = {}

    def run(self) -> list[Trial]:
        """Every schedule that was tried, once each, starting with the pipeline's own."""
        space = self._space
        given, starts = self._try(space.given), list(map(self._best, space.grids()))
        # Other fusions are slower to lower and seldom win by much, so they start only where "auto" did well.
        starts += [self._best(grid) for s in _promising(starts) for grid in space.other_grids(s.schedule)]
        if min(start.excess_bytes for start in starts):
            starts = [self._shrink(start) for start in starts if start.schedule.pages == 1]
        for start in _promising([given, *starts]):
            self._descend(start)
        best = min(self._trials.values(), key=merit)
        for _ in range(MAX_REGROUPINGS):
            regrouped = self._best(space.regrouped(best.schedule))
            if not gains(regrouped, best):
                break
            best = self._descend(regrouped)
        return list(self._trials.values())

    def _shrink(self, trial: Trial) -> Trial:
        while (step := self._best(self._space.smaller(trial.schedule))).excess_bytes < trial.excess_bytes:
            trial = step
        return trial

    def _descend(self, trial: Trial) -> Trial:
        while gains(step := self._best(self._space.near(trial.schedule)), trial):
            trial = step
        return trial

    def _best(self, schedules: Iterable[Schedule]) -> Trial:
        return min(map(self._try, schedules), key=merit)

    def _try(self, schedule: Schedule) -> Trial:
        if schedule not in self._trials:
            self._trials[schedule] = self._simulate(schedule)
        return self._trials[schedule]

    def _simulate(self, schedule: Schedule) -> Trial:
        return self._trial_of(self._lower(schedule, self._target), breakdown=False)

    def _lower(self, schedule: Schedule, target: Target) -> Lowered:
        kernels = self._space.fusions.kernels(schedule.fusion)
        return lower(replace(self._pipeline, schedule=schedule), target, kernels=kernels)

    def _trial_of(self, lowered: Lowered, breakdown: bool) -> Trial:
        result = simulate_plan(lowered.plan, self._costs, breakdown=breakdown)
        schedule, excess = lowered.pipeline.schedule, excess_bytes(lowered, self._capped)
        return Trial(schedule, result.seconds, lowered.peak_device_bytes, excess, breakdown=result.breakdown)
