"""Checks the lines of a recording, and makes a Timeline of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from microbench.base.files import did_you_mean
from perfmodel.timeline.recording.header import LARGEST, RecordingHeader
from perfmodel.timeline.recording.values import (
    BAD,
    FAILED,
    UNFINISHED,
    BadValue,
    ShapeReader,
    is_count,
    numbered,
    use_of,
)
from perfmodel.timeline.timeline import Built, Call, DeviceCommand, Kind, NamedRange, Process, Timeline, Use

_LARGEST_NUMBER = 1 << 31
"""Of a thread or a queue."""
_LACKING = {
    UNFINISHED: "Commands that were not seen to finish before their process ended",
    FAILED: "Commands that failed on the device",
    BAD: "Commands whose device times are missing or impossible",
}


class Collector:
    """A line's values are the arguments of its method. Those with defaults may be left off its end."""

    def __init__(self, header: RecordingHeader) -> None:
        self._header = header
        # Looked up by name, so that a million calls share one string.
        self._functions = {name: (name, *meaning) for name, meaning in header.functions.items()}
        self._shapes = ShapeReader()
        self._uses: dict[tuple[Any, ...], Use] = {}
        self._calls: list[Call] = []
        self._commands: list[DeviceCommand] = []
        self._ranges: list[NamedRange] = []
        self._lacking: Counter[str] = Counter()
        self._latest_ns = 0
        self._kinds: dict[str, Callable[..., object]] = {
            "call": self._add_call,
            "command": self._add_command,
            "shape": self._shapes.add_shape,
            "code": self._shapes.add_code,
            "data": self._shapes.add_data,
            "range": self._add_range,
        }

    def add(self, key: str, values: list[Any]) -> None:
        if key not in self._kinds:
            raise BadValue(f"there is no kind of line named {key[:40]!r}", did_you_mean(key, self._kinds))
        self._kinds[key](*values)

    def excess(self) -> bool:
        return len(self._calls) > self._header.calls

    def timeline(self) -> Timeline:
        header = self._header
        if header.stopped:
            del self._lacking[UNFINISHED]
        notes = [*header.notes]
        notes += [f"{_LACKING[why]}, and are left out: {count:,}." for why, count in self._lacking.items()]
        self._commands.sort(key=attrgetter("start_s"))
        end_s = max(map(attrgetter("end_s"), chain(self._calls, self._commands)), default=0.0)
        if len(self._calls) < header.calls:
            notes.append(f"The file is cut short: it holds {len(self._calls):,} of {header.calls:,} calls.")
        else:
            end_s = max(0 if header.stopped else end_s, header.wall_ns / 1e9)
        return Timeline(
            tuple(self._calls),
            tuple(self._commands),
            end_s,
            complete=not header.stopped,
            ranges=tuple(sorted(self._ranges, key=attrgetter("start_s"))),
            source="perfmodel recording",
            unmatched=self._lacking[UNFINISHED] + self._lacking[FAILED],
            bad_stamps=self._lacking[BAD],
            notes=tuple(notes),
            devices=header.fingerprints,
            processes=tuple(map(Process._make, header.processes)),
            built=tuple(map(Built._make, header.built)),
            unordered=header.unordered,
        )

    def _add_call(
        self,
        function: str,
        thread: int,
        queue: int | None,
        start: int,
        length: int,
        status: int,
        nbytes: int | None,
        after: Sequence[int] = (),
        site: int | None = None,
        buffer: int | None = None,
        *,
        blocking: bool = False,
    ) -> Call:
        if function not in self._functions:
            hint = did_you_mean(str(function), self._functions)
            raise BadValue(f"the function {str(function)[:40]!r} is not among those in the first line", hint)
        # The bits of all are in range only if each is a whole number that is.
        numbers = thread | (0 if queue is None else queue)
        amounts = start | length | (0 if nbytes is None else nbytes) | (buffer or 0) | abs(status)
        if not (0 <= numbers < _LARGEST_NUMBER and 0 <= amounts < LARGEST):
            raise BadValue("a time, a size or a number is negative or too large")
        if start < self._latest_ns:
            raise BadValue("this call starts before the one above it")
        self._latest_ns = start
        name, kind, _ = self._functions[function]
        call = Call(
            name,
            kind,
            start / 1e9,
            (start + length) / 1e9,
            thread,
            queue,
            blocking,
            status,
            nbytes,
            self._awaited(kind, queue, after) if after else None,
            None,
            tuple(after),
            buffer,
            None if site is None else numbered(self._header.sites, site, "site", "the first line has no"),
        )
        self._calls.append(call)
        return call

    def _awaited(self, kind: Kind, queue: int | None, after: Sequence[int]) -> int | None:
        """A wait's last if all are on one queue, or else the last on another."""
        if not all(is_count(place) and place < len(self._calls) for place in after):
            raise BadValue("this call waits for one that is not above it")
        if kind == "wait":
            return None if queue is None else max(after, default=None)
        return max((place for place in after if self._calls[place].queue != queue), default=None)

    def _add_command(self, *values: Any) -> None:
        blocking, number, times = values[7:10]
        if blocking not in (True, False):
            raise BadValue("whether the call blocks is neither true nor false")
        call = self._add_call(*values[:7], *values[10:12], blocking=bool(blocking))
        name, shape, uses, content = call.name, None, None, None
        if number is not None:
            name, shape, uses = numbered(self._shapes.shapes, number, "shape")
        if len(values) > 12:
            uses, content = self._moved(*values[12:])
        if isinstance(times, str) and times in _LACKING:
            self._lacking[times] += 1
            return
        start, length = times
        if not 0 <= start | length < LARGEST:
            raise BadValue("a device time is negative or too large")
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
                uses,
                content,
            )
        )

    def _moved(self, uses: Any, content: int | None = None) -> tuple[tuple[Use, ...] | None, int | None]:
        if content is not None and not is_count(content):
            raise BadValue("a copy's content is not a number")
        if uses is None:
            return None, content
        known = self._uses
        return tuple(
            known.get(own) or known.setdefault(own, use_of(own)) for own in map(tuple, uses)
        ), content

    def _add_range(self, name: str, thread: int, start: int, length: int) -> None:
        if not (
            isinstance(name, str) and all(map(is_count, (thread, start, length))) and thread < _LARGEST_NUMBER
        ):
            raise BadValue("a range is a name, a thread, a start and a duration")
        self._ranges.append(NamedRange(name, start / 1e9, (start + length) / 1e9, thread))
