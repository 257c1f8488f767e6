"""The array operations that the analysis shares. A million events leave no time for loops."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]
Key = TypeVar("Key", bound=Hashable)


def coded(values: Iterable[Key]) -> tuple[tuple[Key, ...], Ints]:
    """The distinct values, and each value's place among them."""
    places: dict[Key, int] = {}
    codes = np.fromiter((places.setdefault(value, len(places)) for value in values), np.int32)
    return tuple(places), codes


def groups(keys: NDArray[Any]) -> tuple[Ints, Ints]:
    """Where each run of equal keys begins, and its length."""
    firsts = np.flatnonzero(np.concatenate(([len(keys) > 0], keys[1:] != keys[:-1])))
    return firsts, np.diff(firsts, append=len(keys))


class Durations(NamedTuple):
    """An entry for each distinct key, in order of the keys."""

    key: Ints
    number: Ints
    total: Floats
    median: Floats
    minimum: Floats
    maximum: Floats


def durations_by(keys: Ints, seconds: Floats) -> Durations:
    order = np.lexsort((seconds, keys))
    return sorted_durations(keys[order], seconds[order])


def sorted_durations(keys: Ints, seconds: Floats) -> Durations:
    """Of spans that are already in order of their key, and then of their length."""
    firsts, counts = groups(keys)
    totals, lasts = np.add.reduceat(seconds, firsts), firsts + counts - 1
    medians = (seconds[firsts + (counts - 1) // 2] + seconds[firsts + counts // 2]) / 2
    return Durations(keys[firsts], counts, totals, medians, seconds[firsts], seconds[lasts])


def rows_of(*columns: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    """With Python's own numbers."""
    return zip(*(column.tolist() for column in columns), strict=True)


def spread(firsts: Ints, counts: Ints) -> Ints:
    """All of `range(first, first + count)`, one after another."""
    shifts: Ints = np.repeat(firsts - (np.cumsum(counts) - counts), counts)
    return shifts + np.arange(len(shifts))


def reached(ends: Floats, before: float) -> Floats:
    """For each of some intervals in order of their start, the latest end of those before it."""
    return np.maximum.accumulate(np.concatenate(([before], ends)))[:-1]


def covered(edges: Floats, starts: Floats, ends: Floats) -> Mask:
    """Whether any interval covers each stretch between two edges. Each of their ends in range is an edge."""
    opened, closed = (np.searchsorted(edges, np.clip(at, edges[0], edges[-1])) for at in (starts, ends))
    change = np.bincount(opened, minlength=len(edges)) - np.bincount(closed, minlength=len(edges))
    return np.cumsum(change)[:-1] > 0


def union_s(starts: Floats, ends: Floats) -> float:
    """The time that intervals in order of their start cover, with overlaps counted once."""
    return float(np.maximum(0, ends - np.maximum(starts, reached(ends, -np.inf))).sum())


def disjoint(group: Ints, starts: NDArray[Any], ends: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The intervals, each cut down to the part that no earlier one of its group covers."""
    values, ranks = np.unique(np.concatenate((starts, ends)), return_inverse=True)
    # Whole numbers can be moved apart by group with no rounding, so one running maximum serves all groups.
    shift = group.astype(np.int64) * len(values)
    low, high = ranks[: len(starts)] + shift, ranks[len(starts) :] + shift
    order = np.argsort(low, kind="stable")
    low[order[1:]] = np.maximum(low[order[1:]], np.maximum.accumulate(high[order])[:-1])
    return values[low - shift], values[np.maximum(low, high) - shift]
