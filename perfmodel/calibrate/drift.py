"""Tells from a model's sentinel probes how far the machine has moved since it was fitted."""

from __future__ import annotations

from collections import defaultdict
from statistics import median

from microbench.samples.records import Sweep
from perfmodel.model.model import Model


def drift(model: Model, sweep: Sweep) -> dict[str, float]:
    """For each family, the time now over the time then."""
    ratios: dict[str, list[float]] = defaultdict(list)
    for probe in sweep.probes:
        if probe.label in model.sentinels:
            ratios[probe.family].append(probe.median_s / model.sentinels[probe.label])
    return {family: median(own) for family, own in ratios.items()}
