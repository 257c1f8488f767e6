"""`predict --over`: one pipeline's predictions as a param or a schedule key takes several values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from microbench.base.errors import InputError, show
from microbench.base.files import StrPath, did_you_mean
from perfmodel.compiler.lower import lower
from perfmodel.model.estimate import estimate
from perfmodel.model.what_if import SpecChange, WhatIfs, with_specs
from perfmodel.pipeline.config import KEYS, Overrides, load_pipeline, read_config
from perfmodel.workflows.advice import excess_bytes
from perfmodel.workflows.arguments import ModelLike, as_model
from perfmodel.workflows.predict import breakdown_of, warnings_for
from perfmodel.workflows.settings import setting_text

MAX_VALUES = 200


@dataclass(frozen=True, slots=True)
class Point:
    """The prediction at one value. `before` is its time without the changed specs, if there are any."""

    value: Any
    seconds: float
    interval: tuple[float, float]
    bound: str
    breakdown: dict[str, float]
    launches: int
    peak_device_bytes: int
    fits: bool
    before: float | None


@dataclass(frozen=True, slots=True)
class Series:
    """`table` is "params" or "schedule". The `predictions` are in the order of the values given."""

    name: str
    device: str
    table: str
    key: str
    predictions: tuple[Point, ...]
    specs: tuple[SpecChange, ...]
    warnings: tuple[str, ...]


def predict_over(
    path: StrPath,
    model: ModelLike,
    key: str,
    values: Iterable[Any],
    *,
    params: Overrides = None,
    schedule: Overrides = None,
    what_if: WhatIfs | None = None,
) -> Series:
    """Predict the config at `path` with `key` set to each of `values`, on top of `params` and `schedule`."""
    values = list(values)
    if not 1 <= len(values) <= MAX_VALUES:
        raise InputError(f"--over: there are {len(values)} values. Give from 1 to {MAX_VALUES}.")
    table, key = _home(key, path)
    given = {"params": dict(params or {}), "schedule": dict(schedule or {})}
    pipelines = [load_pipeline(path, **given | {table: given[table] | {key: value}}) for value in values]
    measured = as_model(model)
    changed, specs = with_specs(measured, what_if) if what_if else (measured, ())

    points = []
    warned: dict[str, list[str]] = {}
    for value, pipeline in zip(values, pipelines, strict=True):
        lowered = lower(pipeline, measured.target)
        before = estimate(lowered.plan, measured)
        result = estimate(lowered.plan, changed) if what_if else before
        breakdown = breakdown_of(result)
        points.append(
            Point(
                value,
                result.seconds,
                result.interval,
                max(breakdown, key=breakdown.__getitem__),
                breakdown,
                lowered.plan.counts().launches,
                lowered.peak_device_bytes,
                not excess_bytes(lowered, measured.target),
                before.seconds if what_if else None,
            )
        )
        for warning in dict.fromkeys(warnings_for(lowered, before, measured)):
            warned.setdefault(warning, []).append(setting_text(value))
    warnings = [
        warning if len(at) == len(values) else f"At {key}={','.join(at)}: {warning}"
        for warning, at in warned.items()
    ]
    if key in given[table]:
        warnings.append(f"--over sets {key}, so the other value given for it is not used.")
    device = measured.fingerprint.device.name
    return Series(pipelines[0].name, device, table, key, tuple(points), specs, tuple(warnings))


def _home(key: str, path: StrPath) -> tuple[str, str]:
    """The table that `key` is in, and its name there."""
    table, _, name = key.partition(".")
    if name and table in ("params", "schedule"):
        return table, name
    declared = read_config(path).get("params")
    names = list(declared) if isinstance(declared, dict) else []
    if key in names and key in KEYS:
        raise InputError(
            f"--over: {key!r} is both a param and a schedule key. Write params.{key} or schedule.{key}."
        )
    if key not in names and key not in KEYS:
        raise InputError(
            f"--over: {show(key)} is neither a param nor a schedule key.{did_you_mean(key, [*names, *KEYS])} "
            f"The params: {', '.join(names[:20]) or 'none'}. The schedule keys: {', '.join(KEYS)}."
        )
    return "params" if key in names else "schedule", key
