"""Renders a kernel: its signature, the region that its work-group covers, and its loop nest."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from microbench.plan import Kernel
from perfmodel.compiler.codegen.loops import write_column, write_map, write_row
from perfmodel.compiler.codegen.matmul import Product, write_cpu_matmul, write_gpu_matmul
from perfmodel.compiler.codegen.passes import AxisPass
from perfmodel.compiler.codegen.writer import Frame, Writer
from perfmodel.compiler.fuse.body import Body
from perfmodel.compiler.tile.grid import outer_axes
from perfmodel.pipeline.graph import REDUCTIONS

NUMBERS_PER_ARGUMENT = 8

# Some runtimes call min and max out of line.
_MIN_MAX = "#define PM_MIN(a, b) ((a) < (b) ? (a) : (b))\n#define PM_MAX(a, b) ((a) > (b) ? (a) : (b))"
_OBSERVE = """void pm_observe(volatile __global int *range, const int *seen, int count) {
    for (int at = 0; at < count; at++) {
        if (seen[at] < range[0]) atomic_min(range, seen[at]);
        if (seen[at] > range[1]) atomic_max(range + 1, seen[at]);
    }
}"""


@dataclass(frozen=True, slots=True)
class Rendered:
    """A kernel, with the operations that were counted as it was written."""

    kernel: Kernel
    sweeps: tuple[AxisPass, ...]
    product: Product | None


@lru_cache(maxsize=4096)
def render(body: Body, frame: Frame) -> Rendered:
    writer = Writer(body, frame)
    product = None
    with writer.block(f"__kernel void {frame.name}({', '.join(_parameters(writer))})"):
        _write_region(writer)
        match body.form:
            case "map":
                sweeps = write_map(writer)
            case "row":
                sweeps = write_row(writer)
            case "column":
                sweeps = write_column(writer)
            case "matmul":
                product, sweep = (write_cpu_matmul if frame.target.flavour == "cpu" else write_gpu_matmul)(
                    writer
                )
                sweeps = [sweep]
    needs = (*writer.dialect.needs, _MIN_MAX, *[_OBSERVE] * frame.trace)
    return Rendered(Kernel(frame.name, "\n".join(writer.lines) + "\n", needs), tuple(sweeps), product)


def _parameters(writer: Writer) -> list[str]:
    body, frame = writer.body, writer.frame
    parameters = []
    for tensor, name in writer.arguments.items():
        element = writer.dialect.storage(body.dtypes[tensor if tensor in body.dtypes else ~tensor])
        if tensor in frame.by_value:
            parameters.append(f"{element} {name}")
        else:
            parameters.append(f"__global {'const ' * (tensor in body.reads)}{element} *restrict {name}")
    parameters += [f"long8 g{number}" for number in range(-(-len(frame.numbers) // NUMBERS_PER_ARGUMENT))]
    return parameters + ["__global int *trace"] * frame.trace


def _write_region(writer: Writer) -> None:
    """Rows `top` to `bottom` and columns `start` to `stop` of the tile, which spans `low` to `high`."""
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

    last = writer.last_axis
    rows = " * ".join(f"(high{axis} - low{axis})" for axis in outer_axes(body)) or "1"
    on_gpu = writer.frame.target.flavour == "gpu"
    writer.line(
        "const uint group = get_group_id(0);",
        "const int item = get_local_id(0), lane = item & (lanes - 1);"
        if on_gpu
        else "const int item = 0, lane = 0;",
        f"const long top = group / (uint)parts * rows, bottom = PM_MIN(top + rows, {rows});",
        f"long start = low{last} + group % (uint)parts * chunk, stop = PM_MIN(start + chunk, high{last});",
    )
    if on_gpu and body.form in ("map", "row"):
        for dtype in sorted({value.dtype for value in body.values if value.op in REDUCTIONS}):
            writer.line(
                f"__local {writer.dialect.ctype(dtype)} shared_{dtype}[{writer.frame.target.group_size}];"
            )
