"""`plan`: the kernels, sections and tile trace of a pipeline, with no device."""

from __future__ import annotations

from dataclasses import dataclass, field, fields

from microbench.plan import program_source
from perfmodel.compiler.lower import Lowered, lower
from perfmodel.compiler.steps import SectionSteps
from perfmodel.compiler.tile.storage import tensor_name
from perfmodel.compiler.trace import TileTrace, iterations_of, planned_trace
from perfmodel.pipeline.graph import Shape
from perfmodel.pipeline.ranges import prove_ranges
from perfmodel.result import Result
from perfmodel.target import Target
from perfmodel.workflows.arguments import ModelLike, PipelineLike, as_model, as_pipeline


@dataclass(frozen=True, slots=True)
class SectionReport:
    """`tiles` counts the tiles down and across. `streamed` tensors pass through pages."""

    kernels: tuple[str, ...]
    tiles: tuple[int, int]
    iterations: int
    streamed: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class BoundaryReport:
    """Why the tensor `producer` goes through memory on its way to the stage `consumer`."""

    producer: str
    consumer: str
    reason: str


@dataclass(frozen=True, slots=True)
class PlanReport(TileTrace, Result, shown="name kernels launches peak_device_bytes", table="kernels"):
    """The trace that one call will leave, with proven ranges. `source` is the OpenCL C, if asked for.

    `shapes` and `dtypes` are those of the inputs and stages.
    """

    name: str
    peak_device_bytes: int
    sections: tuple[SectionReport, ...]
    boundaries: tuple[BoundaryReport, ...]
    source: str | None
    shapes: dict[str, Shape] = field(default_factory=dict, kw_only=True)
    dtypes: dict[str, str] = field(default_factory=dict, kw_only=True)


def plan(
    pipeline: PipelineLike, model: ModelLike | Target | None = None, *, source: bool = False
) -> PlanReport:
    """What `run` would issue on the model's device or, without a model, on a typical CPU."""
    pipeline = as_pipeline(pipeline)
    target = Target() if model is None else model if isinstance(model, Target) else as_model(model).target
    lowered, graph = lower(pipeline, target), pipeline.graph
    trace = planned_trace(lowered, prove_ranges(graph))
    boundaries = (
        BoundaryReport(tensor_name(graph, one.producer), graph.nodes[one.consumer].stage, one.reason)
        for one in lowered.kernels.boundaries
    )
    return PlanReport(
        **{own.name: getattr(trace, own.name) for own in fields(trace)},
        name=pipeline.name,
        peak_device_bytes=lowered.peak_device_bytes,
        sections=tuple(_section(lowered, steps) for steps in lowered.sections),
        boundaries=tuple(dict.fromkeys(boundaries)),
        source=program_source(lowered.plan.kernels()) if source else None,
        shapes={name: graph.node(name).shape for name in graph.names},
        dtypes={name: graph.node(name).dtype.replace("mask", "bool") for name in graph.names},
    )


def _section(lowered: Lowered, steps: SectionSteps) -> SectionReport:
    section = steps.section
    return SectionReport(
        tuple(kernel.name for kernel in section.kernels),
        (section.tiles(0), section.tiles(1)),
        iterations_of(lowered, steps),
        tuple(tensor_name(lowered.pipeline.graph, tensor) for tensor in steps.pages),
    )
