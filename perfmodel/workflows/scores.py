"""A validation's result: each case's prediction beside its measurement, and the errors over all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np

from microbench.samples.records import CaseSamples, Failure
from perfmodel.model.model import Model
from perfmodel.timeline.causes import PIPELINE_CAUSES
from perfmodel.workflows.predict import Prediction


@dataclass(frozen=True, slots=True)
class CaseResult:
    """`regime` is the prediction's `bound`. `noise` is the error of the odd rounds against the even ones.

    `config` is that of a random case, ready to be saved as JSON and run again.
    """

    name: str
    regime: str
    predicted: float
    interval: tuple[float, float]
    measured: float
    baseline: float
    error: float
    covered: bool
    noise: float | None
    samples: int
    launches: int
    blocking_reads: int
    breakdown: dict[str, float]
    warnings: tuple[str, ...]
    config: dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class CaseFailure(Failure):
    config: dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class RegimeErrors:
    cases: int
    median_error: float
    p90_error: float
    baseline_median_error: float


@dataclass(frozen=True, slots=True)
class Validation:
    """An error is |predicted / measured - 1|. A case is either among `cases` or among `failures`.

    `drift` is None if `model` was calibrated in the cases' rounds. Otherwise it gives, for each family of
    probes, the time now over the time when the model was measured.
    """

    device: str
    median_error: float
    p90_error: float
    baseline_median_error: float
    noise_floor: float | None
    coverage: float
    regimes: dict[str, RegimeErrors]
    drift: dict[str, float] | None
    cases: tuple[CaseResult, ...]
    failures: tuple[CaseFailure, ...]
    warnings: tuple[str, ...]
    model: Model = field(repr=False)


def score_case(prediction: Prediction, timed: CaseSamples, config: dict[str, Any] | None) -> CaseResult:
    measured_s, halves_s = timed.median_s, timed.odd_even_medians_s()
    return CaseResult(
        prediction.name,
        prediction.bound,
        prediction.seconds,
        prediction.interval,
        measured_s,
        prediction.baseline,
        _error(prediction.seconds, measured_s),
        prediction.interval[0] <= measured_s <= prediction.interval[1],
        _error(*halves_s) if halves_s else None,
        len(timed.visits),
        prediction.launches,
        prediction.blocking_reads,
        prediction.breakdown,
        prediction.warnings,
        config,
    )


def errors_of(cases: Sequence[CaseResult]) -> RegimeErrors:
    errors = [case.error for case in cases]
    baseline = median(_error(case.baseline, case.measured) for case in cases)
    return RegimeErrors(len(cases), median(errors), float(np.quantile(errors, 0.9)), baseline)


def errors_by_regime(cases: Sequence[CaseResult]) -> dict[str, RegimeErrors]:
    groups = {regime: [case for case in cases if case.regime == regime] for regime in PIPELINE_CAUSES}
    return {regime: errors_of(group) for regime, group in groups.items() if group}


def noise_floor(cases: Sequence[CaseResult]) -> float | None:
    noises = [case.noise for case in cases if case.noise is not None]
    return median(noises) if noises else None


def _error(predicted_s: float, measured_s: float) -> float:
    return abs(predicted_s / measured_s - 1)
