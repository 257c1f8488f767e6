"""The schedules that `tune` may choose among: a coarse grid to start from, and each one's neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod

from perfmodel.compiler.tile.grid import ceil_div
from perfmodel.pipeline.graph import Pipeline, Schedule
from perfmodel.workflows.tuning.fusions import Fusion, Fusions

PAGES = (1, 2, 3, 4)
COARSE_POINTS = 4096
"""The grid leaves out smaller tiles, whose launches outweigh their work. A descent may still reach them."""
COARSE_PASSES = 16384
COARSE_COLUMNS = 64
VECTOR_COLUMNS = 16

Tile = tuple[int, int]
"""Rows and columns. An axis that is left whole has its length."""


class Space:
    """Every schedule keeps the given one's contract, watch_every, host_memory, and resident data."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.given = pipeline.schedule
        self.fusions = Fusions(pipeline)
        named: tuple[Fusion, ...] = ("auto", "none", self.given.fusion)
        self._bases = list(dict.fromkeys(map(self.fusions.canonical, named)))
        kernels = self.fusions.kernels("none")
        bodies = [kernel.body for kernel in kernels.setup + kernels.body]
        self._has_totals = any(body.totals for body in bodies)
        lengths = [
            {body.domain[axis] for body in bodies if axis < len(body.domain) and axis != body.axis}
            for axis in (0, 1)
        ]
        self._whole: Tile = (max(lengths[0], default=1), max(lengths[1], default=1))
        self._ladders = (_ladder(lengths[0], 1), _ladder(lengths[1], VECTOR_COLUMNS))
        self._points = max((prod(body.domain) for body in bodies), default=1)

    def grids(self) -> Iterator[list[Schedule]]:
        """For each kind of transfer, a wide range of tiles under automatic fusion."""
        plain = replace(self.given, fusion="auto", scalars="device", sync="end")
        for moving in self._transfers(plain, (1, 2)):
            yield [self._tiled(moving, tile) for tile in self._coarse_tiles(sparse=False)]

    def other_grids(self, schedule: Schedule) -> Iterator[list[Schedule]]:
        """A few tiles under no fusion, and under the given groups."""
        for fusion in self._bases[1:]:
            yield [self._tiled(replace(schedule, fusion=fusion), t) for t in self._coarse_tiles(sparse=True)]

    def near(self, schedule: Schedule) -> Iterator[Schedule]:
        """Another tile, transfer, page count, sync or scalars, under the same fusion."""
        rows, columns = tile = self._tile_of(schedule)
        by_rows, by_columns = (_around(ladder, at, 3) for ladder, at in zip(self._ladders, tile, strict=True))
        tiles = [*product(by_rows, [columns]), *product([rows], [*by_columns, self._whole[1]])]
        # Under a cap, a tile can only change its shape by keeping its area.
        tiles += [(rows * 2, ceil_div(columns, 2)), (ceil_div(rows, 2), columns * 2)]
        for other in tiles:
            yield self._tiled(schedule, other)
        for moving in self._transfers(schedule, PAGES):
            yield self._tiled(moving, tile)
            if moving.transfer == schedule.transfer == "tile":
                yield self._tiled(moving, (max(1, rows * schedule.pages // moving.pages), columns))
        yield from (replace(schedule, sync=sync) for sync in ("end", "tile", "launch"))
        if self._has_totals:
            yield from (replace(schedule, scalars=scalars) for scalars in ("device", "host"))

    def smaller(self, schedule: Schedule) -> Iterator[Schedule]:
        """The few steps that free the most memory."""
        rows, columns = self._tile_of(schedule)
        for tile in ((ceil_div(rows, 2), columns), (rows, ceil_div(columns, 2))):
            yield self._tiled(replace(schedule, pages=1), tile)

    def regrouped(self, schedule: Schedule) -> Iterator[Schedule]:
        fusions = (*self._bases, *self.fusions.near(schedule.fusion))
        return (replace(schedule, fusion=fusion) for fusion in fusions)

    def _transfers(self, schedule: Schedule, pages: tuple[int, ...]) -> list[Schedule]:
        if self.given.transfer == "none":
            return [replace(schedule, pages=1)]
        streamed = (replace(schedule, transfer="tile", pages=count) for count in pages)
        return [replace(schedule, transfer="whole", pages=1), *streamed]

    def _coarse_tiles(self, sparse: bool) -> list[Tile]:
        height, width = self._whole
        strips = [(rows, width) for rows in (_powers(1, height, 4) if sparse else self._ladders[0])]
        blocks = product([*_powers(16, height, 4), height], _powers(COARSE_COLUMNS, width, 4))
        most_passes = min(COARSE_PASSES, max(4, self._points // COARSE_POINTS))
        return [self._whole] + [
            (rows, columns)
            for rows, columns in (strips if sparse and height >= 16 else [*strips, *blocks])
            if ceil_div(height, rows) * ceil_div(width, columns) <= most_passes
        ]

    def _tile_of(self, schedule: Schedule) -> Tile:
        rows, columns, *_ = *schedule.tile, *self._whole[len(schedule.tile) :]
        return min(rows, self._whole[0]), min(columns, self._whole[1])

    def _tiled(self, schedule: Schedule, tile: Tile) -> Schedule:
        """In its shortest form, so that one schedule is not tried under two spellings."""
        (rows, columns), (height, width) = tile, self._whole
        if columns < width:
            return replace(schedule, tile=(min(rows, height), columns))
        return replace(schedule, tile=(rows,)) if rows < height else replace(schedule, tile=(), pages=1)


def _powers(first: int, below: int, ratio: int) -> Iterator[int]:
    while first < below:
        yield first
        first *= ratio


def _ladder(lengths: set[int], multiple: int) -> list[int]:
    """Extents two or three to an octave, and those that cut an axis into a few equal tiles."""
    longest = max(lengths, default=1)
    extents = {*_powers(1, longest, 2), *_powers(3 * multiple, longest, 2), *lengths}
    extents |= {ceil_div(longest, parts * multiple) * multiple for parts in (2, 3, 4)}
    return sorted(extent for extent in extents if extent <= longest)


def _around(ladder: list[int], extent: int, reach: int) -> list[int]:
    below, above = [e for e in ladder if e < extent], [e for e in ladder if e > extent]
    return below[-reach:] + above[:reach]
