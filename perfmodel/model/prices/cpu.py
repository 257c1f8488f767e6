"""How long a CPU takes over a kernel: each core runs one work-group at a time, in vectors where it can."""

from __future__ import annotations

from microbench.features import LaunchFeatures
from microbench.work import Work
from perfmodel.model.costs import Costs
from perfmodel.model.prices import written
from perfmodel.model.prices.kernel import Busy, bound, chain_s, pipe_times_s, streaming_s
from perfmodel.model.terms import LOOP_EVENTS_NS, operation_cost

_DIVISIONS = ("div", "sqrt", "const_div")
_FUNCTIONS = ("exp", "log", "trig", "tanh", "pow", "mod", "const_pow", "const_mod")
_LANES = 16
_FIRST_CACHE = 32 << 10
_LOOK_AHEAD = 100
"""Instructions. Only its ratio to `latency.add` could be measured."""


def kernel_time(launch: LaunchFeatures, costs: Costs) -> Busy:
    work, detail = launch.work, dict(launch.work.detail)
    # Groups run in waves, and a last wave that leaves cores idle takes as long as a full one.
    waves = -(-work.groups // costs.compute_units)
    share = work.groups / (waves * costs.compute_units)
    if work.written and work.written.stretches:
        return written.kernel_time(launch, share, costs)
    issue_s, waiting_s = (seconds / share for seconds in _compute_s(work, costs))
    memory_s, stalled_s = _memory_s(launch, costs), 0.0
    if "pack_right" in detail and launch.traffic:
        # A product computes nothing while it waits for the block that it is packing.
        size = max(part.working_set_bytes for part in launch.traffic)
        stalled_s = detail["pack_right"] / share * costs.rate("memory.packing_wait", size)
    if "random_read" in detail:
        table = max(launch.traffic, key=lambda part: part.stride)
        if table.nbytes > _FIRST_CACHE:
            each_s = costs.rate("memory.random", table.nbytes) * (1 - _FIRST_CACHE / table.nbytes)
            stalled_s += detail["random_read"] / share / costs.compute_units * each_s
    seconds = costs.smooth_max(issue_s + waiting_s + stalled_s, memory_s, "memory.compute_adds")
    return Busy(seconds, bound(max(memory_s, stalled_s), issue_s, waiting_s), share)


def _compute_s(work: Work, costs: Costs) -> tuple[float, float]:
    """Operations take their turns in the units, and also wait for one another along a dependent chain.

    A core hides that wait by starting on the next elements, as far as it looks ahead.
    """
    singly = {(kind, dtype): count for kind, dtype, count in work.unvectorised}
    in_vectors = [op._replace(count=op.count - singly.get(op[:2], 0)) for op in work.ops]
    pipes_s = pipe_times_s(in_vectors, costs)
    for kind, dtype, count in work.unvectorised:
        if kind in _DIVISIONS:
            pipes_s[2] += count * costs["op.scalar_div"]
        elif kind in _FUNCTIONS:
            # A register holds half as many float64, so they gain half as much from vectors.
            times = count / 2 if dtype == "float64" else count
            pipes_s[0] += times * costs[operation_cost(kind, dtype)[0]] * costs["compute.scalar_penalty"]
        else:
            pipes_s[0] += count * costs["op.scalar"]
    for event, count in work.detail:
        if event in LOOP_EVENTS_NS:
            pipes_s[event == "row_again"] += count * costs[f"loop.{event}"]
    issue_s = 0.0
    for seconds in pipes_s:
        issue_s = costs.smooth_max(issue_s, seconds, "compute.pipes_add")
    waiting_s = chain_s(work.chain, costs) * (work.groups * work.group_items / costs.compute_units)
    if steps := sum(count for event, count in work.detail if event in ("vector_step", "scalar_step")):
        vectors = sum(op.count for op in in_vectors if op.kind != "product") / _LANES
        instructions = vectors + sum(singly.values())
        waiting_s *= instructions / (instructions + steps * _LOOK_AHEAD)
    return issue_s, waiting_s


def _memory_s(launch: LaunchFeatures, costs: Costs) -> float:
    groups, units = launch.work.groups, costs.compute_units
    rows_s = sum(
        part.runs * costs.rate("memory.per_row", max(part.working_set_bytes, 1))
        for part in launch.traffic
        if part.runs > 1
    )
    detail = dict(launch.work.detail)
    if "strip_row" in detail:
        size = max(1, *(part.working_set_bytes for part in launch.traffic))
        rows_s += detail["strip_row"] * costs.rate("memory.per_row", size)
    return streaming_s(launch, costs) + rows_s / min(groups, units)
