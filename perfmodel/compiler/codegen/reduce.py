"""A GPU's reduction along any axis, and its product with a thin result.

The points are taken as rows, the reduced axis and columns. Neighbouring work-items take neighbouring
columns, and then neighbouring places on the axis, so that they read neighbouring memory.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from perfmodel.compiler.codegen.accumulate import Accumulator, slowest_update
from perfmodel.compiler.codegen.passes import longest_chain
from perfmodel.compiler.codegen.scope import Scope, Tally
from perfmodel.compiler.codegen.writer import Writer
from perfmodel.compiler.dialect import access_cost, cost, held_as
from perfmodel.compiler.fuse.body import Level
from perfmodel.compiler.fuse.legs import PARTS, Leg
from perfmodel.compiler.tile.grid import kept_axes, part_words


@dataclass(slots=True)
class Reduction:
    """The work for each `part` that is gathered, each work-item's `entry` to the axis, each `point` on it,
    each `slab` whose parts are left, and each `result`. So many `passes` read each tensor."""

    part: Tally = field(default_factory=Tally)
    entry: Tally = field(default_factory=Tally)
    point: Tally = field(default_factory=Tally)
    slab: Tally = field(default_factory=Tally)
    result: Tally = field(default_factory=Tally)
    passes: Counter[int] = field(default_factory=Counter)


def write_gpu_reduction(writer: Writer, leg: Leg) -> Reduction:
    counted = Reduction()
    _write_place(writer)
    if leg.gathered:
        _gather(writer, [Accumulator(writer, number) for number in leg.gathered], counted.part)
    for level in leg.levels:
        _walk(writer, level, leg.leaves_parts, counted)
    if leg.narrow:
        with writer.block("if (working && sharer == 0 && share == 0)"):
            scope = _scope(writer, counted.result)
            writer.compute((store.value for store in leg.narrow), scope)
            writer.memory.store(leg.narrow, scope)
    return counted


def leave_part(writer: Writer, number: int, value: str, tally: Tally) -> None:
    """Store this group's part of the result at `row` and `column`."""
    held = held_as(writer.body.values[number].dtype)
    writer.line(writer.dialect.store(held, _part(writer, number, "share"), value, 1))
    tally.add(access_cost("store", held))


def _part(writer: Writer, number: int, slab: str) -> str:
    body = writer.body
    before = part_words(body, [other for other in body.accumulated if other < number])
    start = f"{writer.memory.arguments[PARTS]} + {before} * plane"
    ctype = writer.dialect.ctype(body.values[number].dtype)
    return f"(__global {ctype} *)({start}) + (row * slabs + {slab}) * columns + column"


def _write_place(writer: Writer) -> None:
    """Work-items past the tile's edge have nothing to walk, but must reach the barriers."""
    before, after = kept_axes(writer.body)
    rows, columns = (" * ".join(f"(high{a} - low{a})" for a in axes) or "1" for axes in (before, after))
    writer.line(
        "const int sharer = item / (int)lanes & (sharers - 1);",
        "const long row = group / (uint)parts * rows + item / (int)(lanes * sharers);",
        f"const long column = group % (uint)parts * lanes + lane, columns = {columns};",
        f"const int working = row < {rows} && column < columns;",
        "const long start = share * slab + sharer, stop = working ? PM_MIN((share + 1) * slab, inner) : 0;",
    )
    writer.unravel("row", before)
    writer.unravel("column", after)


def _scope(writer: Writer, tally: Tally, outer: Scope | None = None) -> Scope:
    indices = {axis: f"i{axis}" for axis in range(len(writer.body.domain) + 1)}
    return Scope(1, indices, tally, outer, writer.body.reduced_axis if outer else None)


def _gather(writer: Writer, accumulators: Sequence[Accumulator], tally: Tally) -> None:
    for one in accumulators:
        one.declare(1)
    with writer.block("for (long at = sharer; working && at < slabs; at += sharers)"):
        for one in accumulators:
            held = held_as(one.dtype)
            part = writer.declare(one.dtype, 1, writer.dialect.load(held, _part(writer, one.number, "at"), 1))
            tally.add(access_cost("load", held))
            one.update(one.name(1), part, 1, tally)
    tally.chain += slowest_update(accumulators)
    for one in accumulators:
        _fold(writer, one)
        _bind(writer, one)


def _walk(writer: Writer, level: Level, leaves_parts: bool, counted: Reduction) -> None:
    body, axis = writer.body, writer.body.reduced_axis
    accumulators = [Accumulator(writer, number) for number in level.running]
    operands = [operand for one in accumulators for operand in one.value.args]
    targets = [*(store.value for store in level.stores), *operands]
    varying = [number for number in writer.needed(targets) if axis in body.values[number].axes]
    for one in accumulators:
        one.declare(1)
    with writer.block("if (stop > start)"):
        entry = _scope(writer, counted.entry)
        writer.compute(writer.fixed(targets, axis), entry)
        with writer.block(f"for (long i{axis} = start; i{axis} < stop; i{axis} += sharers)"):
            point = _scope(writer, counted.point, entry)
            writer.compute(targets, point)
            writer.memory.store(level.stores, point)
            for one in accumulators:
                one.update(one.name(1), _term(writer, one, point), 1, counted.point)
    counted.point.chain += longest_chain(body, varying, writer.bound.keys()) + slowest_update(accumulators)
    counted.passes.update({body.values[n].tensor for n in varying if body.values[n].op == "load"})
    for one in accumulators:
        _fold(writer, one)
        if leaves_parts:
            with writer.block("if (working && sharer == 0)"):
                leave_part(writer, one.number, one.name(1), counted.slab)
        else:
            _bind(writer, one)


def _term(writer: Writer, one: Accumulator, scope: Scope) -> str:
    names = [writer.name(operand, scope) for operand in one.value.args]
    if one.value.op != "matmul":
        return names[0]
    scope.tally.add(costs := cost("mul", [one.dtype] * 2, one.dtype))
    scope.tally.chain.update(dict(costs))
    return writer.declare(one.dtype, 1, writer.apply("mul", one.dtype, 1, *names))


def _fold(writer: Writer, one: Accumulator) -> None:
    if writer.frame.sharing:
        one.fold_items("sharers", "sharer", "(int)lanes")


def _bind(writer: Writer, one: Accumulator) -> None:
    result = writer.declare(one.dtype, 1, one.result(one.name(1), "inner"))
    writer.bound[one.number] = lambda scope: result
