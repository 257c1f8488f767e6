"""What all the verbs accept: a loaded thing or its path, a device or its name, and somewhere to warn."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from microbench.base.files import StrPath
from perfmodel.pipeline.config import load_pipeline
from perfmodel.pipeline.graph import Pipeline

if TYPE_CHECKING:
    from microbench.job import Device
    from microbench.measure.sweep import Progress
    from microbench.opencl.devices import Listed
    from perfmodel.model.model import Model

PipelineLike: TypeAlias = "Pipeline | StrPath"
ModelLike: TypeAlias = "Model | StrPath"
DeviceLike: TypeAlias = "Listed | Device | str | int | None"
OnProgress: TypeAlias = "Callable[[Progress], None] | None"
OnWarning: TypeAlias = "Callable[[str], None] | None"


def as_pipeline(pipeline: PipelineLike) -> Pipeline:
    return pipeline if isinstance(pipeline, Pipeline) else load_pipeline(pipeline)


def as_model(model: ModelLike) -> Model:
    from perfmodel.model.file import load_model

    return load_model(model) if isinstance(model, str | os.PathLike) else model


def as_device(device: DeviceLike) -> Listed | Device:
    from microbench.opencl.devices import choose_device

    return choose_device(device) if device is None or isinstance(device, str | int) else device


@dataclass(slots=True)
class Warnings:
    """Keeps each warning once for the result, and passes it on at once, since a measurement is long."""

    on_warning: OnWarning = None
    _seen: dict[str, None] = field(default_factory=dict)

    def __call__(self, *messages: str) -> None:
        for message in messages:
            if message not in self._seen:
                self._seen[message] = None
                if self.on_warning:
                    self.on_warning(message)

    @property
    def messages(self) -> tuple[str, ...]:
        return tuple(self._seen)
