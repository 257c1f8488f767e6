"""The error bar of any time that a model gives: half of its 90% interval, on a log scale."""

from __future__ import annotations

from collections.abc import Mapping
from math import hypot, log1p
from typing import Literal

from perfmodel.model.model import Model

Against = Literal["run", "model", "schedule"]
"""What the time is set against: a later measurement, another model of the device, or another schedule."""

UNSEEN = 1.1
"""Errors on new work, as a multiple of those on the probes that were fitted."""
LATER_RUN, LATER_SWEEP = 0.10, 0.06
"""How far a shared machine moves from one hour to the next, nine times in ten; no one sweep can show it."""
UNKNOWN_DRIFT = 0.3
"""For probes that ran in one process, and so perhaps in a bad moment throughout."""
ASSUMED = 3.0
"""The relative error to allow for a family of costs that was never measured."""


def spread(model: Model, breakdown: Mapping[str, float], against: Against = "run") -> float:
    """Each cause of the time has the error of the family of probes that explains it."""
    weighted_s = sum(
        part_s * log1p(_error(model, "sync" if cause == "host" else cause, against))
        for cause, part_s in breakdown.items()
    )
    return weighted_s / (sum(breakdown.values()) or 1)


def _error(model: Model, family: str, against: Against) -> float:
    if (quality := model.quality.get(family)) is None:
        return ASSUMED
    drift = quality.drift if quality.drift_known else UNKNOWN_DRIFT
    if against == "schedule":
        # Drift moves all schedules alike.
        return quality.p90_error
    if against == "model" and not model.coarse:
        # A fit's errors mostly repeat from sweep to sweep.
        return hypot(quality.median_error, drift, LATER_SWEEP)
    return hypot(UNSEEN * quality.p90_error, drift, LATER_RUN)
