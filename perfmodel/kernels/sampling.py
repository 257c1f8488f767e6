"""Chooses the cells that stand for a grid, and finds the grid's footprint from theirs.

A cell is a work-group, or a few neighbouring work-items of a kernel that has no barriers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from math import expm1, hypot, prod, sqrt
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

MOST_CELLS = 20_000
MORE = 8
"""So many budgets may go into cells that disagree, or into the fewest groups that can stand for a grid."""
SURE = 0.02
_AROUND_AN_ITEM = 20
"""Instructions, for starting it and for adding up its counts."""
_ENOUGH_CELLS = 4000
_WIDTHS = (32, 4)
_UNLIMITED = 1 << 62

Shape = tuple[int, ...]
T = TypeVar("T")


def three(sizes: Shape) -> Shape:
    return (*sizes, 1, 1)[:3]


def grid_of(global_size: Shape, cell: Shape) -> Shape:
    return tuple(whole // part for whole, part in zip(global_size, cell, strict=True))


class Sample(NamedTuple):
    """Cells in rising order, each with the number that it stands for, and a code for its edges."""

    cells: NDArray[Any]
    weights: NDArray[Any]
    edges: NDArray[Any]

    def distinct(self, fresh: NDArray[Any], span: float) -> float:
        """How much the grid touches, from what each of these cells was the first to touch.

        Cells that are far apart may share memory too, which the sample cannot see. But the whole cannot
        pass the `span` from the lowest address to the highest, and fills it if the sample's scatter allows.
        """
        shares, drawn = fresh * self.weights, self.weights > 1
        alike = (drawn & (self.edges == edge) for edge in np.unique(self.edges))
        variance = sum(float(np.sum((np.diff(fresh[own]) * self.weights[own][1:]) ** 2)) / 2 for own in alike)
        total = float(shares.sum())
        return span if total and total + 2 * sqrt(variance) >= span else total

    def error(self, costs: NDArray[Any], dearest: float) -> float:
        """The relative standard error of the grid's total, from how each part differs from the next.

        A cell that is known to cost `dearest`, far more than any of these, may stand for a part too.
        """
        unseen = self.weights[self.weights > 0] - 1
        steps = np.diff(costs[self.weights > 0]) * np.maximum(unseen[1:], unseen[:-1])
        missed = max(0, dearest - 2 * costs.max()) * unseen.max()
        return hypot(sqrt(steps @ steps / 2), missed) / float(costs @ self.weights + missed)


class Sampled(NamedTuple, Generic[T]):
    """`costs` are each cell's instructions, and `result` is whatever else the run of the sample gave."""

    sample: Sample
    costs: NDArray[Any]
    result: T
    error: float = 0


class Sampler(Generic[T]):
    """`run` takes a cell, a sample, and the instructions allowed to each cell and to spare in all."""

    def __init__(
        self,
        global_size: Shape,
        group: Shape,
        waits: bool,
        run: Callable[[Shape, Sample, int, int], Sampled[T]],
    ) -> None:
        widths = (max(n for n in range(1, most + 1) if group[0] % n == 0) for most in _WIDTHS)
        self._cells = [group, *((width, 1, 1) for width in widths if not waits)]
        self._global_size, self._run = global_size, run
        self._dearest, self._front_heavy = 0.0, False

    def sampled(self, budget: float) -> Sampled[T]:
        """Of about `budget` instructions, unless the fewest cells that can stand for the grid take more."""
        group, small = self._cells[0], self._cells[-1]
        grid, first = grid_of(self._global_size, small), self._alone(small, 0)
        if prod(grid) == 1:
            return first
        # A group may wait for the one before it, so none is run alone where all can be run in order.
        if not self._all_fit(budget):
            middle = self._alone(small, _number([length // 2 for length in grid], grid))
            self._front_heavy = first.costs[0] > 1.2 * middle.costs[0]

        def usual() -> Shape:
            fewest = prod(min(length, 5) for length in grid_of(self._global_size, group))
            return group if self._affordable(group, MORE * budget) >= fewest else small

        def finer() -> Shape:
            enough = (cell for cell in self._cells if self._affordable(cell, MORE * budget) >= _ENOUGH_CELLS)
            return group if self._all_fit(MORE * budget) else next(enough, small)

        found = self._within(budget, usual)
        if found.error > SURE and self._affordable(finer(), MORE * budget) > 2 * len(found.costs):
            return self._within(MORE * budget, finer)
        return found

    def _alone(self, cell: Shape, number: int) -> Sampled[T]:
        return self._tried(cell, Sample(np.array([number]), np.ones(1), np.zeros(1)), 0, _UNLIMITED)

    def _within(self, budget: float, cell_now: Callable[[], Shape]) -> Sampled[T]:
        """Starts again with fewer cells whenever they turn out dearer than any before."""
        while True:
            cell = cell_now()
            grid, dearest = grid_of(self._global_size, cell), self._dearest * prod(cell)
            sample = choose(grid, self._affordable(cell, budget), self._front_heavy)
            allowed = 1.5 * max(dearest, budget / len(sample.cells))
            if (found := self._tried(cell, sample, int(allowed), int(budget / 8))).costs.all():
                return found._replace(error=sample.error(found.costs, self._dearest * prod(cell)))

    def _tried(self, cell: Shape, sample: Sample, allowed: int, slack: int) -> Sampled[T]:
        found = self._run(cell, sample, allowed, slack)
        self._dearest = max(self._dearest, found.costs.max() / prod(cell))
        return found

    def _affordable(self, cell: Shape, budget: float) -> int:
        return min(MOST_CELLS, int(budget / (self._dearest + _AROUND_AN_ITEM) / prod(cell)))

    def _all_fit(self, budget: float) -> bool:
        return prod(grid_of(self._global_size, self._cells[0])) <= self._affordable(self._cells[0], budget)


def _number(at: Sequence[int], grid: Sequence[int]) -> int:
    return at[0] + grid[0] * (at[1] + grid[1] * at[2])


def choose(grid: Sequence[int], affordable: int, front_heavy: bool) -> Sample:
    """The grid is cut into parts, of which each edge has its own, and one cell is drawn from each.

    The neighbours that come before it are run too, with no weight, so that it is not taken to be the first
    to touch what they share.
    """
    if (count := prod(grid)) <= affordable:
        return Sample(np.arange(count), np.ones(count), np.zeros(count))
    parts, axes = [1, 1, 1], sorted((axis for axis in range(3) if grid[axis] > 1), key=grid.__getitem__)
    left = affordable / 2 ** len(axes)
    for done, axis in enumerate(axes):
        parts[axis] = min(grid[axis], max(3, int(left ** (1 / (len(axes) - done)))))
        left /= parts[axis]
    weights = dict[int, tuple[int, int]]()
    cut = product(*(pairwise(_cuts(*pair, front_heavy)) for pair in zip(grid, parts, strict=True)))
    for part, shares in zip(cut, _mirrored(), strict=False):
        at = [start + int(share * (stop - start)) for (start, stop), share in zip(part, shares, strict=True)]
        for neighbour in product(*({index, max(0, index - 1)} for index in at)):
            weights.setdefault(_number(neighbour, grid), (0, 0))
        edge = _number([(i > 0) + (i == n - 1) for i, n in zip(at, grid, strict=True)], (3, 3, 3))
        weights[_number(at, grid)] = prod(stop - start for start, stop in part), edge
    cells = sorted(weights)
    return Sample(np.array(cells), *np.array([weights[cell] for cell in cells], float).T.copy())


def _mirrored() -> Iterator[list[float]]:
    """Random places within a part. Every second mirrors the last, so that a slope across both cancels."""
    random = Random(0)
    while True:
        yield (shares := [random.random() for _ in range(3)])
        yield [1 - share for share in shares]


def _cuts(length: int, parts: int, front_heavy: bool) -> list[int]:
    """Where the work lies near the start of a grid, half of the cuts crowd there."""
    crowded = parts // 2 * front_heavy
    inner = max(1, parts - crowded - 2)
    even = (1 + (length - 2) * cut // inner for cut in range(inner + 1))
    return sorted({0, length, *even, *(round(length ** (cut / crowded)) for cut in range(crowded))})


def scattered(accessed: float, span: float) -> float:
    """How much of `span` is hit when so much is accessed at random."""
    return -span * expm1(-accessed / span)
