"""Tells the machine's state from the probes' own times.

A shared machine is slower and faster in spells, so the median of a few visits may land in either. Sentinels
run all through a sweep. Each visit is moved to their typical state, by as much as its like follow them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from microbench.features import CopyFeatures, Features, LaunchFeatures, flattened
from microbench.samples.records import ProbeSamples
from perfmodel.calibration.tape import Vector

_SMOOTHED = 3
"""Neighbouring visits of a sentinel whose median is the state."""
_SHRINKING = 0.05
"""Sentinels' squared swings, summed over the visits, at which half of their effect is believed."""
_BRIEF_S = 50e-6
"""Commands shorter than this follow the host's state more than the device's."""
_PROCESS_S = 1e7
_WILD = 0.1
_SLOWEST = 1.5
SPELL_S = 2.0
_SPELL_VISITS = 8
USUAL_SCATTER = 0.1
"""It stands in for two more visits, so that a lone one is not taken for exact."""


class Steadied(NamedTuple):
    """Each probe's visits as logarithms of seconds, at the typical state."""

    visits: list[Vector]

    @property
    def typical(self) -> Vector:
        """A mean, as work that is longer than a probe meets slow moments too; but wild visits count less."""
        capped = (np.minimum(own, np.median(own) + log(_SLOWEST)) for own in self.visits)
        return np.array([log(np.exp(own).mean()) for own in capped])

    @property
    def scatter(self) -> Vector:
        """One visit's standard deviation, by a measure that a few wild ones do not move."""
        gaps = (np.abs(own - np.median(own)).sum() for own in self.visits)
        counts = np.array([len(own) for own in self.visits])
        scatter: Vector = (1.25 * np.fromiter(gaps, float) + 2 * USUAL_SCATTER) / (counts + 1)
        return scatter


def steadied(probes: Sequence[ProbeSamples], features: Sequence[Sequence[Features]]) -> Steadied:
    logs = [np.log([visit.median_s for visit in probe.visits]) for probe in probes]
    sentinels = [
        (_moments(probe), median_filter(own, _SMOOTHED, mode="mirror") - np.median(own))
        for probe, own in zip(probes, logs, strict=True)
        if probe.name.endswith(".sentinel")
    ]
    alike = defaultdict(list)
    for number, (probe, own) in enumerate(zip(probes, features, strict=True)):
        commands = sum(n for one, n in flattened(own) if isinstance(one, LaunchFeatures | CopyFeatures))
        if sentinels and not probe.name.endswith(".sentinel"):
            alike[probe.family, probe.median_s < commands * _BRIEF_S].append(number)
    for numbers in alike.values():
        states = [np.array([_state(_moments(probes[n]), *one) for one in sentinels]).T for n in numbers]
        effects = _effects(
            np.concatenate([state - state.mean(axis=0) for state in states]),
            np.concatenate([logs[n] - logs[n].mean() for n in numbers]),
        )
        for number, state in zip(numbers, states, strict=True):
            logs[number] = logs[number] - state @ effects
    return Steadied(logs)


def _moments(probe: ProbeSamples) -> Vector:
    """Pooled sweeps each count their time from 0, so the processes are set far apart."""
    return np.array([_PROCESS_S * visit.process + visit.at_s for visit in probe.visits])


def _state(moments: Vector, seen_at: Vector, seen: Vector) -> Vector:
    """A process that had no sentinel is taken to have been typical."""
    return np.where(
        np.isin(moments // _PROCESS_S, seen_at // _PROCESS_S), np.interp(moments, seen_at, seen), 0
    )


def _effects(states: Vector, deviations: Vector) -> Vector:
    """A robust ridge regression."""
    effects: Vector = np.zeros(states.shape[1])
    for _ in range(8):
        weighted = states.T / np.hypot(1, (deviations - states @ effects) / _WILD)
        effects[:] = np.linalg.solve(
            weighted @ states + _SHRINKING * np.eye(len(effects)), weighted @ deviations
        )
    return effects


def swing(probes: Sequence[ProbeSamples]) -> tuple[float, float] | None:
    """The range that holds nine spells in ten, as these probes' times over their typical ones.

    None unless some probe ran in two processes.
    """
    spells = defaultdict(list)
    for probe in (probe for probe in probes if len({visit.process for visit in probe.visits}) > 1):
        typical_s = probe.median_s
        for visit in probe.visits:
            spells[visit.process, visit.at_s // SPELL_S].append(visit.median_s / typical_s)
    full = [own for own in spells.values() if len(own) >= _SPELL_VISITS] or list(spells.values())
    if not full:
        return None
    low, high = np.quantile([np.median(own) for own in full], [0.05, 0.95], method="weibull")
    return min(1, float(low)), max(1, float(high))
