"""The API inventory: the calls by name, for any number of sets of calls at once."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from perfmodel.timeline.analysis.arrays import Ints, rows_of, sorted_durations
from perfmodel.timeline.analysis.columns import Calls


@dataclass(frozen=True, slots=True)
class ApiUse:
    """`seconds` is the time inside the calls, any waiting included. `return_codes` counts the known ones."""

    calls: int
    seconds: float
    median: float
    return_codes: dict[int, int]


Inventory = dict[str, ApiUse]


class Stocktaker:
    """Ranks the calls by name and then by length, so that one sort of integers gives every median."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        order = np.lexsort((calls.seconds, calls.name))
        self._rank = np.empty(len(calls), np.int64)
        self._rank[order] = np.arange(len(calls))
        self._seconds, self._name, self._status = calls.seconds[order], calls.name[order], calls.status[order]

    def whole(self) -> Inventory:
        return self.by_owner(np.zeros(len(self._calls), np.int64), np.arange(len(self._calls)))[0]

    def by_owner(self, owners: Ints, places: Ints) -> dict[int, Inventory]:
        """Call `places[i]` counts for `owners[i]`. Each inventory has its most costly name first."""
        found: dict[int, Inventory] = defaultdict(dict)
        if not len(places):
            return found
        calls = self._calls
        owner, rank = np.divmod(
            np.sort(owners.astype(np.int64) * len(calls) + self._rank[places]), len(calls)
        )
        each = sorted_durations(owner * len(calls.names) + self._name[rank], self._seconds[rank])
        codes = self._return_codes(rank, each.number)
        order = np.argsort(-each.total, kind="stable")
        columns = (*np.divmod(each.key, len(calls.names)), each.number, each.total, each.median)
        for row, who, name, count, total_s, median_s in rows_of(order, *(one[order] for one in columns)):
            found[who][calls.names[name]] = ApiUse(count, total_s, median_s, codes[row])
        return found

    def _return_codes(self, rank: Ints, counts: Ints) -> list[dict[int, int]]:
        statuses = self._calls.statuses
        codes: list[dict[int, int]] = [{} for _ in counts]
        keys = np.repeat(np.arange(len(counts)), counts) * len(statuses) + self._status[rank]
        for key, count in rows_of(*np.unique(keys, return_counts=True)):
            if (status := statuses[key % len(statuses)]) is not None:
                codes[key // len(statuses)][status] = count
        return codes
