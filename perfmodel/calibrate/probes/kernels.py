"""Probes of memory and of each kind of operation, built by the generator that builds pipelines' kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from microbench.job import Axes, Job
from microbench.plan import (
    Affine,
    Buffer,
    Command,
    Kernel,
    Launch,
    Plan,
    Range,
    Repeat,
    Wait,
)
from microbench.probes.kernels import repeats
from perfmodel.compiler.lower import lower
from perfmodel.compiler.weights import lane_counts, weight
from perfmodel.model.terms import KIB, MIB
from perfmodel.pipeline.config import pipeline_from_dict
from perfmodel.target import Target

SIZES = (256, 4 * KIB, 32 * KIB, *(128 * KIB << step for step in range(11)))
"""Bytes in each of a kernel's buffers."""

# Each step maps the inputs' range into a range that the next step takes, clear of denormals.
_FLOAT_STEPS = {
    "add": "{} + x",
    "mul": "{} * x",
    "select": "maximum({} - x, x)",
    "where": "where({} > x, x, 1.25) + x",
    "mask": 'cast(({} > x) | (x < 0.9), "DTYPE") + x',
    "div": "x / ({} + 1)",
    "sqrt": "sqrt({} + x)",
    "exp": "exp(x - {})",
    "log": "log({} + 2)",
    "trig": "sin({} + x)",
    "tanh": "tanh({} + x)",
    "gelu": "gelu({})",
    "pow": "({} * 0.5 + 0.5) ** x",
    "mod": "({} + 3) % x",
    "const_pow": "({} + x) ** 0.3",
    "const_mod": "({} + x) % 0.7",
    "round": "floor({} + x)",
    "convert": 'cast(cast({} + x, "int32"), "DTYPE")',
}
_NARROW_STEPS = {
    "float16": 'cast(cast({} + x, "float16"), "float32")',
    "bfloat16": 'cast(cast({} + x, "bfloat16"), "float32")',
}
_INTEGER_STEPS = {
    "simple": "({} + x) >> 1",
    "mul": "({} + 3) * x",
    "select": "minimum({} - x, x)",
    "div": "({} + 1000) // x",
    "const_div": "({} + x) // 7",
}
_CHEAP = ("add", "mul", "select", "where", "mask", "simple")
_SIDE_BY_SIDE = ("add", "mul", "select", "div", "exp", "log", "trig", "tanh", "gelu", "simple")

_STREAMS = {
    "copy": "x * 0.75",
    "read": "sum(x)",
    "three": "x * u + v",
    "write": "x_column + x_row",
}
_SHAPES = {
    "rows": "x * x_column + x_row",
    "stencil": "shift(x, 0, 1) + shift(x, 0, -1) + shift(x, 1, 0) + shift(x, -1, 0) - x",
    "curve": "gelu(x * 0.5 + x_row) * tanh(x) / (x + 1)",
    "filter": " + ".join(f"0.{tap + 5} * shift(x, 0, {tap})" for tap in range(-4, 5)),
    "row_sum": "sum(x * x_row, axis=1)",
    "row_softmax": "exp(x * 0.5) / sum(exp(x * 0.5), axis=1)",
    "row_max": "max(x, axis=1)",
    "row_twice": "(x - min(x, axis=1)) / sum(sqrt(x), axis=1)",
    "column_sum": "sum(x, axis=0)",
    "column_max": "x - max(x, axis=0)",
    "column_softmax": "exp(x - max(x, axis=0)) / sum(exp(x - max(x, axis=0)), axis=0)",
    "total_sum": "sum(where(x > x_row, gelu(x), abs(x - 2)))",
    "total_max": "max(x * x_row)",
}
_PRODUCTS = (
    *((256, 256, 256), (12, 512, 512), (512, 32, 256), (400, 600, 300), (48, 64, 48), (384, 1024, 128)),
    *((768, 384, 512), (130, 777, 610), (1000, 100, 10), (200, 75, 200), (64, 256, 1024), (192, 2048, 1024)),
    *((640, 1280, 768), (96, 2560, 2048)),
)
_MIXES = {"float32": 12, "float64": 3, "int32": 3}
"""Kernels of operations drawn at random, which show how the classes add up."""


def memory_jobs(target: Target, sizes: Sequence[int] = SIZES) -> Iterator[Job]:
    """Each stream over a whole buffer, and again in tiles that take one work-group each."""
    for nbytes in sizes:
        elements = max(1, nbytes // 4)
        for kernel, expression in _STREAMS.items():
            if kernel == "three" and nbytes > 32 * MIB and sizes is SIZES:
                continue
            shape = [elements] if kernel != "write" else [max(1, elements // 2048), min(elements, 2048)]
            yield kernel_job("memory.stream", kernel, expression, shape, target)
            if 128 * KIB <= nbytes <= 32 * MIB:
                tile = [16384 * shape[0] // elements]
                yield kernel_job("memory.tiles", kernel, expression, shape, target, tile=tile)
    for kernel in ("copy", "read", "three"):
        for each in (256, 2048):
            yield kernel_job("memory.small", kernel, _STREAMS[kernel], [256 * each], target, tile=[each])
    for rows in (128 << step for step in range(6) if MIB << step <= max(sizes)):
        for kernel in ("rows", "stencil", "row_sum"):
            count = max(8, min(40, 16384 // rows))
            yield kernel_job("memory.loop", kernel, _SHAPES[kernel], [rows, 2048], target, count=count)
    for kernel, expression in _SHAPES.items():
        for rows in (512, 2048, 3000, 5000)[: 4 if kernel == "row_sum" else 2]:
            if rows * 2048 * 4 <= max(sizes):
                yield kernel_job("memory.shape", kernel, expression, [rows, 2048], target)
    for side in (512, 1024, 2048):
        if 4 * side * side <= max(sizes):
            for tile in ([64, 64], [64, 256], [256, 512], [16]):
                for kernel in ("rows", "stencil"):
                    yield kernel_job(
                        "memory.blocks", kernel, _SHAPES[kernel], [side, side], target, tile=tile
                    )
    for nbytes in sizes[-9::2]:
        for kernel, expression in (("gelu", "gelu(x)"), ("chain", _chain("{} * x", 8))):
            yield kernel_job("memory.mixed", kernel, expression, [max(1, nbytes // 4)], target)


def handover_jobs(target: Target, most_bytes: int) -> Iterator[Job]:
    """A buffer goes up, through a kernel and down again, which copies alone and kernels alone do not show."""
    for nbytes in (32 * KIB << step for step in range(10) if 32 * KIB << step <= most_bytes):
        for kernel, expression in (("copy", _STREAMS["copy"]), ("gelu", "gelu(x)")):
            yield through_job(kernel, expression, nbytes, target)


def compute_jobs(target: Target) -> Iterator[Job]:
    """Each class of operation in a chain, and the common ones side by side too; then shapes of loop."""
    elements = target.compute_units << (15 if target.flavour == "cpu" else 16)
    tables = [("float32", _FLOAT_STEPS | _NARROW_STEPS), ("int32", _INTEGER_STEPS)]
    for dtype, steps in tables + [("float64", _FLOAT_STEPS)] * target.float64:
        for op, template in steps.items():
            step, length = template.replace("DTYPE", dtype), 24 if op in _CHEAP else 3
            forms = {"chain": _chain(step, length)}
            if op in _SIDE_BY_SIDE and (dtype != "float64" or op in _CHEAP):
                forms["wide"] = _side_by_side(step, length)
                forms["short"] = _chain(step, length // 3)
            for form, expression in forms.items():
                for size in (elements, 2048):
                    yield kernel_job(f"compute.{form}", f"{op}_{dtype}", expression, [size], target, dtype)

    for dtype in [dtype for dtype in _MIXES if target.float64 or dtype != "float64"]:
        for number in range(_MIXES[dtype]):
            expression = _mix(Random(f"{dtype} {number}"), dtype)
            for size in (4 * elements, 4096):
                yield kernel_job("compute.mix", f"{dtype}_{number}", expression, [size], target, dtype)

    for kernel in ("column_sum", "column_max"):
        for rows in (3, 16):
            yield kernel_job("compute.shape", kernel, _SHAPES[kernel], [rows, 4 * elements // rows], target)
    for kernel, expression in _SHAPES.items():
        for columns in (3, 12, 40, 200, 1024):
            for size in (4 * elements if columns > 16 else elements, 8192)[: 1 + (columns in (12, 200))]:
                yield kernel_job("compute.shape", kernel, expression, [size // columns, columns], target)
    for dtype in ("int8", "int16"):
        yield kernel_job("compute.narrow", dtype, "(x + u) * v - x", [4 * elements], target, dtype)
    yield kernel_job("compute.shape", "diagonal", "diag(x)", [512, 512], target)

    scale = 1 if target.flavour == "cpu" else 4
    for dtype in ("float32", "int32", "int8", *["float64"] * target.float64):
        expression = 'cast(x, "int32") @ cast(right, "int32")' if dtype == "int8" else "x @ right"
        for rows, inner, columns in _PRODUCTS if dtype == "float32" else _PRODUCTS[:4]:
            shape, right = [rows * scale, inner * scale], {"right": [inner * scale, columns * scale]}
            yield kernel_job("compute.product", dtype, expression, shape, target, dtype, others=right)


def _chain(step: str, length: int) -> str:
    expression = "x"
    for _ in range(length):
        expression = step.format(f"({expression})")
    return expression


def _mix(random: Random, dtype: str) -> str:
    """Two or three branches of a few steps each, mostly cheap ones, joined by cheap operations."""
    table = _INTEGER_STEPS if dtype == "int32" else _FLOAT_STEPS
    steps = [
        step
        for op, step in table.items()
        if not op.endswith(("pow", "mod"))
        for _ in range(1 + 3 * (op in _CHEAP))
    ]
    branches = []
    for start in random.sample("xuv", random.randint(2, 3)):
        branch = start
        for step in random.choices(steps, k=random.randint(1, 4)):
            operand = f"({branch})" if dtype == "int32" or not step.startswith("sqrt") else f"abs({branch})"
            branch = step.replace("DTYPE", dtype).format(operand)
        branches.append(f"({branch})")
    return random.choice([" + ", " - ", " * "]).join(branches)


def _side_by_side(step: str, count: int) -> str:
    """Independent short chains, added pairwise."""
    terms = [
        _chain(step, 1 + count // 8).replace("(x)", f"(x + {number + 1})") for number in range(min(count, 6))
    ]
    while len(terms) > 1:
        terms = [*terms[2:], f"({terms[0]}) + ({terms[1]})"]
    return terms[0]


def kernel_job(
    name: str,
    kernel: str,
    expression: str,
    shape: Sequence[int],
    target: Target,
    dtype: str = "float32",
    tile: Sequence[int] = (),
    others: Mapping[str, Sequence[int]] = {},
    count: int = 0,
) -> Job:
    """One kernel over its tensors `count` times, or else for about half a millisecond."""
    once = _lowered(expression, shape, target, dtype, tile, others)
    launches = [(step, times) for step, times in once.steps() if isinstance(step, Launch)]
    # A total's finishing kernel is left out: it would be a second kind of launch in the probe.
    main = [(step, times) for step, times in launches if step.kernel == launches[0][0].kernel]
    typical, each = max(main, key=lambda pair: pair[1])[0], sum(times for _, times in main)
    operations = weight(lane_counts(typical.work, target.vector_width))
    nbytes = sum(a.rows * a.row_bytes * a.passes for a in typical.work.accesses if a.space == "global")
    rough_s = 5e-6 + (nbytes + operations / 2) / (2e10 if target.flavour == "cpu" else 5e11)
    count = count or repeats(rough_s * each, most=64)
    plan = Plan((Repeat(count, _only(once.commands, typical.kernel)), Wait()))
    axes: Axes = {
        "kernel": kernel,
        "shape": "x".join(map(str, [*shape, *(dims[-1] for dims in others.values())])),
        "tile": "x".join(map(str, tile)),
        "count": count * each,
        **_arguments(typical),
    }
    return Job(name, plan, axes, generated=True)


def through_job(kernel: str, expression: str, nbytes: int, target: Target) -> Job:
    """One copy up, one launch and one copy down."""
    plan = _lowered(expression, [nbytes // 4], target, transfer="whole")
    return Job("transfer.through", plan, {"kernel": kernel, "nbytes": nbytes}, generated=True)


def _lowered(
    expression: str,
    shape: Sequence[int],
    target: Target,
    dtype: str = "float32",
    tile: Sequence[int] = (),
    others: Mapping[str, Sequence[int]] = {},
    transfer: str = "none",
) -> Plan:
    shapes = {"x": shape, "u": shape, "v": shape, "x_row": shape[-1:], "x_column": [shape[0], 1], **others}
    fill = [1, 100] if dtype.startswith("int") else [0.8, 1.25]
    config: dict[str, Any] = {
        "name": "probe",
        "outputs": ["probe_kernel"],
        "inputs": {key: {"shape": list(dims), "dtype": dtype, "fill": fill} for key, dims in shapes.items()},
        "stages": {"probe_kernel": expression},
        "schedule": {"transfer": transfer, "tile": list(tile)},
    }
    return lower(pipeline_from_dict(config), target).plan


def _arguments(launch: Launch) -> dict[str, int]:
    buffers = sum(isinstance(arg, Buffer) for arg in launch.args)
    return {"buffers": buffers, "scalars": len(launch.args) - buffers}


def _only(commands: Sequence[Command], kernel: Kernel) -> tuple[Command, ...]:
    """The launches of one kernel, ready to stand inside one more Repeat."""
    kept: list[Command] = []
    for command in commands:
        match command:
            case Range():
                kept += _only(command.body, kernel)
            case Repeat():
                kept.append(Repeat(command.count, _only(command.body, kernel)))
            case Launch() if command.kernel == kernel:
                places = tuple(replace(place, offset=_deeper(place.offset)) for place in command.places)
                kept.append(replace(command, offset=tuple(map(_deeper, command.offset)), places=places))
    return tuple(kept)


def _deeper(index: Affine) -> Affine:
    return Affine(index.base, (0, *index.steps))
