"""A kernel probe's Plan, from its expression."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from perfmodel.pipeline.config import pipeline_from_dict
from perfmodel.target import Target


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
