"""Finds the runs of short kernels that a Timeline repeats, and what fusing each could save."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from perfmodel.timeline.analysis.arrays import Floats, Ints, Mask, durations_by, groups, reached, spread
from perfmodel.timeline.analysis.columns import Commands
from perfmodel.timeline.analysis.split import HOST, LAUNCH, SYNC, Split

SHORT_S = 20e-6
LONGEST_GAP_S = 1e-3
_JITTER = 4
_LONGEST_WHOLE_RUN = 16
_LONGEST_PERIOD = 64
_FEWEST_TURNS = 3

Pattern = tuple[int, ...]
Occurrence = tuple[Pattern, int, int]
"""Kernels' names, and where in the sequence they begin and end."""


@dataclass(frozen=True, slots=True)
class FusionCandidate:
    """`kernels` ran one after another `runs` times. A single name stands for that kernel launched in a row.

    `saving` is the launch and sync time between them. `greatest_saving` adds the host's time there, and what
    the kernels could lose of their own.
    """

    kernels: tuple[str, ...]
    runs: int
    launches: int
    kernel_seconds: float
    saving: float
    greatest_saving: float


def fusion_candidates(
    commands: Commands, split: Split, most: int | None
) -> tuple[list[FusionCandidate], int]:
    """The `most` that would save most, and the number of the others. No launch is in two of them."""
    order = np.argsort(commands.queue, kind="stable")
    name, queue = commands.name[order], commands.queue[order]
    start, end = commands.start[order], commands.end[order]
    short = _short(commands)[order]
    joined = short[:-1] & short[1:] & (queue[:-1] == queue[1:]) & (start[1:] - end[:-1] < LONGEST_GAP_S)
    places: dict[Pattern, list[tuple[int, int]]] = defaultdict(list)
    for pattern, first, last in _occurrences(name, joined):
        places[pattern].append((first, last))

    overhead_s, host_s = _idle_between(split, queue, start, end, joined)
    seconds = end - start
    found = []
    for pattern, runs in places.items():
        if len(runs) > 1 or (len(pattern) == 1 and runs[0][1] - runs[0][0] >= _FEWEST_TURNS):
            firsts, lasts = np.array(runs).T
            own_s = seconds[spread(firsts, lasts - firsts)]
            saving_s = float((overhead_s[lasts - 1] - overhead_s[firsts]).sum())
            more_s = float((host_s[lasts - 1] - host_s[firsts]).sum()) + _spare_s(own_s, pattern, len(runs))
            names = tuple(commands.names[number] for number in pattern)
            times = float(own_s.sum()), saving_s, saving_s + more_s
            found.append(FusionCandidate(names, len(runs), len(own_s), *times))
    found.sort(key=lambda one: (-one.saving, -one.greatest_saving))
    return found[:most], len(found) - len(found[:most])


def _spare_s(seconds: Floats, pattern: Pattern, runs: int) -> float:
    """Fused kernels take at least as long as their longest. A repeated one can only lose its fixed cost,
    which is no more than its shortest launch."""
    if len(pattern) == 1:
        return float(seconds.min()) * (len(seconds) - runs)
    return float(seconds.sum() - seconds.reshape(runs, -1).max(axis=1).sum())


def _short(commands: Commands) -> Mask:
    """A kernel that is usually short stays so when it is a little late, or noise would cut up every run."""
    seconds = commands.seconds
    usual_s = durations_by(commands.variant, seconds).median[commands.variant]
    return commands.are("launch") & (seconds < SHORT_S * np.where(usual_s < SHORT_S, _JITTER, 1))


def _idle_between(
    split: Split, queue: Ints, start: Floats, end: Floats, joined: Mask
) -> tuple[Floats, Floats]:
    """Running totals of overhead and of host time in the gaps. Idle time that lies in gaps of several queues
    counts for only one of them."""
    gaps = np.flatnonzero(joined)
    gaps = gaps[np.argsort(end[gaps], kind="stable")]
    until = np.maximum(end[gaps], start[gaps + 1])
    since = np.maximum(end[gaps], reached(until, 0))
    overhead_s, host_s = np.zeros(len(queue)), np.zeros(len(queue))
    overhead_s[gaps + 1] = split.spent(LAUNCH, since, until) + split.spent(SYNC, since, until)
    host_s[gaps + 1] = split.spent(HOST, since, until)
    return np.cumsum(overhead_s), np.cumsum(host_s)


def _occurrences(name: Ints, joined: Mask) -> Iterator[Occurrence]:
    """A long run is cut into the turns of the loops in it. Any other is taken whole."""
    names: list[int] = name.tolist()
    free = np.ones(len(name), bool)
    seen: dict[Pattern, tuple[Pattern, int]] = {}
    loops = _loops(name, joined)
    for first, _, period in sorted(loops):
        _as_first_seen(tuple(names[first : first + period]), seen)
    for first, last, period in loops:
        # Loops can share a few launches where they meet.
        left = np.flatnonzero(free[first:last])
        if len(left) < _FEWEST_TURNS * period or left[-1] - left[0] >= len(left):
            continue
        first, last = first + int(left[0]), first + int(left[-1]) + 1
        pattern, skip = _as_first_seen(tuple(names[first : first + period]), seen)
        turns = [first, last] if period == 1 else range(first + skip, last + 1, period)
        free[turns[0] : turns[-1]] = False
        yield from ((pattern, begin, end) for begin, end in pairwise(turns))
    for first, last in _stretches(joined & free[:-1] & free[1:], 1):
        pattern = tuple(names[first : last + 1])
        yield pattern[:1] if len(set(pattern)) == 1 else pattern, first, last + 1


def _loops(name: Ints, joined: Mask) -> list[tuple[int, int, int]]:
    """The start, end and period of each stretch of a run that repeats itself, the longest first."""
    run = np.concatenate(([0], np.cumsum(~joined)))[: len(name)]
    keys = run * (int(name.max(initial=0)) + 1) + name
    loops: dict[tuple[int, int], int] = {}
    for period in range(1, _LONGEST_PERIOD + 1):
        fewest = max(_FEWEST_TURNS * period, _LONGEST_WHOLE_RUN + 1) - period
        for first, last in _stretches(keys[:-period] == keys[period:], fewest):
            loops.setdefault((first, last + period), period)
    return sorted(((*where, period) for where, period in loops.items()), key=lambda loop: loop[0] - loop[1])


def _stretches(mask: Mask, fewest: int) -> Iterator[tuple[int, int]]:
    firsts, counts = groups(mask)
    chosen = mask[firsts] & (counts >= fewest)
    return zip(firsts[chosen].tolist(), (firsts + counts)[chosen].tolist(), strict=True)


def _as_first_seen(turn: Pattern, seen: dict[Pattern, tuple[Pattern, int]]) -> tuple[Pattern, int]:
    """One loop is one pattern, wherever in its turn a run begins. Also gives the launches to skip."""
    if turn not in seen:
        for shift in range(len(turn)):
            seen[turn[shift:] + turn[:shift]] = turn, -shift % len(turn)
    return seen[turn]
