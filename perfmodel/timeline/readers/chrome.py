"""Tells which tool wrote a Chrome trace, and hands its events to that tool's reader."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from microbench.base.errors import InputError
from microbench.base.files import StrPath, open_binary
from perfmodel.timeline.readers import FORMATS, check_count, exported, intercept, kineto, tau, xla
from perfmodel.timeline.readers.events import Event, Events
from perfmodel.timeline.timeline import Timeline

Reader = Callable[[Iterable[Event]], Timeline]

_EVENTS_TO_TELL = 20_000
_FORMATS: dict[Callable[[Event], bool], Reader] = {
    exported.recognises: exported.read,
    tau.recognises: tau.read,
    kineto.recognises: kineto.read,
    xla.recognises: xla.read,
    intercept.recognises: intercept.read,
}
"""Each reader, by a test that is true of an event that only its tool writes."""


def read_chrome(path: StrPath) -> Timeline:
    with open_binary(path, "trace") as stream:
        events = Events(stream, path)
        rest = iter(events)
        read, seen = _recognise(rest, path)
        try:
            timeline = read(chain(seen, rest))
        except exported.UnreadableError as error:
            raise InputError(f"{path}: {error}") from None
    check_count(path, events.count)
    if not events.cut_short:
        return timeline
    lost = ", and a last one that is cut off is counted as unmatched" * events.lost_event
    note = f"The file is unterminated. Its {events.count:,} whole events were read{lost}."
    return replace(timeline, notes=(note, *timeline.notes), unmatched=timeline.unmatched + events.lost_event)


def _recognise(events: Iterator[Event], path: StrPath) -> tuple[Reader, list[Event]]:
    seen = []
    for event in islice(events, _EVENTS_TO_TELL):
        seen.append(event)
        for recognises, read in _FORMATS.items():
            if recognises(event):
                return read, seen
    if not seen:
        raise InputError(f"{path}: the trace has no events. Check that the profiler ran, and trace again.")
    raise InputError(f"{path}: none of these events comes from a tool that perfmodel knows. Give {FORMATS}.")
