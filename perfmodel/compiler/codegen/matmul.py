"""The loop nests of a product of two matrices, with whatever elementwise work follows it."""

from __future__ import annotations

from dataclasses import dataclass, field

from perfmodel.compiler.codegen.passes import ROLLED, AxisPass, write_sweep
from perfmodel.compiler.codegen.reduce import leave_part
from perfmodel.compiler.codegen.scope import Scope, Tally
from perfmodel.compiler.codegen.writer import Writer
from perfmodel.compiler.dialect import access_cost, held_as
from perfmodel.compiler.fuse.legs import Leg
from perfmodel.compiler.tile.grid import BLOCK_ROWS, GPU_BLOCK, PANEL_ROWS, gpu_side, outer_axes
from perfmodel.pipeline.graph import ITEM_BYTES

DEPTH = 256
"""Terms of each sum that are packed at a time."""
BLOCK_PANELS = 8
"""Vectors across a block of sums. Packing the left operand is repeated for each such block."""
_ALIGNED = "__attribute__((aligned(64)))"
_PRIVATE = "__private"


@dataclass(slots=True)
class Product:
    """The work to pack one element of each operand, and to leave one `part` of a sum.

    A block of sums is at most `span` columns wide, and is padded to multiples of `rows` and `columns`.
    """

    dtype: str
    rows: int
    columns: int
    span: int
    left: Tally = field(default_factory=Tally)
    right: Tally = field(default_factory=Tally)
    part: Tally = field(default_factory=Tally)


class _Operands:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.number = next(number for number, value in enumerate(writer.body.values) if value.op == "matmul")
        self.value = writer.body.values[self.number]
        self.dtype = self.value.dtype
        self.held = held_as(self.dtype)

    def at_row(self, row: str) -> None:
        """Declare the indices of a row of the tile."""
        self.writer.unravel(row, outer_axes(self.writer.body))

    def is_turned(self, side: int) -> bool:
        """Whether the left (0) or right (1) operand lies transposed in memory."""
        body, along = self.writer.body, self.writer.last_axis + 1 - side
        values = (body.values[number] for number in self.writer.needed([self.value.args[side]]))
        return any(value.op == "load" and body.crosses(value, along) for value in values)

    def read(self, side: int, column: str, inner: str, tally: Tally, width: int = 1) -> str:
        """An operand at the declared row. A vector runs along the inner axis, but in a plain right one."""
        last = self.writer.last_axis
        indices = {axis: f"i{axis}" for axis in range(last)} | {last: column, last + 1: inner}
        is_inner = not side or self.is_turned(side)
        scope = Scope(width, indices, tally, along=last + is_inner, aligned=is_inner)
        self.writer.compute([self.value.args[side]], scope)
        return scope.names[self.value.args[side]]

    def keep(self, pointer: str, value: str, width: int) -> None:
        """Store to a private array, which holds values as registers do."""
        self.writer.line(self.writer.dialect.store(self.held, pointer, value, width, _PRIVATE))

    def fetch(self, pointer: str, width: int) -> str:
        return self.writer.declare(
            self.dtype, width, self.writer.dialect.load(self.held, pointer, width, _PRIVATE)
        )

    def multiply_add(self, into: str, left: str, right: str, width: int) -> None:
        self.writer.line(
            f"{into} = {self.writer.dialect.multiply_add(left, right, into, self.dtype, width)};"
        )
        self.writer.observe(2 * self.value.tensor + 1, self.dtype, into, width)


def write_cpu_matmul(writer: Writer) -> tuple[Product, list[AxisPass]]:
    """Both operands are packed into private memory, so that the innermost loop is the same for any of them.

    It keeps six rows by one vector of sums in registers. Its six rows of the left operand stay in the
    first-level cache, and the panels of the right one in the second.
    """
    operands = _Operands(writer)
    held, dialect = operands.held, writer.dialect
    width = writer.frame.target.vector_width * 4 // ITEM_BYTES[held]
    span = BLOCK_PANELS * width
    product = Product(operands.dtype, PANEL_ROWS, width, span)
    writer.line(
        f"{dialect.ctype(held)} lefts[{PANEL_ROWS}][{DEPTH}] {_ALIGNED};",
        f"{dialect.ctype(held)} rights[{BLOCK_PANELS}][{DEPTH}][{width}] {_ALIGNED};",
        f"{dialect.ctype(held)} sums[{BLOCK_ROWS}][{span}] {_ALIGNED};",
        "const long left = start, right = stop;",
    )

    def total(scope: Scope) -> str:
        return dialect.load(
            held, f"sums[row] + ({scope.indices[writer.last_axis]} - start)", scope.width, _PRIVATE
        )

    # A block's rows all have the same right operand.
    most = f"PM_MIN({BLOCK_ROWS}, each - block % each)" if writer.body.batch_axes else BLOCK_ROWS
    with (
        writer.block(f"for (long block = top; block < bottom; block += {most})"),
        writer.block(f"for (start = left; start < right; start += {span})"),
    ):
        writer.line(
            f"stop = PM_MIN(start + {span}, right);", f"const long height = PM_MIN({most}, bottom - block);"
        )
        with writer.block(f"for (long base = 0; base < inner; base += {DEPTH})"):
            writer.line(f"const long depth = PM_MIN({DEPTH}, inner - base);")
            with writer.block():
                (_pack_turned_right if operands.is_turned(1) else _pack_right)(operands, product)
            with writer.block(f"for (long row = 0; row < height; row += {PANEL_ROWS})"):
                (_pack_turned_left if operands.is_turned(0) else _pack_left)(operands, product)
                with writer.block(f"for (long panel = 0; panel * {width} < stop - start; panel++)"):
                    _multiply_panel(operands, product)
        writer.bound[operands.number] = total
        with writer.block("for (long row = 0; row < height; row++)"):
            operands.at_row("(block + row)")
            sweep = write_sweep(writer, writer.body.stores)
    return product, [sweep]


def _pack_left(operands: _Operands, product: Product) -> None:
    """Rows past the block's end repeat its last."""
    writer, width = operands.writer, product.columns
    with writer.block(f"for (long line = 0; line < {PANEL_ROWS}; line++)"):
        operands.at_row("(block + PM_MIN(row + line, height - 1))")
        writer.line(ROLLED)
        with writer.block(f"for (long k = 0; k < (depth & -{width}); k += {width})"):
            operands.keep("lefts[line] + k", operands.read(0, "", "(base + k)", product.left, width), width)
        writer.line(ROLLED)
        with writer.block(f"for (long k = depth & -{width}; k < depth; k++)"):
            operands.keep("lefts[line] + k", operands.read(0, "", "(base + k)", Tally()), 1)


def _pack_turned_left(operands: _Operands, product: Product) -> None:
    """The panel's rows share a cache line for each term."""
    writer = operands.writer
    writer.line(ROLLED)
    with writer.block(f"for (long k = 0; k < depth; k++) for (long line = 0; line < {PANEL_ROWS}; line++)"):
        operands.at_row("(block + PM_MIN(row + line, height - 1))")
        operands.keep("lefts[line] + k", operands.read(0, "", "(base + k)", product.left), 1)
    product.left.add(access_cost("gather", product.dtype))


def _pack_turned_right(operands: _Operands, product: Product) -> None:
    """Each column is read in vectors. Those past the block's end repeat its last."""
    writer, width = operands.writer, product.columns
    operands.at_row("block")
    with writer.block(f"for (long at = 0; at < ((stop - start + {width - 1}) & -{width}); at++)"):
        column, into = "PM_MIN(start + at, stop - 1)", f"rights[at / {width}][k] + at % {width}"
        writer.line(ROLLED)
        with writer.block(f"for (long k = 0; k < (depth & -{width}); k += {width})"):
            vector = writer.declare(
                product.dtype, width, operands.read(1, column, "(base + k)", product.right, width)
            )
            for lane in range(width):
                operands.keep(f"{into} + {lane * width}", f"{vector}.s{lane:x}", 1)
        writer.line(ROLLED)
        with writer.block(f"for (long k = depth & -{width}; k < depth; k++)"):
            operands.keep(into, operands.read(1, column, "(base + k)", Tally()), 1)
    product.right.add(access_cost("gather", product.dtype))


def _pack_right(operands: _Operands, product: Product) -> None:
    """Columns past the block's end are zero."""
    writer, width = operands.writer, product.columns
    operands.at_row("block")
    writer.line(f"const long whole = (stop - start) / {width}, rest = (stop - start) % {width};")
    with writer.block("for (long k = 0; k < depth; k++)"):
        writer.line(ROLLED)
        with writer.block("for (long panel = 0; panel < whole; panel++)"):
            vector = operands.read(1, f"(start + panel * {width})", "(base + k)", product.right, width)
            operands.keep("rights[panel][k]", vector, width)
        with writer.block("if (rest)"):
            operands.keep("rights[whole][k]", writer.dialect.literal(0, operands.dtype, width), width)
            writer.line(ROLLED)
            with writer.block("for (long at = 0; at < rest; at++)"):
                element = operands.read(1, "(stop - rest + at)", "(base + k)", Tally())
                operands.keep("rights[whole][k] + at", element, 1)


def _multiply_panel(operands: _Operands, product: Product) -> None:
    writer, dtype, width = operands.writer, product.dtype, product.columns
    dialect, rows = writer.dialect, range(PANEL_ROWS)
    zero = dialect.literal(0, dtype, width)
    writer.line(*(f"{dialect.ctype(dtype, width)} sum{row} = {zero};" for row in rows), ROLLED)
    with writer.block("for (long k = 0; k < depth; k++)"):
        right = operands.fetch("rights[panel][k]", width)
        for row in rows:
            left = writer.declare(dtype, width, dialect.splat(f"lefts[{row}][k]", dtype, width))
            operands.multiply_add(f"sum{row}", left, right, width)
    places = [f"sums[row + {row}] + panel * {width}" for row in rows]
    with writer.block("if (base)"):
        for row, place in enumerate(places):
            before = operands.fetch(place, width)
            writer.line(f"sum{row} = {writer.apply('add', dtype, width, before, f'sum{row}')};")
            writer.observe(2 * operands.value.tensor + 1, dtype, f"sum{row}", width)
    for row, place in enumerate(places):
        operands.keep(place, f"sum{row}", width)


def write_gpu_matmul(writer: Writer, leg: Leg) -> tuple[Product, list[AxisPass]]:
    """A work-group stages strips of both operands in local memory; a work-item keeps 4 by 4 sums."""
    operands = _Operands(writer)
    dtype, dialect, side = operands.dtype, writer.dialect, gpu_side(writer.frame.target)
    block, ctype, zero = side * GPU_BLOCK, dialect.ctype(dtype), dialect.literal(0, dtype)
    product, last = Product(dtype, block, block, block), writer.last_axis
    writer.line(
        f"__local {ctype} lefts[{side}][{block + 1}], rights[{side}][{block}];",
        f"{ctype} sums[{GPU_BLOCK}][{GPU_BLOCK}] = {{{{0}}}};",
        f"const int line = item / {side};",
        "const long end = PM_MIN((share + 1) * slab, inner);",
    )
    with writer.block(f"for (long base = share * slab; base < end; base += {side})"):
        with writer.block(f"for (int at = 0; at < {block}; at += {side})"):
            operands.at_row("PM_MIN(top + at + line, bottom - 1)")
            column = f"PM_MIN(start + at + lane, high{last} - 1)"
            left = operands.read(0, "", "PM_MIN(base + lane, inner - 1)", product.left)
            right = operands.read(1, column, "PM_MIN(base + line, inner - 1)", product.right)
            writer.line(
                f"lefts[lane][at + line] = base + lane < inner ? {left} : {zero};",
                f"rights[line][at + lane] = base + line < inner ? {right} : {zero};",
            )
        writer.line("barrier(CLK_LOCAL_MEM_FENCE);")
        _multiply_strips(operands, side)
        writer.line("barrier(CLK_LOCAL_MEM_FENCE);")

    each_sum = f"for (int r = 0; r < {GPU_BLOCK}; r++) for (int c = 0; c < {GPU_BLOCK}; c++)"
    writer.line("const long left = start, right = stop;")
    with writer.block(each_sum):
        writer.line(f"const long row = top + r * {side} + line;")
        if leg.leaves_parts:
            writer.line(
                f"const long columns = high{last} - low{last};",
                f"const long column = left - low{last} + c * {side} + lane;",
            )
            with writer.block("if (row < bottom && column < columns)"):
                leave_part(writer, operands.number, "sums[r][c]", product.part)
            return product, []
        writer.bound[operands.number] = lambda scope: "sums[r][c]"
        operands.at_row("row")
        writer.line(
            f"start = left + c * {side};",
            f"stop = row < bottom ? PM_MIN(start + {side}, right) : start;",
        )
        with writer.block("if (stop > start)"):
            return product, [write_sweep(writer, writer.body.stores, slot=lambda scope: "")]


def _multiply_strips(operands: _Operands, side: int) -> None:
    """The block is innermost and written out, so that it stays in registers and each term is read once.

    A strip is summed apart and then joined, which keeps the rounding of a long sum small.
    """
    writer, dtype, span = operands.writer, operands.dtype, range(GPU_BLOCK)
    strips = {(r, c): f"strip{r}{c}" for r in span for c in span}
    ctype, zero = writer.dialect.ctype(dtype), writer.dialect.literal(0, dtype)
    writer.line(*(f"{ctype} {strip} = {zero};" for strip in strips.values()))
    with writer.block(f"for (int k = 0; k < {side}; k++)"):
        lefts = [writer.declare(dtype, 1, f"lefts[k][{r * side} + line]") for r in span]
        rights = [writer.declare(dtype, 1, f"rights[k][{c * side} + lane]") for c in span]
        for (r, c), strip in strips.items():
            operands.multiply_add(strip, lefts[r], rights[c], 1)
    for (r, c), strip in strips.items():
        before = writer.declare(dtype, 1, f"sums[{r}][{c}]")
        writer.line(f"sums[{r}][{c}] = {writer.apply('add', dtype, 1, before, strip)};")
