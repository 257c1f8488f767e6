"""Orders kernels into sections, and infers the region of a tile that each one computes and reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from perfmodel.compiler.fuse.kernels import Fused
from perfmodel.compiler.fuse.positions import Position
from perfmodel.pipeline.graph import Node

MAX_HALO_TILES = 16
"""Each tile that a halo spans at an edge is a distinct case in the Plan, and all are recomputed."""


class Span(NamedTuple):
    """An axis of `length`, cut into tiles (0: not cut) that are widened by `before` and `after`."""

    length: int
    tile: int = 0
    before: int = 0
    after: int = 0

    @property
    def tiles(self) -> int:
        return -(-self.length // self.tile) if self.tile else 1

    @property
    def widest(self) -> int:
        return min(self.length, self.tile + self.before + self.after) if self.tile else self.length

    def region(self, number: int) -> tuple[int, int]:
        """Where tile `number` starts and stops."""
        if not self.tile:
            return 0, self.length
        start = number * self.tile
        return max(0, start - self.before), min(self.length, start + self.tile + self.after)


class Extent(NamedTuple):
    """The part of one of a tensor's axes that a pass needs. It moves with the section's axis `follows`."""

    span: Span
    follows: int = 0

    def region(self, tile: Sequence[int]) -> tuple[int, int]:
        return self.span.region(tile[self.follows])


Window = tuple[Extent, ...]
Tiling = dict[int, Span]


def moves(window: Window) -> bool:
    return any(extent.span.tile for extent in window)


@dataclass(slots=True)
class Section:
    """Kernels that one tile passes through before the next tile starts."""

    tiling: Tiling
    kernels: list[Fused] = field(default_factory=list)
    spans: dict[Fused, tuple[Span, ...]] = field(default_factory=dict)
    reads: dict[Fused, dict[int, Window]] = field(default_factory=dict)
    windows: dict[int, Window] = field(default_factory=dict)
    """For each tensor, all that a pass reads or writes of it."""
    producers: dict[int, Fused] = field(default_factory=dict)

    def tiles(self, axis: int) -> int:
        return self.tiling[axis].tiles if axis in self.tiling else 1

    @property
    def passes(self) -> int:
        return self.tiles(0) * self.tiles(1)

    def runs(self, axis: int) -> list[range]:
        """The interior tiles as one run; a tile that is ragged or whose halo meets an edge stands alone."""
        if axis not in self.tiling:
            return [range(1)]
        length, tile, before, after = self._widest(axis)
        count = self.tiles(axis)
        start = min(count, -(-before // tile))
        stop = max(start, (length - after) // tile)
        cuts = sorted({*range(start + 1), *range(stop, count + 1)})
        return [range(first, end) for first, end in pairwise(cuts)]

    def _widest(self, axis: int) -> Span:
        spans = [own[axis] for own in self.spans.values()]
        spans += [
            extent.span
            for reads in self.reads.values()
            for window in reads.values()
            for extent in window
            if extent.span.tile and extent.follows == axis
        ]
        return self.tiling[axis]._replace(
            before=max(span.before for span in spans), after=max(span.after for span in spans)
        )


@lru_cache(maxsize=256)
def make_sections(
    nodes: tuple[Node, ...], kernels: tuple[Fused, ...], tile: tuple[int, ...]
) -> tuple[list[Section], list[str]]:
    """Keeps each section going while some kernel can join it. The notes say what it cannot tile.

    Cached, since a search tries each tile under several transfers. Nothing changes a Section later.
    """
    notes: list[str] = []
    tilings = {kernel: _tiling(kernel, tile, notes) for kernel in kernels}
    producer = {
        store.tensor: kernel for kernel in kernels for store in kernel.body.stores + kernel.body.totals
    }
    sorter = TopologicalSorter({k: [producer[t] for t in k.body.reads if t in producer] for k in kernels})
    sorter.prepare()
    order = {kernel: number for number, kernel in enumerate(kernels)}
    ready: list[Fused] = []
    sections: list[Section] = []
    exact: set[Fused] = set()
    while ready := sorted([*ready, *sorter.get_ready()], key=order.__getitem__):
        joining = (k for k in ready if sections and _can_join(sections[-1], k, tilings[k], exact))
        chosen = next(joining, None)
        if chosen is None:
            chosen = min(ready, key=lambda kernel: bool(tilings[kernel]))
            sections.append(Section(tilings[chosen]))
        section = sections[-1]
        if chosen.body.totals or any(section.producers.get(t) in exact for t in chosen.body.reads):
            exact.add(chosen)
        section.kernels.append(chosen)
        section.producers.update({store.tensor: chosen for store in chosen.body.stores + chosen.body.totals})
        ready.remove(chosen)
        sorter.done(chosen)

    for section in sections:
        _infer_regions(nodes, section)
        for axis in list(section.tiling):
            span = section._widest(axis)
            if span.before + span.after > MAX_HALO_TILES * span.tile:
                notes.append(
                    f"{section.kernels[0].name}: axis {axis} is left whole, because its halo of "
                    f"{span.before + span.after} is over {MAX_HALO_TILES} tiles wide"
                )
                section.tiling = {other: kept for other, kept in section.tiling.items() if other != axis}
                _infer_regions(nodes, section)
    return sections, notes


def _tiling(kernel: Fused, tile: Sequence[int], notes: list[str]) -> Tiling:
    tiling = {}
    for axis, (length, extent) in enumerate(zip(kernel.body.domain, tile[:2], strict=False)):
        if extent < length and axis == kernel.body.axis:
            notes.append(f"{kernel.name}: axis {axis} is left whole, because the kernel reduces along it")
        elif extent < length:
            tiling[axis] = Span(length, extent)
    return tiling


def _can_join(section: Section, kernel: Fused, tiling: Tiling, exact: set[Fused]) -> bool:
    """`exact` kernels feed a total, which would count a recomputed halo twice."""
    if tiling != section.tiling:
        return False
    for tensor, positions in kernel.body.reads.items():
        producer = section.producers.get(tensor)
        if producer is None:
            continue
        if any(total.tensor == tensor for total in producer.body.totals):
            return False
        for at in positions:
            aligned = {axis: index for axis, index in enumerate(at) if index and index.axis == axis}
            if (any(at) and not aligned) or not tiling.keys() <= aligned.keys():
                return False
            if producer in exact and any(aligned[axis].first or aligned[axis].margin for axis in tiling):
                return False
    return True


def _infer_regions(nodes: Sequence[Node], section: Section) -> None:
    """From the last kernel to the first, each computes all that the later ones read of it."""
    needed: dict[int, Window] = {}
    for kernel in reversed(section.kernels):
        body = kernel.body
        spans = [section.tiling.get(axis, Span(length)) for axis, length in enumerate(body.domain)]
        for store in body.stores:
            for axis in section.tiling if store.tensor in needed else ():
                spans[axis] = _hull(Extent(spans[axis], axis), needed[store.tensor][axis]).span
        section.spans[kernel] = tuple(spans)
        tiled = {axis: spans[axis] for axis in section.tiling}
        for store in body.stores + body.totals:
            needed[store.tensor] = _window(nodes[store.tensor].shape, [store.at], tiled)
        section.reads[kernel] = {
            tensor: _window(nodes[tensor].shape, positions, tiled) for tensor, positions in body.reads.items()
        }
        for tensor, window in section.reads[kernel].items():
            other = needed.get(tensor, window)
            shape = nodes[tensor].shape
            needed[tensor] = tuple(map(_hull, window, other, shape))
    section.windows = needed


def _window(shape: Sequence[int], positions: Sequence[Position], tiled: Mapping[int, Span]) -> Window:
    extents = []
    for axis, length in enumerate(shape):
        indices = [index for at in positions if (index := at[axis])]
        follows = indices[0].axis if len(indices) == len(positions) else -1
        if follows in tiled and all(index.axis == follows for index in indices):
            span = tiled[follows]
            before = span.before + max(index.margin for index in indices)
            after = span.after + max(index.first for index in indices)
            extents.append(Extent(Span(span.length, span.tile, before, after), follows))
        else:
            extents.append(Extent(Span(length)))
    return tuple(extents)


def _hull(first: Extent, second: Extent, length: int = 0) -> Extent:
    one, other = first.span, second.span
    if (first.follows, one.tile) != (second.follows, other.tile):
        return Extent(Span(length))
    return Extent(
        one._replace(before=max(one.before, other.before), after=max(one.after, other.after)), first.follows
    )
