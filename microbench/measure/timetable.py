"""Decides which jobs each round visits, and in what order, from their costs and the time that is left."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import sqrt
from random import Random
from statistics import median

_SHORT_VISIT_S = 0.005
_PROCESS_MARGIN = 1.3
_STEPS = 1 << 30  # into which the rounds are divided, in the search for as many as there is time for
_COVERAGE_SHARE = 0.75  # of a process's time, the most that goes to visiting every job once


@dataclass(slots=True)
class Demand:
    """What one job costs, and what it has had so far.

    `credit` is the fraction of a visit that it is owed; it starts at random, to stagger the long jobs.
    `weight` scales its share of the rounds, and so does `emphasis`, which follows what has been learnt.
    """

    credit: float
    visit_s: float = 0.0
    setup_s: float = 0.0
    loaded: bool = False
    weight: float = 1.0
    emphasis: float = 1.0
    even_odd_visits: list[int] = field(default_factory=lambda: [0, 0])

    @property
    def visits(self) -> int:
        return sum(self.even_odd_visits)

    def cost_s(self, visits: float) -> float:
        return visits * self.visit_s + (0.0 if self.loaded else min(visits, 1) * self.setup_s)


def _shares(demands: Sequence[Demand]) -> list[float]:
    """The share of the rounds for each job: all for the shorter half, then falling as 1/sqrt(cost).

    For a given total time, that makes the sum of the medians' variances least.
    """
    short_s = max(_SHORT_VISIT_S, median(demand.visit_s for demand in demands))
    return [one.weight * one.emphasis * sqrt(short_s / max(one.visit_s, short_s)) for one in demands]


def affordable_processes(demands: Sequence[Demand], left_s: float, start_s: float) -> int:
    """How many new processes the time allows, if each is to do more than its first round."""
    pairs = zip(_shares(demands), demands, strict=True)
    first_round_s = start_s + sum(share * (demand.setup_s + demand.visit_s) for share, demand in pairs)
    return max(0, int(left_s / (_PROCESS_MARGIN * first_round_s)))


def visit_counts(
    demands: Sequence[Demand], owed: Sequence[int], cover: bool, time_s: float, most_rounds: int
) -> list[int]:
    """How often one process visits each job, to fill `time_s`.

    A job gets its `owed` visits in any case. With `cover` it gets at least one, however long it is,
    unless that alone would take most of the time; then the long jobs take turns among the processes.
    """
    shares = _shares(demands)
    coverage = _COVERAGE_SHARE * time_s / sum(demand.cost_s(1) for demand in demands) if cover else 0.0
    floors = [max(least, min(1.0, coverage)) for least in owed]

    def rates(steps: int) -> list[float]:
        rounds = steps / _STEPS * (most_rounds + 1) / min(shares)
        wanted = (max(floor, share * rounds) for floor, share in zip(floors, shares, strict=True))
        return [min(most_rounds, rate) for rate in wanted]

    def cost_s(steps: int) -> float:
        return sum(map(Demand.cost_s, demands, rates(steps)))

    affordable = bisect_right(range(1, _STEPS), time_s, key=cost_s)
    counts = []
    for demand, rate in zip(demands, rates(affordable), strict=True):
        extra, demand.credit = divmod(demand.credit + rate % 1, 1)
        counts.append(int(rate) + int(extra))
    return counts


def shuffled_rounds(
    demands: Sequence[Demand], counts: Sequence[int], first_round: int, random: Random
) -> list[list[int]]:
    """Rounds of indices into `demands`. Each job's visits are evenly spaced, and as often odd as even."""
    rounds: list[list[int]] = [[] for _ in range(max(counts, default=0))]
    for index, (demand, count) in enumerate(zip(demands, counts, strict=True)):
        had = list(demand.even_odd_visits)
        edges = [first_round + step * len(rounds) // count for step in range(count + 1)] if count else []
        for low, high in pairwise(edges):
            fair = [number for number in range(low, high) if had[number % 2] == min(had)]
            number = random.choice(fair or range(low, high))
            had[number % 2] += 1
            rounds[number - first_round].append(index)
    for jobs in rounds:
        random.shuffle(jobs)
    return rounds
