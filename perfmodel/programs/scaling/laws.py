"""Formulas in one parameter, and the choice among them for each quantity of the recorded runs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from perfmodel.programs.scaling.observe import Observation
from perfmodel.timeline.analysis.arrays import Floats

DRAWS = 400
_COLUMN_PENALTY = 2.0
_CLEAR = 3.0
_POWERS = (
    "-2",
    "-1",
    "-1/2",
    "0",
    "1/4",
    "1/3",
    "1/2",
    "2/3",
    "3/4",
    "1",
    "4/3",
    "3/2",
    "2",
    "5/2",
    "3",
    "4",
)
_LARGEST_EXPONENT = 64

RunFigure = Callable[[Observation], float]

_AMOUNT_TOLERANCE = 0.005
_TIME_TOLERANCE = 0.04
# Penalties in χ². A time is noisy and bends with every cache, so it should follow an amount, which is exact.
_PRODUCT = 3.0
_UNEXPLAINED = 8.0
_HOST_GROWTH = 3.0
_STEEPER = 12.0
"""For each whole power by which a term differs from the nearest amount."""


class Growth(NamedTuple):
    """n^power × log2(n)^logs × 2^(rate × n)."""

    power: Fraction = Fraction(0)
    logs: int = 0
    rate: Fraction = Fraction(0)

    def at(self, n: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(
                n ** float(self.power) * np.log2(n) ** self.logs * np.exp2(float(self.rate) * n)
            )

    def times(self, other: Growth, exponent: Fraction = Fraction(1)) -> Growth:
        return Growth(
            self.power + other.power * exponent,
            self.logs + int(other.logs * exponent),
            self.rate + other.rate * exponent,
        )

    @property
    def order(self) -> tuple[Fraction, Fraction, int]:
        """Sorts by growth."""
        return self.rate, self.power, self.logs

    @property
    def oddness(self) -> float:
        """How much better than a whole power it must fit, in χ²."""
        fraction = {1: 0, 2: 1}.get(self.power.denominator, 4)
        return fraction + 2 * self.logs + 3 * bool(self.rate) + 2 * (self.power < 0)

    def text(self, name: str) -> str:
        def raised(base: str, exponent: Fraction | int) -> list[str]:
            plain = Fraction(exponent).denominator in (1, 2, 4) and exponent > 0
            power = f"^{float(exponent):g}" if plain else f"^({exponent})"
            return [base + power * (exponent != 1)] * (exponent != 0)

        growth = [f"{2 ** float(self.rate):.4g}^{name}"] * bool(self.rate)
        return " × ".join([*raised(name, self.power), *raised(f"log2({name})", self.logs), *growth])


ONE, N = Growth(), Growth(Fraction(1))


@dataclass(frozen=True, slots=True)
class Law:
    """A sum of terms, each with its coefficient. It is never negative unless it is `signed`."""

    terms: tuple[tuple[Growth, float], ...] = ()
    signed: bool = False

    @staticmethod
    def of(term: Growth) -> Law:
        return Law(((term, 1.0),))

    @staticmethod
    def sum(weighted: Iterable[tuple[Law, float]], signed: bool = False) -> Law:
        totals: dict[Growth, float] = {}
        for law, weight in weighted:
            for term, coefficient in law.terms:
                totals[term] = totals.get(term, 0) + coefficient * weight
        kept = sorted((pair for pair in totals.items() if pair[1]), key=lambda pair: pair[0].order)
        return Law(tuple(kept), signed)

    def at(self, n: Floats) -> Floats:
        total = sum((coefficient * term.at(n) for term, coefficient in self.terms), np.zeros(len(n)))
        return total if self.signed else np.maximum(total, 0)

    @property
    def leading(self) -> Growth:
        """The term that says how it changes."""
        return max((term for term, _ in self.terms if term != ONE), key=lambda term: term.order, default=ONE)

    def text(self, name: str, number: Callable[[float], str]) -> str:
        words = [
            f"{'-' if coefficient < 0 else '+'} {number(abs(coefficient))}"
            + f" × {term.text(name)}" * (term != ONE)
            for term, coefficient in self.terms
        ]
        return re.sub(r"^\+ |(?<=^-) ", "", " ".join(words)) or "0"


_CONSTANT = Law.of(ONE)


class Readings(NamedTuple):
    """A quantity's typical value at each size, and how far from a formula that may fairly lie.

    `lasting` is the share of a residual that is not noise, and so would be there at larger sizes too.
    """

    values: Floats
    errors: Floats
    lasting: float


def typical(samples: Sequence[float]) -> float:
    """The mean without the fastest and the slowest quarter."""
    cut = (len(samples) + 1) // 4
    return float(np.mean(sorted(samples)[cut : len(samples) - cut]))


def relative_noise(samples: Sequence[Sequence[float]]) -> float:
    """The repeats' standard deviation as a share, pooled over the sizes. A rare outlier adds little."""
    shares = [
        (np.array(own) / typical(own) - 1) * (len(own) / (len(own) - 1)) ** 0.5
        for own in samples
        if len(own) > 1 and typical(own) > 0
    ]
    if not shares:
        return 0.0
    spread = np.abs(np.concatenate(shares))
    return float(np.sqrt(np.mean(np.minimum(spread, np.quantile(spread, 0.9)) ** 2)))


class Fit(NamedTuple):
    """`draws` holds values at the targets that the data also allow, by other coefficients or formulas.

    `misfit` is the residuals' size in units of their errors.
    """

    law: Law
    draws: Floats
    misfit: float


@dataclass(frozen=True, slots=True)
class Fitter:
    """`runs` has the repeats at each of the rising `sizes`."""

    sizes: Floats
    runs: Sequence[Sequence[Observation]]
    targets: Floats
    random: np.random.Generator

    def data(self, quantity: RunFigure, tolerance: float = _TIME_TOLERANCE) -> Readings:
        """`tolerance` is the share by which the largest size may differ from a formula, apart from noise.

        Smaller sizes get more, since they say less about larger ones.
        """
        samples = [[quantity(run) for run in own] for own in self.runs]
        values = np.array([typical(own) for own in samples])
        scale = np.maximum(values, 0.02 * values.max()) if values.any() else np.ones(len(values))
        noise = relative_noise(samples) / np.sqrt([len(own) for own in samples])
        distance = np.minimum(self.sizes[-1] / self.sizes, 64) ** 0.5
        errors = np.hypot(noise, tolerance * distance)
        return Readings(values, scale * errors, float(tolerance / errors[-1]) ** 2)

    def last(self, quantity: RunFigure) -> float:
        """The typical value at the largest size."""
        return float(self.data(quantity).values[-1])

    def amount(self, quantity: RunFigure) -> Fit:
        """A count or a number of bytes."""
        candidates: dict[tuple[Law, ...], float] = {(_CONSTANT,): 0}
        for term in self._family():
            candidates[Law.of(term),] = candidates[_CONSTANT, Law.of(term)] = term.oddness
        return self._choose(self.data(quantity, _AMOUNT_TOLERANCE), candidates, exact=True)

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
            others = {each.times(term): term.oddness for term in self._family()}
            penalties = self._unexplained(others, (nbytes, items)) | likely
        candidates: dict[tuple[Law, ...], float] = {(count,): 0}
        for term, penalty in penalties.items():
            if term != each:
                candidates[Law.of(term),] = candidates[count, Law.of(term)] = penalty
        return self._choose(self.data(seconds), candidates)

    def host(
        self, seconds: RunFigure, likely: Sequence[Growth], commands: Law | None, open_ended: bool
    ) -> Fit:
        """A constant, perhaps a cost for each of the `commands`, and growth if it stands out of the noise.

        The growth is one of the `likely` terms, or any other if it is `open_ended`.
        """
        others = {term: term.oddness for term in self._family() if open_ended}
        penalties = self._unexplained(others, likely or [ONE]) | dict.fromkeys(likely, _HOST_GROWTH)
        bases: list[tuple[Law, ...]] = [(_CONSTANT,)]
        if commands is not None and commands.leading != ONE:
            bases += [(commands,), (_CONSTANT, commands)]
        candidates = dict.fromkeys(bases, 0.0)
        for term, penalty in penalties.items():
            if term != ONE:
                candidates |= {(*base, Law.of(term)): penalty for base in ((), *bases)}
        return self._choose(self.data(seconds), candidates)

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

    def _family(self) -> list[Growth]:
        """Every term that may be chosen. The parameter can be an exponent only if its values are small."""
        powers = [Fraction(power) for power in _POWERS]
        terms = [Growth(power) for power in powers if power]
        if self.sizes[0] > 1:
            terms += [Growth(power, 1) for power in powers if power >= 0 and power.denominator <= 2]
            terms += [Growth(Fraction(power), 2) for power in (0, 1)]
        if max(self.sizes[-1], self.targets.max()) <= _LARGEST_EXPONENT:
            terms += [Growth(Fraction(power), 0, Fraction(rate)) for power in (0, 1) for rate in (1, 2, 3)]
        return terms

    def _choose(
        self, data: Readings, candidates: Mapping[tuple[Law, ...], float], exact: bool = False
    ) -> Fit:
        """The sum of a candidate's columns, with weights of 0 or more, whose χ² plus its penalty is least.

        An `exact` quantity may have a negative constant. Any other is scaled towards its last value.
        """
        if not data.values.any():
            return Fit(Law(), np.zeros((DRAWS, len(self.targets))), 0.0)
        observed = (data.values / data.errors)[:, None]
        jitter = self.random.standard_normal((len(self.sizes), DRAWS))
        penalties, residuals, options = [], [], []
        for columns, penalty in candidates.items():
            design = np.stack([column.at(self.sizes) for column in columns], 1) / data.errors[:, None]
            norms = np.linalg.norm(design, axis=0)
            if len(columns) >= len(self.sizes) or not (np.isfinite(norms).all() and norms.all()):
                continue
            solve = np.linalg.pinv(design / norms) / norms[:, None]
            weights = solve @ observed
            bounded = [not (exact and column.leading == ONE) for column in columns]
            # An exact quantity hides no term in its noise, and a steep one of no weight would swamp the
            # draws.
            least = _CLEAR * np.linalg.norm(solve, axis=1, keepdims=True) * exact
            if (weights >= least)[bounded].all():
                residuals.append(float(((design @ weights - observed) ** 2).sum()))
                penalties.append(penalty + _COLUMN_PENALTY * len(columns))
                options.append((columns, weights, solve))
        if not options:
            return self._choose(data, {(_CONSTANT,): 0})

        def anchor(columns: tuple[Law, ...], weights: Floats) -> float:
            last = Law.sum(zip(columns, weights[:, 0], strict=True)).at(self.sizes[-1:])[0]
            return 1.0 if exact or not last else float(1 + data.lasting * (data.values[-1] / last - 1))

        best = int(np.argmin(np.add(residuals, penalties)))
        misfit = (residuals[best] / (len(self.sizes) - len(options[best][0]))) ** 0.5
        # If even the best fits poorly the errors are larger than was thought, and the data count for less.
        inflation = max(1.0, misfit)
        scores = np.array(residuals) / inflation**2 + penalties
        columns, weights, _ = options[int(np.argmin(scores))]
        law = Law.sum(zip(columns, (weights[:, 0] * anchor(columns, weights)).tolist(), strict=True))
        chances = np.exp((scores.min() - scores) / 2)
        picks = self.random.choice(len(options), DRAWS, p=chances / chances.sum())
        draws = np.empty((DRAWS, len(self.targets)))
        for pick in np.unique(picks):
            columns, weights, solve = options[pick]
            moved = weights * anchor(columns, weights) + inflation * solve @ jitter[:, picks == pick]
            draws[picks == pick] = moved.T @ np.stack([column.at(self.targets) for column in columns])
        return Fit(law, np.maximum(draws, 0), misfit)
