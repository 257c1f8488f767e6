"""Works out how a Timeline's ranges nest, and which calls lie in each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfmodel.timeline.analysis.arrays import Floats, Ints, groups, rows_of
from perfmodel.timeline.analysis.columns import Calls
from perfmodel.timeline.timeline import NamedRange

_ROUNDING_S = 1.5e-9  # an end is often a start plus a length, each rounded to a nanosecond


@dataclass(frozen=True, slots=True)
class Nesting:
    """A node is a name under a parent node, or under -1. A parent comes before its children.

    The arrays have an entry for each range. `call_order` sorts the calls by thread and time, so that those
    of range `i` are `call_order[first[i]:last[i]]`.
    """

    names: list[str]
    parents: list[int]
    depths: list[int]
    node: Ints
    thread: Ints
    start: Floats
    end: Floats
    call_order: Ints
    first: Ints
    last: Ints

    def deepest_owners(self) -> Ints:
        """The node of each call in `call_order`, or -1. Of two ranges equally deep, the later has it."""
        owners = np.full(len(self.call_order), -1, np.int32)
        order = np.argsort(np.array(self.depths, int)[self.node], kind="stable")
        order = order[self.last[order] > self.first[order]]
        for node, first, last in rows_of(self.node[order], self.first[order], self.last[order]):
            owners[first:last] = node
        return owners


def nest(ranges: Sequence[NamedRange], calls: Calls) -> Nesting:
    """A range's parent is the innermost one of its thread that holds all of it."""
    thread = np.fromiter((one.thread for one in ranges), np.int64)
    start = np.fromiter((one.start_s for one in ranges), np.float64)
    end = np.fromiter((one.end_s for one in ranges), np.float64)
    order = np.lexsort((-end, start, thread))
    thread, start, end = thread[order], start[order], end[order]

    nodes: dict[tuple[int, str], int] = {}
    depths: list[int] = []
    node = np.empty(len(ranges), np.int64)
    around: list[tuple[NamedRange, int]] = []
    for place, one in enumerate(map(ranges.__getitem__, order)):
        while around and not _holds(around[-1][0], one):
            around.pop()
        node[place] = number = nodes.setdefault((around[-1][1] if around else -1, one.name), len(nodes))
        if number == len(depths):
            depths.append(len(around))
        around.append((one, number))
    names, parents = [name for _, name in nodes], [parent for parent, _ in nodes]
    return Nesting(
        names, parents, depths, node, thread, start, end, *_calls_inside(thread, start, end, calls)
    )


def _holds(outer: NamedRange, later: NamedRange) -> bool:
    inside = later.end_s <= outer.end_s + _ROUNDING_S and later.start_s < outer.end_s
    return inside and later.thread == outer.thread


def _calls_inside(thread: Ints, start: Floats, end: Floats, calls: Calls) -> tuple[Ints, Ints, Ints]:
    """A call lies where its middle does, which coarse stamps at its ends cannot change."""
    middle = (calls.start + calls.end) / 2
    order = np.lexsort((middle, calls.thread))
    middle, threads = middle[order], calls.thread[order]
    first, last = np.zeros(len(start), np.int64), np.zeros(len(start), np.int64)
    for begin, count in zip(*groups(thread), strict=True):
        low, high = np.searchsorted(threads, [thread[begin], thread[begin] + 1])
        these = slice(begin, begin + count)
        first[these] = low + np.searchsorted(middle[low:high], start[these])
        last[these] = low + np.searchsorted(middle[low:high], end[these])
    return order, first, last
