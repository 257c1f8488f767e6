"""Orders kernels into sections, and infers the region of a tile that each one computes and reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from perfmodel.compiler.fuse.kernels import Fused
from perfmodel.pipeline.graph import Node
from perfmodel.pipeline.indices import Position, axes_in, follows, loaded_in

CUT_AXES = 2
"""A tile has so many of a tensor's axes in part, since a copy takes a rectangle."""
MAX_HALO_TILES = 16
"""Each tile that a halo spans at an edge is a distinct case in the Plan, and all are recomputed."""


class Span(NamedTuple):
    """An axis of `length`, cut into tiles (0: not cut) that are widened by `before` and `after`.

    For a slice of a tensor, one of those may be negative.
    """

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
        spans, count, tile = self._following(axis), self.tiles(axis), self.tiling[axis].tile
        start = min(count, max(-(-span.before // tile) for span in spans))
        stop = max(start, min((span.length - span.after) // tile for span in spans))
        cuts = sorted({*range(start + 1), *range(stop, count + 1)})
        return [range(first, end) for first, end in pairwise(cuts)]

    def scattering(self, tensor: int) -> Fused | None:
        """A kernel whose tiles read different parts of the tensor, but no rectangles that follow them."""
        for kernel in self.kernels:
            for index in (index for at in kernel.body.reads.get(tensor, ()) for index in at):
                if not follows(index) and (loaded_in((index,)) or axes_in((index,)) & self.tiling.keys()):
                    return kernel if self.tiling else None
        return None

    def halo(self, axis: int) -> int:
        return max(span.before + span.after for span in self._following(axis))

    def _following(self, axis: int) -> list[Span]:
        read = (extent for reads in self.reads.values() for window in reads.values() for extent in window)
        return [
            *(own[axis] for own in self.spans.values()),
            *(extent.span for extent in read if extent.span.tile and extent.follows == axis),
        ]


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
            if (halo := section.halo(axis)) > MAX_HALO_TILES * section.tiling[axis].tile:
                notes.append(
                    f"{section.kernels[0].name}: axis {axis} is left whole, because its halo of "
                    f"{halo} is over {MAX_HALO_TILES} tiles wide"
                )
                section.tiling = {other: kept for other, kept in section.tiling.items() if other != axis}
                _infer_regions(nodes, section)
    return sections, notes


def _tiling(kernel: Fused, tile: Sequence[int], notes: list[str]) -> Tiling:
    tiling = {}
    for axis, (length, extent) in enumerate(zip(kernel.body.domain, tile[:CUT_AXES], strict=False)):
        if extent < length and axis == kernel.body.axis:
            notes.append(f"{kernel.name}: axis {axis} is left whole, because the kernel reduces along it")
        elif extent < length and any(axis in axes_in(store.at[CUT_AXES:]) for store in kernel.body.stores):
            notes.append(
                f"{kernel.name}: axis {axis} is left whole, because it is a later axis of the result"
            )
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
        stored = next(store.at for store in producer.body.stores if store.tensor == tensor)
        for at in positions:
            pairs = zip(map(follows, at), map(follows, stored), strict=True)
            halos = {own[0]: own[1:] for own, made in pairs if own and made and own[0] == made[0]}
            if (axes_in(at) and not halos) or not tiling.keys() <= halos.keys():
                return False
            if producer in exact and any(any(halos[axis]) for axis in tiling):
                return False
    return True


def _infer_regions(nodes: Sequence[Node], section: Section) -> None:
    """From the last kernel to the first, each computes all that the later ones read of it."""
    needed: dict[int, Window] = {}
    for kernel in reversed(section.kernels):
        body = kernel.body
        spans = [section.tiling.get(axis, Span(length)) for axis, length in enumerate(body.domain)]
        for store in body.stores:
            for extent in (own for own in needed.get(store.tensor, ()) if own.span.tile):
                spans[extent.follows] = _hull(Extent(spans[extent.follows], extent.follows), extent).span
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
        found = [own for at in positions if (own := follows(at[axis]))]
        if (
            axis < CUT_AXES
            and len(found) == len(positions)
            and all(own[0] == found[0][0] in tiled for own in found)
        ):
            span = tiled[found[0][0]]
            before, after = (
                span.before + max(own[1] for own in found),
                span.after + max(own[2] for own in found),
            )
            extents.append(Extent(Span(length, span.tile, before, after), found[0][0]))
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
