"""How long a CPU takes over a kernel: each core runs one work-group at a time, in vectors where it can."""

from __future__ import annotations

from microbench.features import LaunchFeatures
from microbench.work import Work
from perfmodel.model.costs import Costs
from perfmodel.model.prices.kernel import Busy, bound, chain_s, pipe_times_s, streaming_s
from perfmodel.model.terms import LOOP_EVENTS_NS


def kernel_time(launch: LaunchFeatures, costs: Costs) -> Busy:
    work, detail = launch.work, dict(launch.work.detail)
    # Groups run in waves, and a last wave that leaves cores idle takes as long as a full one.
    waves = -(-work.groups // costs.compute_units)
    share = work.groups / (waves * costs.compute_units)
    issue_s, waiting_s = (seconds / share for seconds in _compute_s(work, costs))
    memory_s, stalled_s = _memory_s(launch, costs), 0.0
    if "pack_right" in detail and launch.traffic:
        # A product computes nothing while it waits for the block that it is packing.
        size = max(part.working_set_bytes for part in launch.traffic)
        stalled_s = detail["pack_right"] / share * costs.rate("memory.packing_wait", size)
    seconds = costs.smooth_max(issue_s + waiting_s + stalled_s, memory_s, "memory.compute_adds")
    return Busy(seconds, bound(max(memory_s, stalled_s), issue_s, waiting_s), share)


def _compute_s(work: Work, costs: Costs) -> tuple[float, float]:
    """Operations take their turns in the units, and also wait for one another along a dependent chain.

    A core hides that wait by starting on the next elements, as far as it looks ahead.
    """
    pipes_s = pipe_times_s(work.ops, costs)
    for pipe, seconds in enumerate(pipe_times_s(work.unvectorised, costs)):
        if seconds:
            pipes_s[pipe] += seconds * costs["compute.scalar_penalty"]
    pipes_s[0] += sum(
        count * costs[f"loop.{event}"] for event, count in work.detail if event in LOOP_EVENTS_NS
    )
    issue_s = 0.0
    for seconds in pipes_s:
        issue_s = costs.smooth_max(issue_s, seconds, "compute.pipes_add")
    waiting_s = chain_s(work.chain, costs) * (work.groups * work.group_items / costs.compute_units)
    steps = sum(count for event, count in work.detail if event in ("vector_step", "scalar_step"))
    if work.chain and steps:
        filling_s = pipes_s[0] + pipes_s[1]
        waiting_s *= filling_s / (filling_s + steps * costs["compute.look_ahead"])
    return issue_s, waiting_s


def _memory_s(launch: LaunchFeatures, costs: Costs) -> float:
    groups, units = launch.work.groups, costs.compute_units
    rows_s = sum(
        part.runs * costs.rate("memory.per_row", max(part.working_set_bytes, 1))
        for part in launch.traffic
        if part.runs > 1
    )
    return streaming_s(launch, costs) + rows_s / min(groups, units)
