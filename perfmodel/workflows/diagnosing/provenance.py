"""What a diagnosis was made from, so that two reports can be told apart or shown to be alike."""

from __future__ import annotations

import hashlib
import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import microbench
from microbench.base.files import StrPath
from microbench.device import DeviceInfo
from perfmodel.pipeline.config import schedule_to_dict
from perfmodel.pipeline.graph import Pipeline
from perfmodel.target import GENERATOR_VERSION
from perfmodel.workflows.arguments import ModelLike


@dataclass(frozen=True, slots=True)
class Provenance:
    """SHA-256 of the input file as it is stored, of a pipeline's OpenCL C, of the model, and of this
    program's own code. `settings` has a pipeline's params and schedule, which options may have changed."""

    input_sha256: str | None
    source_sha256: str | None
    model_sha256: str | None
    perfmodel_sha256: str
    versions: dict[str, str]
    settings: dict[str, dict[str, Any]]


def provenance(
    subject: Pipeline | StrPath,
    model: ModelLike | None,
    source: str | None = None,
    device: DeviceInfo | None = None,
) -> Provenance:
    versions = {}
    for library in ("perfmodel", "numpy", *["pyopencl"] * bool(device)):
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    versions["python"] = platform.python_version()
    if device:
        versions |= {
            "generator": str(GENERATOR_VERSION),
            "driver": f"{device.platform} {device.driver_version}",
        }
    settings: dict[str, dict[str, Any]] = {}
    if isinstance(subject, Pipeline):
        settings = {"params": dict(subject.params), "schedule": schedule_to_dict(subject.schedule)}
        subject = subject.origin
    return Provenance(
        _of_file(subject),
        None if source is None else _of_text(source),
        _of_model(model),
        _of_own_code(),
        versions,
        settings,
    )


def _of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _of_file(path: StrPath) -> str | None:
    """None for what cannot be read again, such as a pipe."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
    return None


def _of_model(model: ModelLike | None) -> str | None:
    if model is None:
        return None
    return _of_file(model) if isinstance(model, str | os.PathLike) else _of_text(model.model_dump_json())


def _of_own_code() -> str:
    lines = [
        f"{_of_file(path)}  {path.relative_to(package.parent).as_posix()}\n"
        for package in (Path(microbench.__file__).parent, Path(__file__).parents[2])
        for path in sorted(package.rglob("*"))
        if path.suffix in (".py", ".cl", ".c", ".h")
    ]
    return _of_text("".join(lines))
