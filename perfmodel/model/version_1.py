"""Turns the costs of a version 1 model into today's. Terms that are gone fold into those that stay."""

from __future__ import annotations

from collections.abc import Mapping

from microbench.samples.version_1 import LOOP_EVENTS, SCALAR_LANES
from perfmodel.model.costs import Costs
from perfmodel.model.terms import US, unit_of

RENAMED = {
    "launch.gap_buffer": "launch.per_buffer",
    "launch.gap_scalar": "launch.per_scalar",
    "launch.group": "launch.per_group",
    "launch.spread": "launch.wake_threads",
    "launch.spread_onset": "launch.threads_sleep_after",
    "sync.idle": "sync.nothing_queued",
    "sync.first": "sync.first_command",
    "transfer.handoff": "transfer.between_queues",
    "transfer.event": "transfer.per_event",
    "transfer.device_share": "overlap.copy_share",
    "transfer.link_share": "overlap.link_share",
    "transfer.kernel_share": "overlap.kernel_share",
    "transfer.pool_command": "overlap.per_command",
    "transfer.handover": "transfer.after_kernel",
    "transfer.handover_alone": "transfer.after_kernel_alone",
    "transfer.cold_row": "transfer.per_row",
    "compute.slots": "compute.resident_groups",
    "compute.window": "compute.look_ahead",
    "compute.softness": "compute.latency_adds",
    "compute.pipes": "compute.pipes_add",
    "compute.scalar": "compute.scalar_penalty",
    "memory.banded": "memory.column_slowdown",
    "memory.softness": "memory.compute_adds",
    "memory.streams": "memory.streams_add",
    "memory.settled": "memory.repeated",
    "memory.packed": "memory.packing_wait",
    "memory.run": "memory.per_row",
    "op.spin": "latency.spin",
    **{f"op.{old}": f"loop.{event}" for old, event in LOOP_EVENTS.items()},
}
DROPPED = {
    **dict.fromkeys(("launch.brief", "launch.rouse", "launch.contention", "launch.sustained"), "s"),
    **dict.fromkeys(("launch.gap_deep", "launch.gap_busy", "compute.interrupted_onset"), "s"),
    "compute.interrupted": "1",
}
"""With their units."""
_SHORT_KERNEL_S = 5 * US
"""Terms that varied with a kernel's length are folded in at this one, where overheads matter most."""


def old_unit(name: str) -> str:
    curve, at, size = name.partition("@")
    return DROPPED.get(name) or unit_of(RENAMED.get(curve, curve) + at + size)


def migrated(old: Mapping[str, float], assumed: Costs) -> dict[str, float]:
    """By the old names, each value that has a successor on this kind of device."""

    def of(name: str) -> float:
        return old.get(name, 0)

    brief = of("launch.brief") / (of("launch.brief") + _SHORT_KERNEL_S)
    added = {
        "launch.enqueue": brief * (of("launch.rouse") / 2 + 2 * of("launch.contention")),
        "launch.gap": (1 - brief) * of("launch.gap_busy") + brief * of("launch.sustained") / 2,
    }
    slots = 1 if assumed.on_cpu else old.get("compute.slots", assumed["compute.resident_groups"])
    values = {}
    for name, value in old.items():
        curve = name.partition("@")[0]
        if RENAMED.get(curve, curve) not in (assumed.knots if "@" in name else assumed.values):
            continue
        if name == "compute.scalar":
            value = max(0.01, SCALAR_LANES * value - 1)
        elif name == "op.spin" or name.startswith("latency."):
            # Latencies were spread over the whole device, and on a GPU were all but hidden.
            value *= assumed.compute_units * slots
        if name.startswith(("op.", "latency.", "memory.read", "memory.write")):
            value *= 1 + of("compute.interrupted") / 2
        values[name] = value + added.get(name, 0)
    return values
