"""The loop nests of elementwise kernels and of a CPU's reductions, around their sweeps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from perfmodel.compiler.codegen.accumulate import Accumulator
from perfmodel.compiler.codegen.passes import AxisPass, write_sweep
from perfmodel.compiler.codegen.scope import Scope
from perfmodel.compiler.codegen.writer import Writer
from perfmodel.compiler.fuse.body import Store, Value
from perfmodel.compiler.tile.grid import COLUMN_CHUNK, STRIP, outer_axes
from perfmodel.compiler.weights import weight
from perfmodel.pipeline.graph import reachable
from perfmodel.pipeline.indices import home

PARKED_WEIGHT = 6
"""Simple operations that cost more to repeat than a store and a load in cache."""

Pass = tuple[Sequence[Store], list[Accumulator]]


def write_map(writer: Writer) -> list[AxisPass]:
    """Elementwise work, with any full reductions of it."""
    accumulators = [Accumulator(writer, number) for number in writer.body.accumulated]
    _declare(writer, accumulators)
    with _strips(writer), _rows(writer):
        sweep = write_sweep(writer, writer.body.stores, accumulators)
    _fold(writer, accumulators)
    by_value = {one.number: one for one in accumulators}
    for total in writer.body.totals:
        with writer.block("if (item == 0)"):
            _store_total(writer, total, by_value[total.value])
    return [sweep]


def write_row(writer: Writer) -> list[AxisPass]:
    """Reductions along the last axis: one sweep of the row for each reduction that needs an earlier one."""
    body, narrow = writer.body, writer.body.narrow
    sweeps = []
    with _rows(writer):
        levels = _passes(writer)
        parked = _worth_parking(writer, levels)
        for remaining, (stores, accumulators) in zip(range(len(levels), 0, -1), levels, strict=True):
            if parked and remaining == 2:
                stores = [*stores, parked]
            if parked and remaining == 1:
                writer.bound[parked.value] = partial(_fetch, writer, parked)
            _declare(writer, accumulators)
            sweeps.append(write_sweep(writer, stores, accumulators, in_place=bool(parked) and remaining == 1))
            sweeps[-1].folds = len(accumulators)
            _fold(writer, accumulators)
            for one in accumulators:
                result = writer.declare(one.dtype, 1, one.result(one.name(1), f"n{body.axis}"))
                writer.bound[one.number] = lambda scope, result=result: result  # type: ignore[misc]
        with writer.block("if (lane == 0 && stop > start)"):
            scope = Scope(1, {axis: f"i{axis}" for axis in range(writer.last_axis)}, sweeps[-1].row)
            writer.compute((store.value for store in narrow), scope)
            writer.memory.store(narrow, scope)
    return sweeps


def write_column(writer: Writer) -> list[AxisPass]:
    """Reductions along another axis. Memory is still read row by row, into an array of running results."""
    axis, width = writer.body.axis, writer.frame.target.vector_width

    def slot(scope: Scope) -> str:
        if width == 1:
            return "[0]"
        return "[at - start]" if scope.width == 1 else f"[(ulong)(j - start) / {width}]"

    def bind(one: Accumulator) -> None:
        writer.bound[one.number] = lambda scope: one.result(
            one.name(scope.width) + slot(scope), f"n{axis}", scope.width
        )

    sweeps = []
    with _rows(writer):
        for stores, accumulators in _passes(writer):
            for one in accumulators:
                for lanes in {1, width}:
                    _declare_array(writer, one, lanes, 1 if width == 1 else COLUMN_CHUNK // lanes)
            sweeps.append(write_sweep(writer, stores, accumulators, slot=slot, deep=True))
            for one in accumulators:
                bind(one)
        if narrow := writer.body.narrow:
            sweeps.append(write_sweep(writer, narrow, slot=slot))
    return sweeps


def _passes(writer: Writer) -> list[Pass]:
    levels = writer.body.levels
    return [(stores, [Accumulator(writer, number) for number in running]) for stores, running in levels]


def _worth_parking(writer: Writer, levels: list[Pass]) -> Store | None:
    """The costliest value that both of the last two passes compute, such as a softmax's exponential.

    The first can leave it in the row that the second will overwrite, which is in cache and of any length.
    """
    if len(levels) < 2:
        return None
    values, whole = writer.body.values, home(writer.body.domain)
    along = {number for number, value in enumerate(values) if writer.last_axis in value.axes}

    def varying(targets: Iterable[int]) -> set[int]:
        return reachable(along.intersection(targets), lambda number: along.intersection(values[number].args))

    def saved(store: Store) -> float:
        steps = [values[number] for number in varying([store.value]) if values[number].args]
        return sum(weight(writer.body.cost(one)) for one in steps)

    before, last = (
        varying([*(store.value for store in stores), *(one.operand for one in accumulators)])
        for stores, accumulators in levels[-2:]
    )
    choices = [
        store._replace(value=number)
        for store in levels[-1][0]
        for number in sorted(before & last)
        if store.at == whole
        and values[number].dtype == values[store.value].dtype
        and writer.body.shares[number] == 1
    ]
    best = max(choices, key=saved, default=None)
    return best if best and saved(best) >= PARKED_WEIGHT else None


def _fetch(writer: Writer, parked: Store, scope: Scope) -> str:
    dtype = writer.body.values[parked.value].dtype
    text, costs = writer.memory.load(Value("load", dtype, tensor=parked.tensor, at=parked.at), scope)
    scope.tally.add(costs)
    return text


@contextmanager
def _strips(writer: Writer) -> Iterator[None]:
    if writer.frame.target.flavour == "gpu" or not writer.body.transposes:
        yield
        return
    with writer.block(f"for (const long right = stop; start < right; start += {STRIP})"):
        writer.line(f"stop = PM_MIN(start + {STRIP}, right);")
        yield


@contextmanager
def _rows(writer: Writer) -> Iterator[None]:
    """The group's rows."""
    if writer.frame.target.flavour == "gpu":
        at_once = f"{writer.frame.target.group_size} / (int)lanes"
        head = f"for (long row = top + item / (int)lanes; row < bottom; row += {at_once})"
    else:
        head = "for (long row = top; row < bottom; row++)"
    with writer.block(head):
        writer.unravel("row", outer_axes(writer.body))
        yield


def _declare(writer: Writer, accumulators: list[Accumulator]) -> None:
    for one in accumulators:
        for width in sorted({1, writer.frame.target.vector_width}):
            one.declare(width)


def _declare_array(writer: Writer, one: Accumulator, width: int, length: int) -> None:
    used = "1" if length == 1 else f"(stop - start) / {width}"
    for name in [one.name(width), *[f"c{one.name(width)}"] * one.compensated]:
        writer.line(
            f"{one.ctype(width)} {name}[{length}];",
            f"for (long at = 0; at < {used}; at++) {name}[at] = {one.identity(width)};",
        )


def _fold(writer: Writer, accumulators: list[Accumulator]) -> None:
    for one in accumulators:
        if writer.frame.target.flavour == "gpu":
            one.fold_items(str(writer.frame.target.group_size), "item")
        else:
            one.fold_lanes(writer.frame.target.vector_width)


def _store_total(writer: Writer, total: Store, one: Accumulator) -> None:
    """Store the result, or add to the group's part of it. The first tile starts the parts afresh."""
    dialect, own = writer.dialect, one.name(1)
    if not writer.frame.partial:
        result = writer.declare(one.dtype, 1, one.result(own, "inner"))
        for node in writer.body.nodes[total.value]:
            writer.observe(2 * node, one.dtype, result, 1)
        writer.observe(2 * total.tensor + 1, one.dtype, result, 1)
        writer.line(dialect.store(one.dtype, writer.memory.arguments[total.tensor], result, 1))
        return
    part = f"{writer.memory.arguments[~total.tensor]} + group"
    places = {"part": part} | ({"cpart": f"{part} + get_num_groups(0)"} if one.compensated else {})
    for name, place in places.items():
        earlier = dialect.load(one.dtype, place, 1)
        writer.line(f"{one.ctype(1)} {name} = t0 || t1 ? {earlier} : {one.identity(1)};")
    one.update("part", own, 1) if one.compensated else one.fold("part", own, 1)
    for name, place in places.items():
        writer.line(dialect.store(one.dtype, place, name, 1))
