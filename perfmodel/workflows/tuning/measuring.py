"""Measures a few schedules of one pipeline in shared shuffled rounds, and compares their times."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from scipy.stats import mannwhitneyu

from microbench.measure.sweep import measure
from microbench.samples.fingerprint import differences, take_fingerprint
from microbench.samples.records import CaseSamples
from perfmodel.compiler.lower import lower
from perfmodel.model.model import Model
from perfmodel.pipeline.graph import Pipeline
from perfmodel.target import target_for
from perfmodel.workflows.arguments import DeviceLike, OnProgress, Warnings, as_device
from perfmodel.workflows.run import Checked, case_job, check_fits
from perfmodel.workflows.sweep import error_for
from perfmodel.workflows.tuning.search import EQUAL

MIN_ROUNDS = 5
"""The fewest in which two schedules can differ at the chosen significance, with some to spare."""
MAX_ROUNDS = 40
SIGNIFICANCE = 0.05


def measure_schedules(
    pipelines: Sequence[Pipeline],
    model: Model,
    device: DeviceLike,
    budget_s: float,
    on_progress: OnProgress,
    warn: Warnings,
) -> Sequence[CaseSamples]:
    """Each is first checked against NumPy. A wrong result raises, and so does having none to compare."""
    chosen = as_device(device)
    if found := differences(model.fingerprint, take_fingerprint(chosen.info, model.fingerprint.context)):
        warn(
            f"The model belongs to another device, driver or host ({'; '.join(found)}), so the schedules "
            "that it chose may not be this one's best. Sweep and fit here."
        )
    jobs = []
    for number, pipeline in enumerate(pipelines, 1):
        lowered = lower(pipeline, target_for(chosen.info))
        check_fits(lowered, chosen.info)
        jobs.append(replace(case_job(lowered), axes={"candidate": number}))
    cases = measure(
        jobs,
        chosen,
        budget_s=budget_s,
        processes=2,
        min_rounds=MIN_ROUNDS,
        max_rounds=MAX_ROUNDS,
        on_progress=on_progress,
        on_warning=warn,
    ).cases
    failures = [case.failure for case in cases if case.failure]
    if wrong := [failure for failure in failures if failure.kind == "wrong"]:
        raise error_for(wrong)(str(wrong[0]))
    if len(failures) == len(cases):
        raise error_for(failures)(f"No candidate could be measured. {failures[0]}")
    warn(*(text for case in cases if isinstance(case.checked, Checked) for text in case.checked.warnings))
    return cases


def told_apart(one: CaseSamples, other: CaseSamples) -> bool:
    if abs(one.median_s / other.median_s - 1) <= EQUAL:
        return False
    times_s = ([visit.median_s for visit in case.visits] for case in (one, other))
    return bool(mannwhitneyu(next(times_s), next(times_s)).pvalue < SIGNIFICANCE)
