"""Runs a pipeline for `diagnose`: checked, then with and without instruments, under one contract or all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import TYPE_CHECKING

from microbench.base.errors import InputError
from microbench.device import DeviceInfo
from microbench.measure.instrumented import Instrumented, run_instrumented
from microbench.plan import program_source
from perfmodel.compiler.lower import Lowered, lower
from perfmodel.pipeline.config import CHOICES
from perfmodel.pipeline.graph import Pipeline
from perfmodel.target import target_for
from perfmodel.timeline.analysis.summary import Analysis, analyze
from perfmodel.timeline.instrumented import end_to_end, observed_timeline
from perfmodel.timeline.timeline import Timeline
from perfmodel.workflows.arguments import DeviceLike, Warnings, as_device
from perfmodel.workflows.run import Checked, case_job, check_fits

if TYPE_CHECKING:
    from perfmodel.model.model import Model

MOST_COMMANDS = 200_000


@dataclass(frozen=True, slots=True)
class ContractRun:
    """`seconds`, `bound`, `breakdown` and `phases`, its named ranges, are the median instrumented call's.

    `verified` is None where the contract computes nothing.
    """

    seconds: float
    uninstrumented: float
    predicted: float | None
    bound: str
    breakdown: dict[str, float]
    phases: dict[str, float]
    samples: tuple[float, ...]
    uninstrumented_samples: tuple[float, ...]
    verified: bool | None


@dataclass(frozen=True, slots=True)
class ContractRuns:
    """`analysis` is of `median_call`, under the pipeline's own contract. `timeline` has every call."""

    contracts: dict[str, ContractRun]
    analysis: Analysis
    median_call: Timeline
    timeline: Timeline
    device: DeviceInfo
    source: str
    compile_s: float
    notes: tuple[str, ...]


def run_contracts(
    pipeline: Pipeline,
    model: Model | None,
    all_four: bool,
    repeat: int,
    seed: int,
    device: DeviceLike,
    warn: Warnings,
) -> ContractRuns:
    if repeat < 1:
        raise InputError(f"cannot time {repeat} calls. Give a repeat of 1 or more.")
    chosen, own = as_device(device), pipeline.schedule.contract
    lowered = {
        contract: lower(_under(pipeline, contract), target_for(chosen.info))
        for contract in (CHOICES["contract"] if all_four else (own,))
    }
    for one in lowered.values():
        check_fits(one, chosen.info, trace=True)
        warn(*one.warnings)
    if model is not None and (measured := model.fingerprint.device.name) != chosen.info.name:
        warn(f"The model is of {measured}, and this run is on {chosen.info.name}. Their times may differ.")
    rounds = _affordable(repeat, list(lowered.values()), warn)
    jobs = [case_job(one, seed) for one in lowered.values()]
    try:
        results = run_instrumented(jobs, chosen, rounds, seed, warn)
    except InputError as error:
        if not all_four:
            raise
        raise InputError(
            f"{error} --contracts holds all four at once: try -s contract=NAME for each."
        ) from None

    contracts, analyses, typical, timelines = {}, {}, {}, []
    for (contract, one), result in zip(lowered.items(), results, strict=True):
        sizes = {buffer.name: buffer.nbytes for buffer in one.plan.buffers()}
        calls = [observed_timeline(observed, contract, sizes) for observed in result.observed]
        middle_s = median_low(call.end_s for call in calls)
        typical[contract] = next(call for call in calls if call.end_s == middle_s)
        analyses[contract] = analyze(typical[contract], warm=True)
        predicted = None if model is None else _predicted(one.pipeline, model, warn)
        contracts[contract] = _contract_run(result, calls, analyses[contract], predicted, warn)
        timelines += calls
    timeline = end_to_end(timelines)
    if timeline.bad_stamps:
        warn(
            f"The driver's stamps cannot be true for {timeline.bad_stamps:,} of "
            f"{timeline.bad_stamps + len(timeline.commands):,} commands, whose time then counts as sync "
            "or host. Try another driver or device."
        )
    source = program_source(lowered[own].plan.kernels())
    compile_s = sum(result.compile_s for result in results)
    notes = tuple(_notes(contracts))
    return ContractRuns(
        contracts, analyses[own], typical[own], timeline, chosen.info, source, compile_s, notes
    )


def _under(pipeline: Pipeline, contract: str) -> Pipeline:
    return replace(pipeline, schedule=replace(pipeline.schedule, contract=contract))  # type: ignore[arg-type]


def _affordable(repeat: int, lowered: Sequence[Lowered], warn: Warnings) -> int:
    commands = sum(times for one in lowered for _, times in one.plan.steps())
    rounds = max(1, min(repeat, MOST_COMMANDS // max(1, commands)))
    if rounds < repeat:
        warn(
            f"A round has {commands:,} commands, which must all be kept, so the repeat is cut from "
            f"{repeat:,} to {rounds:,}. For more calls, use fewer iterations or larger tiles."
        )
    return rounds


def _predicted(pipeline: Pipeline, model: Model, warn: Warnings) -> float:
    from perfmodel.workflows.predict import predict

    prediction = predict(pipeline, model, advice=False)
    warn(*prediction.warnings)
    return prediction.seconds


def _contract_run(
    result: Instrumented,
    calls: Sequence[Timeline],
    typical: Analysis,
    predicted: float | None,
    warn: Warnings,
) -> ContractRun:
    assert isinstance(result.checked, Checked)
    warn(*result.checked.warnings)
    return ContractRun(
        typical.seconds,
        median_low(result.plain_s),
        predicted,
        typical.bound,
        typical.breakdown,
        {one.name: one.seconds for one in typical.ranges if one.parent is not None},
        tuple(call.end_s for call in calls),
        tuple(result.plain_s),
        result.checked.verified,
    )


def _notes(contracts: dict[str, ContractRun]) -> Iterator[str]:
    if contracts.keys() & {"session", "fresh"}:
        yield (
            "A driver may put off allocating until a buffer's first use. That cost then falls in solve, as "
            'kernels, transfer or launch, and shows as the difference from the contract "prepared".'
        )
