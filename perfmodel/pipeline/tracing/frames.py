"""Which of Python's frames are the user's: for the line of an error, and for the names of variables."""

from __future__ import annotations

import linecache
import sys
import sysconfig
from collections.abc import Mapping
from types import FrameType
from typing import Any

from perfmodel.pipeline.tracing.values import tape

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")
_NEVER = ("perfmodel", "numpy", "scipy")


def package_of(names: Mapping[str, Any]) -> str:
    return str(names.get("__name__", "")).partition(".")[0]


def is_users(names: Mapping[str, Any], file: str) -> bool:
    """Of code with these globals. The only installed package that counts is the traced function's own."""
    package = package_of(names)
    installed = file.startswith(_LIBRARIES) or "site-packages" in file
    return package not in _NEVER and (package == tape().package or not installed)


def users_frame() -> FrameType | None:
    """The innermost, inside the traced call."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users(frame.f_globals, frame.f_code.co_filename):
        frame = None if frame.f_code.co_name == "from_numpy" else frame.f_back
    return frame


def place(frame: FrameType, line: int) -> str:
    file = frame.f_code.co_filename
    text = linecache.getline(file, line, frame.f_globals).strip()
    return f"{file}, line {line}" + f", in `{text if len(text) < 80 else text[:75] + ' ...'}`" * bool(text)
