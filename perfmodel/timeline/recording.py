"""The file that `perfmodel record` writes: JSON Lines of calls and their commands, on the host's clock."""

from __future__ import annotations

import gzip
import io
import json
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, Field, ValidationError

from microbench.base.errors import InputError
from microbench.base.files import StrPath, detect_encoding, did_you_mean, open_binary, write_atomic
from perfmodel.timeline.readers import check_count
from perfmodel.timeline.timeline import Call, CopyDirection, DeviceCommand, Kind, LaunchShape, Timeline

FORMAT: Final = "perfmodel-recording"
VERSION = 1
UNFINISHED, FAILED, BAD = "unfinished", "failed", "bad"

Line = tuple[str, list[Any]]

_LONGEST_LINE = 1 << 20
_LARGEST = 1 << 64
_LARGEST_NUMBER = 1 << 31
"""Of a thread or a queue."""
_REMEDY = "Record the program again with `perfmodel record`."
_LACKING = {
    UNFINISHED: "Commands that were not seen to finish before their process ended",
    FAILED: "Commands that failed on the device",
    BAD: "Commands whose device times are missing or impossible",
}


_Count = Annotated[int, Field(ge=0, lt=_LARGEST)]


class RecordingHeader(BaseModel, frozen=True, strict=True, extra="forbid"):
    """`calls` counts the lines that are calls or commands, so that a cut between two lines is noticed."""

    format: Literal["perfmodel-recording"]
    version: Annotated[int, Field(ge=1, le=VERSION)]
    calls: _Count
    wall_ns: _Count
    exit_status: _Count
    devices: tuple[str, ...]
    functions: dict[str, tuple[Kind, CopyDirection | None]]
    notes: tuple[str, ...]


def write_recording(path: StrPath, header: RecordingHeader, lines: Iterable[Line]) -> None:
    """Compressed if the name ends in .gz."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    data = io.BytesIO()
    data.write(f"{encode(header.model_dump())}\n".encode())
    data.writelines(f'{{"{key}":{encode(values)}}}\n'.encode() for key, values in lines)
    compress = os.fspath(path).lower().endswith(".gz")
    write_atomic(path, gzip.compress(data.getbuffer(), 3, mtime=0) if compress else data.getvalue())


def is_recording(head: bytes) -> bool:
    """Whether a file that starts with `head`, once decompressed, is a recording of any version."""
    first = head.decode(detect_encoding(head), "ignore").lstrip().partition("\n")[0]
    return first.startswith("{") and f'"format":"{FORMAT}"' in "".join(first[:_LONGEST_LINE].split())


def read_recording(path: StrPath) -> Timeline:
    with open_binary(path, "recording") as stream:
        encoding = detect_encoding(stream.peek(4)[:4])  # type: ignore[attr-defined]
        lines = _numbered(io.TextIOWrapper(stream, encoding, "replace"), path)  # type: ignore[type-var]
        header = _header(next(lines, (1, ""))[1], path)
        check_count(path, header.calls)
        builder = _Collector(header)
        decode = json.JSONDecoder().raw_decode
        for number, text in lines:
            try:
                document, length = decode(text)
                if length < len(text):
                    raise ValueError("there is more than one value")
                ((key, values),) = document.items()
                builder.add(key, values)
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                cut = isinstance(error, json.JSONDecodeError) and not text.endswith("}")
                if cut and next(lines, None) is None:
                    break
                raise InputError(f"{path}, line {number}: {_fault(text, error)} {_REMEDY}") from None
            if builder.excess():
                raise InputError(f"{path}, line {number}: more calls than the first line counts. {_REMEDY}")
    return builder.timeline()


def timeline_of(header: RecordingHeader, lines: Iterable[Line]) -> Timeline:
    """What `read_recording` would give, without the file."""
    builder = _Collector(header)
    for key, values in lines:
        builder.add(key, values)
    return builder.timeline()


def _numbered(text: io.TextIOBase, path: StrPath) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. A compressed file that was cut short ends where it can be read to."""
    try:
        for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
            if len(line) >= _LONGEST_LINE:
                raise InputError(f"{path}, line {number}: this line is too long for a recording. {_REMEDY}")
            if line := line.strip():
                yield number, line
    except EOFError:
        return
    except zlib.error as error:
        raise gzip.BadGzipFile from error


def _header(text: str, path: StrPath) -> RecordingHeader:
    try:
        return RecordingHeader.model_validate_json(text)
    except ValidationError as error:
        faults = {str(fault["loc"][0]) if fault["loc"] else "format": fault for fault in error.errors()}
    if "format" in faults:
        raise InputError(
            f'{path}: the first line is not a whole JSON object with "format": "{FORMAT}". {_REMEDY}'
        )
    if "version" in faults and faults["version"]["type"] == "less_than_equal":
        raise InputError(
            f"{path}: this is a {FORMAT} of version {faults['version']['input']}, and this perfmodel reads "
            f"up to {VERSION}. Upgrade perfmodel."
        )
    known = RecordingHeader.model_fields
    key = min(faults, key=known.__contains__)  # a misspelt key says more than the one that it leaves missing
    cause = f"is not a key of this format.{did_you_mean(key, known)}"
    raise InputError(
        f"{path}, line 1: {key[:40]!r} {'is missing or not valid.' if key in known else cause} {_REMEDY}"
    )


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < _LARGEST


def _fault(text: str, error: Exception) -> str:
    if f'"{FORMAT}"' in text:
        return "a second recording starts here, and recordings cannot be joined."
    if isinstance(error, json.JSONDecodeError):
        return "this is not JSON."
    return str(error) if isinstance(error, _BadValue) else "this is not a whole call, command or shape."


class _BadValue(ValueError):
    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(f"{cause}.{hint}")


class _Collector:
    def __init__(self, header: RecordingHeader) -> None:
        self._header = header
        # Looked up by name, so that a million calls share one string.
        self._functions = {name: (name, *meaning) for name, meaning in header.functions.items()}
        self._shapes: list[tuple[str, LaunchShape]] = []
        self._shared: dict[Any, Any] = {}
        self._calls: list[Call] = []
        self._commands: list[DeviceCommand] = []
        self._lacking: Counter[str] = Counter()
        self._latest_ns = 0

    def add(self, key: str, values: list[Any]) -> None:
        if key == "call":
            self._add_call(values, False)
        elif key == "command":
            self._add_command(values)
        elif key == "shape":
            self._add_shape(*values)
        else:
            hint = did_you_mean(key, ("call", "command", "shape"))
            raise _BadValue(f"there is no kind of line named {key[:40]!r}", hint)

    def excess(self) -> bool:
        return len(self._calls) > self._header.calls

    def timeline(self) -> Timeline:
        notes = [*self._header.notes]
        notes += [f"{_LACKING[why]}, and are left out: {count:,}." for why, count in self._lacking.items()]
        self._commands.sort(key=attrgetter("start_s"))
        end_s = max(map(attrgetter("end_s"), chain(self._calls, self._commands)), default=0.0)
        if len(self._calls) < self._header.calls:
            notes.append(
                f"The file is cut short: it holds {len(self._calls):,} of {self._header.calls:,} calls."
            )
        else:
            end_s = max(end_s, self._header.wall_ns / 1e9)
        return Timeline(
            tuple(self._calls),
            tuple(self._commands),
            end_s,
            source="perfmodel recording",
            unmatched=self._lacking[UNFINISHED] + self._lacking[FAILED],
            bad_stamps=self._lacking[BAD],
            notes=tuple(notes),
        )

    def _add_call(self, values: list[Any], blocking: bool) -> Call:
        function, thread, queue, start, length, status, nbytes, *after = values
        if function not in self._functions:
            hint = did_you_mean(str(function), self._functions)
            raise _BadValue(f"the function {str(function)[:40]!r} is not among those in the first line", hint)
        # The bits of all are in range only if each is a whole number that is.
        numbers = thread | (0 if queue is None else queue)
        amounts = start | length | (0 if nbytes is None else nbytes) | abs(status)
        if not (0 <= numbers < _LARGEST_NUMBER and 0 <= amounts < _LARGEST):
            raise _BadValue("a time, a size or a number is negative or too large")
        if start < self._latest_ns:
            raise _BadValue("this call starts before the one above it")
        self._latest_ns = start
        name, kind, _ = self._functions[function]
        awaits = self._awaited(kind, queue, *after) if after else None
        times = start / 1e9, (start + length) / 1e9
        call = Call(name, kind, *times, thread, queue, blocking, status, nbytes, awaits)
        self._calls.append(call)
        return call

    def _awaited(self, kind: Kind, queue: int | None, after: list[int]) -> int | None:
        """A Timeline has room for one: a wait's last if all are on one queue, or else the last on another."""
        if not all(_is_count(place) and place < len(self._calls) for place in after):
            raise _BadValue("this call waits for one that is not above it")
        if kind == "wait":
            return None if queue is None else max(after, default=None)
        return max((place for place in after if self._calls[place].queue != queue), default=None)

    def _add_command(self, values: list[Any]) -> None:
        blocking, number, times = values[7:10]
        if blocking not in (True, False):
            raise _BadValue("whether the call blocks is neither true nor false")
        call = self._add_call(values[:7] + values[10:], bool(blocking))
        if number is not None and not 0 <= number < len(self._shapes):
            raise _BadValue(f"no line above defines shape {number}")
        if isinstance(times, str) and times in _LACKING:
            self._lacking[times] += 1
            return
        start, length = times
        if not 0 <= start | length < _LARGEST:
            raise _BadValue("a device time is negative or too large")
        name, shape = (call.name, None) if number is None else self._shapes[number]
        self._commands.append(
            DeviceCommand(
                name,
                call.kind,
                start / 1e9,
                (start + length) / 1e9,
                call.queue or 0,
                len(self._calls) - 1,
                call.size_bytes,
                self._functions[call.name][2],
                shape,
            )
        )

    def _add_shape(self, number: int, name: str, *lists: list[Any]) -> None:
        *sizes, scalars = lists
        if number != len(self._shapes):
            raise _BadValue(f"shape {len(self._shapes)} should come next")
        if not (isinstance(name, str) and all(map(_is_count, chain(*sizes))) and isinstance(scalars, list)):
            raise ValueError
        share = self._shared.setdefault
        global_size, local_size, buffer_bytes = (share(own, own) for own in map(tuple, sizes))
        shape = LaunchShape(global_size, local_size, buffer_bytes, tuple(map(bytes.fromhex, scalars)))
        self._shapes.append((share(name, name), shape))
