"""Fits one quantity of the recorded runs: an amount, a group of commands' time, or a time of the host."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from perfmodel.programs.scaling.laws import (
    ONE,
    Fit,
    Growth,
    Law,
    Measured,
    N,
    choose,
    family,
    measured,
)
from perfmodel.programs.scaling.observe import Observation
from perfmodel.timeline.analysis.arrays import Floats

RunFigure = Callable[[Observation], float]

_AMOUNT_TOLERANCE = 0.005
_TIME_TOLERANCE = 0.04
# Penalties in χ². A time is noisy and bends with every cache, so it should follow an amount, which is exact.
_PRODUCT = 3.0
_UNEXPLAINED = 8.0
_HOST_GROWTH = 3.0
_STEEPER = 12.0
"""For each whole power by which a term differs from the nearest amount."""

_CONSTANT = Law.of(ONE)


@dataclass(frozen=True, slots=True)
class Fitter:
    """`runs` has the repeats at each of the rising `sizes`."""

    sizes: Floats
    runs: Sequence[Sequence[Observation]]
    targets: Floats
    random: np.random.Generator

    def data(self, quantity: RunFigure, tolerance: float = _TIME_TOLERANCE) -> Measured:
        return measured(self.sizes, [[quantity(run) for run in own] for own in self.runs], tolerance)

    def last(self, quantity: RunFigure) -> float:
        """The typical value at the largest size."""
        return float(self.data(quantity).values[-1])

    def amount(self, quantity: RunFigure) -> Fit:
        """A count or a number of bytes."""
        candidates: dict[tuple[Law, ...], float] = {(_CONSTANT,): 0}
        for term in family(self.sizes, self.targets):
            candidates[Law.of(term),] = candidates[_CONSTANT, Law.of(term)] = term.oddness
        data = self.data(quantity, _AMOUNT_TOLERANCE)
        return choose(data, candidates, self.targets, self.random, exact=True)

    def commands(self, seconds: RunFigure, count: Law, nbytes: Growth, items: Growth | None) -> Fit:
        """A cost for each command, plus work that grows as their bytes do.

        A kernel, which has `items`, may also follow those, or something that no argument shows.
        """
        each = count.leading
        penalties = {nbytes: 0.0}
        if items is not None:
            # Each work-item loops over the parameter, a row of a square buffer, or a whole buffer.
            buffers = nbytes.times(each, Fraction(-1))
            products = items.times(N), items.times(buffers, Fraction(1, 2)), items.times(buffers)
            likely = {term: _PRODUCT for term in products if term.order > nbytes.order} | {
                items: 0,
                nbytes: 0,
            }
            others = {each.times(term): term.oddness for term in family(self.sizes, self.targets)}
            penalties = self._unexplained(others, (nbytes, items)) | likely
        candidates: dict[tuple[Law, ...], float] = {(count,): 0}
        for term, penalty in penalties.items():
            if term != each:
                candidates[Law.of(term),] = candidates[count, Law.of(term)] = penalty
        return choose(self.data(seconds), candidates, self.targets, self.random)

    def host(
        self, seconds: RunFigure, likely: Sequence[Growth], commands: Law | None, open_ended: bool
    ) -> Fit:
        """A constant, perhaps a cost for each of the `commands`, and growth if it stands out of the noise.

        The growth is one of the `likely` terms, or any other if it is `open_ended`.
        """
        others = {term: term.oddness for term in family(self.sizes, self.targets) if open_ended}
        penalties = self._unexplained(others, likely or [ONE]) | dict.fromkeys(likely, _HOST_GROWTH)
        bases: list[tuple[Law, ...]] = [(_CONSTANT,)]
        if commands is not None and commands.leading != ONE:
            bases += [(commands,), (_CONSTANT, commands)]
        candidates = dict.fromkeys(bases, 0.0)
        for term, penalty in penalties.items():
            if term != ONE:
                candidates |= {(*base, Law.of(term)): penalty for base in ((), *bases)}
        return choose(self.data(seconds), candidates, self.targets, self.random)

    def _unexplained(self, oddness: Mapping[Growth, float], amounts: Sequence[Growth]) -> dict[Growth, float]:
        """A steep term fits any blip at the largest size, so it needs more evidence the further it strays."""

        def slope(term: Growth) -> float:
            before, last = term.at(self.sizes[-2:])
            return float(np.log(last / before))

        known = [slope(term) for term in amounts]
        unit = max(slope(N), *(own / 2 for own in known))
        return {
            term: _UNEXPLAINED + odd + _STEEPER * min(abs(slope(term) - own) for own in known) / unit
            for term, odd in oddness.items()
        }
