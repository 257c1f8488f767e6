"""How long a GPU takes over a kernel.

Groups are dispatched to units, each of which holds as many as it has room for and runs them in warps. The
time is a smooth maximum of four: dispatching, issuing instructions, moving bytes, and the waits of the groups
that follow one another in a unit's place.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd
from typing import NamedTuple

from microbench.features import LaunchFeatures
from microbench.work import OpCount, Stretch, Walk, Work
from perfmodel.model.costs import Costs
from perfmodel.model.prices.kernel import Busy, bound, chain_s, pipe_times_s, streaming_s
from perfmodel.model.terms import KIB

WARP = 32
SECTOR, LINE = 32, 128
"""Bytes: the least that the last cache hands out, and the most that a unit looks up at once."""
_BANK = 4
_RANDOM_CONFLICT = 3.5
"""The expected load of the fullest of 32 banks, when 32 work-items draw one each."""
_FIRST_CACHE = 32 * KIB
_IN_FLIGHT = 4
"""Turns of a loop whose loads wait side by side, unless each needs the one before."""


class _Demand(NamedTuple):
    """What a whole launch asks for.

    `issue_s` is on a full device with no lane idle. `trips` are one work-item's waits for the last cache or
    for memory, and `fetched` the bytes that units take from there. `scattered_s` adds to the streams' time,
    and `contended_s` is that of the atomics on one sector.
    """

    issue_s: float = 0
    trips: float = 0
    fetched: float = 0
    scattered_s: float = 0
    contended_s: float = 0


def kernel_time(launch: LaunchFeatures, costs: Costs) -> Busy:
    work, units = launch.work, costs.compute_units
    demand = _written(launch, costs) if work.written and work.written.stretches else _generated(launch, costs)
    warps, waves = -(-work.group_items // WARP), -(-work.groups // units)
    # The busiest unit takes `waves` groups, in `rounds` of as many as it holds.
    share = work.groups / (waves * units)
    rounds = costs.larger(1, waves * _room(work, warps, costs)) if waves > 1 else 1

    issue_s = demand.issue_s
    if work.barriers:
        issue_s += work.barriers * work.groups * work.group_items * costs["op.barrier"]
    if issue_s:
        starved = costs.larger(1, costs["compute.busy_warps"] * rounds / (waves * warps))
        issue_s = issue_s * starved * (WARP * warps / work.group_items / share)

    group_s = costs["latency.group"] + chain_s(work.chain, costs)
    if work.barriers:
        group_s += work.barriers * costs["latency.barrier"]
    if demand.trips and launch.traffic:
        working_set = max(1, *(part.working_set_bytes for part in launch.traffic))
        group_s += demand.trips * costs.rate("latency.memory", working_set)
    waiting_s = costs.larger(group_s * rounds, demand.contended_s)

    memory_s = streaming_s(launch, costs) + demand.scattered_s
    if demand.fetched:
        memory_s = costs.larger(memory_s, demand.fetched * waves / work.groups * costs["memory.unit"])
    dispatch_s = work.groups * costs["launch.per_group"]

    seconds = dispatch_s
    for own_s in (issue_s, waiting_s, memory_s):
        seconds = costs.smooth_max(seconds, own_s, "memory.compute_adds")
    limit = "latency" if waiting_s + dispatch_s > max(issue_s, memory_s) else bound(memory_s, issue_s, 0)
    return Busy(seconds, limit, share)


def _room(work: Work, warps: int, costs: Costs) -> float:
    """The share of a unit that one group takes: of its places for groups or warps, or of its local memory."""
    room = costs.larger(1 / costs["compute.resident_groups"], warps / costs["compute.resident_warps"])
    local_bytes = sum(own.row_bytes for own in work.accesses if own.space == "local" and own.writes)
    return costs.larger(room, local_bytes / costs["compute.local_bytes"]) if local_bytes else room


def _issued_s(pipes_s: list[float], costs: Costs) -> float:
    seconds = 0.0
    for own_s in pipes_s:
        seconds = costs.smooth_max(seconds, own_s, "compute.pipes_add")
    return seconds


def _generated(launch: LaunchFeatures, costs: Costs) -> _Demand:
    """Its accesses are coalesced, and each turn of its loops waits for memory once. So is a declared one."""
    work, detail = launch.work, dict(launch.work.detail)
    items, steps, rows = (
        work.groups * work.group_items,
        detail.get("scalar_step", 0),
        detail.get("row_start", 0),
    )
    pipes_s = pipe_times_s(work.ops if detail else _fused(work), costs)
    spins = sum(op.count for op in work.chain if op.kind == "spin")
    for name, count in (("scalar_step", steps), ("row_start", rows), ("item", items * bool(steps))):
        pipes_s[0] += count * costs[f"loop.{name}"] if count else 0
    pipes_s[0] += items * spins * costs["loop.spin"] if spins else 0
    trips = work.barriers / 2 if "pack_right" in detail else max(1, steps / items)
    packed = _BANK * (detail.get("pack_left", 0) + detail.get("pack_right", 0))
    fetched = sum(part.nbytes * part.passes * min(part.stride, SECTOR / _BANK) for part in launch.traffic)
    reads = any(not part.writes for part in launch.traffic)
    return _Demand(_issued_s(pipes_s, costs), trips * reads, max(fetched, packed))


def _fused(work: Work) -> Iterator[OpCount]:
    """A multiplication rides along with an addition, which generated kernels forbid."""
    additions = {op.dtype: op.count for op in work.ops if op.kind == "add"}
    for op in work.ops:
        yield op._replace(count=op.count - additions.get(op.dtype, 0)) if op.kind == "mul" else op


def _written(launch: LaunchFeatures, costs: Costs) -> _Demand:
    work = launch.work
    assert work.written
    parts = [_stretch(stretch, work, costs) for stretch in work.written.stretches]
    total = _Demand(*map(sum, zip(*parts, strict=True)))
    return total._replace(fetched=max(total.fetched, sum(part.nbytes for part in launch.traffic)))


def _stretch(stretch: Stretch, work: Work, costs: Costs) -> _Demand:
    assert work.written
    is_atomic = any(op.kind == "atomic" for op in stretch.ops)
    # Accesses are priced by their walks, and a multiply-add is one plain instruction.
    ops = (op for op in stretch.ops if op.kind not in ("load", "store", "atomic"))
    pipes_s = pipe_times_s((op._replace(kind="add") if op.kind == "product" else op for op in ops), costs)
    fetched = scattered_s = contended_s = misses = 0.0
    for walk in stretch.walks:
        if walk.argument is None:
            name = "op.local_atomic" if is_atomic and walk.writes else "op.local"
            pipes_s[1] += walk.count * _conflicts(walk, is_atomic and walk.writes) * costs[name]
            continue
        lines, sectors = (_pieces(walk, size, work.written.width) for size in (LINE, SECTOR))
        pipes_s[1] += walk.count * lines * costs["op.load"]
        requests = walk.count * sectors / WARP
        if is_atomic and walk.writes:
            pipes_s[2] += requests * costs["op.atomic"]
            spread = sum(own.row_bytes for own in work.accesses if own[:2] == (walk.argument, True))
            contended_s += walk.count / max(1, spread / _BANK) * costs["latency.atomic"]
            continue
        missed = _missed(walk, work)
        misses = misses if walk.writes else max(misses, missed)
        fetched += requests * SECTOR * missed * min(1, _rows_sharing(walk, work))
        if walk.across is None and walk.leaps and missed:
            curve = "memory.write" if walk.writes else "memory.read"
            scattered_s += min(walk.leaps, requests) * SECTOR * missed * costs.rate(curve, walk.window or 1)

    carried, within = (
        sum(op.count for op in own if op.kind == "load") for own in (stretch.carried, stretch.chain)
    )
    loads = max(carried, within / (1 if stretch.loop == "none" else _IN_FLIGHT), stretch.entries)
    trips = misses * loads / stretch.active / (work.groups * work.group_items)
    return _Demand(_issued_s(pipes_s, costs) / stretch.active, trips, fetched, scattered_s, contended_s)


def _pieces(walk: Walk, size: int, width: int) -> float:
    """How many lines or sectors of `size` bytes a warp's access touches, in groups that are `width` wide."""
    if walk.across is None:
        return min(WARP, max(1, walk.window / size))
    side_by_side = min(width, WARP)
    each_row = side_by_side * min(1, max(abs(walk.across), walk.width) / size) if walk.across else 1
    return max(1, each_row) * (WARP / side_by_side if walk.across else 1)


def _conflicts(walk: Walk, is_atomic: bool) -> float:
    """The turns that local memory takes over a warp's access. A read of one address is broadcast."""
    words = max(1, walk.width // _BANK)
    if walk.across is None:
        return words * _RANDOM_CONFLICT
    if walk.across == 0:
        return WARP if is_atomic else 1
    return max(words, gcd(max(1, abs(walk.across) // _BANK), WARP))


def _missed(walk: Walk, work: Work) -> float:
    """The share of the accesses that a unit's own cache does not serve."""
    own = (access for access in work.accesses if access.argument == walk.argument)
    reach = walk.window if walk.across is None and walk.window else max((a.row_bytes for a in own), default=0)
    if walk.along and abs(walk.along) < SECTOR and not walk.writes:
        return abs(walk.along) / SECTOR
    return (
        1 if walk.writes else max(1 - _FIRST_CACHE / max(reach, 1), min(1, reach / walk.width / walk.count))
    )


def _rows_sharing(walk: Walk, work: Work) -> float:
    """In a loop, the rows of a group mostly read the same bytes. Outside one, the footprint says all."""
    assert work.written
    if walk.writes or walk.across is None or abs(walk.across) > SECTOR:
        return 1
    return work.written.width / work.group_items if walk.along != 0 else 0
