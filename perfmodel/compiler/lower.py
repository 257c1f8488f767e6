"""Lowers a pipeline to the Plan of one timed call, under its contract."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from microbench.base.errors import InputError
from microbench.plan import Allocate, Bind, Buffer, Command, Free, HostArray, Plan, Range
from perfmodel.compiler.commands import CallLayout
from perfmodel.compiler.fuse.kernels import Kernels, make_kernels
from perfmodel.compiler.program import Program
from perfmodel.compiler.steps import SectionSteps
from perfmodel.compiler.tile.sections import make_sections
from perfmodel.compiler.tile.storage import Storage
from perfmodel.pipeline.graph import Pipeline
from perfmodel.target import Target

if TYPE_CHECKING:
    from perfmodel.pipeline.ops import Array

TRACE_BUFFER = "integer ranges, traced"


@dataclass(frozen=True, slots=True)
class Lowered:
    """`outputs` says where each output lies after a call. Inputs are filled under their own names."""

    pipeline: Pipeline
    kernels: Kernels
    program: Program
    plan: Plan
    outputs: dict[str, Buffer | HostArray]
    buffers: tuple[Buffer, ...]
    warnings: tuple[str, ...]

    @property
    def sections(self) -> list[SectionSteps]:
        return self.program.sections

    @property
    def peak_device_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers)


def lower(
    pipeline: Pipeline,
    target: Target,
    *,
    kernels: Kernels | None = None,
    trace: bool = False,
    given: Mapping[str, Array] = {},
) -> Lowered:
    """`kernels` spares the fusion pass where only other keys have changed. `trace` records integer ranges.

    Stages in OpenCL C are counted on the `given` inputs, in place of their fills.
    """
    graph, schedule = pipeline.graph, pipeline.schedule
    kernels = kernels or make_kernels(pipeline)
    _check_types(pipeline, kernels, target)
    warnings = [*graph.warnings]
    warnings += [f"{name} does not affect any output, and is left out" for name in kernels.phases.unused]
    if target.flavour == "gpu" and (crowded := kernels.crowded):
        kernels = make_kernels(pipeline, gpu=True)
        if not isinstance(schedule.fusion, str):
            warnings += [
                f"{one.name} is split, because some GPUs allow a kernel 31 buffers" for one in crowded
            ]
    cut = [
        make_sections(graph.nodes, own, tuple(schedule.tile))
        for own in (kernels.setup, kernels.body, kernels.finish)
    ]
    warnings += [note for _, notes in cut for note in notes]
    storage = Storage(graph, schedule, kernels.phases, *(sections for sections, _ in cut))
    traced = Buffer(TRACE_BUFFER, 48 * len(graph.nodes)) if trace else None
    program = Program(storage, target, traced, given)
    warnings += program.notes
    warnings += [warning for step in program.opencl if step.stage for warning in step.stage.warnings.values()]

    last = storage.count - 1
    tensors = {name: graph.names[name] for name in graph.outputs}
    outputs: dict[str, Buffer | HostArray] = {
        name: (storage.whole if schedule.transfer == "none" else storage.on_host)(tensor, True).at(last)
        for name, tensor in tensors.items()
    }
    buffers = program.buffers()
    inputs = {storage.whole(tensor, False).items[0] for tensor in kernels.phases.inputs}
    results = {storage.whole(tensor, True).at(last) for tensor in tensors.values()}
    for steps in program.sections:
        made = steps.pages.keys() & steps.section.producers.keys() & set(tensors.values())
        results.update(page for tensor in made for page in steps.pages[tensor].items)
    commands = _under_contract(
        schedule.contract,
        Range("solve", tuple(CallLayout(program).commands())),
        [buffer for buffer in buffers if buffer in results],
        [buffer for buffer in buffers if buffer not in results and buffer not in inputs],
    )
    plan = Plan(commands)
    if schedule.contract == "workspace":
        buffers = plan.buffers()
    warnings += _memory_warnings(buffers, target)
    return Lowered(pipeline, kernels, program, plan, outputs, buffers, tuple(warnings))


def _check_types(pipeline: Pipeline, kernels: Kernels, target: Target) -> None:
    for kernel in () if target.float64 else kernels.every:
        if any(value.dtype == "float64" for value in kernel.body.values):
            raise InputError(
                f"{pipeline.origin or pipeline.name}: stage {kernel.stages[-1]!r} needs float64, "
                "which this device does not have. Use float32, or choose another device."
            )


def _memory_warnings(buffers: tuple[Buffer, ...], target: Target) -> list[str]:
    remedy = 'Use smaller sizes, or stream smaller tiles (transfer = "tile").'
    if (needed := sum(buffer.nbytes for buffer in buffers)) > target.memory_bytes:
        return [
            f"the buffers need {needed:,} bytes of device memory, but there are {target.memory_bytes:,}. "
            f"{remedy}"
        ]
    return [
        f"the buffer {buffer.name!r} needs {buffer.nbytes:,} bytes, but the device's memory allows "
        f"{target.max_buffer_bytes:,} in one. {remedy}"
        for buffer in buffers
        if buffer.nbytes > target.max_buffer_bytes
    ][:1]


def _under_contract(
    contract: str, solve: Range, outputs: list[Buffer], workspace: list[Buffer]
) -> tuple[Command, ...]:
    if contract == "prepared":
        return (solve,)
    make_outputs = Range("output allocation", tuple(map(Allocate, outputs)))
    make_workspace = Range("workspace", tuple(map(Allocate, workspace)))
    bound = Range("solve", (Bind(), *solve.body))
    if contract == "session":
        return make_outputs, bound
    if contract == "fresh":
        return make_outputs, make_workspace, bound, Range("teardown", tuple(map(Free, workspace + outputs)))
    return make_workspace, Range("teardown", tuple(map(Free, workspace)))
