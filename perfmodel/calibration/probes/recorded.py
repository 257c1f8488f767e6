"""Checks a probe that was read from a file, so that the fit neither skips it nor trips over it."""

from __future__ import annotations

from functools import cache

from microbench.base.errors import InputError
from microbench.base.files import did_you_mean
from microbench.device import DeviceInfo
from microbench.factors import design as factors
from microbench.probes import PLANS, transfer
from microbench.samples.records import ProbeSamples
from perfmodel.calibration.probes import FAMILIES, recorded_features
from perfmodel.model.prices import price
from perfmodel.model.terms import assumed_costs
from perfmodel.target import target_for

_FACTORS = [
    f"factors.{kind}" for kind in ("crossed", "plain", "cold", "call", "span", "stamps", *factors.CONTRASTS)
]
_CHOICES = {
    "direction": transfer.DIRECTIONS,
    "memory": transfer.MEMORIES,
    "step": factors.COLD_STEPS,
    "caller": factors.CALLERS,
    "span": factors.SPANS,
}
_POSITIVE = ("count", "nbytes", "row_bytes", "rows", "across", "down", "pages", "kernels")
_LISTED = ("buffers", "scalars", "kernels", "pages")
"""A Plan holds an object for each of these."""
_MOST_LISTED = 256
_assumed = cache(assumed_costs)


def check_recorded(probe: ProbeSamples, device: DeviceInfo) -> None:
    """Raises InputError, to which the reader adds the file and the line."""
    _check_axes(probe)
    if probe.name in _FACTORS:
        if probe.name == "factors.crossed" and (missing := set(factors.CROSSED) - probe.axes.keys()):
            raise InputError(f"the probe lacks the axis {min(missing)!r}.")
        return
    try:
        features = recorded_features(probe, target_for(device)) if probe.family in FAMILIES else None
        if features is not None:
            price(features, _assumed(device))
    except InputError as error:
        raise InputError(f"the probe cannot have these axes ({str(error.__context__)[:200]}).") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"the probe's axes or features have no cost ({str(error)[:100]}).") from None
    if features is None:
        hint = did_you_mean(probe.name, {*PLANS, *_FACTORS} - {probe.name})
        raise InputError(f"there is no probe {probe.name[:60]!r}, or it lacks its features.{hint}")


def _check_axes(probe: ProbeSamples) -> None:
    hand_written = probe.name in PLANS or probe.name in _FACTORS
    for key, value in probe.axes.items():
        said = f"the axis {key[:60]!r} is {repr(value)[:60]}"
        if hand_written and key in _CHOICES:
            if value not in _CHOICES[key]:
                raise InputError(f"{said}, which it cannot be.{did_you_mean(str(value), _CHOICES[key])}")
        elif not isinstance(value, int):
            # The generated probes have names for some axes, and `scalars` is a choice in a schedule.
            if hand_written or key in _POSITIVE:
                raise InputError(f"{said}, and must be a whole number.")
        elif key in _POSITIVE and value < 1:
            raise InputError(f"{said}, and must be 1 or more.")
        elif key in _LISTED and value > _MOST_LISTED:
            raise InputError(f"{said}, and may be {_MOST_LISTED} at most.")
