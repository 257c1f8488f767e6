"""Cuts a reduction or a product into legs, a launch each, where a GPU's work-groups share its axis.

Groups cannot wait for one another. So each leaves its part of a result in memory, and every group of a
later leg folds the parts that it needs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from perfmodel.compiler.fuse.body import Body, Level, Store
from perfmodel.pipeline.graph import reachable

PARTS = ~0
"""Stands among a kernel's tensors for the one buffer of all its parts. No total is the graph's node 0."""


@dataclass(frozen=True, slots=True)
class Leg:
    """Folds the parts of the `gathered` results, goes along the axis for each of `levels`, and stores what
    is `narrow`. It uses `tensors`, and no earlier leg has computed the `fresh` values."""

    gathered: tuple[int, ...]
    levels: tuple[Level, ...]
    narrow: tuple[Store, ...]
    leaves_parts: bool
    tensors: frozenset[int]
    fresh: frozenset[int]

    @property
    def running(self) -> tuple[int, ...]:
        return tuple(number for level in self.levels for number in level.running)

    @property
    def folded(self) -> tuple[int, ...]:
        return self.gathered + self.running


def legs_of(body: Body, split: bool) -> Iterator[Leg]:
    if not split:
        yield Leg(
            (), body.levels, body.narrow, False, frozenset(body.dtypes), frozenset(range(len(body.values)))
        )
        return
    known: set[int] = set()
    done: set[int] = set()
    for number in range(body.depth + 1):
        levels = body.levels[number : number + 1]
        narrow = body.narrow if number == body.depth else ()
        stores = [*narrow, *(store for level in levels for store in level.stores)]
        running = [one for level in levels for one in level.running]
        targets = [*running, *(store.value for store in stores)]
        used = reachable(targets, lambda value: () if value in known else body.values[value].args)
        loads = (body.values[value] for value in used if body.values[value].op == "load")
        tensors = frozenset([PARTS, *(load.tensor for load in loads), *(store.tensor for store in stores)])
        yield Leg(tuple(sorted(used & known)), levels, narrow, bool(running), tensors, frozenset(used - done))
        known.update(running)
        done |= used
