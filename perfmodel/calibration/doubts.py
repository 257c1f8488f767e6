"""What a fit leaves in doubt: of each cost, of work that it did not see, and which probes would help most."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from microbench.samples.records import ProbeSamples
from perfmodel.calibration.regression import Problem, Solution, robust_weights
from perfmodel.calibration.tape import Vector

LEVEL = 0.9
USUAL_SHIFT = 0.1
"""How far a family's times are taken to move from process to process, until several have shown it."""
PINNED = 0.02
"""Costs are pinned when new visits would move nine fitted times in ten by less than this."""
_PINNING_PROCESSES = 3
_ALONE = 0.75
"""A probe that decides this share of its own fitted time is all that a cost has, and cannot be held out."""
_MOST_WANTED = 3


class Doubts(NamedTuple):
    """All on a log scale. For each cost: the half-width of its interval, and the misfit's `covariance`.

    For each probe: its error had its kernels been left out, or NaN, and how much more of it is `wanted`.
    """

    spreads: Vector
    covariance: Vector
    held_out: Vector
    wanted: Vector
    sampling: float
    pinned: bool


def doubts_of(problem: Problem, solution: Solution) -> Doubts:
    """By weighted least squares on the problem, linearised at its solution."""
    with threadpool_limits(1):
        linear, probes = problem.linearised(solution.unknowns), problem.probes
        inverse, weights = np.linalg.inv(linear.normal()), robust_weights(linear.errors)
        response = inverse @ (linear.jacobian.T * weights)
        hat = linear.jacobian @ response
    # With few probes the fit can meet them all, so their noise stands in for one more residual.
    freedom = 1 + len(probes) - float(np.trace(hat))
    covariance = inverse * (problem.noise**2 + np.sum(weights * linear.errors**2)) / freedom
    misfit = stdtrit(freedom, 0.5 + LEVEL / 2) * np.sqrt(np.diag(covariance))

    processes = sorted({visit.process for probe in probes for visit in probe.visits})
    moved = response @ _shifts(probes, processes)
    # The usual shift stands in for one more process, so that a lone one does not pass for a steady machine.
    squares = (USUAL_SHIFT * response.sum(axis=1)) ** 2 + len(processes) * moved.var(axis=1)
    between = stdtrit(len(processes), 0.5 + LEVEL / 2) * np.sqrt(squares) / len(processes)

    # Visits in proportion to a probe's scatter and its pull on the costs leave the least variance in all.
    used = response[[bool(users) for users in problem.users.values()]] * problem.scatter
    pulls = np.linalg.norm(used, axis=0)
    wanted = np.clip(pulls / (np.median(pulls) or 1), 1 / _MOST_WANTED, _MOST_WANTED)
    each = np.linalg.norm(hat * problem.scatter / np.sqrt([len(probe.visits) for probe in probes]), axis=1)
    sampling = float(np.quantile(each, 0.9))
    pinned = len(processes) >= _PINNING_PROCESSES and sampling < PINNED
    held_out = _held_out(problem, hat, solution.errors)
    return Doubts(np.hypot(misfit, between), covariance, held_out, wanted, sampling, pinned)


def _shifts(probes: Sequence[ProbeSamples], processes: Sequence[int]) -> Vector:
    """How far each probe's family was off in each process. A probe's own scatter is part of the misfit."""
    gaps = defaultdict(list)
    for probe in probes:
        medians_s, all_s = probe.process_medians_s(), probe.median_s
        for process, own_s in medians_s.items() if len(medians_s) > 1 else ():
            gaps[probe.family, process].append(own_s / all_s)
    shifts = {key: median(own) for key, own in gaps.items()}
    return np.log([[shifts.get((probe.family, process), 1) for process in processes] for probe in probes])


def _held_out(problem: Problem, hat: Vector, errors: Vector) -> Vector:
    """New work has kernels of its own, so all the probes of a generated kernel are left out together."""
    alike = defaultdict(list)
    for number, probe in enumerate(problem.probes):
        alike[probe.kernels_hash if probe.features else probe.label].append(number)
    held_out = np.full(len(errors), np.nan)
    for numbers in alike.values():
        for part in [numbers] if _spared(hat, numbers) else ([number] for number in numbers):
            if _spared(hat, part):
                held_out[part] = np.linalg.solve(np.eye(len(part)) - hat[np.ix_(part, part)], errors[part])
    return held_out


def _spared(hat: Vector, numbers: list[int]) -> bool:
    return bool(np.abs(np.linalg.eigvals(hat[np.ix_(numbers, numbers)])).max() < _ALONE)
