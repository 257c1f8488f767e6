"""The innermost loop of every kernel: one pass along the last axis, from `start` to `stop`.

On a CPU it is a vector loop over the interior and a scalar loop over what is left at the edges.
On a GPU neighbouring work-items take neighbouring elements.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from operator import itemgetter

from perfmodel.compiler.codegen.accumulate import Accumulator, slowest_update
from perfmodel.compiler.codegen.writer import Scope, Tally, Writer
from perfmodel.compiler.fuse.body import Body, Store, Value
from perfmodel.compiler.weights import weight
from perfmodel.pipeline.graph import ITEM_BYTES

SUM_BLOCK = 2048
"""Elements that are added plainly before their sum joins the compensated one."""
BAND_ROWS = 4
"""Steps along a column kernel's reduced axis that a CPU takes at once: more streams, and fewer updates."""
ROLLED = "#pragma clang loop vectorize(disable) interleave(disable) unroll(disable)"


@dataclass(slots=True)
class AxisPass:
    """What a pass costs for each row, each vector and each scalar element.

    `edges` are the elements at the two ends of the axis that need clamping. If `overlaps`, the vectors
    cover the whole interior by computing some elements twice, `together` at a time. A `deep` sweep runs
    once for each index of a column kernel's reduced axis, and takes `band` of them in each pass.

    For an element it makes `accesses` to `tensors`. Of those, `shifted` ones are off its own column, and
    `rows_again` are in a further row of a tensor; these two count four bytes as 1.
    """

    width: int
    edges: tuple[int, int]
    overlaps: bool = False
    together: int = 1
    deep: bool = False
    band: int = 1
    folds: int = 0
    accesses: int = 0
    tensors: int = 0
    shifted: float = 0
    rows_again: float = 0
    row: Tally = field(default_factory=Tally)
    vector: Tally = field(default_factory=Tally)
    scalar: Tally = field(default_factory=Tally)


def _edges_of(writer: Writer, numbers: Iterable[int]) -> tuple[int, int]:
    clamped = [
        index.clamped
        for number in numbers
        for index in writer.body.values[number].at
        if index and index.axis == writer.last_axis
    ]
    return max((pair[0] for pair in clamped), default=0), max((pair[1] for pair in clamped), default=0)


def write_sweep(
    writer: Writer,
    stores: Sequence[Store],
    accumulators: Sequence[Accumulator] = (),
    *,
    slot: Callable[[Scope], str] | None = None,
    in_place: bool = False,
    deep: bool = False,
) -> AxisPass:
    """With `slot`, each element has its own place in arrays: its running results, or what is bound there.

    A sweep that stores `in_place` of what it reads may compute no element twice. A `deep` one is
    repeated all along the reduced axis.
    """
    values, last = writer.body.values, writer.last_axis
    numbers = writer.needed([*(store.value for store in stores), *(one.operand for one in accumulators)])
    varying = [number for number in numbers if last in values[number].axes]
    fixed = [number for number in numbers if last not in values[number].axes]
    # Every sweep that shares the arrays must agree on which elements are in vectors.
    edges = _edges_of(writer, range(len(values)) if slot else varying)
    sweep = AxisPass(writer.frame.target.vector_width, edges, overlaps=not (accumulators or slot or in_place))
    sweep.deep, sweep.band = deep, BAND_ROWS if deep and sweep.width > 1 else 1
    sweep.vector.chain = sweep.scalar.chain = longest_chain(writer.body, varying, writer.bound.keys())
    if writer.frame.target.flavour == "gpu":
        sweep.scalar.chain = sweep.vector.chain = sweep.vector.chain + slowest_update(accumulators)
    if sweep.overlaps and sweep.vector.chain.total() > 2:
        sweep.together = 2
    _note_accesses(sweep, [values[number] for number in varying if values[number].op == "load"], stores)
    indices = {axis: f"i{axis}" for axis in range(last)}
    row = Scope(1, indices, sweep.row)
    down, length = f"i{writer.body.axis}", f"n{writer.body.axis}"

    def point(
        width: int, tally: Tally, *columns: str, blocked: Mapping[int, str] = {}, row: Scope = row
    ) -> None:
        tallies = [tally, *(Tally() for _ in columns[1:])]
        scopes = [
            Scope(width, indices | {last: column}, own, row, interior=width > 1)
            for column, own in zip(columns, tallies, strict=True)
        ]
        writer.compute(varying, *scopes)
        for scope in scopes:
            for store in stores:
                writer.store(store, scope)
            for one in accumulators:
                term = writer.name(one.operand, scope)
                if one.number in blocked:
                    one.fold(blocked[one.number], term, width, tally)
                else:
                    one.update(one.name(width) + (slot(scope) if slot else ""), term, width, tally)

    def element(width: int, tally: Tally, blocked: Mapping[int, str] = {}) -> None:
        """The point `j`, or the band of points below it."""
        if sweep.band == 1 or slot is None:
            point(width, tally, "j", blocked=blocked)
            return
        parts = {one.number: f"band{one.number}" for one in accumulators}
        for one in accumulators:
            writer.line(f"{one.ctype(width)} {parts[one.number]} = {one.identity(width)};")
        writer.line(ROLLED)
        with writer.block(
            f"for (long {down} = band; {down} < PM_MIN(band + {sweep.band}, {length}); {down}++)"
        ):
            own_row = Scope(1, indices, tally)
            writer.compute(fixed, own_row)
            point(width, tally, "j", blocked=parts, row=own_row)
        after = Scope(width, indices, Tally())
        for one in accumulators:
            one.update(one.name(width) + slot(after), parts[one.number], width, after.tally)
        tally.add(after.tally.ops.items(), 1 / sweep.band)

    counter = "band" if sweep.band > 1 else down
    with writer.block(
        f"for (long {counter} = 0; {counter} < {length}; {counter} += {sweep.band})" if deep else ""
    ):
        if sweep.band == 1:
            writer.compute(fixed, row)
        if sweep.width == 1:
            with writer.block("for (long j = start + lane; j < stop; j += lanes)"):
                point(1, sweep.scalar, "j")
            return sweep
        _write_interior(writer, sweep)
        if sweep.overlaps:
            step = sweep.width * sweep.together
            writer.line(ROLLED)
            with writer.block(f"for (long at = first & -{sweep.width}; count && at < last; at += {step})"):
                columns = [f"j{number}" for number in range(sweep.together)]
                for number, column in enumerate(columns):
                    place = f"at + {number * sweep.width}" if number else "PM_MAX(at, first)"
                    writer.line(f"const long {column} = PM_MIN({place}, last - {sweep.width});")
                point(sweep.width, sweep.vector, *columns)
        else:
            sums = [] if slot else [one for one in accumulators if one.compensated]
            blocked = {one.number: f"block{one.number}" for one in sums}
            with writer.block(f"for (long at = first; at < first + count; at += {SUM_BLOCK})"):
                for one in sums:
                    writer.line(
                        f"{one.ctype(sweep.width)} {blocked[one.number]} = {one.identity(sweep.width)};"
                    )
                writer.line(f"const long end = PM_MIN(at + {SUM_BLOCK}, first + count);", ROLLED)
                with writer.block(f"for (long j = at; j < end; j += {sweep.width})"):
                    element(sweep.width, sweep.vector, blocked)
                for one in sums:
                    one.update(one.name(sweep.width), blocked[one.number], sweep.width, sweep.row)
        writer.line(ROLLED)
        with writer.block("for (long at = start; at < stop - count; at++)"):
            writer.line("const long j = at < first ? at : at + count;")
            element(1, sweep.scalar)
    return sweep


def _note_accesses(sweep: AxisPass, loads: Sequence[Value], stores: Sequence[Store]) -> None:
    words = {load.tensor: ITEM_BYTES[load.dtype] / 4 for load in loads}
    rows = {(load.tensor, load.at[:-1]) for load in loads}
    sweep.accesses = len(loads) + len(stores)
    sweep.tensors = len(words.keys() | {store.tensor for store in stores})
    sweep.shifted = sum(words[load.tensor] for load in loads if load.at[-1] and load.at[-1].offset)
    sweep.rows_again = sum(words[tensor] for tensor, _ in rows) - sum(words.values())


def _write_interior(writer: Writer, sweep: AxisPass) -> None:
    """Vectors cover `count` elements from `first` on."""
    at_start, at_end = sweep.edges
    first = f"PM_MAX(start, {at_start})" if at_start else "start"
    last = f"PM_MIN(stop, n{writer.last_axis} - {at_end})" if at_end else "stop"
    count = "last - first" if sweep.overlaps else f"(last - first) & -{sweep.width}"
    writer.line(
        f"const long first = {first}, last = {last};",
        f"const long count = last - first < {sweep.width} ? 0 : {count};",
    )


def longest_chain(body: Body, numbers: Sequence[int], given: Set[int]) -> Counter[str]:
    """The cost classes along the longest path through the values `numbers`, which are in order.

    A CPU cannot overlap such a chain with itself.
    """
    paths: dict[int, tuple[float, Counter[str]]] = {}

    def longest(ends: Iterable[int]) -> tuple[float, Counter[str]]:
        return max((paths[end] for end in ends if end in paths), key=itemgetter(0), default=(0, Counter()))

    for number in numbers:
        value = body.values[number]
        if value.args and number not in given:
            length, before = longest(value.args)
            costs = body.cost(value)
            paths[number] = length + weight(costs), Counter(dict(costs)) + before
    return longest(paths)[1]
