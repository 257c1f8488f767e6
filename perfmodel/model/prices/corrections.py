"""What the timing of a user's own kernel adds to its price: a factor, which depends on its size."""

from __future__ import annotations

from collections.abc import Sequence
from math import exp, log

from microbench.work import Work

Points = Sequence[tuple[float, float]]
"""Pairs of a size and the measured time over the counted one."""


def size_of(work: Work) -> float:
    return max(1, sum(op.count for op in work.ops))


def factor_at(points: Points, size: float) -> float:
    """A mean in which the nearest sizes count most."""
    weights = [1 / (0.1 + log(at / size) ** 2) for at, _ in points]
    return exp(
        sum(weight * log(factor) for weight, (_, factor) in zip(weights, points, strict=True)) / sum(weights)
    )
