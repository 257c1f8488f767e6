"""The limits on a trace's size, and the refusal of one that is past them."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from microbench.base.errors import InputError
from microbench.base.files import StrPath, open_binary

MAX_BYTES = 4 << 30
"""After decompression."""
MAX_EVENTS = 10_000_000
MAX_EVENT_CHARACTERS = 16 << 20

_GZIP_MOST_RATIO = 1032
_REMEDY = "Trace a shorter part of the run."


def check_size(path: StrPath) -> None:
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
            f"{_REMEDY}"
        )


def check_count(path: StrPath, events: int) -> None:
    if events > MAX_EVENTS:
        raise InputError(f"{path}: the trace has more than the limit of {MAX_EVENTS:,} events. {_REMEDY}")
