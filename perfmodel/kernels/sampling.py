"""Chooses the work-groups that stand for a grid, and finds the grid's footprint from theirs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, product
from math import expm1, prod, sqrt
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_GROUPS = 20_000


class Sample(NamedTuple):
    """Groups in rising order, each with the number that it stands for, and a code for its edges."""

    groups: NDArray[Any]
    weights: NDArray[Any]
    edges: NDArray[Any]

    def distinct(self, fresh: NDArray[Any], span: float) -> float:
        """How much the grid touches, from what each of these groups was the first to touch.

        Groups that are far apart may share memory too, which the sample cannot see. But the whole cannot
        pass the `span` from the lowest address to the highest, and fills it if the sample's scatter allows.
        """
        shares, drawn = fresh * self.weights, self.weights > 1
        alike = (drawn & (self.edges == edge) for edge in np.unique(self.edges))
        variance = sum(float(np.sum((np.diff(fresh[own]) * self.weights[own][1:]) ** 2)) / 2 for own in alike)
        total = float(shares.sum())
        return span if total and total + 2 * sqrt(variance) >= span else total


def whole(groups: int) -> Sample:
    return Sample(np.arange(groups), np.ones(groups), np.zeros(groups))


def _number(at: Sequence[int], grid: Sequence[int]) -> int:
    return at[0] + grid[0] * (at[1] + grid[1] * at[2])


def pilots(grid: Sequence[int]) -> list[int]:
    """The first group and the middle one."""
    return [0, _number([length // 2 for length in grid], grid)]


def choose(grid: Sequence[int], affordable: int, front_heavy: bool) -> Sample:
    """The grid is cut into parts, of which each edge has its own, and one group is drawn from each.

    The neighbours that come before it are run too, with no weight, so that it is not taken to be the first
    to touch what they share.
    """
    if prod(grid) <= min(affordable, MOST_GROUPS):
        return whole(prod(grid))
    parts, axes = [1, 1, 1], sorted((axis for axis in range(3) if grid[axis] > 1), key=grid.__getitem__)
    left = min(affordable, MOST_GROUPS) / 2 ** len(axes)
    for done, axis in enumerate(axes):
        parts[axis] = min(grid[axis], max(3, int(left ** (1 / (len(axes) - done)))))
        left /= parts[axis]
    random, weights = Random(0), dict[int, tuple[int, int]]()
    for part in product(*(pairwise(_cuts(*pair, front_heavy)) for pair in zip(grid, parts, strict=True))):
        at = [random.randrange(*ends) for ends in part]
        for neighbour in product(*({index, max(0, index - 1)} for index in at)):
            weights.setdefault(_number(neighbour, grid), (0, 0))
        edge = _number([(i > 0) + (i == n - 1) for i, n in zip(at, grid, strict=True)], (3, 3, 3))
        weights[_number(at, grid)] = prod(stop - start for start, stop in part), edge
    groups = sorted(weights)
    return Sample(np.array(groups), *np.array([weights[group] for group in groups], float).T.copy())


def _cuts(length: int, parts: int, front_heavy: bool) -> list[int]:
    """Where the work lies near the start of a grid, half of the cuts crowd there."""
    crowded = parts // 2 * front_heavy
    inner = max(1, parts - crowded - 2)
    even = (1 + (length - 2) * cut // inner for cut in range(inner + 1))
    return sorted({0, length, *even, *(round(length ** (cut / crowded)) for cut in range(crowded))})


def scattered(accessed: float, span: float) -> float:
    """How much of `span` is hit when so much is accessed at random."""
    return -span * expm1(-accessed / span)
