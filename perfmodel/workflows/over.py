"""`predict --over`: one pipeline's predictions as a param, a schedule key or a spec takes several values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from microbench.base.errors import InputError, show
from microbench.base.files import StrPath, did_you_mean
from perfmodel.compiler.lower import lower
from perfmodel.model.estimate import estimate
from perfmodel.model.what_if import ALIASES, ALL_NAMES, SpecChange, WhatIfs, by_name, spelt, with_specs
from perfmodel.pipeline.config import KEYS, Overrides, load_pipeline, read_config
from perfmodel.workflows.advice import excess_bytes
from perfmodel.workflows.arguments import ModelLike, as_model
from perfmodel.workflows.predict import breakdown_of, on_changed, warnings_for
from perfmodel.workflows.settings import setting_text

MAX_VALUES = 200


@dataclass(frozen=True, slots=True)
class Point:
    """The prediction at one value. `before` is its time without the what-ifs, if there are any.

    Where a spec is varied, `spec` has its figure.
    """

    value: Any
    seconds: float
    interval: tuple[float, float]
    bound: str
    breakdown: dict[str, float]
    launches: int
    peak_device_bytes: int
    fits: bool
    before: float | None
    spec: SpecChange | None = None


@dataclass(frozen=True, slots=True)
class Series:
    """`table` is "params", "schedule" or "specs". The `predictions` are in the order of the values given."""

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
    values = check_values(values)
    table, key = home(key, path)
    given = {"params": dict(params or {}), "schedule": dict(schedule or {})}
    if table == "specs":
        pipelines = [load_pipeline(path, **given)] * len(values)
    else:
        pipelines = [load_pipeline(path, **given | {table: given[table] | {key: value}}) for value in values]
    measured, asked = as_model(model), by_name(what_if or {})
    varied = [by_name({key: value}) if table == "specs" else {} for value in values]
    is_overruled = key in given.get(table, ()) or bool(asked.keys() & varied[0])
    asked = {name: value for name, value in asked.items() if name not in varied[0]}
    common = with_specs(measured, asked) if asked else (measured, ())

    points = []
    warned = []
    for value, pipeline, own in zip(values, pipelines, varied, strict=True):
        changed, specs = with_specs(measured, asked | own) if own else common
        as_lowered = lower(pipeline, measured.target)
        before = as_measured = estimate(as_lowered.plan, measured)
        lowered, notes = on_changed(as_lowered, measured, changed, specs)
        result = estimate(lowered.plan, changed) if specs else before
        if own and asked:
            plain, _ = with_specs(measured, own)
            before = estimate(on_changed(as_lowered, measured, plain, ())[0].plan, plain)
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
                before.seconds if asked else None,
                next((spec for spec in specs if spec.spec in own), None),
            )
        )
        warned.append(warnings_for(as_lowered, as_measured, measured) + notes)
    warnings = placed_warnings(key, values, warned)
    if is_overruled:
        warnings.append(f"--over sets {key}, so the other value given for it is not used.")
    device = measured.fingerprint.device.name
    return Series(pipelines[0].name, device, table, key, tuple(points), common[1], tuple(warnings))


def check_values(values: Iterable[Any]) -> list[Any]:
    if not 1 <= len(values := list(values)) <= MAX_VALUES:
        raise InputError(f"--over: there are {len(values)} values. Give from 1 to {MAX_VALUES}.")
    return values


def placed_warnings(key: str, values: Sequence[Any], warned: Sequence[Sequence[str]]) -> list[str]:
    """Each once, with the values that it holds for unless that is all of them."""
    places: dict[str, list[str]] = {}
    for value, warnings in zip(values, warned, strict=True):
        for warning in dict.fromkeys(warnings):
            places.setdefault(warning, []).append(setting_text(value))
    return [
        warning
        if len(at) == len(values) or warning.startswith("At ")
        else f"At {key}={','.join(at)}: {warning}"
        for warning, at in places.items()
    ]


def home(key: str, path: StrPath) -> tuple[str, str]:
    """The table that `key` is in, and its name there. A spec gives way to the other two."""
    table, _, name = key.partition(".")
    if name and table in ("params", "schedule", "specs"):
        return table, name
    declared = read_config(path).get("params")
    names = list(declared) if isinstance(declared, dict) else []
    if key in names and key in KEYS:
        raise InputError(
            f"--over: {key!r} is both a param and a schedule key. Write params.{key} or schedule.{key}."
        )
    if key in names or key in KEYS:
        return "params" if key in names else "schedule", key
    if spelt(key) in ALIASES:
        return "specs", key
    raise InputError(
        f"--over: {show(key)} is neither a param nor a schedule key nor a spec."
        f"{did_you_mean(key, [*names, *KEYS, *ALL_NAMES])} The params: {', '.join(names[:20]) or 'none'}. "
        f"The schedule keys: {', '.join(KEYS)}. The specs: {', '.join(ALL_NAMES)}."
    )
