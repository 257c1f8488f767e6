"""The events of a Chrome trace, one at a time, from a file of any length that may stop anywhere.

Each event goes through the standard library's decoder, which takes the control characters and NaN that
profilers write, gives a fault's place, and survives any nesting or length of number. ijson 3.6 does none of
these, and is no faster.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from io import BufferedIOBase
from typing import Any

from microbench.base.errors import InputError
from microbench.base.files import StrPath, detect_encoding
from perfmodel.timeline.readers import EVENTS_START, HEAD_BYTES, MAX_EVENT_CHARACTERS, check_count

Event = dict[str, Any]

_CHUNK_BYTES = 1 << 20
_MOST_US = 10**17
_BETWEEN = re.compile(r"[\s,\0]*")
_C_NOT_FINITE = re.compile(r"-?(?:inf|nan)\b")
_CUT_TOKEN = re.compile(r"[\w.+\-\\]*[\s\0]*\Z")
# A float64 would round a stamp that counts from 1970 to a quarter of a microsecond.
_DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)


class Events:
    """Iterate once.

    `cut_short` is whether the list never closed, and `lost_event` whether it stopped in one.
    """

    def __init__(self, stream: BufferedIOBase, path: StrPath) -> None:
        self.count = 0
        self.cut_short = False
        self.lost_event = False
        self._stream, self._path = stream, path
        self._text, self._lines, self._bare = "", 0, False
        self._decoder: codecs.IncrementalDecoder | None = None

    def __iter__(self) -> Iterator[Event]:
        position = self._first_position()
        decode, between, text = _DECODER.raw_decode, _BETWEEN.match, self._text
        while True:
            position = between(text, position).end()  # type: ignore[union-attr]
            try:
                event, end = decode(text, position)
            except json.JSONDecodeError as error:
                if text.startswith("]", position):
                    self._check_end(position + 1)
                    return
                if not self._recover(position, error):
                    return
                text, position = self._text, 0
                continue
            except (ValueError, ArithmeticError, RecursionError):
                raise self._damaged(position, "a number is too long, or lists nest too deeply") from None
            if type(event) is not dict:
                raise self._damaged(position, "an event is not a JSON object")
            position = end
            self.count += 1
            yield event

    def _first_position(self) -> int:
        while self._more(0) and len(self._text) <= 2 * HEAD_BYTES:
            if start := EVENTS_START.match(self._text):
                self._bare = "{" not in start[0]
                return start.end()
        raise self._damaged(0, "it has no list of events")

    def _check_end(self, position: int) -> None:
        """A stray bracket, or a second trace joined on, would otherwise hide the events after it."""
        if len(self._text) - position < 64:
            self._more(position)
            position = 0
        rest = self._text[position : position + 4096].strip(" \t\r\n\0\x1a")
        closes = not self._bare and re.match(r'\}\Z|,\s*(?:"|\}|\Z)', rest) and '"traceEvents"' not in rest
        if rest and not closes:
            raise self._damaged(position, "more follows the end of its list of events")

    def _recover(self, position: int, error: json.JSONDecodeError) -> bool:
        """Make the text start at `position` and be worth decoding again. False at the end of the file."""
        text = self._text
        if word := _C_NOT_FINITE.match(text, error.pos):
            self._lines += text.count("\n", 0, position)
            rest = re.sub(r"([:,\[]\s*)-?(?:inf|nan)(?=\s*[,\]}])", r"\1NaN", text[word.end() :])
            self._text = f"{text[position : error.pos]}NaN{rest}"
            return True
        if not (error.msg.startswith("Unterminated") or _CUT_TOKEN.match(text, error.pos)):
            raise self._damaged(error.pos, error.msg.removesuffix(" at").lower())
        if len(text) - position > MAX_EVENT_CHARACTERS:
            most = MAX_EVENT_CHARACTERS >> 20
            raise self._damaged(position, f"an event is longer than the limit of {most} MiB")
        check_count(self._path, self.count)
        if self._more(position):
            return True
        self.cut_short, self.lost_event = True, bool(self._text.strip())
        return False

    def _more(self, position: int) -> bool:
        """Drop the text before `position`, and read on."""
        data = b""
        try:
            while len(data) < _CHUNK_BYTES and (chunk := self._stream.read1(_CHUNK_BYTES)):
                data += chunk
        except EOFError:
            pass
        if self._decoder is None:
            self._decoder = codecs.getincrementaldecoder(detect_encoding(data))("replace")
        self._lines += self._text.count("\n", 0, position)
        self._text = self._text[position:] + self._decoder.decode(data)
        return bool(data)

    def _damaged(self, position: int, cause: str) -> InputError:
        line = self._lines + self._text.count("\n", 0, position) + 1
        return InputError(
            f"{self._path}, line {line}, after {self.count:,} events: the trace is damaged ({cause}). "
            "Export it again, or cut the file off before that place."
        )


def nanoseconds(stamp: object) -> int | None:
    """From microseconds, as a number or as text. None if that is not a usable time."""
    try:
        if type(stamp) is str and len(stamp) < 64:
            stamp = Decimal(stamp)
        if (type(stamp) is Decimal or type(stamp) is int) and -_MOST_US < stamp < _MOST_US:
            return round(stamp * 1000)
    except ArithmeticError:
        pass
    return None


def times(event: Event) -> tuple[int | None, int | None]:
    """The start and the end of a complete event."""
    start, length = nanoseconds(event.get("ts")), nanoseconds(event.get("dur"))
    return start, None if start is None or length is None else start + length


def text(value: object) -> str:
    """A name or an identifier, whatever JSON type it came as."""
    return value if type(value) is str else str(value) if type(value) in (int, Decimal) else ""


def track(event: Event) -> tuple[str, str]:
    return text(event.get("pid")), text(event.get("tid"))


def arguments(event: Event) -> Event:
    found = event.get("args")
    return found if type(found) is dict else {}


def count(value: object) -> int | None:
    """A whole number that is not negative, perhaps written as text or with a decimal point."""
    if type(value) is str and value.isascii() and value.isdigit() and len(value) < 20:
        return int(value)
    if (type(value) is int or type(value) is Decimal) and 0 <= value < 2**63 and value == int(value):
        return int(value)
    return None


def counts(value: object) -> tuple[int, ...]:
    """A list of whole numbers, or nothing if it is anything else."""
    found = [count(item) for item in value] if type(value) is list else []
    return () if None in found else tuple(item or 0 for item in found)
