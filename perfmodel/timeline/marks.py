"""Lets a Python program mark ranges in its own recording. perfmodel.h does the same for C."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

SPOOL_VARIABLE = "PERFMODEL_SPOOL"
MARKS_FILE = "marks"


@contextmanager
def mark(name: str) -> Iterator[None]:
    """A block, or a decorated function, becomes a range of that name. Unrecorded, this does nothing."""
    _write("B", name)
    try:
        yield
    finally:
        _write("E", name)


def _write(edge: str, name: str) -> None:
    if not (folder := os.environ.get(SPOOL_VARIABLE)):
        return
    label = " ".join(str(name).split())
    line = f"{os.getpid()} {threading.get_native_id()} {time.monotonic_ns()} {edge} {label}\n"
    with suppress(OSError), open(f"{folder}/{MARKS_FILE}", "ab", buffering=0) as marks:  # noqa: PTH123 (quicker)
        marks.write(line.encode(errors="replace"))
