"""Sums the parts into a prediction for each target size, with its interval and what it rests on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from microbench.base.errors import InputError
from perfmodel.programs.scaling.fitter import Fitter
from perfmodel.programs.scaling.laws import DRAWS, ONE, relative_noise, typical
from perfmodel.programs.scaling.parts import SOME_SIZES, Component, components
from perfmodel.programs.scaling.runs import Runs
from perfmodel.timeline.analysis.arrays import Floats

if TYPE_CHECKING:
    from perfmodel.model.model import Model

KINDS = ("kernel", "transfer", "launch", "allocation", "build", "host", "cache", "correction")

_SLOWER, _FASTER = 0.10, 0.04
"""For each doubling past what was recorded, the assumed standard deviation of the growth's logarithm. Caches
and memory run out at sizes that no small run shows, so slower is likelier."""
_POOR_FIT = 3.0
_NOISY = 0.15
_MATTERS = 0.1


@dataclass(frozen=True, slots=True)
class ScalePrediction:
    """`interval` is meant to hold 90% of single runs. `breakdown` sums to `seconds`."""

    at: float
    seconds: float
    interval: tuple[float, float]
    launches: int
    peak_device_bytes: int
    breakdown: dict[str, float]


@dataclass(frozen=True, slots=True)
class ScalePart:
    """The formulas give seconds, commands and bytes in all. `seconds` has a value for each prediction."""

    kind: str
    name: str
    formula: str
    count_formula: str | None
    bytes_formula: str | None
    seconds: tuple[float, ...]


def forecast(
    runs: Runs,
    name: str,
    targets: Sequence[float],
    model: Model | None,
    seed: int,
    warn: Callable[[str], None],
) -> tuple[list[ScalePrediction], list[ScalePart], str]:
    """The predictions, their parts, and the formula for the number of launches."""
    sizes = sorted(runs.recorded)
    recorded, plain = [runs.recorded[size] for size in sizes], [runs.plain[size] for size in sizes]
    fitter = Fitter(np.array(sizes, float), recorded, np.array(targets, float), np.random.default_rng(seed))
    with np.errstate(over="ignore", invalid="ignore"):
        parts = components(fitter, plain, model)
        launches = fitter.amount(
            lambda run: sum(totals.count for (kind, _), totals in run.groups.items() if kind == "kernel")
        ).law
        peak = fitter.amount(lambda run: run.peak_bytes).law.at(fitter.targets)
        seconds = np.sum([part.seconds for part in parts], 0)
        low, high = _interval(fitter, parts, seconds, plain)
        counts = launches.at(fitter.targets)
    for place in np.flatnonzero(~np.isfinite(high + peak + counts) | (seconds <= 0)).tolist():
        raise InputError(
            f"The formulas give no usable time at {name}={targets[place]}. Give --at a nearer size."
        )
    predictions = [
        ScalePrediction(
            at=target,
            seconds=float(seconds[place]),
            interval=(float(low[place]), float(high[place])),
            launches=round(counts[place]),
            peak_device_bytes=round(peak[place]),
            breakdown={
                kind: float(sum(part.seconds[place] for part in parts if part.kind == kind)) for kind in KINDS
            },
        )
        for place, target in enumerate(targets)
    ]
    for message in _doubts(fitter, parts, seconds, plain, name):
        warn(message)
    ranked = sorted(parts, key=lambda part: (KINDS.index(part.kind), -part.seconds.max()))
    shown = [_described(part, name) for part in ranked if part.law.terms or part.seconds.any()]
    return predictions, shown, launches.text(name, _count)


def _interval(
    fitter: Fitter, parts: list[Component], seconds: Floats, plain: Sequence[Sequence[float]]
) -> tuple[Floats, Floats]:
    """The fits' own doubt, an allowance on the growth past the largest size, and the noise of one run."""
    last_s = typical(plain[-1])
    device_s = sum(part.seconds for part in parts if part.count)
    last_device_s = fitter.last(lambda run: sum(totals.seconds for totals in run.groups.values()))
    doublings = np.log2(np.maximum(np.maximum(device_s / max(last_device_s, 1e-9), seconds / last_s), 1))
    bend, noise = fitter.random.standard_normal((2, DRAWS, 1))
    draws = np.sum([part.draws for part in parts], 0)
    draws += np.maximum(draws - last_s, 0) * np.expm1(bend * np.where(bend > 0, _SLOWER, _FASTER) * doublings)
    draws *= np.exp(noise * max(relative_noise(plain), 0.02))
    low, high = np.quantile(draws, (0.05, 0.95), axis=0)
    return np.clip(low, 0, seconds), np.maximum(high, seconds)


def _doubts(
    fitter: Fitter, parts: list[Component], seconds: Floats, plain: Sequence[Sequence[float]], name: str
) -> Iterator[str]:
    if all(part.law.leading == ONE for part in parts):
        yield (
            f"No time grew with {name} by more than the noise, so the prediction is level. Check that the "
            "program uses the value, or record larger sizes."
        )
    for part in parts:
        if (part.seconds < _MATTERS * seconds).all():
            continue
        label = f"{part.kind} {part.name!r}"
        if part.name == SOME_SIZES:
            yield f"Much of the time is in {part.kind}s that only some sizes use. They are fitted as one."
        if part.count and part.count.misfit > _POOR_FIT:
            yield f"No formula fits the count of {label} well. It may change in steps; record more sizes."
        elif part.misfit > _POOR_FIT:
            yield f"No formula fits the time of {label} well. Drop the smallest sizes, or add larger ones."
        if part.floor:
            yield (
                f"The time of {label} grew more slowly than its buffers. It is assumed to pass over them at "
                "the best rate of the other kernels; larger sizes would show whether it does."
            )
    if (noise := relative_noise(plain)) > _NOISY:
        yield f"Repeats of one size differ by {noise:.0%}. Raise --repeat, or stop other programs."
    if (fitter.targets < fitter.sizes[0]).any():
        yield "A size to predict is below all that were run, where the formulas fit least well."


def _count(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= value < 1e9 else f"{value:.4g}"


def _described(part: Component, name: str) -> ScalePart:
    formula = part.law.text(name, "{:.3g}".format)
    if part.floor:
        formula = f"max({formula}, {part.floor.text(name, '{:.3g}'.format)})"
    if part.rule:
        formula = f"{formula}, {part.rule}" if part.law.terms else part.rule
    return ScalePart(
        part.kind,
        part.name,
        formula,
        part.count.law.text(name, _count) if part.count else None,
        part.nbytes.text(name, _count) if part.nbytes else None,
        tuple(part.seconds.tolist()),
    )
