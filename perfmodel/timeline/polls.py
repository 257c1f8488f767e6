"""What TAU does to the program that it traces, and its trace does not show.

After each copy or wait, and outside that call's timer, TAU polls until every command is done. It sets each
queue's clock by the return of a blocking write, so a queue's stamps are late by however long that took to
wake the host. Both are in its TauGpuAdapterOpenCL.cpp. The polls bound the stamps, and so mend the clocks.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from operator import attrgetter

import numpy as np

from perfmodel.timeline.clocks import Stamps, align
from perfmodel.timeline.timeline import DeviceCommand, Timeline

_ROUNDING_S = 2e-6
_ONE_IN = 50
"""More polls than this cannot be too short for their commands by accident."""

_Polls = dict[int, tuple[float, list[int]]]
"""By the place of the call that it follows: by when a poll was over, and the places of its commands."""


def with_polls(timeline: Timeline) -> Timeline:
    """Each call that TAU polled after blocks until the poll's end, and the queues are on the host's clock.

    Other tools' traces stay as they are. So do those whose commands cannot have been done in time, since old
    versions of TAU do not poll.
    """
    polls = _polls(timeline) if timeline.source == "TAU" else {}
    short = sum(_is_too_short(timeline, *poll) for poll in polls.values())
    if not polls or short * _ONE_IN > len(polls):
        return timeline
    calls, commands = list(timeline.calls), _on_the_hosts_clock(timeline, polls)
    for place, (over_s, places) in polls.items():
        call, done_s = calls[place], max(commands[one].end_s for one in places)
        calls[place] = replace(call, end_s=max(call.end_s, min(done_s, over_s)), blocking=call.kind != "wait")
    commands.sort(key=attrgetter("start_s"))
    return replace(timeline, calls=tuple(calls), commands=tuple(commands), polled=True)


def _polls(timeline: Timeline) -> _Polls:
    owned = {command.call: place for place, command in enumerate(timeline.commands)}
    pending: dict[int, list[int]] = defaultdict(list)
    polling: dict[int, int] = {}
    polls: _Polls = {}
    for place, call in enumerate(timeline.calls):
        if (before := polling.pop(call.thread, None)) is not None:
            polls[before] = call.start_s, polls[before][1]
        if place in owned:
            pending[call.thread].append(owned[place])
        if pending[call.thread] and (call.kind == "wait" or (place in owned and call.kind != "launch")):
            polls[place], polling[call.thread] = (timeline.end_s, pending.pop(call.thread)), place
    return polls


def _is_too_short(timeline: Timeline, over_s: float, places: list[int]) -> bool:
    """Whether no setting of a queue's clock puts its commands after their calls and before `over_s`."""
    least_late_s: dict[int, float] = defaultdict(lambda: np.inf)
    commands = [timeline.commands[place] for place in places]
    for command in commands:
        late_s = command.start_s - timeline.calls[command.call or 0].start_s
        least_late_s[command.queue] = min(least_late_s[command.queue], late_s)
    return any(command.end_s - least_late_s[command.queue] > over_s + _ROUNDING_S for command in commands)


def _on_the_hosts_clock(timeline: Timeline, polls: _Polls) -> list[DeviceCommand]:
    commands = list(timeline.commands)
    seen_s = {place: over_s for over_s, places in polls.values() for place in places}
    queues = defaultdict(list)
    for place, command in enumerate(commands):
        if command.call is not None:
            call = timeline.calls[command.call]
            times = (
                call.start_s,
                call.end_s,
                seen_s.get(place, timeline.end_s),
                0,
                command.start_s,
                command.end_s,
            )
            queues[command.queue].append((times, place))
    for rows in queues.values():
        stamps = np.rint(np.array([times for times, _ in rows]).T * 1e9).astype(np.int64)
        starts, ends, sound = align(Stamps(*stamps), on_one_clock=True)
        for row in np.flatnonzero(sound & (starts != stamps[4])):
            place = rows[row][1]
            commands[place] = replace(
                commands[place], start_s=int(starts[row]) / 1e9, end_s=int(ends[row]) / 1e9
            )
    return commands
