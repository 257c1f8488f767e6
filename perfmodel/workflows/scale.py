"""Predict a program's wall time at sizes that were never run, from recordings at small ones."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

from microbench.base.errors import InputError
from microbench.base.files import StrPath
from perfmodel.programs.scaling.forecast import ScalePart, ScalePrediction, forecast
from perfmodel.programs.scaling.laws import typical
from perfmodel.programs.scaling.observe import Runs, run_rounds
from perfmodel.workflows.arguments import ModelLike, OnWarning, Warnings, as_model
from perfmodel.workflows.record import command_words

if TYPE_CHECKING:
    from perfmodel.model.model import Model

EXAMPLE = "perfmodel scale --over n=1000,2000,4000,8000 --at n=32000 -- ./program {n}"
LEAST_SIZES = 3


@dataclass(frozen=True, slots=True)
class ScaleSample:
    """A size that was run. `seconds` is typical of the `samples`, the wall times without the recorder."""

    at: float
    seconds: float
    samples: tuple[float, ...]
    recorded_samples: tuple[float, ...]
    launches: int
    peak_device_bytes: int


@dataclass(frozen=True, slots=True)
class ScaleResult:
    parameter: str
    devices: tuple[str, ...]
    predictions: tuple[ScalePrediction, ...]
    launches_formula: str
    parts: tuple[ScalePart, ...]
    measured: tuple[ScaleSample, ...]
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]


def scale(
    command: Sequence[StrPath],
    parameter: str,
    over: Sequence[float],
    at: Sequence[float],
    *,
    model: ModelLike | None = None,
    repeat: int = 5,
    seed: int = 0,
    env: Mapping[str, str] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    on_warning: OnWarning = None,
) -> ScaleResult:
    """Run `command` with each value of `over` in place of "{parameter}", and predict its time at `at`.

    `on_progress` is called after each run, with the number done and the number in all.
    """
    words = command_words(command, EXAMPLE)
    sizes, targets = sorted(set(_checked("--over", over))), _checked("--at", at)
    _check_plan(words, parameter, sizes, targets, repeat, seed)
    loaded = None if model is None else as_model(model)
    warn = Warnings(on_warning)
    if len(sizes) == LEAST_SIZES:
        warn("Three sizes leave little to tell one formula from another. Five are better.")

    environment = os.environ if env is None else env
    runs = run_rounds(words, environment, parameter, sizes, repeat, seed, on_progress, warn)
    predictions, parts, launches = forecast(runs, parameter, targets, loaded, seed, warn)
    measured = [_sample(runs, size) for size in sizes]
    if loaded:
        warn(*_device_warnings(loaded, runs, parameter, measured[-1], predictions))
    return ScaleResult(
        parameter,
        tuple(runs.devices),
        tuple(predictions),
        launches,
        tuple(parts),
        tuple(measured),
        _assumptions(loaded is not None),
        warn.messages,
    )


def _checked(option: str, values: Sequence[float]) -> list[float]:
    for value in values:
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < value < 1e30:
            raise InputError(f"{option}: {value!r} is not a size. Give numbers above 0 and below 1e30.")
    return [int(value) if value == int(value) else float(value) for value in values]


def _check_plan(
    words: list[str], parameter: str, sizes: list[float], targets: list[float], repeat: int, seed: int
) -> None:
    if not parameter.isidentifier():
        raise InputError(f"--over: {parameter!r} is not a name. Write it as in: {EXAMPLE}")
    if not any(f"{{{parameter}}}" in word for word in words):
        others = re.findall(r"\{\w+\}", " ".join(words))
        hint = f" It has {others[0]}." if others else ""
        raise InputError(
            f"The command has no {{{parameter}}}.{hint} Put {{{parameter}}} where the size goes."
        )
    if len(sizes) < LEAST_SIZES:
        raise InputError(
            f"--over: a formula needs at least {LEAST_SIZES} different sizes, and there "
            f"{'is' if len(sizes) == 1 else 'are'} {len(sizes)}. Give about five, each twice the last."
        )
    if not targets:
        raise InputError(
            f"--at: there is no size to predict. Give one, as in --at {parameter}={4 * sizes[-1]}."
        )
    if repeat < 2:
        raise InputError(
            f"--repeat: it is {repeat}, and the noise needs at least 2 runs of each size. Raise it."
        )
    if seed < 0:
        raise InputError(f"--seed: it is {seed}. Give 0 or more.")


def _sample(runs: Runs, size: float) -> ScaleSample:
    recorded = runs.recorded[size]
    return ScaleSample(
        at=size,
        seconds=typical(runs.plain[size]),
        samples=tuple(runs.plain[size]),
        recorded_samples=tuple(run.seconds for run in recorded),
        launches=round(typical([run.launches for run in recorded])),
        peak_device_bytes=round(typical([run.peak_bytes for run in recorded])),
    )


def _device_warnings(
    model: Model, runs: Runs, name: str, largest: ScaleSample, predictions: list[ScalePrediction]
) -> Iterator[str]:
    device = model.fingerprint.device
    if device.name not in runs.devices:
        yield (
            f"The model is of {device.name!r}, but the program ran on {', '.join(map(repr, runs.devices))}. "
            "The prediction is for the latter; only the cache's effect is from the model."
        )
    for prediction in predictions:
        buffers = f"At {name}={prediction.at} the buffers, {prediction.peak_device_bytes / 2**20:,.0f} MiB,"
        if prediction.peak_device_bytes > device.memory_bytes:
            yield f"{buffers} exceed the device's {device.memory_bytes / 2**20:,.0f} MiB. It may not run."
        elif largest.peak_device_bytes <= device.cache_bytes < prediction.peak_device_bytes:
            yield (
                f"{buffers} outgrow the cache of {device.cache_bytes / 2**20:,g} MiB, which held them in "
                "every run. The model's slowdown for streaming is added, but strided or random access loses "
                "more. Record one size past the cache if you can."
            )


def _assumptions(has_model: bool) -> tuple[str, ...]:
    return (
        "The kernel cache is warm, and the machine is as busy as it was during these runs.",
        "The program keeps its algorithm, and host work and queues that overlapped the device's still do.",
        "Memory slows with the buffers' total size as the model's curves do."
        if has_model
        else "A byte costs what it did at the largest size. Give -m MODEL to allow for outgrowing the cache.",
        "The interval has an assumed allowance for what small runs cannot show, which widens with distance.",
    )
