"""Moves a device's stamps onto the host's clock, and finds those that cannot be right."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Nanoseconds = NDArray[np.int64]

_SHORTEST_STRETCH = 16
_TOLERANCE_NS = 1_000_000
_MOST_DRIFT = 1e-3
"""Twice the rate at which NTP may slew the host's clock."""


class Stamps(NamedTuple):
    """One device's commands in order of their calls. The first three are host times and the rest its own.

    `seen` is when the host found the command finished.
    """

    called: Nanoseconds
    returned: Nanoseconds
    seen: Nanoseconds
    queued: Nanoseconds
    start: Nanoseconds
    end: Nanoseconds


def align(
    stamps: Stamps, *, on_one_clock: bool = False
) -> tuple[Nanoseconds, Nanoseconds, NDArray[np.bool_]]:
    """Each command's start and end on the host's clock, and whether they are sound.

    A command is queued during its call and ends before it is seen, which bounds the offset between the clocks
    from both sides. One offset serves for as long as it meets every bound, so drift is followed. It lies
    midway between them, or as near to 0 as they allow if a profiler has put the stamps `on_one_clock`.
    """
    duration = stamps.end - stamps.start
    sound = (stamps.start > 0) & (stamps.end >= stamps.start)
    sound &= duration <= (stamps.seen - stamps.called) * (1 + _MOST_DRIFT) + _TOLERANCE_NS
    if not sound.any():
        return stamps.start, stamps.end, sound
    called, returned, seen, queued, start, end = (column[sound] for column in stamps)
    has_queued = (queued > 0) & (queued <= start)
    low = called - np.where(has_queued, queued, start)
    high = np.where(has_queued, np.minimum(returned - queued, seen - end), seen - end)
    # Epoch stamps lose their nanoseconds as floats.
    base = np.sort(low)[len(low) // 2]
    places, floors, ceilings = map(np.array, zip(*_knots(called, low - base, high - base), strict=True))
    offsets = np.clip(-base, floors, ceilings) if on_one_clock else (floors + ceilings) / 2
    ran = np.clip(stamps.start + base, stamps.called, stamps.seen)
    moved = stamps.start + base + np.rint(np.interp(ran, places, offsets)).astype(np.int64)
    slack = _TOLERANCE_NS + _MOST_DRIFT * (stamps.seen - stamps.called)
    sound &= (moved >= stamps.called - slack) & (moved + duration <= stamps.seen + slack)
    moved = np.maximum(np.minimum(moved, stamps.seen - duration), stamps.called)
    return moved, moved + duration, sound


def _knots(called: Nanoseconds, low: Nanoseconds, high: Nanoseconds) -> Iterator[tuple[float, float, float]]:
    """A host time and the bounds of the offset then, for the middle of each stretch that one offset fits."""
    middle = len(called) // 2
    if (floor := float(low.max())) <= (ceiling := float(high.min())):
        yield float(called[middle]), floor, ceiling
    elif len(called) > _SHORTEST_STRETCH or _drifts(called, low):
        yield from _knots(called[:middle], low[:middle], high[:middle])
        yield from _knots(called[middle:], low[middle:], high[middle:])
    else:
        usual = float(np.median(low))
        yield float(called[middle]), usual, usual


def _drifts(called: Nanoseconds, low: Nanoseconds) -> bool:
    """Whether a few commands lie so far apart that drift, and not a bad stamp, explains their difference."""
    span = called[-1] - called[0]
    return bool(span > _TOLERANCE_NS and float(low.max()) - float(low.min()) <= _MOST_DRIFT * span)
