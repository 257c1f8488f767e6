"""Probes of a device: axes in, Plans out. A probe's name and axes are enough to build its Plan again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from microbench.job import BRIEF_WARMING_S, Axes, Job
from microbench.plan import Plan
from microbench.probes import allocation, launch, sync, transfer

PLANS: dict[str, Callable[..., Plan]] = launch.PLANS | sync.PLANS | transfer.PLANS | allocation.PLANS
_LONG = 4096
"""So many launches in a call take long, vary little, and need no warming."""


def jobs_for(points: Iterable[tuple[str, Axes]], *, sparing: bool = True) -> list[Job]:
    """If `sparing`, the longest get few visits."""
    jobs = (_job(name, axes, sparing) for name, axes in points)
    return list({job.label: job for job in jobs}.values())


def _job(name: str, axes: Axes, sparing: bool) -> Job:
    job = Job(name, PLANS[name](**axes), axes)
    if sparing and int(axes.get("count", 0)) >= _LONG:
        return replace(job, warming_s=0, most_visits=2)
    fills_cache = name == "transfer.tiles" or int(axes.get("nbytes", 0)) >= 512 << 10
    return job if fills_cache else replace(job, warming_s=BRIEF_WARMING_S)
