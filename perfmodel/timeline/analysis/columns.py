"""A Timeline's calls and commands as arrays, one for each field."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from perfmodel.timeline.analysis.arrays import Floats, Ints, Mask, coded
from perfmodel.timeline.timeline import Call, CopyDirection, DeviceCommand, Kind, TimeSpan

KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True, slots=True)
class Spans:
    """`name` holds places in `names`, and `kind` places in KINDS."""

    names: tuple[str, ...]
    name: Ints
    kind: Ints
    start: Floats
    end: Floats

    def __len__(self) -> int:
        return len(self.start)

    @property
    def seconds(self) -> Floats:
        return self.end - self.start

    def are(self, *kinds: Kind) -> Mask:
        return np.array([kind in kinds for kind in KINDS])[self.kind]


@dataclass(frozen=True, slots=True)
class Calls(Spans):
    thread: Ints
    blocking: Mask
    statuses: tuple[int | None, ...]
    status: Ints


@dataclass(frozen=True, slots=True)
class Commands(Spans):
    """In order of their start. `call` is -1 and `size` NaN where they are not known. Launches with one
    `variant` need no new compiling."""

    queue: Ints
    call: Ints
    size: Floats
    directions: tuple[CopyDirection | None, ...]
    direction: Ints
    variant: Ints

    def of_call(self, values: NDArray[Any], missing: float) -> NDArray[Any]:
        """For each command, its call's entry in `values`."""
        return np.append(values, np.array(missing, values.dtype))[self.call]


def call_columns(calls: Sequence[Call]) -> Calls:
    return Calls(
        *_spans(calls),
        _column(calls, "thread", np.int64),
        _column(calls, "blocking", np.bool_),
        *coded(map(attrgetter("status"), calls)),
    )


def command_columns(commands: Sequence[DeviceCommand]) -> Commands:
    commands = sorted(commands, key=attrgetter("start_s"))
    return Commands(
        *_spans(commands),
        _column(commands, "queue", np.int64),
        np.fromiter((-1 if c.call is None else c.call for c in commands), np.int64),
        np.fromiter((np.nan if c.size_bytes is None else c.size_bytes for c in commands), np.float64),
        *coded(map(attrgetter("direction"), commands)),
        # Without a local size, the driver picks one to suit the grid.
        coded((c.name, c.shape and (c.shape.local_size or c.shape.global_size)) for c in commands)[1],
    )


def runs_kernels(calls: Calls, commands: Commands) -> Mask:
    """A graph may be traced as one command, with its kernels unlisted."""
    launched: Mask = commands.of_call(calls.are("launch"), False)
    return commands.are("launch") | (commands.are("other") & launched)


def _spans(spans: Sequence[TimeSpan]) -> tuple[tuple[str, ...], Ints, Ints, Floats, Floats]:
    kinds = {kind: number for number, kind in enumerate(KINDS)}
    return (
        *coded(map(attrgetter("name"), spans)),
        np.fromiter((kinds[span.kind] for span in spans), np.int8),
        _column(spans, "start_s", np.float64),
        _column(spans, "end_s", np.float64),
    )


def _column(spans: Sequence[TimeSpan], field: str, dtype: type[np.generic]) -> NDArray[Any]:
    return np.fromiter(map(attrgetter(field), spans), dtype, len(spans))
