"""Counts a launch's operations: what was tallied as its kernel was written, times the trips of its loops.

Counts are in elements. On a CPU a scalar operation counts as half a vector's, and "scalar" says how many of
the counted operations are of that sort.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod

from perfmodel.compiler.codegen.matmul import DEPTH, Product
from perfmodel.compiler.codegen.passes import AxisPass
from perfmodel.compiler.codegen.render import Rendered
from perfmodel.compiler.codegen.writer import Tally
from perfmodel.compiler.fuse.body import Body
from perfmodel.compiler.tile.grid import BLOCK_ROWS, Grid, ceil_div, outer_axes
from perfmodel.pipeline.graph import INTEGERS
from perfmodel.target import Target

Region = Sequence[tuple[int, int]]
Ops = dict[str, float]


def count_work(body: Body, rendered: Rendered, grid: Grid, region: Region, target: Target) -> tuple[int, Ops]:
    """The work-groups that have something to do in `region`, and their operations."""
    ops: Ops = defaultdict(float)
    rows = prod(region[axis][1] - region[axis][0] for axis in outer_axes(body))
    low, high = region[-1]
    scalar_lanes = max(1, target.vector_width // 2)
    chunk = grid.chunk
    if rendered.product:
        _count_product(ops, rendered.product, body.inner, rows, high - low, grid)
        chunk = min(chunk, rendered.product.span)

    for sweep in rendered.sweeps:
        depth = body.domain[body.axis] if sweep.deep and body.axis is not None else 1
        for start, stop, times in _chunks(low, high, chunk):
            vectors, scalars = _trips(sweep, start, stop, max(body.domain[-1], high))
            passes = rows * depth * times
            _add(ops, sweep.row, passes * (grid.lanes if target.flavour == "gpu" else scalar_lanes))
            _add(ops, sweep.vector, passes * vectors * sweep.width)
            _add(ops, sweep.scalar, passes * scalars * scalar_lanes)
            if target.flavour == "cpu":
                ops["scalar"] += (
                    passes
                    * scalar_lanes
                    * (scalars * sum(sweep.scalar.ops.values()) + sum(sweep.row.ops.values()))
                )
            ops["row"] += passes * grid.lanes / sweep.band
            ops["fold"] += passes * sweep.folds * grid.lanes
            ops["edge"] += passes * scalars
            ops["step"] += passes * vectors / sweep.together
            if body.form == "column" and sweep.width > 1:
                ops["band"] += passes * (vectors + scalars) * sweep.deep
                ops["slot"] += passes * (vectors + scalars) * (ceil_div(depth, sweep.band) + 1) / depth
            for kind, count in sweep.vector.chain.items():
                ops[f"chain.{kind}"] += count * passes * (vectors / sweep.together + scalars)
    if grid.lanes == 1 and high - low > grid.chunk:
        lines = rows * (body.domain[body.axis] if body.axis is not None else 1)
        wide = sum(all(store.at[:-1]) for store in body.stores)
        ops["split"] += lines * ceil_div(high - low, grid.chunk) * wide
    groups = ceil_div(rows, grid.rows) * ceil_div(high - low, grid.chunk)
    return groups, {kind: count for kind, count in ops.items() if count}


def _add(ops: Ops, tally: Tally, times: float) -> None:
    for kind, count in tally.ops.items():
        ops[kind] += count * times


def _chunks(low: int, high: int, chunk: int) -> Iterator[tuple[int, int, int]]:
    """The first chunk, a typical one and the last, each with how many it stands for."""
    count = ceil_div(high - low, chunk)
    yield low, min(low + chunk, high), 1
    if count > 2:
        middle = low + count // 2 * chunk
        yield middle, middle + chunk, count - 2
    if count > 1:
        yield low + (count - 1) * chunk, high, 1


def _trips(sweep: AxisPass, start: int, stop: int, length: int) -> tuple[int, int]:
    """The vectors and the scalar elements of one pass."""
    first, last = max(start, sweep.edges[0]), min(stop, length - sweep.edges[1])
    if sweep.width == 1 or last - first < sweep.width:
        return 0, stop - start
    if sweep.overlaps:
        steps = ceil_div(last - first // sweep.width * sweep.width, sweep.width * sweep.together)
        return steps * sweep.together, stop - start - (last - first)
    vectors = (last - first) // sweep.width
    return vectors, stop - start - vectors * sweep.width


def _count_product(ops: Ops, product: Product, inner: int, rows: int, columns: int, grid: Grid) -> None:
    """Each block of sums packs its own rows of the left operand and its own columns of the right one."""
    padded_rows = ceil_div(rows, product.rows) * product.rows
    padded_columns = ceil_div(columns, product.columns) * product.columns
    left = padded_rows * inner * _blocks(columns, grid.chunk, product.span)
    right = padded_columns * inner * _blocks(rows, grid.rows, BLOCK_ROWS)
    dtype = "int32" if product.dtype in INTEGERS else product.dtype
    ops[f"product.{dtype}"] += padded_rows * padded_columns * inner
    ops["pack"] += right
    ops["pack_left"] += left
    if grid.lanes == 1:
        ops["panel"] += padded_rows / product.rows * padded_columns / product.columns * ceil_div(inner, DEPTH)
        ops["pack_edge"] += (
            left * (inner % product.columns) / inner + right * (columns % product.columns) / padded_columns
        )
    _add(ops, product.left, left)
    _add(ops, product.right, right)


def _blocks(length: int, share: int, block: int) -> int:
    """The blocks along an axis, when each group cuts its own `share` of it into blocks."""
    shares, rest = divmod(length, share)
    return shares * ceil_div(share, block) + ceil_div(rest, block)
