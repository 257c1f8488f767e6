"""Sets the probes whose times a model keeps against their times now, and moves the model to match."""

from __future__ import annotations

from collections import defaultdict
from math import exp
from statistics import median

import numpy as np

from microbench.samples.records import Sweep
from perfmodel.calibration.probes import FAMILIES, recorded_features
from perfmodel.model.model import Model
from perfmodel.model.sensitivity import sensitivities
from perfmodel.model.terms import unit_of

_HOLDING = 0.02
"""A family that the probes hardly show stays where it was."""


def drift(model: Model, sweep: Sweep) -> dict[str, float]:
    """For each family, the time now over the time then."""
    ratios: dict[str, list[float]] = defaultdict(list)
    for probe in sweep.probes:
        if probe.label in model.sentinels:
            ratios[probe.family].append(probe.median_s / model.sentinels[probe.label])
    return {family: median(ratios[family]) for family in FAMILIES if family in ratios}


def refreshed(model: Model, sweep: Sweep) -> Model:
    """Each family's times are scaled by one factor. A probe rests on several, so they are solved together."""
    probes = [probe for probe in sweep.probes if probe.label in model.sentinels]
    shares = np.zeros((len(probes), len(FAMILIES)))
    for row, probe in zip(shares, probes, strict=True):
        for name, slope in sensitivities(recorded_features(probe, model.target) or (), model.table).items():
            if (family := _family(name)) is not None:
                row[family] += slope
    moves = np.log([probe.median_s / model.sentinels[probe.label] for probe in probes])
    factors = np.linalg.solve(shares.T @ shares + _HOLDING * np.eye(len(FAMILIES)), shares.T @ moves)
    moved = model.with_values(
        {
            name: cost.value * exp(factors[family])
            for name, cost in model.coefficients()
            if (family := _family(name)) is not None
        }
    )
    # By as much as the costs did, so that what this refresh left unexplained is there for the next.
    by_family = dict(zip(FAMILIES, factors.tolist(), strict=True))
    timed = dict(zip((probe.label for probe in probes), (shares @ factors).tolist(), strict=True))
    sentinels = {
        label: seconds * exp(timed.get(label, by_family.get(label.partition(".")[0], 0)))
        for label, seconds in model.sentinels.items()
    }
    return moved.replaced(sentinels=sentinels)


def _family(name: str) -> int | None:
    """The place in FAMILIES, or None for a cost that is no time."""
    if unit_of(name) not in ("s", "s/B"):
        return None
    group = name.partition(".")[0]
    return FAMILIES.index(group if group in FAMILIES else "compute")
