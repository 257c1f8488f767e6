"""What the first seconds of a run at the real size say of the whole of it."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, floor, log

import numpy as np

from perfmodel.programs.carry import Move
from perfmodel.programs.constants import Constant
from perfmodel.programs.scaling.laws import Law, named, value
from perfmodel.programs.scaling.model import SET_UP, START, Group
from perfmodel.programs.scaling.observe import Key, Phases, Run, Tally
from perfmodel.programs.scaling.rates import Rates
from perfmodel.programs.scaling.runs import Peek, Point
from perfmodel.timeline.analysis.arrays import Floats

_SETTLING = 8
"""The first of so many parts of what was seen is left out, since it touches new memory and loads kernels."""
_LEVEL = 0.15
"""Launches whose times change less than this over a small run are taken to be alike."""
_LEAST = 0.05
"""Of the time that was expected, which a command's fixed cost may hide."""


class Watched:
    """A peek, beside the runs at the `largest` of the small sizes."""

    def __init__(self, peek: Peek, phases: Phases, largest: Point, constants: Sequence[Constant]) -> None:
        self.peek, self._phases, self._constants = peek, phases, constants
        self._largest, self._runs = largest.params, largest.recorded
        self._numbers, self._names = phases.of(peek.run, not peek.finished), phases.names(peek.run)
        self.warnings = [
            f"At {named(peek.params)} the program ended within the peek, so its time there was measured and "
            "not predicted."
        ] * peek.finished

    def has_seen(self, part: str) -> bool:
        return self.peek.finished or part in (START, SET_UP)

    def whole(self, number: int, commands: Law) -> Tally | None:
        """The host's figures for all of a phase that has so many `commands`, if it had begun."""
        run, these = self.peek.run, self._numbers == number
        if not (seen := int(these.sum())):
            return None
        tally = run.tally(these, self._names, self._constants)
        if self._is_over(number):
            return tally
        # The last command's time runs to the moment of the stop.
        places = np.flatnonzero(these)[ceil(seen / _SETTLING) : -1]
        if not len(places):
            return None
        steady = run.tally(np.isin(np.arange(len(these)), places), self._names, self._constants)
        more = max(0, value(commands, self.peek.params) - seen) / len(places)
        return tally._replace(
            overlapped_s=tally.overlapped_s + more * steady.overlapped_s,
            between_s=tally.between_s + more * steady.between_s,
        )

    def rate(self, number: int, group: Group, move: Move) -> tuple[float, float] | None:
        """An entry of the group's `peeks`, if any of its commands had ended."""
        params, times_s = self.peek.params, self._times_s(self.peek.run, self._numbers, number, group)
        count, seen = value(group.count.law, params), len(times_s)
        if not seen:
            return None
        if seen > 1.05 * count + 1:
            self.warnings.append(
                f"At {named(params)} the peek saw {seen:,} of {group.name!r}, and its law gives {count:,.0f} "
                "in all. The program may work otherwise at that size, and take much longer."
            )
        total_s = float(times_s.sum())
        if not self._is_over(number) and seen < count:
            first = ceil(seen / _SETTLING) if seen > 1 else 0
            shares = first / count, seen / count
            each_s = max(0, times_s[first:].mean() - group.fixed_s) * self._later(number, group, *shares)
            total_s += (count - seen) * (group.fixed_s + each_s)
        rates = Rates(group, self._largest, move)
        expected_s = value(group.work.law, params) * rates.at(params)
        if not expected_s:
            return None
        return rates.doublings(params), max(_LEAST, (total_s - count * group.fixed_s) / expected_s)

    def _is_over(self, number: int) -> bool:
        return self.peek.finished or number < self._numbers[-1]

    def _times_s(self, run: Run, numbers: np.ndarray, number: int, group: Group) -> Floats:
        mask = run.masks(numbers == number, self._phases.names(run)).get(Key(group.kind, group.name))
        return run.device_s[mask] if mask is not None else np.zeros(0)

    def _later(self, number: int, group: Group, start: float, stop: float) -> float:
        """A command after those shares of them all, over one between the two, as the small runs had it."""
        ratios = []
        for run in self._runs:
            times_s = self._times_s(run, self._phases.of(run), number, group) - group.fixed_s
            first = max(floor(start * len(times_s)), len(times_s) > 2)
            cut = max(first + 1, round(stop * len(times_s)))
            if cut < len(times_s) and (early_s := times_s[first:cut].mean()) > 0:
                ratios.append(max(_LEAST, times_s[cut:].mean() / early_s))
        ratio = float(np.median(ratios)) if ratios else 1.0
        return ratio if abs(log(ratio)) > _LEVEL else 1.0
