"""Corrects the prices of the user's own kernels, from their times as probes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from math import expm1, log

from microbench.plan import Launch, Plan
from microbench.work import Work
from perfmodel.model.model import KernelFit, Model
from perfmodel.model.prices import simulate_plan
from perfmodel.model.prices.corrections import factor_at, size_of
from perfmodel.model.specs import least

MOST_FACTOR = 100
LEAST_ERROR = 0.1
_TELLING = 1.25
"""A probe must take this many times as long as its overheads alone, or it says nothing of its kernel."""


def corrected(model: Model, timed: Iterable[tuple[Plan, float]]) -> tuple[Model, list[str]]:
    """Each plan's last launch is the kernel. Also names the kernels that were too brief at every size."""
    points: dict[str, list[tuple[float, float]]] = defaultdict(list)
    last, options = dict[str, Launch](), dict[str, tuple[str, ...]]()
    for plan, seconds in timed:
        launch = [step for step, _ in plan.steps() if isinstance(step, Launch)][-1]
        assert launch.work.written
        last[key := launch.work.written.key] = launch
        given = launch.work.written.options
        options[key] = tuple(own for own in options.get(key, given) if own in given)
        if factor := _factor(model, plan, launch.work, seconds):
            points[key].append((size_of(launch.work), float(f"{factor:.4g}")))
    fits = {
        key: KernelFit(
            name=last[key].kernel.entry,
            group_items=last[key].work.group_items if last[key].local_size else None,
            options=options[key],
            points=tuple(sorted(own)),
            error=_error(own),
        )
        for key, own in points.items()
    }
    brief = [launch.kernel.name for key, launch in last.items() if key not in fits]
    return model.replaced(kernels=model.kernels | fits), brief


def _factor(model: Model, plan: Plan, work: Work, seconds: float) -> float | None:
    def predicted_s(factor: float) -> float:
        assert work.written
        costs = replace(model.table.fresh(), corrections={work.written.key: [(1, factor)]})
        return simulate_plan(plan, costs, breakdown=False).seconds

    if seconds < _TELLING * predicted_s(1e-9):
        return None
    return least(lambda factor: predicted_s(factor) >= seconds, 1 / MOST_FACTOR, MOST_FACTOR)


def _error(points: list[tuple[float, float]]) -> float:
    """The most by which the other sizes miss one that is left out."""
    misses = [
        abs(log(factor / factor_at(points[:place] + points[place + 1 :], size)))
        for place, (size, factor) in enumerate(points * (len(points) > 1))
    ]
    return round(max(LEAST_ERROR, expm1(max(misses, default=0.5))), 3)
