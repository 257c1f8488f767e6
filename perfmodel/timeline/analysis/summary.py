"""Puts the parts of a Timeline's analysis together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from perfmodel.timeline.analysis.arrays import Floats, union_s
from perfmodel.timeline.analysis.columns import Calls, Commands, call_columns, command_columns
from perfmodel.timeline.analysis.device import (
    FUSION_NUMBERS,
    NUMBERED_FUSION,
    KernelUse,
    TransferUse,
    kernel_uses,
    transfer_uses,
    without_fusion_numbers,
)
from perfmodel.timeline.analysis.fusion import FusionCandidate, fusion_candidates
from perfmodel.timeline.analysis.inventory import Inventory, Stocktaker
from perfmodel.timeline.analysis.nesting import nest
from perfmodel.timeline.analysis.ranges import RangeUse, range_uses
from perfmodel.timeline.analysis.split import CAUSES, Split, bound_of, split_time
from perfmodel.timeline.timeline import Timeline

MOST_KERNELS = 20_000
MOST_CANDIDATES = 1_000
_SLICES = 160
_FEWEST_FOR_STEADY = 10


@dataclass(frozen=True, slots=True)
class Costliest:
    """The API call in which most of a cause's time passed. `longest` is the part in one single call."""

    name: str
    seconds: float
    longest: float


@dataclass(frozen=True, slots=True)
class Steady:
    """The later half of the device's commands, by when most programs have started up and warmed up."""

    start: float
    seconds: float
    bound: str
    breakdown: dict[str, float]
    overhead_share: float


@dataclass(frozen=True, slots=True)
class Analysis:
    """`breakdown` sums to `seconds`, and `bound` is its largest key.

    `overhead_share` is that of launch and sync. `omitted` counts what a very large Timeline's lists lack.
    `over_time` has the breakdowns of equal slices of the time.
    """

    bound: str
    seconds: float
    breakdown: dict[str, float]
    overhead_share: float
    steady: Steady | None
    costliest_calls: dict[str, Costliest]
    kernel_count: int
    kernel_seconds: float
    device_start: float
    device_span: float
    device_busy: float
    waits: int
    blocking_calls: int
    unmatched: int
    bad_stamps: int
    notes: tuple[str, ...]
    omitted: dict[str, int]
    kernels: tuple[KernelUse, ...]
    fusion_candidates: tuple[FusionCandidate, ...]
    transfers: dict[str, TransferUse]
    api: Inventory
    api_outside_ranges: Inventory
    ranges: tuple[RangeUse, ...]
    over_time: Floats = field(repr=False, compare=False)


def analyze(
    timeline: Timeline,
    *,
    group_fusions: bool = False,
    only_range: str | None = None,
    everything: bool = False,
    warm: bool = False,
) -> Analysis:
    """`everything` lifts the limits on lists. `warm` says that the Timeline has no start-up in it."""
    calls, ungrouped = call_columns(timeline.calls), command_columns(timeline.commands)
    commands = without_fusion_numbers(ungrouped) if group_fusions else ungrouped
    split = split_time(calls, commands, timeline.end_s, warm=warm)
    stock, nesting = Stocktaker(calls), nest(timeline.ranges, calls)
    ranges, outside, more_ranges = range_uses(nesting, commands, split, stock, only_range, everything)
    kernels, more_kernels = kernel_uses(commands, ungrouped, None if everything else MOST_KERNELS)
    candidates, more_candidates = fusion_candidates(commands, split, None if everything else MOST_CANDIDATES)
    omitted = {"kernels": more_kernels, "fusion_candidates": more_candidates, **more_ranges}

    breakdown = split.between(0, timeline.end_s)
    first_s, last_s = (float(commands.start[0]), float(commands.end.max())) if len(commands) else (0.0, 0.0)
    launches, slices = commands.are("launch"), np.linspace(0, timeline.end_s, _SLICES + 1)
    return Analysis(
        bound=bound_of(breakdown),
        seconds=timeline.end_s,
        breakdown=breakdown,
        overhead_share=_overhead_share(breakdown),
        steady=None if warm else _steady(commands, split, min(last_s, timeline.end_s)),
        costliest_calls=_costliest_calls(calls, split),
        kernel_count=int(launches.sum()),
        kernel_seconds=float(commands.seconds[launches].sum()),
        device_start=first_s,
        device_span=last_s - first_s,
        device_busy=union_s(commands.start, commands.end),
        waits=int(calls.are("wait").sum()),
        blocking_calls=int((calls.blocking & ~calls.are("wait")).sum()),
        unmatched=timeline.unmatched,
        bad_stamps=timeline.bad_stamps,
        notes=(*timeline.notes, *_notes(calls, ungrouped, split)),
        omitted={what: count for what, count in omitted.items() if count},
        kernels=tuple(kernels),
        fusion_candidates=tuple(candidates),
        transfers=transfer_uses(calls, commands),
        api=stock.whole(),
        api_outside_ranges=outside,
        ranges=tuple(ranges),
        over_time=split.table(slices[:-1], slices[1:]),
    )


def _overhead_share(breakdown: dict[str, float]) -> float:
    return (breakdown["launch"] + breakdown["sync"]) / (sum(breakdown.values()) or 1)


def _steady(commands: Commands, split: Split, end_s: float) -> Steady | None:
    if len(commands) < _FEWEST_FOR_STEADY or (start_s := float(commands.start[len(commands) // 2])) >= end_s:
        return None
    breakdown = split.between(start_s, end_s)
    return Steady(start_s, end_s - start_s, bound_of(breakdown), breakdown, _overhead_share(breakdown))


def _costliest_calls(calls: Calls, split: Split) -> dict[str, Costliest]:
    found = {}
    for number, cause in enumerate(CAUSES):
        if cause != "kernels" and len(calls):
            each_s = split.spent(number, calls.start, calls.end)
            name = int(np.bincount(calls.name, each_s).argmax())
            # Threads may be in calls of one name at once.
            starts, ends = (np.sort(at[calls.name == name]) for at in (calls.start, calls.end))
            starts[1:] = np.maximum(starts[1:], ends[:-1])
            if seconds := float(split.spent(number, starts, ends).sum()):
                found[cause] = Costliest(calls.names[name], seconds, float(each_s[calls.name == name].max()))
    return found


def _notes(calls: Calls, commands: Commands, split: Split) -> Iterator[str]:
    if not len(commands) and calls.are("launch").any():
        yield (
            "No command has device times, so the time of kernels and copies hides in sync and host. Trace "
            "again with device timing on."
        )
    if len(commands) and not len(calls):
        yield "There are no API calls, so the device's short gaps count as launch and its long ones as host."
    if split.stalls:
        which = "1 kernel" if split.stalls == 1 else f"{split.stalls:,} kernels"
        yield (
            f"The first launch of {which} left the device idle for over 1 ms. That counts as compilation, "
            "since drivers compile or load a kernel then."
        )
    # XLA has no OpenCL back end, and a pipeline's own kernels have such names.
    is_opencl = any(name.startswith("clEnqueue") for name in calls.names)
    if not is_opencl and any(map(NUMBERED_FUSION.search, commands.names)):
        yield FUSION_NUMBERS
