"""Turns the costs of a version 1 model into today's. Terms that are gone fold into those that stay."""

from __future__ import annotations

from collections.abc import Mapping
from typing import get_args

from microbench.samples.version_1 import LOOP_EVENTS, SCALAR_LANES
from microbench.work import OpKind
from perfmodel.model.costs import Costs
from perfmodel.model.terms import CURVES, US, unit_of

RENAMED = {
    "launch.gap_buffer": "launch.per_buffer",
    "launch.gap_scalar": "launch.per_scalar",
    "launch.group": "launch.per_group",
    "launch.spread": "launch.wake_threads",
    "launch.spread_onset": "launch.threads_sleep_after",
    "launch.prologue": "launch.first_access",
    "sync.idle": "sync.nothing_queued",
    "sync.first": "sync.first_command",
    "transfer.handoff": "transfer.between_queues",
    "transfer.event": "transfer.per_event",
    "transfer.device_share": "overlap.copy_share",
    "transfer.link_share": "overlap.link_share",
    "transfer.handover": "transfer.after_kernel",
    "transfer.cold_row": "transfer.per_row",
    "compute.pipes": "compute.pipes_add",
    "compute.scalar": "compute.scalar_penalty",
    "memory.softness": "memory.compute_adds",
    "memory.streams": "memory.streams_add",
    "memory.packed": "memory.packing_wait",
    "memory.run": "memory.per_row",
    "op.spin": "latency.spin",
    **{f"op.{old}": f"loop.{event}" for old, event in LOOP_EVENTS.items()},
}
DROPPED = {
    "s": (
        *("launch.brief", "launch.rouse", "launch.contention", "launch.sustained", "launch.switch"),
        *("launch.gap_deep", "launch.gap_busy", "launch.enqueue_argument", "compute.interrupted_onset"),
        *("sync.call_argument", "sync.wake_copy", "sync.wake_spread"),
        *("transfer.switch", "transfer.row", "transfer.rectangle", "transfer.pool_command"),
        *("compute.window", "op.store", "op.clamp", "latency.simple"),
        *(f"latency.{kind}" for kind in get_args(OpKind)),
        *(
            f"op.{kind}.float{bits}"
            for kind in ("mul", "convert", "const_pow", "const_mod")
            for bits in (32, 64)
        ),
    ),
    "groups/unit": ("compute.slots",),
    "1": (
        *("transfer.kernel_share", "compute.interrupted", "compute.softness"),
        *("memory.banded", "memory.settled"),
    ),
    "s/B": ("transfer.handover_alone",),
}
"""By their units."""
OLD_CURVES = (
    *("memory.settled", "memory.packed", "memory.run"),
    *("transfer.handover", "transfer.handover_alone", "transfer.cold_row"),
)
_SHORT_KERNEL_S = 5 * US
"""Terms that varied with a kernel's length are folded in at this one, where overheads matter most."""
_ARGUMENTS = 4
_NOTHING_S = 1e-15
_MERGED = {"op.add.float32": "op.mul.float32", "op.add.float64": "op.mul.float64", "op.load": "op.store"}
_STREAMS = ("memory.read", "memory.write", "memory.read_alone", "memory.write_alone")


def known_units(assumed: Costs) -> dict[str, str]:
    """Of each constant and each curve that a version 1 model may have."""
    units = {name: unit_of(name) for name in (*assumed.values, *CURVES) if "@" not in name}
    units |= {old: unit_of(new) for old, new in RENAMED.items()}
    return units | {name: unit for unit, names in DROPPED.items() for name in names}


def new_name(old: str) -> str:
    term, at, size = old.partition("@")
    return RENAMED.get(term, term) + at + size


def migrated(old: Mapping[str, float], assumed: Costs) -> dict[str, tuple[str, float]]:
    """By its new name, each value that has a successor on this kind of device, with the old one's name."""

    def of(name: str, otherwise: float = 0) -> float:
        return old.get(name, otherwise)

    brief = of("launch.brief") / (of("launch.brief") + _SHORT_KERNEL_S)
    added = {
        "launch.enqueue": _ARGUMENTS * of("launch.enqueue_argument")
        + brief * (of("launch.rouse") / 8 + 2 * of("launch.contention")),
        "launch.gap": (1 - brief) * of("launch.gap_busy") + brief * of("launch.sustained") / 2,
        "sync.call": _ARGUMENTS * of("sync.call_argument"),
        "sync.wake": of("sync.wake_copy") / 2,
        "memory.packed": of("op.pack"),
    }
    for name, other in _MERGED.items():
        added[name] = (of(other, of(name)) - of(name)) / 2
    # Latencies were spread over the whole device. Times that now add up overlapped by a fitted amount.
    units = assumed.compute_units * (1 if assumed.on_cpu else of("compute.slots", 4))
    factors = {
        "op.spin": units,
        "latency": units * (2 ** of("compute.softness", 1) - 1) if assumed.on_cpu else 1,
    }
    values = {}
    for name, value in old.items():
        term, group = name.partition("@")[0], name.partition(".")[0]
        if new_name(term) in (assumed.knots if "@" in name else assumed.values):
            value = value * factors.get(term, factors.get(group, 1)) + added.get(term, 0)
            if group in ("op", "latency") or term in _STREAMS:
                value *= 1 + of("compute.interrupted") / 2
            values[new_name(name)] = name, SCALAR_LANES * value if name == "compute.scalar" else value
    if not assumed.on_cpu:
        values |= _of_a_gpu(old, assumed)
    if "compute.scalar_penalty" in values:
        for new, like in (("op.scalar", "op.add.float32"), ("op.scalar_div", "op.div.float32")):
            if like in values:
                values[new] = like, values[like][1] * values["compute.scalar_penalty"][1]
    if "op.load" in values and assumed.on_cpu:
        # What these stand for is in the other costs already.
        values |= {
            f"loop.{event}": ("op.load", _NOTHING_S)
            for event in ("divided_row", "row_again", "crowded_access")
        }
    return values


def _of_a_gpu(old: Mapping[str, float], assumed: Costs) -> dict[str, tuple[str, float]]:
    """A unit streams as one group alone did, and at least its share of what the whole device did."""
    alone = [name for name in old if name.startswith("memory.read_alone@")]
    shares = [assumed.compute_units * own / 2 for name, own in old.items() if name.startswith("memory.read@")]
    if not alone:
        return {}
    best = min(alone, key=old.__getitem__)
    return {"memory.unit": (best, min([old[best], *shares]))}
