"""Probes of a device: axes in, Plans out. A probe's name and axes are enough to build its Plan again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from math import inf
from typing import Any

from microbench.job import BRIEF_WARMING_S, Axes, Job
from microbench.plan import Plan
from microbench.probes import allocation, launch, sync, transfer
from microbench.probes.pace import LONGEST_CALL_S, LONGEST_LAUNCH_S, Pace

PLANS: dict[str, Callable[..., Plan]] = launch.PLANS | sync.PLANS | transfer.PLANS | allocation.PLANS
_LONG = 4096
"""So many launches in a call take long, vary little, and need no warming."""
_LONG_S = 2.0


def jobs_for(
    points: Iterable[tuple[str, Axes]], *, sparing: bool = True, pace: Pace | None = None
) -> list[Job]:
    """If `sparing`, the longest get few visits. What would take too long at `pace` is cut down."""
    if pace:
        shortened = ((name, _shortened(name, dict(axes), pace, sparing)) for name, axes in points)
        points = ((name, axes) for name, axes in shortened if axes)
    jobs = (_job(name, axes, sparing, pace) for name, axes in points)
    return list({job.label: job for job in jobs}.values())


def _shortened(name: str, axes: dict[str, Any], pace: Pace, sparing: bool) -> Axes | None:
    """The deep queue is known by its axes, so it stays whole or goes."""
    deep = launch.DEEP_QUEUE.items() <= axes.items()
    longest_s = inf if not sparing else _LONG_S if axes.get("count", 0) >= _LONG else LONGEST_CALL_S
    while True:
        plan = PLANS[name](**axes)
        if pace.longest_launch_s(plan) > LONGEST_LAUNCH_S:
            axis = "spins" if axes.get("spins") else "groups"
        elif pace.call_s(plan) > longest_s and axes.get("count", 1) > 1:
            axis = "count"
        else:
            return axes
        if deep or axes.get(axis, 1) == 1:
            return None
        axes[axis] //= 2


def _job(name: str, axes: Axes, sparing: bool, pace: Pace | None) -> Job:
    job = Job(name, PLANS[name](**axes), axes)
    if sparing and (int(axes.get("count", 0)) >= _LONG or (pace and pace.call_s(job.plan) > LONGEST_CALL_S)):
        return replace(job, warming_s=0, most_visits=2)
    fills_cache = name == "transfer.tiles" or int(axes.get("nbytes", 0)) >= 512 << 10
    return job if fills_cache else replace(job, warming_s=BRIEF_WARMING_S)
