"""`diagnose`: what a trace's time went on, or that of a pipeline which is run with every call recorded."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from microbench.base.errors import InputError
from microbench.base.files import StrPath
from perfmodel.pipeline.graph import Pipeline
from perfmodel.timeline.analysis.summary import Analysis, analyze
from perfmodel.timeline.readers import is_trace, read_trace
from perfmodel.timeline.timeline import Timeline
from perfmodel.workflows.arguments import DeviceLike, ModelLike, OnWarning, Warnings, as_model, as_pipeline
from perfmodel.workflows.diagnosing.provenance import Provenance, provenance

if TYPE_CHECKING:
    from perfmodel.model.model import Model
    from perfmodel.workflows.diagnosing.contracts import ContractRun

DEFAULT_REPEAT = 11  # odd, so that the median is a call


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnosis(Analysis):
    """`source` is the kind of trace, or "pipeline". `predicted` is a model's answer for `seconds`.

    A pipeline's figures are those of its median instrumented call under `contract`, beside the median of
    its `uninstrumented` ones. Only `ranges` and `timeline` cover all its calls, under all of `contracts`.
    """

    name: str
    source: str
    predicted: float | None = None
    device: str | None = None
    contract: str | None = None
    uninstrumented: float | None = None
    compile_seconds: float | None = None
    contracts: dict[str, ContractRun] = field(default_factory=dict)
    provenance: Provenance
    warnings: tuple[str, ...]
    timeline: Timeline = field(repr=False, compare=False)
    median_call: Timeline | None = field(default=None, repr=False, compare=False)


def diagnose(
    subject: Pipeline | StrPath,
    model: ModelLike | None = None,
    *,
    group_fusions: bool = False,
    only_range: str | None = None,
    everything: bool = False,
    contracts: bool = False,
    repeat: int | None = None,
    seed: int | None = None,
    device: DeviceLike = None,
    on_warning: OnWarning = None,
) -> Diagnosis:
    """Split the wall time of a trace or a pipeline by cause, and list its kernels, API calls and ranges.

    `only_range` keeps the ranges with that text in their name. `everything` lifts the limits on lists.
    The other options are for a pipeline, which `contracts` runs under all four.
    """
    warn = Warnings(on_warning)
    if isinstance(subject, Pipeline) or not is_trace(subject):
        pipeline = as_pipeline(subject)
        if group_fusions:
            place = pipeline.origin or pipeline.name
            raise InputError(
                f"{place}: this is a pipeline, and --group-fusions is for XLA's traces. Leave it out."
            )
        repeat = DEFAULT_REPEAT if repeat is None else repeat
        return _of_pipeline(
            pipeline, model, only_range, everything, contracts, repeat, seed or 0, device, warn
        )

    given = {"contracts": contracts or None, "repeat": repeat, "seed": seed, "device": device}
    if unused := [name for name, value in given.items() if value is not None]:
        raise InputError(f"{subject}: this is a trace, and --{unused[0]} is for a pipeline. Leave it out.")
    loaded = None if model is None else as_model(model)
    timeline = read_trace(subject)
    predicted = None if loaded is None else _replayed_s(subject, timeline, loaded, warn)
    analysis = analyze(timeline, group_fusions=group_fusions, only_range=only_range, everything=everything)
    return Diagnosis(
        **_fields(analysis),
        name=Path(os.fspath(subject)).name,
        source=timeline.source,
        predicted=predicted,
        provenance=provenance(subject, model),
        warnings=warn.messages,
        timeline=timeline,
    )


def _replayed_s(trace: StrPath, timeline: Timeline, model: Model, warn: Warnings) -> float:
    from perfmodel.workflows.replay import replay_timeline

    replayed = replay_timeline(trace, timeline, model, {})
    warn(*(warning for warning in replayed.warnings if warning not in timeline.notes))
    return replayed.seconds


def _of_pipeline(
    pipeline: Pipeline,
    model: ModelLike | None,
    only_range: str | None,
    everything: bool,
    contracts: bool,
    repeat: int,
    seed: int,
    device: DeviceLike,
    warn: Warnings,
) -> Diagnosis:
    from perfmodel.workflows.diagnosing.contracts import run_contracts

    loaded = None if model is None else as_model(model)
    runs = run_contracts(pipeline, loaded, contracts, repeat, seed, device, warn)
    own = runs.contracts[pipeline.schedule.contract]
    whole = analyze(runs.timeline, only_range=only_range, everything=everything, warm=True)
    analysis = replace(
        runs.analysis,
        ranges=whole.ranges,
        omitted=whole.omitted,
        notes=(*runs.analysis.notes, *runs.notes),
    )
    return Diagnosis(
        **_fields(analysis),
        name=pipeline.name,
        source=runs.timeline.source,
        predicted=own.predicted,
        device=runs.device.name,
        contract=pipeline.schedule.contract,
        uninstrumented=own.uninstrumented,
        compile_seconds=runs.compile_s,
        contracts=runs.contracts,
        provenance=provenance(pipeline, model, runs.source, runs.device),
        warnings=warn.messages,
        timeline=runs.timeline,
        median_call=runs.median_call,
    )


def _fields(analysis: Analysis) -> dict[str, Any]:
    return {one.name: getattr(analysis, one.name) for one in fields(analysis)}
