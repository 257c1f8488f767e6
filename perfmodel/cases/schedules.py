"""Random schedules, leaning towards the keys that bring a chosen regime about."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from perfmodel.cases.draft import Sketch, log_uniform

_USUAL: dict[str, dict[Any, float]] = {
    "fusion": {"auto": 5, "none": 3, "groups": 2},
    "transfer": {"whole": 3, "tile": 1.5, "none": 4},
    "pages": {1: 4, 2: 3, 3: 1, 4: 1},
    "host_memory": {"pageable": 2, "pinned": 1},
    "sync": {"end": 8, "tile": 1, "launch": 1},
    "scalars": {"device": 2, "host": 1},
    "watch_every": {1: 3, 2: 1, 5: 1, 10: 1},
    "contract": {"prepared": 8, "session": 1, "fresh": 1},
}
_LEANINGS: dict[str, dict[str, dict[Any, float]]] = {
    "sync": {"sync": {"end": 2, "tile": 3, "launch": 3}, "scalars": {"device": 1, "host": 2}},
    "transfer": {"transfer": {"whole": 1, "tile": 1}},
    "allocation": {"contract": {"session": 3, "fresh": 4, "workspace": 3}},
}
OVERHEADS = ("launch", "sync")
"""The regimes of many small kernels."""


@dataclass(frozen=True, slots=True)
class DrawnTiling:
    """Tiles of about `elements`. With an `aspect`, columns to rows, they are cut along two axes."""

    elements: float
    aspect: float | None
    odd: bool

    def extents(self, shape: Sequence[int]) -> list[int]:
        area = self.elements / math.prod(shape[2:])
        if len(shape) == 1 or self.aspect is None:
            return [self._rounded(area / math.prod(shape[1:2]))]
        columns = min(shape[1], self._rounded(math.sqrt(area * self.aspect)))
        return [self._rounded(area / columns), columns]

    def _rounded(self, extent: float) -> int:
        return max(1, round(extent)) if self.odd else 1 << max(0, round(math.log2(extent)))


def draw_tiling(random: Random, regime: str, looped: bool) -> DrawnTiling | None:
    small = regime in OVERHEADS or (regime == "transfer" and random.random() < 0.25)
    if random.random() < (0.6 * looped if small else 0.5):
        return None
    elements = log_uniform(random, 128, 16384) if small else log_uniform(random, 2**14, 2**20)
    return DrawnTiling(
        elements, log_uniform(random, 1, 16) if random.random() < 0.5 else None, random.random() < 0.3
    )


def draw_schedule(draft: Sketch, regime: str) -> dict[str, Any]:
    """Every key but `tile`, which depends on the sizes."""
    options = _USUAL | _LEANINGS.get(regime, {})
    schedule = {key: draft.random.choices([*odds], [*odds.values()])[0] for key, odds in options.items()}
    if schedule["fusion"] == "groups":
        groups: list[list[str]] = []
        for stage in draft.stages:
            if not groups or draft.chance(0.35):
                groups.append([])
            groups[-1].append(stage)
        schedule["fusion"] = groups
    return schedule
