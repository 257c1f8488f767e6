"""The search behind `predict`'s advice: `tune`'s likeliest moves first, until a count of work is spent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, replace
from math import expm1, hypot

from perfmodel.compiler.lower import Lowered
from perfmodel.model.estimate import Estimate, spread
from perfmodel.model.model import Model
from perfmodel.pipeline.graph import Schedule
from perfmodel.target import Target
from perfmodel.timeline.causes import Cause
from perfmodel.workflows.tuning.search import EQUAL, PROMISING, Search, Trial, excess_bytes, gains, merit
from perfmodel.workflows.tuning.space import PAGES, Fusion

LEAST_GAIN = 0.03
EFFORT = 2400
"""The sizes of all that may be lowered. It is a count, so that the answer is repeatable."""
MOVES = 3
"""Merges, and cuts, that are tried from one grouping."""
_IN_KERNELS: tuple[Cause, ...] = ("memory", "compute")
_STREAMING_SAVES: tuple[Cause, ...] = ("transfer", "allocation")
_SCALINGS = ((0.5, 1), (2, 1), (1, 0.5), (1, 2), (0.7, 1), (1.4, 1))


class _SpentError(Exception):
    """The search can afford no more."""


def changed_keys(old: Schedule, new: Schedule) -> list[str]:
    return [key.name for key in fields(Schedule) if getattr(old, key.name) != getattr(new, key.name)]


def surely_faster(new: Trial, old: Trial, model: Model) -> bool:
    """Whether a gain is left after the fit's errors.

    What two schedules share is mispriced alike, so the doubt is about the time that comes or goes under each
    cause. But kernels that get faster are doing other work, and the whole price of that is in doubt.
    """

    def error(*causes: Cause) -> float:
        parts = {str(cause): new.breakdown[cause] + old.breakdown[cause] for cause in causes}
        return expm1(spread(model, parts, "schedule"))

    doubts_s = []
    for causes in (_IN_KERNELS, *((cause,) for cause in old.breakdown if cause not in _IN_KERNELS)):
        old_s, new_s = (sum(trial.breakdown[cause] for cause in causes) for trial in (old, new))
        if new_s >= old_s:
            doubts_s.append((new_s - old_s) * error(*causes))
        elif causes == _IN_KERNELS:
            doubts_s.append(min(old_s - new_s, new_s * error(*causes)))
        else:
            doubts_s.append((old_s - new_s) * (1 - 1 / (1 + error(*causes))))
    return old.seconds - new.seconds - hypot(*doubts_s) > EQUAL * old.seconds


def _size(lowered: Lowered) -> int:
    """In proportion to the time that it takes to lower and simulate."""
    return 10 + len(lowered.pipeline.graph.nodes) + 4 * sum(1 for _ in lowered.plan.steps())


class ShortSearch(Search):
    """Starts from a prediction. Under a what-if, `measured` is the target before it."""

    def __init__(self, lowered: Lowered, now: Estimate, model: Model, measured: Target) -> None:
        super().__init__(lowered.pipeline, model, model.target.memory_bytes, lowered.kernels)
        self._model, self._size, self._spent = model, _size(lowered), 0
        # As in a prediction, more units can still run the work as it was cut for fewer.
        may_keep = measured != model.target and measured.compute_units <= model.target.compute_units
        self._targets = [model.target, measured] if may_keep else [model.target]
        schedule, excess = lowered.pipeline.schedule, excess_bytes(lowered, model.target)
        self.given = Trial(schedule, now.seconds, lowered.peak_device_bytes, excess, breakdown=now.breakdown)
        self._trials[schedule] = self._leader = self.given
        self._found: list[Trial] = []

    def attempt(self, schedule: Schedule) -> Trial | None:
        """Any schedule, in the space or not. None if it cannot be afforded, which the first always can."""
        return self._try(schedule) if self._affords(1) or not self._spent else None

    def is_worthwhile(self, trial: Trial) -> bool:
        return (
            not trial.excess_bytes
            and trial.seconds <= (1 - LEAST_GAIN) * self.given.seconds
            and surely_faster(trial, self.given, self._model)
        )

    def pick(self) -> Trial | None:
        """The fastest worthwhile schedule that is found in the space, less any changes that add nothing."""
        with suppress(_SpentError):
            self._explore()
        best = min(filter(self.is_worthwhile, self._found), key=merit, default=None)
        while best and (plainer := next(self._as_good(best), None)):
            best = plainer
        return best if best and self.is_worthwhile(best) else None

    def kernel_count(self, fusion: Fusion) -> int:
        kernels = self._space.fusions.kernels(fusion)
        return len(kernels.every)

    def _explore(self) -> None:
        self._check_effort()
        space = self._space
        self._visit(space.plain())
        whole, *streams = space.transfers(replace(space.plain(), tile=()), (2, 1))
        untiled = self._visit(whole)
        if self._leader.excess_bytes or self._leader is not untiled:
            self._climb()
        if sum(untiled.breakdown[cause] for cause in _STREAMING_SAVES) > LEAST_GAIN * untiled.seconds:
            for stream in streams:
                self._part(stream)
        self._regroup()
        self._part(replace(whole, fusion=self._leader.schedule.fusion))
        self._climb()
        self._regroup()

    def _part(self, schedule: Schedule) -> None:
        """Strips and then columns, ever narrower for as long as that helps."""
        for rows, columns in ((4, 1), (1, 4)):
            last = self._visit(self._space.parted(schedule, rows, columns))
            while merit(last) <= (self._leader.excess_bytes, PROMISING * self._leader.seconds):
                trial = self._visit(self._space.scaled(last.schedule, 1 / rows, 1 / columns))
                if not gains(trial, last):
                    break
                last = trial

    def _climb(self) -> None:
        while self._improves(self._steps(self._leader.schedule)):
            pass

    def _steps(self, schedule: Schedule) -> Iterator[Schedule]:
        yield from (self._space.scaled(schedule, *factors) for factors in _SCALINGS)
        if schedule.tile:
            yield from self._space.transfers(schedule, PAGES[:3])

    def _regroup(self) -> None:
        while self._improves(self._regroupings(self._leader.schedule)):
            pass

    def _regroupings(self, schedule: Schedule) -> Iterator[Schedule]:
        fusions = self._space.fusions
        self._check_effort()
        named: list[Fusion] = ["auto", self.given.schedule.fusion, "none"]
        for fusion in named:
            fusions.canonical(fusion)
        moves = (*fusions.merges(schedule.fusion, MOVES), *fusions.cuts(schedule.fusion, MOVES))
        for move in (*moves, *named[1:]):
            self._check_effort()
            self._spent += len(self._pipeline.graph.nodes)
            if possible := fusions.possible(move):
                yield replace(schedule, fusion=possible)

    def _improves(self, schedules: Iterable[Schedule]) -> bool:
        """Stops at the first that does."""
        leader = self._leader
        return any(gains(self._visit(schedule), leader) for schedule in schedules)

    def _visit(self, schedule: Schedule) -> Trial:
        if schedule not in self._trials:
            self._check_effort()
        self._found.append(trial := self._try(schedule))
        self._leader = min(self._leader, trial, key=merit)
        return trial

    def _check_effort(self) -> None:
        """Enough must be left to try the leader without each of its changes."""
        changes = len(changed_keys(self.given.schedule, self._leader.schedule))
        if not self._affords(1 + (changes if changes > 1 else 0)):
            raise _SpentError

    def _affords(self, trials: int) -> bool:
        return self._spent + trials * self._size <= EFFORT

    def _as_good(self, trial: Trial) -> Iterator[Trial]:
        """The schedule with one of its changes undone, wherever it is not surely the slower for that."""
        given = self.given.schedule
        for key in changed_keys(given, trial.schedule):
            without = self._try(replace(trial.schedule, **{key: getattr(given, key)}))
            if self.is_worthwhile(without) and not surely_faster(trial, without, self._model):
                yield without

    def _simulate(self, schedule: Schedule) -> Trial:
        lowerings = [self._lower(schedule, target) for target in self._targets]
        self._spent += sum(map(_size, lowerings))
        return min((self._trial_of(own, breakdown=True) for own in lowerings), key=lambda own: own.seconds)
