"""How long a CPU takes over a kernel: each core runs one work-group at a time, in vectors where it can."""

from __future__ import annotations

from microbench.features import LaunchFeatures
from microbench.work import Work
from perfmodel.model.costs import Costs
from perfmodel.model.prices.kernel import Busy, bound, chain_s, pipe_times_s, streams

SETTLING_PASSES = 8
"""Passes over the same data, in one call, after which it is half-way to being where its readers are."""


def kernel_time(launch: LaunchFeatures, costs: Costs) -> Busy:
    work, detail = launch.work, dict(launch.work.detail)
    # Groups run in waves, and a last wave that leaves cores idle takes as long as a full one.
    waves = -(-work.groups // costs.compute_units)
    share = work.groups / (waves * costs.compute_units)
    issue_s, waiting_s = (seconds / share for seconds in _compute_s(work, costs))
    compute_s = costs.smooth_max(issue_s, waiting_s, "compute.latency_adds")
    memory_s, stalled_s = _memory_s(launch, waves, costs), 0.0
    if "band_step" in detail:
        memory_s *= costs["memory.column_slowdown"]
    if "pack_right" in detail and launch.traffic:
        # A product computes nothing while it waits for the block that it is packing.
        size = max(part.working_set_bytes for part in launch.traffic)
        stalled_s = detail["pack_right"] / share * costs.rate("memory.packing_wait", size)
    seconds = costs.smooth_max(compute_s + stalled_s, memory_s, "memory.compute_adds")
    return Busy(seconds, bound(max(memory_s, stalled_s), issue_s, waiting_s), share)


def _compute_s(work: Work, costs: Costs) -> tuple[float, float]:
    """Operations take their turns in the units, and also wait for one another along a dependent chain.

    A core hides that wait by starting on the next elements, as far as it looks ahead.
    """
    pipes_s = pipe_times_s(work.ops, costs)
    for pipe, seconds in enumerate(pipe_times_s(work.unvectorised, costs)):
        if seconds:
            pipes_s[pipe] += seconds * costs["compute.scalar_penalty"]
    pipes_s[0] += sum(count * costs[f"loop.{event}"] for event, count in work.detail)
    issue_s = 0.0
    for seconds in pipes_s:
        issue_s = costs.smooth_max(issue_s, seconds, "compute.pipes_add")
    waiting_s = chain_s(work.chain, costs) * (work.groups * work.group_items / costs.compute_units)
    if work.chain and (steps := sum(count for event, count in work.detail if event.endswith("r_step"))):
        filling_s = pipes_s[0] + pipes_s[1]
        waiting_s *= filling_s / (filling_s + steps * costs["compute.look_ahead"])
    return issue_s, waiting_s


def _memory_s(launch: LaunchFeatures, waves: int, costs: Costs) -> float:
    """The device's bandwidth at each working set, or that of so many lone cores if it is less.

    Several streams keep more requests in flight than one, so their times overlap a little.
    """
    groups, units = launch.work.groups, costs.compute_units
    together_s = alone_s = runs_s = 0.0
    for curve, part in streams(launch, units):
        size = max(part.working_set_bytes, 1)
        if groups > 1:
            passes = launch.turns * sum(other.nbytes for other in launch.traffic) / size
            # Data that no cache holds cannot settle.
            held = min(1, costs.knots["memory.repeated"][-1] / size)
            settled = costs.rate("memory.repeated", size) ** (held * passes / (passes + SETTLING_PASSES))
            seconds = part.nbytes * costs.rate(curve, size) * settled
            together_s = costs.smooth_max(together_s, seconds, "memory.streams_add")
        if groups == 1 or (groups < 4 * units and groups % units):
            seconds = part.nbytes * costs.rate(f"{curve}_alone", size)
            alone_s = costs.smooth_max(alone_s, seconds, "memory.streams_add")
        if part.runs > 1:
            runs_s += part.runs * costs.rate("memory.per_row", size)
    return costs.larger(together_s, alone_s * (waves / groups)) + runs_s / min(groups, units)
