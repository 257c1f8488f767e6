"""Runs a command at each size, and reduces each recorded run to its counts, sizes and split of time."""

from __future__ import annotations

import signal
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import prod
from random import Random
from typing import IO

import numpy as np

from microbench.base.errors import InputError
from microbench.base.processes import log_tail
from perfmodel.timeline.analysis.arrays import covered
from perfmodel.timeline.recorder.assemble import Assembly, Ended
from perfmodel.timeline.recorder.session import recorder, run_command
from perfmodel.timeline.recording import timeline_of
from perfmodel.timeline.timeline import ENQUEUES, DeviceCommand, Timeline, TimeSpan

START, SET_UP, BETWEEN, EXIT = "start-up", "set-up", "between commands", "exit"
LAUNCH, FEEDING, ALLOCATION, BUILD = "launch and sync", "waiting for the next launch", "allocation", "builds"

_COPIES = {
    "to_device": "copies to the device",
    "to_host": "copies to the host",
    "on_device": "copies on the device",
}
_RECURRING = 8

GroupKey = tuple[str, str]
"""The kind of a group of commands, "kernel" or "transfer", and its name."""

_TAIL_BYTES = 2000
_TAIL_LINES = 8


@dataclass(slots=True)
class Totals:
    """Over a group's commands. `nbytes` is what they copy, or the size of the buffers that they are given."""

    count: float = 0
    seconds: float = 0
    nbytes: float = 0
    items: float = 0

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            self.count + other.count,
            self.seconds + other.seconds,
            self.nbytes + other.nbytes,
            self.items + other.items,
        )


@dataclass(frozen=True, slots=True)
class Observation:
    """The groups' seconds and the `idle` ones sum to the wall time.

    `paced_s` is the device time of the commands after which the device had to wait for the next launch.
    """

    seconds: float
    groups: dict[GroupKey, Totals]
    idle: dict[str, float]
    paced_s: float
    calls: int
    allocated_bytes: int
    peak_bytes: int

    @property
    def launches(self) -> float:
        return sum(totals.count for (kind, _), totals in self.groups.items() if kind == "kernel")


def observe(timeline: Timeline) -> Observation:
    starved = _starved(timeline)
    idle = _idle(timeline, [(before.end_s, until_s) for before, until_s in starved])
    # Commands that overlap share the time that they take together.
    total_s = sum(command.seconds for command in timeline.commands)
    share = (timeline.end_s - sum(idle.values())) / total_s if total_s else 0
    groups: dict[GroupKey, Totals] = defaultdict(Totals)
    for command in timeline.commands:
        totals = groups[_key(command)]
        totals.count += 1
        totals.seconds += command.seconds * share
        totals.nbytes += sum(command.shape.buffer_bytes) if command.shape else command.size_bytes or 0
        totals.items += prod(command.shape.global_size) if command.shape else 0
    changes = [
        (call.size_bytes or 0) * (-1 if call.name in ("clReleaseMemObject", "clSVMFree") else 1)
        for call in timeline.calls
        if call.kind == "allocation"
    ]
    return Observation(
        seconds=timeline.end_s,
        groups=dict(groups),
        idle=idle,
        paced_s=sum(before.seconds for before, _ in starved),
        calls=len(timeline.calls),
        allocated_bytes=sum(change for change in changes if change > 0),
        peak_bytes=max(accumulate(changes, initial=0)),
    )


def _key(command: DeviceCommand) -> GroupKey:
    if command.kind == "launch":
        return "kernel", command.name
    return "transfer", "maps" if command.kind == "map" else _COPIES.get(
        command.direction or "", "other copies"
    )


def _starved(timeline: Timeline) -> list[tuple[DeviceCommand, float]]:
    """In loops, each command that ended before the host, not having waited for it, had enqueued the next."""
    waits = list(accumulate((call.kind == "wait" or call.blocking for call in timeline.calls), initial=0))
    pairs = [
        (before, after, timeline.calls[after.call].end_s)
        for before, after in pairwise(timeline.commands)
        if before.call is not None and after.call is not None and waits[before.call] == waits[after.call]
    ]
    seen = Counter((before.name, after.name) for before, after, _ in pairs)
    return [
        (before, until_s)
        for before, after, enqueued_s in pairs
        if (until_s := min(enqueued_s, after.start_s)) > before.end_s
        and seen[before.name, after.name] >= _RECURRING
    ]


def _idle(timeline: Timeline, starved: list[tuple[float, float]]) -> dict[str, float]:
    """The time in which no command runs. Where causes overlap, the one that is listed later has it."""

    def spans(own: Sequence[TimeSpan], *kinds: str) -> list[tuple[float, float]]:
        return [(span.start_s, span.end_s) for span in own if not kinds or span.kind in kinds]

    calls, end_s = timeline.calls, timeline.end_s
    enqueuing = spans(calls, *ENQUEUES)
    causes = {
        BETWEEN: [(0.0, end_s)],
        SET_UP: [(0.0, enqueuing[0][0])],
        START: [(0.0, calls[0].start_s)],
        EXIT: [(max(command.end_s for command in timeline.commands), end_s)],
        LAUNCH: enqueuing + spans(calls, "wait"),
        FEEDING: starved,
        ALLOCATION: spans(calls, "allocation"),
        BUILD: spans(calls, "build"),
    }
    layers = [np.array(own).reshape(-1, 2) for own in (*causes.values(), spans(timeline.commands))]
    edges = np.unique(np.concatenate(layers))
    owner = np.zeros(len(edges) - 1, int)
    for number, layer in enumerate(layers):
        owner[covered(edges, *layer.T)] = number
    return dict(zip(causes, np.bincount(owner, np.diff(edges), len(layers))[:-1].tolist(), strict=True))


@dataclass(slots=True)
class Runs:
    """By size. `plain` has the wall times of the runs without the recorder."""

    recorded: dict[float, list[Observation]] = field(default_factory=dict)
    plain: dict[float, list[float]] = field(default_factory=dict)
    devices: dict[str, None] = field(default_factory=dict)


def run_rounds(
    command: Sequence[str],
    environment: Mapping[str, str],
    parameter: str,
    sizes: Sequence[float],
    repeat: int,
    seed: int,
    on_progress: Callable[[int, int], None] | None,
    warn: Callable[[str], None],
) -> Runs:
    """Each size is run once beforehand, since a driver compiles a kernel again for some new geometries."""
    runs, random = Runs(), Random(seed)
    order = [(size, True) for size in sizes]
    for _ in range(repeat):
        order += random.sample([(size, way) for size in sizes for way in (True, False)], 2 * len(sizes))
    with recorder() as active:
        for done, (size, recording) in enumerate(order, 1):
            words = [word.replace(f"{{{parameter}}}", str(size)) for word in command]
            place = f"At {parameter}={size}, {words[0]}"
            with tempfile.TemporaryFile(dir=active.scratch) as log:
                if recording:
                    ended, assembly = active.run(words, environment, log)
                    _check(ended, place, log)
                    observation = observe(_timeline(assembly, place, warn))
                    runs.devices.update(assembly.devices)
                    if done > len(sizes):
                        runs.recorded.setdefault(size, []).append(observation)
                else:
                    ended = run_command(words, environment, log)
                    _check(ended, place, log)
                    runs.plain.setdefault(size, []).append(ended.seconds)
            if on_progress:
                on_progress(done, len(order))
    return runs


def _timeline(assembly: Assembly, place: str, warn: Callable[[str], None]) -> Timeline:
    if not assembly.launches:
        raise InputError(f"{place} launched no kernel: {assembly.why_no_launches()}")
    header = assembly.header()
    timeline = timeline_of(header, assembly.lines())
    if not any(command.kind == "launch" for command in timeline.commands):
        raise InputError(
            f"{place} gave no device times for its launches. Check that it waits for them "
            "before it exits, and that the device supports profiling."
        )
    for note in header.notes:
        warn(note)
    if 100 * (timeline.unmatched + timeline.bad_stamps) > assembly.commands:
        warn("Over 1% of the commands have no device times. Their time is taken for the host's.")
    return timeline


def _check(ended: Ended, place: str, log: IO[bytes]) -> None:
    if ended.relayed == signal.SIGINT:
        raise KeyboardInterrupt
    if ended.relayed in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        error = InputError(f"Stopped by {signal.Signals(ended.relayed).name}. Nothing was predicted.")
        error.exit_status = 128 + ended.relayed
        raise error
    if ended.returncode:
        lines = log_tail(log, _TAIL_BYTES).strip().splitlines()[-_TAIL_LINES:]
        said = "".join(f"\n  {line}" for line in lines)
        raise InputError(
            f"{place} {ended.how}. It must succeed at every size, with nothing on its standard input."
            + f" Its output ended:{said}" * bool(said)
        )
