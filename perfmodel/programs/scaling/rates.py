"""What a unit of a group's work takes at each size: past the cache, after a peek, and on another device."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import exp, floor, log, log2

from perfmodel.model.costs import Costs
from perfmodel.programs.carry import Carried, Move, copy_s
from perfmodel.programs.sampled import Launches, Traits
from perfmodel.programs.scaling.laws import Params, value
from perfmodel.programs.scaling.model import Group

LEAST_DOUBLINGS, MOST_DOUBLINGS = -16, 24
"""Of a group's size, from that in the largest run. Outside them its rate stays level."""
_CORE_CACHE_BYTES = 1 << 20
_TINY = 1e-300


def between(points: Sequence[tuple[float, float]], at: float) -> float:
    """Geometric between the points, and level outside them."""
    place = bisect_right(points, at, key=lambda point: point[0])
    (start, first), (stop, last) = points[max(0, place - 1)], points[min(place, len(points) - 1)]
    share = (at - start) / (stop - start) if stop > start else 0
    return exp((1 - share) * log(max(first, _TINY)) + share * log(max(last, _TINY)))


class Rates:
    """The group is priced at each doubling of its size. `changed` are the costs there after any what-if."""

    def __init__(self, group: Group, largest: Params, move: Move, changed: Costs | None = None) -> None:
        self.group, self._largest, self._move, self._changed = group, largest, move, changed or move.there
        self._size = value(group.size, largest)
        self._work = value(group.work.law, largest) / (value(group.count.law, largest) or 1)
        self.is_counted = not group.uncounted
        self.peeked = sorted(({0.0: 1.0} | dict(group.peeks)).items())
        self.launches, self.priced = cache(self._launches), cache(self._priced)

    @property
    def way(self) -> Carried:
        return self._move.way(self.is_counted)

    def doublings(self, params: Params) -> float:
        size = value(self.group.size, params)
        ratio = max(size, 1) / self._size if self._size else 1
        return min(MOST_DOUBLINGS, max(LEAST_DOUBLINGS, log2(ratio)))

    def fixed_s(self) -> float:
        """For each command."""
        group, move = self.group, self._move
        if group.kind != "kernel":
            here_s, there_s = (copy_s(group.kind, 1, costs) for costs in (move.here, move.there))
            return move.shifted(group.fixed_s, here_s, there_s)
        if self.way == "by price":
            return 0
        return group.fixed_s * self._carried(0)

    def at(self, params: Params) -> float:
        return self.rate_s(self.doublings(params))

    def rate_s(self, doublings: float) -> float:
        below = floor(doublings)
        priced_s = between([(own, self.priced(own)) for own in (below, below + 1)], doublings)
        return priced_s * (1 if self.way == "by price" else between(self.peeked, doublings))

    def slowdown(self, params: Params) -> float:
        """How many times longer a unit takes here than it did in the largest run."""
        doublings = self.doublings(params)
        knots = [(own, self._slowdown(own)) for own in (floor(doublings), floor(doublings) + 1)]
        return between(knots, doublings) * between(self.peeked, doublings)

    def is_strided(self, params: Params) -> bool:
        """Whether its leaps are longer than in the largest run, and span more than a core's own cache."""
        later = self.launches(round(self.doublings(params)))
        traits = (
            later.traits() if later and self.doublings(params) > 0.5 and self.group.growth.stride else None
        )
        return bool(traits and traits.stride * traits.window > _CORE_CACHE_BYTES)

    def memory_share(self, doublings: int) -> float:
        launches = self.launches(doublings)
        return launches.memory_share(self._changed) if launches else 0

    def work_ratio(self, doublings: int) -> float:
        """How many times as much a command does as in the largest run."""
        first, later = self.launches(0), self.launches(doublings)
        return (
            later.traits().work / work
            if first and later and (work := first.traits().work)
            else 2.0**doublings
        )

    def _launches(self, doublings: int) -> Launches | None:
        growth = (getattr(self.group.growth, trait) for trait in Traits._fields)
        return self.group.launches and self.group.launches.grown(
            Traits(*(2 ** (doublings * own) for own in growth))
        )

    def _unit_s(self, doublings: int, costs: Costs) -> float:
        """The price of a unit of work."""
        group = self.group
        if group.kind != "kernel":
            nbytes = max(2, self._size * 2.0**doublings)
            return max(0, copy_s(group.kind, nbytes, costs) - copy_s(group.kind, 1, costs)) / nbytes
        launches = self.launches(doublings)
        if not (launches and self._work):
            return 0
        priced = (
            replace(launches, arithmetic=None)
            if self.way == "by price" and costs is self._changed
            else launches
        )
        return priced.busy_s(costs) / (self._work * self.work_ratio(doublings))

    def _slowdown(self, doublings: int) -> float:
        """The runs themselves show the sizes up to the largest."""
        here, rate_s = self._move.here, self.group.rate_s
        if doublings <= 0 or not (rate_s and (first_s := self._unit_s(0, here))):
            return 1
        later_s = self._unit_s(doublings, here)
        # What a measured rate has beyond its price, such as a copy's first touch, does not grow with it.
        return 1 + (later_s - first_s) / max(first_s, rate_s)

    def _carried(self, doublings: int) -> float:
        launches = self.launches(doublings)
        return self._move.kernel_s(1, launches, self.is_counted, self._changed) if launches else 1

    def _priced(self, doublings: int) -> float:
        move, rate_s = self._move, self.group.rate_s * self._slowdown(doublings)
        if self.way == "by price":
            return self._unit_s(doublings, self._changed)
        if self.group.kind == "kernel":
            return rate_s * self._carried(doublings)
        here_s, there_s, changed_s = (
            self._unit_s(doublings, own) for own in (move.here, move.there, self._changed)
        )
        return move.shifted(rate_s, here_s, there_s) * (changed_s / there_s if there_s else 1)
