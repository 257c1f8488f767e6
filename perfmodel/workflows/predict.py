"""`predict`: a pipeline's time on a model's device, and its causes, without that device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING

from microbench.base.errors import InputError
from microbench.base.files import StrPath
from microbench.plan import Launch
from perfmodel.compiler.lower import Lowered, lower
from perfmodel.model.estimate import Estimate, baseline_seconds, estimate
from perfmodel.model.model import Model
from perfmodel.target import GENERATOR_VERSION
from perfmodel.timeline.causes import PIPELINE_CAUSES
from perfmodel.timeline.readers import is_trace
from perfmodel.workflows.advice import Advice, advise
from perfmodel.workflows.arguments import ModelLike, PipelineLike, as_model, as_pipeline

if TYPE_CHECKING:
    from perfmodel.model.what_if import SpecChange, WhatIfs

MOST_EXPORTED = 100_000
"""Simulated calls in an exported timeline. A pipeline may issue billions."""


@dataclass(frozen=True, slots=True)
class KernelTime:
    """`seconds` is the kernel's part of the critical path, the cost of launching it included."""

    name: str
    stages: tuple[str, ...]
    launches: int
    seconds: float


@dataclass(frozen=True, slots=True)
class WhatIf:
    """The specs that were changed, and the prediction without the changes."""

    specs: tuple[SpecChange, ...]
    before: float
    breakdown_before: dict[str, float]


@dataclass(frozen=True, slots=True)
class Prediction:
    """One timed call. `breakdown` sums to `seconds`, and `bound` is its largest key.

    `interval` should hold nine measurements in ten. `baseline` is the textbook model's answer.
    `advice` is ranked by gain. `untried` has the options of any that the pipeline was too large to try.
    """

    name: str
    device: str
    seconds: float
    interval: tuple[float, float]
    bound: str
    breakdown: dict[str, float]
    kernels: tuple[KernelTime, ...]
    launches: int
    blocking_reads: int
    waits: int
    bytes_to_device: int
    bytes_to_host: int
    peak_device_bytes: int
    baseline: float
    warnings: tuple[str, ...]
    what_if: WhatIf | None = None
    advice: tuple[Advice, ...] = ()
    untried: tuple[str, ...] = ()


def predict(
    pipeline: PipelineLike,
    model: ModelLike,
    *,
    what_if: WhatIfs | None = None,
    advice: bool = True,
    perfetto: StrPath | None = None,
) -> Prediction:
    """Simulate the very commands that `run` would issue on the model's device.

    `what_if` changes the machine's specs first, as in `{"launch_cost": "2us", "memory_bandwidth": "2x"}`.
    `perfetto` names a file for the simulated timeline.
    """
    if isinstance(pipeline, str | PathLike) and is_trace(pipeline):
        raise InputError(f"{pipeline}: this is a trace. Pass it to perfmodel.replay.")
    pipeline = as_pipeline(pipeline)
    if perfetto is not None:
        from perfmodel.workflows.outputs import check_output

        check_output(perfetto, [pipeline.origin, None if isinstance(model, Model) else model])
    model = as_model(model)
    lowered = lower(pipeline, model.target)
    result, counts = estimate(lowered.plan, model), lowered.plan.counts()
    warnings, changes = warnings_for(lowered, result, model), None
    if what_if:
        from perfmodel.model.what_if import with_specs

        model, specs = with_specs(model, what_if)
        changes = WhatIf(specs, result.seconds, breakdown_of(result))
        result = estimate(lowered.plan, model)
    if perfetto is not None:
        warnings += _export(lowered, model, perfetto)
    breakdown = breakdown_of(result)
    advised, untried = advise(lowered, result, model) if advice else ((), ())
    return Prediction(
        pipeline.name,
        model.fingerprint.device.name,
        result.seconds,
        result.interval,
        max(breakdown, key=breakdown.__getitem__),
        breakdown,
        _kernel_times(lowered, result.by_label),
        counts.launches,
        counts.blocking_reads,
        counts.waits,
        counts.bytes_to_device,
        counts.bytes_to_host,
        lowered.peak_device_bytes,
        baseline_seconds(lowered.plan, model),
        warnings,
        changes,
        advised,
        untried,
    )


def _export(lowered: Lowered, model: Model, path: StrPath) -> tuple[str, ...]:
    from perfmodel.programs.window import predicted_timeline
    from perfmodel.timeline.export import write_trace

    timeline = predicted_timeline(lowered.plan, model, MOST_EXPORTED)
    notes = () if timeline.complete else (f"The timeline stops after {len(timeline.calls):,} calls.",)
    write_trace(replace(timeline, notes=notes), path)
    return tuple(f"{path}: {note}" for note in notes)


def breakdown_of(result: Estimate) -> dict[str, float]:
    return {str(cause): result.breakdown[cause] for cause in PIPELINE_CAUSES}


def warnings_for(lowered: Lowered, result: Estimate, model: Model) -> tuple[str, ...]:
    return (*model_warnings(model), *lowered.warnings, *result.warnings)


def model_warnings(model: Model) -> Iterator[str]:
    if model.generator_version != GENERATOR_VERSION:
        yield (
            f"The model was measured with version {model.generator_version} of the code generator, and "
            f"this is version {GENERATOR_VERSION}, so kernel times may be off. Sweep and fit again."
        )
    yield from model.warnings


def _kernel_times(lowered: Lowered, by_label: Mapping[str, float]) -> tuple[KernelTime, ...]:
    stages: dict[str, tuple[str, ...]] = {}
    for kernel in (*lowered.kernels.setup, *lowered.kernels.body):
        stages |= {kernel.name: kernel.stages, kernel.finish_name: kernel.finish_stages}
    launches: Counter[str] = Counter()
    for step, times in lowered.plan.steps():
        if isinstance(step, Launch):
            launches[step.kernel.name] += times
    return tuple(
        KernelTime(name, stages[name], count, by_label.get(name, 0.0)) for name, count in launches.items()
    )
