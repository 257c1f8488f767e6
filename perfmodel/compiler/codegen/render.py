"""Renders a kernel: its signature, the region that its work-group covers, and its loop nest."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from microbench.plan import Kernel
from perfmodel.compiler.codegen.loops import write_column, write_map, write_row
from perfmodel.compiler.codegen.matmul import Product, write_cpu_matmul, write_gpu_matmul
from perfmodel.compiler.codegen.passes import AxisPass
from perfmodel.compiler.codegen.reduce import Reduction, write_gpu_reduction
from perfmodel.compiler.codegen.scope import Frame
from perfmodel.compiler.codegen.writer import Writer
from perfmodel.compiler.dialect import held_as
from perfmodel.compiler.fuse.body import Body
from perfmodel.compiler.fuse.legs import PARTS
from perfmodel.compiler.tile.grid import outer_axes

NUMBERS_PER_ARGUMENT = 8

# Some runtimes call min and max out of line.
_INDEXING = """#define PM_MIN(a, b) ((a) < (b) ? (a) : (b))
#define PM_MAX(a, b) ((a) > (b) ? (a) : (b))
#define PM_WRAP(a, n) ((a) - ((a) >= (n) ? (n) : 0))"""
_OBSERVE = """void pm_observe(volatile __global int *range, const int *seen, int count) {
    for (int at = 0; at < count; at++) {
        if (seen[at] < range[0]) atomic_min(range, seen[at]);
        if (seen[at] > range[1]) atomic_max(range + 1, seen[at]);
    }
}"""


@dataclass(frozen=True, slots=True)
class Rendered:
    """A kernel, with the operations that were counted as it was written.

    `folds` are the values that a GPU's group folds across its work-items.
    """

    kernel: Kernel
    sweeps: tuple[AxisPass, ...]
    product: Product | None
    reduction: Reduction | None
    folds: tuple[int, ...]


@lru_cache(maxsize=4096)
def render(body: Body, frame: Frame) -> Rendered:
    writer = Writer(body, frame)
    product = reduction = None
    sweeps: list[AxisPass] = []
    with writer.block(f"__kernel void {frame.name}({', '.join(_parameters(writer))})"):
        _write_tile(writer)
        _write_group(writer)
        if frame.leg and frame.blocks:
            product, sweeps = write_gpu_matmul(writer, frame.leg)
        elif frame.leg:
            reduction = write_gpu_reduction(writer, frame.leg)
        elif body.form == "matmul":
            product, sweeps = write_cpu_matmul(writer)
        else:
            sweeps = {"map": write_map, "row": write_row, "column": write_column}[body.form](writer)
    needs = (*writer.dialect.needs, _INDEXING, *[_OBSERVE] * frame.trace)
    kernel = Kernel(frame.name, "\n".join(writer.lines) + "\n", needs)
    return Rendered(kernel, tuple(sweeps), product, reduction, tuple(writer.folds))


def _parameters(writer: Writer) -> list[str]:
    body, frame = writer.body, writer.frame
    parameters = []
    for tensor, name in writer.memory.arguments.items():
        dtype = "int32" if tensor == PARTS else body.dtypes[tensor if tensor in body.dtypes else ~tensor]
        element = writer.dialect.storage(dtype)
        if tensor in frame.by_value:
            parameters.append(f"{element} {name}")
        else:
            parameters.append(f"__global {'const ' * (tensor in body.reads)}{element} *restrict {name}")
    parameters += [f"long8 g{number}" for number in range(-(-len(frame.numbers) // NUMBERS_PER_ARGUMENT))]
    return parameters + ["__global int *trace"] * frame.trace


def _write_tile(writer: Writer) -> None:
    """The tile spans `low` to `high`."""
    body, numbers = writer.body, writer.frame.numbers
    for group in range(0, len(numbers), NUMBERS_PER_ARGUMENT):
        names = enumerate(numbers[group : group + NUMBERS_PER_ARGUMENT])
        fields = (f"{name} = g{group // NUMBERS_PER_ARGUMENT}.s{place}" for place, name in names)
        writer.line(f"const long {', '.join(fields)};")
    # The launch's offset carries the tile's number, so that no argument changes from tile to tile.
    writer.line("const long t0 = get_global_offset(1), t1 = get_global_offset(2);")
    for axis in range(len(body.domain)):
        low, high = "0", f"n{axis}"
        if f"tile{axis}" in numbers:
            low = f"PM_MAX(t{axis} * tile{axis} - before{axis}, 0)"
            high = f"PM_MIN((t{axis} + 1) * tile{axis} + after{axis}, n{axis})"
        writer.line(f"const long low{axis} = {low}, high{axis} = {high};")
    for layout in [name.removesuffix("_base") for name in numbers if name.endswith("_base")]:
        moved = "".join(
            f" - t{axis} * {layout}_step{axis}" for axis in (0, 1) if f"{layout}_step{axis}" in numbers
        )
        writer.line(f"const long {layout}_origin = {layout}_base{moved};")


def _write_group(writer: Writer) -> None:
    """The group has rows `top` to `bottom` and columns `start` to `stop` of the tile, and the slab `share`
    of a leg's reduced axis. A GPU's reduction finds its own rows and columns."""
    body, frame, last = writer.body, writer.frame, writer.last_axis
    rows, each = (
        " * ".join(f"(high{axis} - low{axis})" for axis in outer_axes(body)[first:]) or "1"
        for first in (0, body.batch_axes)
    )
    on_gpu = frame.target.flavour == "gpu"
    writer.line(
        "const uint share = (uint)get_group_id(0) / (uint)across, group = get_group_id(0) - share * across;"
        if frame.leg
        else "const uint group = get_group_id(0);",
        "const int item = get_local_id(0), lane = item & (lanes - 1);"
        if on_gpu
        else "const int item = 0, lane = 0;",
    )
    if body.batch_axes:
        writer.line(f"const long each = {each};")
    if body.batch_axes and frame.blocks:
        writer.line(
            "const uint down = (each + rows - 1) / rows, batch = group / (uint)parts / down;",
            "const long top = batch * each + group / (uint)parts % down * rows;",
            f"const long bottom = PM_MIN(top + rows, PM_MIN((batch + 1) * each, {rows}));",
        )
    elif frame.blocks or not frame.leg:
        writer.line(f"const long top = group / (uint)parts * rows, bottom = PM_MIN(top + rows, {rows});")
    if frame.blocks or not frame.leg:
        writer.line(
            f"long start = low{last} + group % (uint)parts * chunk, stop = PM_MIN(start + chunk, high{last});"
        )
    if on_gpu and (body.totals or frame.sharing):
        folded = frame.leg.folded if frame.leg else body.accumulated
        for held in sorted({held_as(body.values[number].dtype) for number in folded}):
            writer.line(f"__local {writer.dialect.ctype(held)} shared_{held}[{frame.target.group_size}];")
