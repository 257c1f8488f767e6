"""How long a GPU takes over a kernel: each unit holds several work-groups, which hide each other's waits."""

from __future__ import annotations

from microbench.features import LaunchFeatures
from perfmodel.model.costs import Costs
from perfmodel.model.prices.kernel import Busy, bound, chain_s, pipe_times_s, streaming_s

SECTOR_ELEMENTS = 8


def kernel_time(launch: LaunchFeatures, costs: Costs) -> Busy:
    work, units, resident = launch.work, costs.compute_units, costs["compute.resident_groups"]
    waves = -(-work.groups // units)
    # A unit that holds fewer groups than it could is no quicker for it.
    places = costs.larger(resident, waves)
    share = work.groups / units / places
    issue_s = 0.0
    for seconds in pipe_times_s(work.ops, costs):
        issue_s = costs.smooth_max(issue_s, seconds / share, "compute.pipes_add")
    item_s = chain_s(work.chain, costs) + (work.barriers * costs["latency.barrier"] if work.barriers else 0)
    waiting_s = item_s * places / resident
    memory_s = streaming_s(launch, costs, SECTOR_ELEMENTS)
    seconds = costs.smooth_max(costs.larger(issue_s, waiting_s), memory_s, "memory.compute_adds")
    return Busy(seconds, bound(memory_s, issue_s, waiting_s), share)
