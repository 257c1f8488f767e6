"""A model's JSON file: reading, checking and writing it."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import fields
from os import PathLike

from microbench.base.errors import InputError
from microbench.base.files import did_you_mean, read_text, write_atomic
from microbench.base.json_text import Misfit, dotted, line_of, parse_json, validate
from microbench.samples.records import LARGEST, MOST_UNITS, check_fingerprint
from perfmodel.model import version_1
from perfmodel.model.model import Model
from perfmodel.model.terms import CURVES, assumed_costs, unit_of
from perfmodel.target import Target
from perfmodel.timeline.causes import CAUSES

FORMAT = "perfmodel-model"
VERSION = 2
MAX_BYTES = 16 << 20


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
    return model.migrated() if model.version == 1 else model.replaced(written_baseline=None)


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
    units = {name: unit_of(name) for name in (*assumed.values, *assumed.knots) if "@" not in name}
    curves = set(assumed.knots)
    if model.version == 1:
        units = version_1.known_units(assumed)
        curves = {*CURVES, *version_1.OLD_CURVES}
    for table, known in (
        ("costs", units.keys() - curves),
        ("curves", curves),
        ("held_from_bytes", assumed.knots),
        ("quality", (*CAUSES, "written")),
    ):
        for name in getattr(model, table):
            if name not in known:
                raise Misfit((table, name), f"is not a name that a model has.{did_you_mean(name, known)}")
    for name, coefficient in model.coefficients():
        curve, _, size = name.partition("@")
        if coefficient.unit != units[curve]:
            point = ("curves", curve, "points", model.curves[curve].at_bytes.index(int(size))) if size else ()
            raise Misfit(
                (*(point or ("costs", name)), "unit"),
                f"is {coefficient.unit[:60]!r}, and this cost must be given in {units[curve]!r}.",
            )


def save_model(model: Model, path: str | PathLike[str]) -> None:
    write_atomic(path, model.model_dump_json(indent=1) + "\n")
