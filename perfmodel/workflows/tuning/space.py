"""The schedules that `tune` may choose among: a coarse grid to start from, and each one's neighbours."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, product
from math import prod
from typing import Literal, TypeVar

from microbench.base.errors import InputError
from perfmodel.compiler.fuse.body import Body
from perfmodel.compiler.fuse.kernels import Fused, Kernels, make_kernels
from perfmodel.compiler.tile.grid import ceil_div
from perfmodel.pipeline.graph import Pipeline, Schedule

PAGES = (1, 2, 3, 4)
COARSE_POINTS = 4096
"""The grid leaves out smaller tiles, whose launches outweigh their work. A descent may still reach them."""
COARSE_PASSES = 16384
COARSE_COLUMNS = 64
VECTOR_COLUMNS = 16

Tile = tuple[int, int]
"""Rows and columns. An axis that is left whole has its length."""
MAX_MOVES = 12
"""Cuts, and merges, that are tried from one grouping. A long pipeline gets an even sample of them."""

StageGroup = tuple[str, ...]
Fusion = Literal["auto", "none"] | tuple[StageGroup, ...]
T = TypeVar("T")


def kept_by_tuning(schedule: Schedule) -> tuple[object, ...]:
    """What the calling program must agree to."""
    resident = schedule.transfer == "none", schedule.resident
    return schedule.contract, schedule.watch_every, schedule.host_memory, resident


class Space:
    """Every schedule equals the given one in what is `kept_by_tuning`."""

    def __init__(self, pipeline: Pipeline, kernels: Kernels | None = None) -> None:
        self.given = pipeline.schedule
        self.fusions = Fusions(pipeline, kernels)

    # The rest takes fusion passes, which a search that stops early is spared.
    @cached_property
    def _bases(self) -> list[Fusion]:
        named: tuple[Fusion, ...] = ("auto", "none", self.given.fusion)
        return list(dict.fromkeys(map(self.fusions.canonical, named)))

    @cached_property
    def _bodies(self) -> list[Body]:
        kernels = self.fusions.kernels("none")
        return [kernel.body for kernel in kernels.every]

    @cached_property
    def _ladders(self) -> tuple[list[int], list[int]]:
        rows, columns = (
            {body.domain[axis] for body in self._bodies if axis < len(body.domain) and axis != body.axis}
            for axis in (0, 1)
        )
        return _ladder(rows or {1}, 1), _ladder(columns or {1}, VECTOR_COLUMNS)

    @property
    def _whole(self) -> Tile:
        return self._ladders[0][-1], self._ladders[1][-1]

    def plain(self) -> Schedule:
        """The given tiles and transfer, with automatic fusion and no needless waits."""
        return replace(self.given, fusion="auto", scalars="device", sync="end")

    def grids(self) -> Iterator[list[Schedule]]:
        """For each kind of transfer, a wide range of tiles under automatic fusion."""
        for moving in self.transfers(self.plain(), (1, 2)):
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
        for moving in self.transfers(schedule, PAGES):
            yield self._tiled(moving, tile)
            if moving.transfer == schedule.transfer == "tile":
                yield self._tiled(moving, (max(1, rows * schedule.pages // moving.pages), columns))
        yield from (replace(schedule, sync=sync) for sync in ("end", "tile", "launch"))
        if any(body.totals for body in self._bodies):
            yield from (replace(schedule, scalars=scalars) for scalars in ("device", "host"))

    def parted(self, schedule: Schedule, row_parts: int, column_parts: int = 1) -> Schedule:
        """With each axis in about so many tiles."""
        height, width = self._whole
        return self._nearest(schedule, height / row_parts, width / column_parts)

    def scaled(self, schedule: Schedule, row_factor: float, column_factor: float) -> Schedule:
        """With each extent of its tile about so many times as long."""
        rows, columns = self._tile_of(schedule)
        return self._nearest(schedule, rows * row_factor, columns * column_factor)

    def smaller(self, schedule: Schedule) -> Iterator[Schedule]:
        """The few steps that free the most memory."""
        rows, columns = self._tile_of(schedule)
        for tile in ((ceil_div(rows, 2), columns), (rows, ceil_div(columns, 2))):
            yield self._tiled(replace(schedule, pages=1), tile)

    def regrouped(self, schedule: Schedule) -> Iterator[Schedule]:
        fusions = (*self._bases, *self.fusions.near(schedule.fusion))
        return (replace(schedule, fusion=fusion) for fusion in fusions)

    def transfers(self, schedule: Schedule, pages: tuple[int, ...]) -> list[Schedule]:
        if self.given.transfer == "none":
            return [replace(schedule, pages=1)]
        streamed = (replace(schedule, transfer="tile", pages=count) for count in pages)
        return [replace(schedule, transfer="whole", pages=1), *streamed]

    def _coarse_tiles(self, sparse: bool) -> list[Tile]:
        height, width = self._whole
        strips = [(rows, width) for rows in (_powers(1, height, 4) if sparse else self._ladders[0])]
        blocks = product([*_powers(16, height, 4), height], _powers(COARSE_COLUMNS, width, 4))
        points = max((prod(body.domain) for body in self._bodies), default=1)
        most_passes = min(COARSE_PASSES, max(4, points // COARSE_POINTS))
        return [self._whole] + [
            (rows, columns)
            for rows, columns in (strips if sparse and height >= 16 else [*strips, *blocks])
            if ceil_div(height, rows) * ceil_div(width, columns) <= most_passes
        ]

    def _nearest(self, schedule: Schedule, *extents: float) -> Schedule:
        rows, columns = (
            min(ladder, key=lambda rung: max(rung / extent, extent / rung))
            for ladder, extent in zip(self._ladders, extents, strict=True)
        )
        return self._tiled(schedule, (rows, columns))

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
    longest = max(lengths)
    extents = {*_powers(1, longest, 2), *_powers(3 * multiple, longest, 2), *lengths}
    extents |= {ceil_div(longest, parts * multiple) * multiple for parts in (2, 3, 4)}
    return sorted(extent for extent in extents if extent <= longest)


def _around(ladder: list[int], extent: int, reach: int) -> list[int]:
    below, above = [e for e in ladder if e < extent], [e for e in ladder if e > extent]
    return below[-reach:] + above[:reach]


class Fusions:
    """The ways to fuse one pipeline: each one's kernels, and the explicit groups one step away from it."""

    def __init__(self, pipeline: Pipeline, kernels: Kernels | None = None) -> None:
        self._pipeline = pipeline
        self._graph = pipeline.graph
        self._kernels: dict[Fusion, Kernels] = {}
        self._bodies: dict[object, Body] = {}
        self._first_with: dict[tuple[Body, ...], Fusion] = {}
        if kernels:
            self._keep(pipeline.schedule.fusion, kernels)

    def kernels(self, fusion: Fusion) -> Kernels:
        if fusion not in self._kernels:
            schedule = replace(self._pipeline.schedule, fusion=fusion)
            self._keep(fusion, make_kernels(replace(self._pipeline, schedule=schedule)))
        return self._kernels[fusion]

    def canonical(self, fusion: Fusion) -> Fusion:
        """The first fusion that was seen to give the same kernels."""
        kernels = self.kernels(fusion)
        return self._first_with.setdefault(tuple(k.body for k in kernels.every), fusion)

    def near(self, fusion: Fusion) -> Iterator[Fusion]:
        """Its own groups, each possible cut of one of them in two, and merge of two."""
        moves = [self._explicit(self._groups(fusion)), *self.cuts(fusion), *self.merges(fusion)]
        return filter(None, map(self.possible, moves))

    def cuts(self, fusion: Fusion, most: int = MAX_MOVES) -> list[Fusion]:
        return [self._explicit(move) for move in _sample(list(_cuts(self._groups(fusion))), most)]

    def merges(self, fusion: Fusion, most: int = MAX_MOVES) -> list[Fusion]:
        return [self._explicit(move) for move in _sample(list(self._merges(self._groups(fusion))), most)]

    def possible(self, fusion: Fusion) -> Fusion | None:
        """Its canonical form, or None if one of its groups cannot be a kernel."""
        try:
            return self.canonical(fusion)
        except InputError:
            return None

    def _keep(self, fusion: Fusion, made: Kernels) -> None:
        self._kernels[fusion] = replace(
            made,
            setup=self._shared(made.setup),
            body=self._shared(made.body),
            finish=self._shared(made.finish),
        )

    def _shared(self, kernels: Sequence[Fused]) -> tuple[Fused, ...]:
        """Source is cached by its body's identity, and a cut or a merge leaves most bodies as they were."""

        def shared(body: Body) -> Body:
            key = (body.form, body.domain, body.axis, body.inner, body.values, body.stores, body.totals)
            return self._bodies.setdefault(key, body)

        return tuple(replace(kernel, body=shared(kernel.body)) for kernel in kernels)

    def _groups(self, fusion: Fusion) -> list[StageGroup]:
        """A stage that several kernels share goes with the one that stores it, or else with the first."""
        kernels = self.kernels(fusion)
        home: dict[str, Fused] = {}
        for kernel in kernels.every:
            stored = {store.tensor for store in kernel.body.stores + kernel.body.totals}
            for stage in kernel.stages:
                if stage not in home or self._graph.names[stage] in stored:
                    home[stage] = kernel
        groups: dict[Fused, StageGroup] = {}
        for stage in sorted(home, key=self._graph.names.__getitem__):
            groups[home[stage]] = (*groups.get(home[stage], ()), stage)
        return list(groups.values())

    def _merges(self, groups: Sequence[StageGroup]) -> Iterator[list[StageGroup]]:
        """Of a group with one that it reads, or with the next to read the same stage or input."""
        nodes = self._graph.nodes
        number = {stage: place for place, group in enumerate(groups) for stage in group}
        users: dict[str, set[int]] = {}
        for node in nodes:
            for operand in node.inputs if node.stage in number else ():
                users.setdefault(nodes[operand].stage, set()).add(number[node.stage])
        pairs = {pair for readers in users.values() for pair in pairwise(sorted(readers))}
        pairs |= {(number[stage], reader) for stage in number for reader in users.get(stage, ())}
        for first, second in sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}):
            others = [group for place, group in enumerate(groups) if place not in (first, second)]
            yield [*others, groups[first] + groups[second]]

    def _explicit(self, groups: Sequence[StageGroup]) -> Fusion:
        order = self._graph.names.__getitem__
        listed = [tuple(sorted(group, key=order)) for group in groups if len(group) > 1]
        return tuple(sorted(listed, key=lambda group: order(group[0]))) or "none"


def _cuts(groups: Sequence[StageGroup]) -> Iterator[list[StageGroup]]:
    for place, group in enumerate(groups):
        for cut in range(1, len(group)):
            yield [*groups[:place], group[:cut], group[cut:], *groups[place + 1 :]]


def _sample(moves: list[T], most: int) -> list[T]:
    count = min(len(moves), most)
    return [moves[(2 * number + 1) * len(moves) // (2 * count)] for number in range(count)]
