"""The first line of a recording."""

from __future__ import annotations

from typing import Annotated, Final, Literal

from pydantic import BaseModel, Field

from microbench.device import DeviceInfo
from perfmodel.timeline.timeline import CopyDirection, Kind

FORMAT: Final = "perfmodel-recording"
VERSION = 2
LARGEST = 1 << 64

_Count = Annotated[int, Field(ge=0, lt=LARGEST)]


class RecordingHeader(BaseModel, frozen=True, strict=True, extra="forbid"):
    """`calls` counts the lines that are calls or commands, so that a cut between two lines is noticed.

    Version 1 has none of the fields after `notes`.
    """

    format: Literal["perfmodel-recording"]
    version: Annotated[int, Field(ge=1, le=VERSION)]
    calls: _Count
    wall_ns: _Count
    exit_status: _Count
    devices: tuple[str, ...]
    functions: dict[str, tuple[Kind, CopyDirection | None]]
    notes: tuple[str, ...]
    stopped: bool = False
    fingerprints: tuple[DeviceInfo, ...] = ()
    processes: tuple[tuple[str, _Count | None, tuple[_Count, ...]], ...] = ()
    built: tuple[tuple[Literal["source", "binary"], _Count, _Count], ...] = ()
    unordered: tuple[_Count, ...] = ()
    sites: tuple[str, ...] = ()
