"""Reads a profiler's file or a recording as a Timeline, telling the format by the content, within limits.

`predict` asks of every pipeline whether it is a trace, so the readers are imported only when one is read.
"""

from __future__ import annotations

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from microbench.base.errors import InputError
from microbench.base.files import StrPath, detect_encoding, open_binary

if TYPE_CHECKING:
    from perfmodel.timeline.timeline import Timeline

FORMATS = (
    "a `perfmodel record` recording, a Chrome trace from the Intercept Layer, TAU, PyTorch or JAX, "
    "or an Nsight Systems SQLite export"
)
HEAD_BYTES = 16 << 20
"""How far into a JSON object its list of events may start."""
EVENTS_START = re.compile(r'\A\s*\[(?=\s*(?:[{\]]|\Z))|\A\s*\{.*?"traceEvents"\s*:\s*\[', re.DOTALL)

_Container = Literal["chrome", "sqlite", "recording", "nsys-rep"]

MAX_BYTES = 4 << 30
"""After decompression."""
MAX_EVENTS = 10_000_000
MAX_EVENT_CHARACTERS = 16 << 20

_GZIP_MOST_RATIO = 1032
_SHORTEN = "Trace a shorter part of the run."


def is_trace(path: StrPath) -> bool:
    """Whether the file starts as a trace does. An unreadable one does not, and a pipe is left unread."""
    with suppress(InputError, OSError, ValueError):
        return Path(path).is_file() and _container(path) is not None
    return False


def read_trace(path: StrPath) -> Timeline:
    """Times count from the first event. What could not be used is counted, and explained in the notes."""
    with suppress(OSError):
        if Path(path).is_fifo() or Path(path).is_char_device():
            raise InputError(f"{path}: a trace cannot be read from a pipe or a device. Save it to a file.")
    match _container(path):
        case "chrome":
            from perfmodel.timeline.readers.chrome import read_chrome as read
        case "sqlite":
            from perfmodel.timeline.readers.nsight import read_nsight as read
        case "recording":
            from perfmodel.timeline.recording import read_recording as read
        case "nsys-rep":
            raise InputError(
                f"{path}: this is Nsight Systems' own format. Convert it with `nsys export --type sqlite`."
            )
        case None:
            raise InputError(f"{path}: this is not a trace that perfmodel reads. Give {FORMATS}.")
    _check_size(path)
    with collector_paused():
        return read(path)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A trace is millions of objects with no cycles, which the collector would walk again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _container(path: StrPath) -> _Container | None:
    head, found = b"", None
    # A compressed trace that is cut short is still read as far as it goes.
    with open_binary(path, "trace") as stream, suppress(EOFError):
        while len(head) < HEAD_BYTES and (more := stream.read1(max(4096, len(head)))):
            head += more
            text = head.decode(detect_encoding(head), "replace")
            found = _opening(head, text)
            if len(head) >= 4096 and (found or text.lstrip()[:1] not in "{"):
                break
    return found


def _opening(head: bytes, text: str) -> _Container | None:
    if head.startswith(b"SQLite format 3\0"):
        return "sqlite"
    if head.startswith(b"NVIDIA Tegra Profiler Report"):
        return "nsys-rep"
    if EVENTS_START.match(text):
        return "chrome"
    if '"format"' not in text:
        return None
    from perfmodel.timeline.recording import is_recording

    return "recording" if is_recording(head) else None


def _check_size(path: StrPath) -> None:
    """A compressed file that might be too large is measured first, which is far quicker than parsing it."""
    with open_binary(path, "trace") as stream:
        size = Path(path).stat().st_size
        if not hasattr(stream, "raw") and size <= MAX_BYTES < size * _GZIP_MOST_RATIO:
            size = 0
            with suppress(EOFError):
                while size <= MAX_BYTES and (chunk := stream.read(1 << 22)):
                    size += len(chunk)
    if size > MAX_BYTES:
        raise InputError(
            f"{path}: the trace is larger than the limit of {MAX_BYTES / 2**30:g} GiB, uncompressed. "
            f"{_SHORTEN}"
        )


def check_count(path: StrPath, events: int) -> None:
    if events > MAX_EVENTS:
        raise InputError(f"{path}: the trace has more than the limit of {MAX_EVENTS:,} events. {_SHORTEN}")
