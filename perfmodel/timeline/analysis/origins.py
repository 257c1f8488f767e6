"""A recording's time by where its calls came from: each call site, and each process."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from perfmodel.timeline.analysis.arrays import rows_of
from perfmodel.timeline.analysis.columns import Calls, Commands
from perfmodel.timeline.analysis.split import KERNELS, Split, split_time
from perfmodel.timeline.causes import bound_of
from perfmodel.timeline.timeline import ENQUEUES, Timeline


@dataclass(frozen=True, slots=True)
class SiteUse:
    """The calls of one function from one site. `exposed` is the part of their time in which no kernel ran."""

    site: str
    name: str
    calls: int
    seconds: float
    exposed: float


@dataclass(frozen=True, slots=True)
class ProcessUse:
    """`seconds` runs from its first call to its last call or command. `breakdown` splits that as if it had
    the device to itself."""

    rank: int | None
    name: str
    launches: int
    waits: int
    kernel_seconds: float
    start: float
    seconds: float
    bound: str
    breakdown: dict[str, float]


def site_uses(calls: Calls, split: Split, most: int | None) -> tuple[list[SiteUse], int]:
    """Of the calls that enqueue, wait or allocate: the `most` exposed, and the number of the others."""
    known = np.array([site is not None for site in calls.sites], bool)[calls.site]
    own = calls.only(known & calls.are("wait", "allocation", *ENQUEUES))
    keys, key = np.unique(own.site.astype(np.int64) * len(own.names) + own.name, return_inverse=True)
    seconds = np.bincount(key, own.seconds)
    exposed = np.maximum(0, seconds - np.bincount(key, split.spent(KERNELS, own.start, own.end)))
    kept = np.argsort(-exposed, kind="stable")[:most]
    columns = (*np.divmod(keys, len(own.names)), np.bincount(key), seconds, exposed)
    rows = rows_of(*(column[kept] for column in columns))
    uses = [SiteUse(own.sites[site], own.names[name], *cells) for site, name, *cells in rows]
    return uses, len(keys) - len(kept)


def process_uses(timeline: Timeline, calls: Calls, commands: Commands) -> Iterator[ProcessUse]:
    """Those that use a device, if there are several. MPI's ranks come first, in their order."""
    threads = set(np.unique(commands.of_call(calls.thread, -1)).tolist())
    processes = [one for one in timeline.processes if threads.intersection(one.threads)]
    if len(processes) < 2:
        return
    for process in sorted(processes, key=lambda one: (one.rank is None, one.rank or 0)):
        these = np.isin(calls.thread, process.threads)
        own, run = calls.only(these), commands.only(commands.of_call(these, False))
        run.call = (np.cumsum(these) - 1)[run.call]
        start_s, end_s = float(own.start.min()), float(max(own.end.max(), run.end.max(initial=0)))
        breakdown, launches = split_time(own, run, end_s).between(start_s, end_s), run.are("launch")
        yield ProcessUse(
            process.rank,
            process.name,
            int(launches.sum()),
            int(own.are("wait").sum()),
            float(run.seconds[launches].sum()),
            start_s,
            end_s - start_s,
            bound_of(breakdown),
            breakdown,
        )
