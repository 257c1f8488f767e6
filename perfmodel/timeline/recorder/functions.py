"""The OpenCL functions that the layer records, read from the table that it is compiled from."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from perfmodel.timeline.timeline import CopyDirection, Kind

_ROW = re.compile(r"^(?:CUSTOM|CALL|CREATE|COMMAND)\((\d+), (\w+), (\w+),", re.MULTILINE)
_COMMANDS: dict[str, tuple[Kind, CopyDirection | None]] = {
    "launch": ("launch", None),
    "to_device": ("copy", "to_device"),
    "to_host": ("copy", "to_host"),
    "on_device": ("copy", "on_device"),
    "copy": ("copy", None),
    "map": ("map", None),
}
_CALLS: dict[str, Kind] = {
    "wait": "wait",
    "build": "build",
    "allocate": "allocation",
    "release": "allocation",
}


class Function(NamedTuple):
    name: str
    role: str
    kind: Kind
    direction: CopyDirection | None
    enqueues: bool


@cache
def functions() -> dict[int, Function]:
    """By slot in the dispatch table."""
    table = files("perfmodel.timeline.recorder").joinpath("functions.h").read_text("utf-8")
    return {
        int(slot): Function(
            name, role, *_COMMANDS.get(role, (_CALLS.get(role, "other"), None)), role in _COMMANDS
        )
        for slot, name, role in _ROW.findall(table)
    }
