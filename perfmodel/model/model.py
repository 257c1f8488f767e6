"""A fitted model of one device, and its JSON file."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import fields
from functools import cached_property
from os import PathLike
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from microbench.base.errors import InputError
from microbench.base.files import did_you_mean, read_text, write_atomic
from microbench.base.json_text import Misfit, dotted, line_of, parse_json, validate
from microbench.samples.records import LARGEST, MOST_UNITS, Fingerprint, check_fingerprint
from perfmodel.model.costs import Costs, knot_name
from perfmodel.model.findings import Findings
from perfmodel.model.terms import assumed_costs, unit_of
from perfmodel.target import Target
from perfmodel.timeline.causes import CAUSES

FORMAT = "perfmodel-model"
VERSION = 1
MAX_BYTES = 16 << 20

# Bounded so that no product or quotient of a few of them overflows.
NonNegative = Annotated[float, Field(ge=0, lt=1e60)]
Positive = Annotated[float, Field(gt=1e-60, lt=1e30, strict=True)]
Size = Annotated[int, Field(gt=0, le=2**62)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Coefficient(_Part):
    """One cost with its 90% interval. It is `identified` if the samples pin it to within a factor of two."""

    value: Positive
    unit: str
    interval: tuple[NonNegative, NonNegative]
    identified: bool
    fitted_range: tuple[NonNegative, NonNegative] | None = Field(
        description="The least and the greatest run time, in seconds, of the probes that it was fitted on."
    )


class Curve(_Part):
    """A cost at each of the sizes `at_bytes`, which are its fitted range."""

    at_bytes: tuple[Size, ...] = Field(min_length=1)
    points: tuple[Coefficient, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.points) != len(self.at_bytes) or list(self.at_bytes) != sorted(set(self.at_bytes)):
            raise ValueError("at_bytes must rise, and have one size for each of the points")
        return self


class Quality(_Part):
    """How well a family of probes is fitted, and how far its times moved together in any worker process."""

    probes: int
    median_error: NonNegative
    p90_error: NonNegative
    drift: NonNegative


class Baseline(_Part):
    """The textbook model, fitted on the same samples."""

    launch_s: NonNegative
    copy_bytes_per_s: Positive
    memory_bytes_per_s: Positive


class Model(_Part):
    """What work costs on one device. A cost that is absent was not measured, and is assumed."""

    format: Literal["perfmodel-model"] = "perfmodel-model"
    version: Literal[1] = 1
    fingerprint: Fingerprint
    target: Target
    generator_version: int
    costs: dict[str, Coefficient]
    curves: dict[str, Curve]
    queue_depth: Size | None = Field(
        description="Commands in flight at which the driver holds the host back; null if it never did."
    )
    held_from_bytes: dict[str, Size] = Field(
        description="For a kind of copy, the size from which the driver blocks even if asked not to."
    )
    most_launches: int = Field(ge=0, description="The longest run of launches that was measured.")
    baseline: Baseline
    quality: dict[str, Quality]
    sentinels: dict[str, Positive] = Field(description="The seconds that a few probes took, by label.")
    warnings: tuple[str, ...] = ()
    coarse: bool = Field(default=False, description="Made from a few published figures, not from a sweep.")
    assumptions: tuple[str, ...] = Field(default=(), description="What a coarse model takes for granted.")
    findings: Findings | None = Field(default=None, description="The factor experiment's, if it was run.")

    def coefficients(self) -> Iterator[tuple[str, Coefficient]]:
        """Every cost, with a curve's points named as in "memory.read@65536"."""
        yield from self.costs.items()
        for name, curve in self.curves.items():
            yield from zip((knot_name(name, size) for size in curve.at_bytes), curve.points, strict=True)

    @cached_property
    def table(self) -> Costs:
        """The values alone, with assumed ones for whatever is absent."""
        assumed = assumed_costs(self.fingerprint.device)
        values = assumed.values | {name: coefficient.value for name, coefficient in self.coefficients()}
        knots = assumed.knots | {name: curve.at_bytes for name, curve in self.curves.items()}
        return Costs(values, knots, self.queue_depth, self.held_from_bytes)


def load_model(path: str | PathLike[str]) -> Model:
    text = read_text(path, "model", MAX_BYTES)
    remedy = "Make a model with `perfmodel fit`."
    try:
        document = parse_json(text)
    except json.JSONDecodeError as error:
        if '"perfmodel-samples"' in text[:256]:
            raise InputError(f"{path}: these are samples, not a model. {remedy}") from None
        raise InputError(f"{path}: this is not a model's JSON ({error}). {remedy}") from None
    except InputError as error:
        raise InputError(f"{path}: {error} {remedy}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'{path}: this is not a model, as it lacks "format": "{FORMAT}". {remedy}')
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path}: this is a model of version {version}, and this perfmodel reads up to {VERSION}. "
            "Upgrade perfmodel."
        )
    try:
        model = validate(Model, text)
        check_fingerprint(model.fingerprint)
        _check_target(model.target, document["target"])
        _check_costs(model)
    except Misfit as error:
        raise InputError(
            f"{path}, line {line_of(text, error.steps)}: {dotted(error.steps) or 'the model'} {error} "
            "Correct it, or make the model again with `perfmodel fit`."
        ) from None
    return model


def _check_target(target: Target, written: Collection[str]) -> None:
    """A Target's defaults are a typical CPU's, so they may not stand in for keys that a file lacks."""
    for key in (field.name for field in fields(Target)):
        if key not in written:
            raise Misfit(("target", key), "is missing.")
    for key, allowed, words in (
        ("compute_units", range(1, MOST_UNITS + 1), f"from 1 to {MOST_UNITS:,}"),
        ("vector_width", (1, 2, 4, 8, 16), "1, 2, 4, 8 or 16"),
        ("group_size", [1 << power for power in range(11)], "a power of two, up to 1,024"),
        ("memory_bytes", range(1, LARGEST + 1), "from 1 to 2**63"),
        ("max_buffer_bytes", range(1, LARGEST + 1), "from 1 to 2**63"),
    ):
        if getattr(target, key) not in allowed:
            raise Misfit(("target", key), f"must be {words}.")


def _check_costs(model: Model) -> None:
    assumed = assumed_costs(model.fingerprint.device)
    constants = [name for name in assumed.values if "@" not in name]
    for table, known in (
        ("costs", constants),
        ("curves", assumed.knots),
        ("held_from_bytes", assumed.knots),
        ("quality", CAUSES),
    ):
        for name in getattr(model, table):
            if name not in known:
                raise Misfit((table, name), f"is not a name that a model has.{did_you_mean(name, known)}")
    for name, coefficient in model.coefficients():
        if coefficient.unit != unit_of(name):
            curve, _, size = name.partition("@")
            point = ("curves", curve, "points", model.curves[curve].at_bytes.index(int(size))) if size else ()
            raise Misfit(
                (*(point or ("costs", name)), "unit"),
                f"is {coefficient.unit[:60]!r}, and this cost must be given in {unit_of(name)!r}.",
            )


def save_model(model: Model, path: str | PathLike[str]) -> None:
    write_atomic(path, model.model_dump_json(indent=1) + "\n")
