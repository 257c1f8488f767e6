"""Finds the costs that best explain the probes' typical times.

Each probe is predicted exactly as a pipeline is. The costs are positive and are fitted on relative error,
with a weak pull towards the assumed values that settles what the probes leave open.

A simulated time is the longest of many paths, and each path is a sum of prices. So the fit keeps the paths
that have ever been critical, optimises over those, and simulates again until no longer path turns up.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, pairwise
from math import inf
from operator import mul
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from microbench.features import Features
from microbench.samples.records import ProbeSamples
from perfmodel.calibration.state import steadied
from perfmodel.calibration.tape import SHARP, Playback, Tape, TracedCosts, Vector
from perfmodel.model.costs import Costs, knot_name
from perfmodel.model.prices import price
from perfmodel.simulate.priced import Enqueue, HostWork, Priced, PricedLoop, all_times, times_of
from perfmodel.simulate.simulator import slopes

HOST_ONLY = ("launch.enqueue", "launch.arguments", "transfer.issue")
"""Probes whose clock stops before the device is done."""
PULL = 1 / 3
"""A cost that is e times its assumed value counts like a probe that is off by this share of the noise."""
LEAST_NOISE, USUAL_NOISE = 0.01, 0.04
SMOOTHING = 0.15
TWINNING = 0.4
OUTLIER = 0.05
"""Beyond this relative error a probe counts by its error and not by its square."""
MOST_ROUNDS, MOST_STEPS = 30, 500
_FEW_STEPS = 12
"""While new paths still turn up, more would be wasted."""
_LONGER = 1.005
_STALL, _STALL_STEPS = 1e-4, 50
"""It has also converged if so many steps lower the loss by less than this share."""
_FLAT = 1e-4
"""The slope of the loss at which the fit has converged: what one probe that is 0.01% off would add."""


@dataclass(frozen=True, slots=True)
class Solution:
    """`errors` are the probes' logarithms of predicted over typical time."""

    unknowns: Vector
    costs: Costs
    errors: Vector
    converged: bool


class Linearised(NamedTuple):
    """The probes' log errors and the pulls, each with its slopes. `corners` add to the curvature alone."""

    errors: Vector
    jacobian: Vector
    corners: Vector
    pulled: Vector
    pulls: csr_array

    def loss(self) -> tuple[float, Vector]:
        """With its gradient."""
        weights, pull_weights = robust_weights(self.errors), robust_weights(self.pulled)
        loss = OUTLIER**2 * (np.sum(1 / weights - 1) + np.sum(1 / pull_weights - 1))
        return loss, (weights * self.errors) @ self.jacobian + self.pulls.T @ (pull_weights * self.pulled)

    def normal(self) -> Vector:
        """The matrix of the weighted normal equations."""
        weighted = self.jacobian * np.sqrt(robust_weights(self.errors))[:, None]
        pulls = self.pulls.T @ (self.pulls * robust_weights(self.pulled)[:, None])
        normal: Vector = weighted.T @ weighted + pulls.toarray()
        return normal


class Problem:
    """Its unknowns are the logarithms of the costs over their assumed values. `fixed` costs stay."""

    def __init__(
        self,
        probes: Sequence[ProbeSamples],
        features: Sequence[Sequence[Features]],
        assumed: Costs,
        unified: bool,
        fixed: Mapping[str, float] = {},
    ) -> None:
        self.features, self.assumed, self.fixed, self.unified = features, assumed, fixed, unified
        self.columns = {name: column for column, name in enumerate(assumed.values)}
        self.scale = np.array(list(assumed.values.values()))
        self._ties = [*self._bends(), *(self._twins() if unified else ())]
        self.measure(probes)

        self._tape = tape = Tape(len(self.scale))
        values: dict[str, float] = {name: tape.number({1 + n: 1}) for name, n in self.columns.items()}
        self._traced = TracedCosts(
            values | dict(fixed), assumed.knots, assumed.on_cpu, assumed.compute_units,
            assumed.queue_depth, assumed.held_from_bytes, tape=tape,
        )  # fmt: skip
        self.users: dict[str, set[int]] = {name: set() for name in self.columns}
        self._paths: list[list[list[int]]] = [[] for _ in probes]
        self._probe_of_path: list[int] = []

    def measure(self, probes: Sequence[ProbeSamples]) -> None:
        """Take these visits of the same probes."""
        self.probes, self.noise = probes, _noise(probes)
        visits = steadied(probes, self.features)
        self.measured, self.scatter = visits.typical, visits.scatter
        self.pulls = csr_array(np.vstack([PULL * self.noise * np.eye(len(self.scale)), *self._ties]))

    def _tie(self, first: str, second: str, strength: float) -> Vector:
        row = np.zeros(len(self.columns))
        row[[self.columns[first], self.columns[second]]] = strength, -strength
        return row

    def _bends(self) -> Iterator[Vector]:
        """A cost for each byte changes smoothly with the working set, so neighbouring knots pull together."""
        for curve, sizes in self.assumed.knots.items():
            for low, high in pairwise(sizes) if not curve.startswith("transfer.to_") else ():
                yield self._tie(knot_name(curve, low), knot_name(curve, high), SMOOTHING)

    def _twins(self) -> Iterator[Vector]:
        """Where host and device share their memory, every kind of copy is the same copy."""
        knots = self.assumed.knots
        for one, other in combinations([curve for curve in knots if curve.startswith("transfer.to_")], 2):
            for size in sorted(set(knots[one]) & set(knots[other])):
                yield self._tie(knot_name(one, size), knot_name(other, size), TWINNING)

    def costs(self, unknowns: Vector) -> Costs:
        values = dict(zip(self.columns, (self.scale * np.exp(unknowns)).tolist(), strict=True))
        return self.assumed.fresh(values | dict(self.fixed))

    def simulate(self, unknowns: Vector) -> tuple[list[float], bool]:
        """Each probe's time, and whether any of them took a path that was not yet known."""
        costs, times_s, found = self.costs(unknowns), [], False
        for number, (probe, features) in enumerate(zip(self.probes, self.features, strict=True)):
            commands = price(features, costs)
            path = _host_path(commands) if probe.name in HOST_ONLY else slopes(commands, costs.queue_depth)
            own, known = all_times(commands), self._paths[number]
            times_s.append(sum(map(mul, path, own)))
            if all(times_s[-1] > _LONGER * sum(map(mul, other, own)) for other in known):
                known.append(path)
                self._trace(number, path)
                found = True
        if found:
            self._playback = Playback(self._tape)
        return times_s, found

    def _trace(self, number: int, path: list[int]) -> None:
        self._traced.used.clear()
        self._tape.output(sum(map(mul, path, all_times(price(self.features[number], self._traced)))))
        self._probe_of_path.append(number)
        for name in self._traced.used:
            self.users[name].add(number)

    def linearised(self, unknowns: Vector) -> Linearised:
        """A probe's time is the maximum of its known paths, with the corner slightly rounded."""
        lengths, by_path = self._playback(self.scale * np.exp(unknowns))
        owners, longest = np.array(self._probe_of_path), np.full(len(self.probes), -np.inf)
        np.logaddexp.at(longest, owners, lengths / SHARP)
        shares = np.exp(lengths / SHARP - longest[owners])
        errors = SHARP * longest - self.measured
        jacobian = csr_array((shares, (owners, np.arange(len(owners))))) @ by_path
        # A probe that is predicted too long draws the fit into its corner, which a linear view would miss.
        drawn = np.maximum(0, robust_weights(errors) * errors)[owners] * shares * (shares < 1) / SHARP
        near = np.flatnonzero(drawn > 1e-9)
        corners = np.sqrt(drawn[near, None]) * (by_path[near] - jacobian[owners[near]])
        return Linearised(errors, jacobian, corners, self.pulls @ unknowns, self.pulls)


def _host_path(commands: Sequence[Priced], turns: int = 1) -> list[int]:
    path: list[int] = []
    for command in commands:
        if isinstance(command, PricedLoop):
            path += _host_path(command.body, turns * command.count)
        else:
            path += [turns * isinstance(command, Enqueue | HostWork), *[0] * (len(times_of(command)) - 1)]
    return path


def solve(problem: Problem, start: Vector | None = None, until_s: float = inf) -> Solution:
    """At `until_s` on the monotonic clock it gives the best so far."""
    unknowns, converged = np.zeros(len(problem.scale)) if start is None else start, False
    times_s, found = problem.simulate(unknowns)
    # On matrices this small, BLAS's threads only wait for each other: twenty times as long on a busy machine.
    with threadpool_limits(1):
        for _ in range(MOST_ROUNDS):
            unknowns, converged = _optimum(problem, unknowns, _FEW_STEPS if found else MOST_STEPS, until_s)
            times_s, found = problem.simulate(unknowns)
            if (converged and not found) or monotonic() > until_s:
                break
    errors = np.log(times_s) - problem.measured
    return Solution(unknowns, problem.costs(unknowns), errors, converged and not found)


def _noise(probes: Sequence[ProbeSamples]) -> float:
    """How far a probe's odd rounds typically are from its even ones."""
    gaps = [abs(np.log(pair[0] / pair[1])) for probe in probes if (pair := probe.odd_even_medians_s())]
    return max(LEAST_NOISE, float(np.median(gaps))) if gaps else USUAL_NOISE


def robust_weights(residuals: Vector) -> Vector:
    return 1 / np.sqrt(1 + (residuals / OUTLIER) ** 2)


def _optimum(problem: Problem, start: Vector, most_steps: int, until_s: float) -> tuple[Vector, bool]:
    """Trust-region steps, with the Gauss-Newton curvature."""

    @lru_cache(maxsize=2)
    def at(unknowns: bytes) -> Linearised:
        return problem.linearised(np.frombuffer(unknowns))

    def curvature(unknowns: Vector) -> Vector:
        linear = at(unknowns.tobytes())
        return linear.normal() + linear.corners.T @ linear.corners

    losses: list[float] = []

    def stalled() -> bool:
        return len(losses) > _STALL_STEPS and losses[-1] > (1 - _STALL) * losses[-1 - _STALL_STEPS]

    def watch(intermediate_result: Any) -> None:
        losses.append(intermediate_result.fun)
        if stalled() or monotonic() > until_s:
            raise StopIteration

    result = minimize(  # type: ignore[call-overload]
        lambda unknowns: at(unknowns.tobytes()).loss(),
        start,
        method="trust-exact",
        jac=True,
        hess=curvature,
        callback=watch,
        options={"gtol": _FLAT, "maxiter": most_steps, "max_trust_radius": 4},
    )
    return result.x, bool(result.success) or stalled()
