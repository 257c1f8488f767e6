"""Finds the costs that best explain the probes' times, and an interval for each.

Each probe is predicted exactly as a pipeline is, through the simulator. The costs are positive and are
fitted on relative error, with a weak pull towards the assumed values that settles what the probes leave open.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear
from scipy.stats import t as student
from statsmodels.regression.linear_model import WLS

from microbench.samples.records import ProbeSamples
from perfmodel.model.costs import Costs, knot_name
from perfmodel.model.terms import CURVES

Vector = NDArray[np.float64]
Predictor = Callable[[Costs], float]

PULL = 1 / 3
"""A cost that is e times its assumed value counts like a probe that is off by this share of the noise."""
LEAST_NOISE, USUAL_NOISE = 0.01, 0.04
SMOOTHING = 0.15
TWINNING = 0.4
OUTLIER = 0.05
"""Beyond this relative error a probe counts by its error and not by its square."""
LEVEL = 0.9
ASSUMED_SPREAD = 1.0
"""Half the interval, on a log scale, of a cost that rests on its assumed value alone."""
_STEP = 1e-4
_MOST_STEPS = 10
_SETTLED = 0.008
_SLIGHT = 0.02
_FRESH_EVERY = 4


@dataclass(frozen=True, slots=True)
class Solution:
    """`spreads` are half-widths of intervals on a log scale. `users` are the probes that read each cost."""

    costs: Costs
    spreads: dict[str, float]
    users: dict[str, list[int]]
    predicted_s: list[float]


class _Problem:
    """Its unknowns are the logarithms of the costs over their assumed values."""

    def __init__(
        self, probes: Sequence[ProbeSamples], predictors: Sequence[Predictor], assumed: Costs, unified: bool
    ) -> None:
        self.predictors = predictors
        self.measured = np.log([probe.median_s for probe in probes])
        self.assumed = assumed
        self.names = list(assumed.values)
        self.columns = {name: column for column, name in enumerate(self.names)}
        self.scale = np.array(list(assumed.values.values()))
        pull = PULL * _noise(probes)
        # Data settles in a CPU's caches. A GPU's probes all repeat, so they cannot tell that from bandwidth.
        pulls = [1 if name.startswith("memory.settled") and not unified else pull for name in self.names]
        self.pulls = np.vstack([np.diag(pulls), *self._bends(), *(self._twins() if unified else ())])

    def _bends(self) -> Iterator[Vector]:
        """A cost for each byte changes smoothly with the working set, so neighbouring knots pull together."""
        for curve, sizes in self.assumed.knots.items():
            for pair in pairwise(sizes) if CURVES[curve].smooth else ():
                row = np.zeros(len(self.names))
                row[[self.columns[knot_name(curve, size)] for size in pair]] = SMOOTHING, -SMOOTHING
                yield row

    def _twins(self) -> Iterator[Vector]:
        """Where host and device share their memory, every kind of copy is the same copy."""
        copies = [curve for curve in self.assumed.knots if curve.startswith("transfer.to_")]
        for pair in combinations(copies, 2):
            for size in set.intersection(*(set(self.assumed.knots[curve]) for curve in pair)):
                row = np.zeros(len(self.names))
                row[[self.columns[knot_name(curve, size)] for curve in pair]] = TWINNING, -TWINNING
                yield row

    def costs(self, unknowns: Vector) -> Costs:
        values = dict(zip(self.names, (self.scale * np.exp(unknowns)).tolist(), strict=True))
        return self.assumed.fresh(values)

    def residuals(self, unknowns: Vector) -> Vector:
        costs = self.costs(unknowns)
        errors = np.log([predict(costs) for predict in self.predictors]) - self.measured
        return np.concatenate([errors, self.pulls @ unknowns])

    def jacobian(self, unknowns: Vector, earlier: Vector | None) -> Vector:
        """By differences, and only for the few costs that each probe reads.

        Most of those matter little, and their slopes are taken over from `earlier` ones.
        """
        costs = self.costs(unknowns)
        slopes = np.zeros((len(self.predictors), len(self.names)))
        for row, predict in enumerate(self.predictors):
            own = costs.fresh()
            base_s = predict(own)
            for name in list(own.used):
                column = self.columns[name]
                if earlier is not None and abs(earlier[row, column]) < _SLIGHT:
                    slopes[row, column] = earlier[row, column]
                    continue
                value = costs.values[name]
                costs.values[name] = value * (1 + _STEP)
                slopes[row, column] = (predict(costs) / base_s - 1) / _STEP
                costs.values[name] = value
        return np.vstack([slopes, self.pulls])


def solve(
    probes: Sequence[ProbeSamples], predictors: Sequence[Predictor], assumed: Costs, unified: bool
) -> Solution:
    problem = _Problem(probes, predictors, assumed, unified)
    unknowns, residuals, slopes = _descend(problem)
    spreads = _spreads(probes, slopes, residuals)
    users: dict[str, list[int]] = {name: [] for name in problem.names}
    for number, predict in enumerate(predictors):
        predict(costs := problem.costs(unknowns))
        for name in costs.used:
            users[name].append(number)
    predicted_s = np.exp(residuals[: len(probes)] + problem.measured).tolist()
    return Solution(
        problem.costs(unknowns), dict(zip(problem.names, spreads.tolist(), strict=True)), users, predicted_s
    )


def _noise(probes: Sequence[ProbeSamples]) -> float:
    """How far a probe's odd rounds typically are from its even ones."""
    gaps = [abs(np.log(pair[0] / pair[1])) for probe in probes if (pair := probe.odd_even_medians_s())]
    return max(LEAST_NOISE, float(np.median(gaps))) if gaps else USUAL_NOISE


def _weights(residuals: Vector) -> Vector:
    return 1 / np.sqrt(1 + (residuals / OUTLIER) ** 2)


def _descend(problem: _Problem) -> tuple[Vector, Vector, Vector]:
    """Reweighted Gauss-Newton steps, each within a box. Slopes are dear, so it takes few and long ones."""

    def loss(residuals: Vector) -> float:
        return float(np.sum(1 / _weights(residuals) - 1))

    unknowns = np.zeros(len(problem.names))
    residuals = problem.residuals(unknowns)
    reach, earlier = 1.0, None
    for number in range(1, _MOST_STEPS + 1):
        slopes, was = problem.jacobian(unknowns, earlier), unknowns
        roots, before = np.sqrt(_weights(residuals)), loss(residuals)
        normal = slopes.T @ (slopes * roots[:, None] ** 2)
        gradient = slopes.T @ (residuals * roots**2)
        for _ in range(6):
            upper = cholesky(normal + np.eye(len(unknowns)) * (0.03 / reach) ** 2 * OUTLIER)
            step = lsq_linear(upper, -solve_triangular(upper, gradient, trans="T"), (-reach, reach), "bvls").x
            tried = problem.residuals(unknowns + step)
            if loss(tried) < before:
                unknowns, residuals = unknowns + step, tried
                break
            reach /= 2.5
        settled = loss(residuals) > before * (1 - _SETTLED)
        if settled and earlier is None:
            break
        # A cost's part in a time grows with the cost.
        earlier = None if settled or number % _FRESH_EVERY == 0 else slopes * np.exp(unknowns - was)
        reach = min(1.0, reach * 1.3)
    return unknowns, residuals, slopes


def _spreads(probes: Sequence[ProbeSamples], slopes: Vector, residuals: Vector) -> Vector:
    """Three doubts add: the misfit, what the pull decides, and the change from one process to the next."""
    weights = _weights(residuals)
    linear = WLS(residuals, slopes, weights=weights).fit()
    misfit = student.ppf(0.5 + LEVEL / 2, max(1, linear.df_resid)) * linear.bse
    pulls = slopes[len(probes) : len(probes) + slopes.shape[1]]
    spreads: Vector = np.hypot(
        misfit, ASSUMED_SPREAD * np.linalg.norm(linear.normalized_cov_params @ pulls**2, axis=1)
    )

    medians = [probe.process_medians_s() for probe in probes]
    processes = sorted({process for own in medians for process in own})
    if len(processes) < 2:
        return spreads
    shifts = np.zeros((len(residuals), len(processes)))
    for row, (probe, own) in enumerate(zip(probes, medians, strict=True)):
        shifts[row] = np.log([own.get(process, probe.median_s) / probe.median_s for process in processes])
    moved = linear.normalized_cov_params @ slopes.T @ (weights[:, None] * shifts)
    between = (
        student.ppf(0.5 + LEVEL / 2, len(processes) - 1) * moved.std(axis=1, ddof=1) / np.sqrt(len(processes))
    )
    combined: Vector = np.hypot(spreads, between)
    return combined
