"""Shares a kernel's region among work-groups, and lists the integers that tell the kernel so.

Sizes are arguments and not constants in the source, so one compiled kernel serves every size and tile.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from perfmodel.compiler.fuse.body import Body
from perfmodel.compiler.tile.sections import Span, Window
from perfmodel.target import Target

GROUP_WEIGHT = 300_000
"""Simple operations, some 20 µs of them, that repay waking another CPU thread."""
COLUMN_CHUNK = 1024
"""Columns whose running results a CPU work-item keeps while it walks down the reduced axis."""
PANEL_ROWS = 6
BLOCK_ROWS = 192
GPU_BLOCK = 4
"""A GPU work-item computes this many rows and columns of a matrix product."""


@dataclass(frozen=True, slots=True)
class Grid:
    """A group takes `rows` rows and `chunk` columns, `lanes` items to a row; a row has `parts` chunks."""

    rows: int
    chunk: int
    parts: int
    lanes: int
    groups: int


def outer_axes(body: Body) -> list[int]:
    """The axes that together count a kernel's rows."""
    return [axis for axis in range(len(body.domain) - 1) if axis != body.axis]


def ceil_div(count: int, by: int) -> int:
    return -(-count // by)


def gpu_side(target: Target) -> int:
    """Work-items along each side of a square work-group."""
    return 1 << (target.group_size.bit_length() - 1) // 2


def group_size(body: Body, target: Target) -> int:
    return gpu_side(target) ** 2 if body.form == "matmul" else target.group_size


def make_grid(body: Body, spans: Sequence[Span], target: Target) -> Grid:
    rows = prod(spans[axis].widest for axis in outer_axes(body))
    columns = spans[-1].widest
    if target.flavour == "cpu":
        wanted = int(prod(span.widest for span in spans) * body.weight // GROUP_WEIGHT)
        units = target.compute_units
        wanted = min(wanted // units, 4) * units if wanted >= units else max(wanted, 1)
        # Narrow strips of columns defeat the prefetcher, and each strip of a product packs its rows again.
        if body.form == "column" and rows < wanted:
            wanted = min(wanted, max(units, columns // COLUMN_CHUNK))
        elif body.form == "matmul":
            wanted = min(wanted, max(1, rows * columns // (units * BLOCK_ROWS * 128)) * units)
        rows_each, chunk, lanes = *_cpu_share(body, rows, columns, wanted), 1
    else:
        rows_each, chunk, lanes = _gpu_share(body, rows, columns, target)
    parts = ceil_div(columns, chunk)
    return Grid(rows_each, chunk, parts, lanes, ceil_div(rows, rows_each) * parts)


def _cpu_share(body: Body, rows: int, columns: int, groups: int) -> tuple[int, int]:
    # Threads that write parts of the same rows fetch each other's cache lines, so whole rows come first.
    by_rows = rows >= min(groups * BLOCK_ROWS // 2, columns) if body.form == "matmul" else rows >= 4 * groups
    chunk = columns
    if body.form != "row" and not by_rows:
        multiple = 16 if body.form == "matmul" else 64
        chunk = ceil_div(ceil_div(columns, groups), multiple) * multiple
    if body.form == "column":
        chunk = min(chunk, COLUMN_CHUNK)
    rows_each = ceil_div(rows, ceil_div(groups, ceil_div(columns, chunk)))
    if body.form == "matmul":
        rows_each = ceil_div(rows_each, PANEL_ROWS) * PANEL_ROWS
    return rows_each, chunk


def _gpu_share(body: Body, rows: int, columns: int, target: Target) -> tuple[int, int, int]:
    if body.form == "matmul":
        side = gpu_side(target)
        return side * GPU_BLOCK, side * GPU_BLOCK, side
    each = 4 if body.form == "row" else 1
    lanes = min(target.group_size, 1 << (ceil_div(columns, each) - 1).bit_length())
    rows_each = target.group_size // lanes
    if body.form != "map":
        return rows_each, columns if body.form == "row" else lanes, lanes
    # Few, long-lived groups leave a total little to finish; small inputs need no second kernel at all.
    points = (
        max(16 * target.group_size, rows * columns // (8 * target.compute_units)) if body.totals else 1024
    )
    chunk = min(ceil_div(columns, lanes), ceil_div(points, target.group_size)) * lanes
    return rows_each * max(1, points // (rows_each * chunk)), chunk, lanes


def allocated(window: Window) -> list[int]:
    """The shape of a buffer that holds the window wherever it is."""
    return [span.tile + span.before + span.after if span.tile else span.length for span, _ in window]


def placement(window: Window) -> tuple[list[int], int, dict[int, int]]:
    """The pitches, base and steps: an element is at `sum(index * pitch) + base - sum(tile * step)`."""
    shape = allocated(window)
    pitches = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    base = 0
    steps: dict[int, int] = {}
    for (span, follows), pitch in zip(window, pitches, strict=True):
        if span.tile:
            base += span.before * pitch
            steps[follows] = steps.get(follows, 0) + span.tile * pitch
    return pitches, base, steps


def geometry(body: Body, spans: Sequence[Span], grid: Grid, windows: Mapping[Window, int]) -> dict[str, int]:
    """The integers that the kernel is passed, under the names that its source gives them."""
    numbers = {"rows": grid.rows, "chunk": grid.chunk, "parts": grid.parts, "lanes": grid.lanes}
    if body.form == "matmul" or body.totals:
        numbers["inner"] = body.inner
    for axis, span in enumerate(spans):
        numbers[f"n{axis}"] = span.length
        if span.tile:
            numbers |= {f"tile{axis}": span.tile, f"before{axis}": span.before, f"after{axis}": span.after}
    for window, number in windows.items():
        pitches, base, steps = placement(window)
        numbers |= {f"w{number}_pitch{axis}": pitch for axis, pitch in enumerate(pitches[:-1])}
        if steps:
            numbers[f"w{number}_base"] = base
            numbers |= {f"w{number}_step{axis}": step for axis, step in steps.items()}
    return numbers
