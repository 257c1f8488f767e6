"""Version 1 of the samples kept one launch's work for a kernel probe. This gives the probe's features."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast, get_args

from microbench.base.errors import InputError
from microbench.device import DeviceInfo, group_items
from microbench.features import (
    CopyFeatures,
    Features,
    HostFeatures,
    LaunchFeatures,
    LoopFeatures,
    Traffic,
    WaitFeatures,
)
from microbench.job import Axes
from microbench.plan import Direction
from microbench.work import Access, LoopEvent, OpCount, OpKind, OpType, Work

LOOP_EVENTS: dict[str, LoopEvent] = {
    "row": "row_start",
    "step": "vector_step",
    "edge": "scalar_step",
    "fold": "fold_lanes",
    "split": "shared_row",
    "band": "band_step",
    "slot": "running_result",
    "pack_left": "pack_left",
    "pack": "pack_right",
    "pack_edge": "pack_edge",
    "panel": "product_panel",
}
SCALAR_LANES = 8
"""A CPU's scalar operation counted as this many, and "scalar" said how many of the counted ones were such."""


@dataclass(frozen=True, slots=True)
class OldTraffic:
    read_bytes: float
    written_bytes: float
    working_set_bytes: float
    runs: float = 1


@dataclass(frozen=True, slots=True)
class OldWork:
    groups: int = 1
    ops: tuple[tuple[str, float], ...] = ()
    traffic: tuple[OldTraffic, ...] = ()


def migrate(axes: Axes, old: OldWork, device: DeviceInfo) -> tuple[Axes, tuple[Features, ...]]:
    """The launch `count` times, or with an axis `nbytes`, between a copy up and a copy down.

    The second kind kept its copies' features among its axes, and loses those.
    """

    def axis(key: str) -> int:
        if not isinstance(value := axes.get(key), int):
            raise InputError(f"the probe needs a whole number for its axis {key!r}.")
        return value

    def copy(direction: Direction, source: str, target: str) -> CopyFeatures:
        plain = CopyFeatures(direction, axis("nbytes"), kernel_groups=old.groups)
        return replace(plain, source_set_bytes=axis(f"{source}_set"), target_set_bytes=axis(f"{target}_set"))

    traffic = tuple(
        Traffic(bool(t.written_bytes), t.written_bytes or t.read_bytes, t.working_set_bytes, t.runs)
        for t in old.traffic
    )
    count, work = axis("count"), _work(old, traffic, group_items(device))
    launch = LaunchFeatures("probe", work, traffic, axis("buffers"), axis("scalars"))
    body: tuple[Features, ...] = (LoopFeatures(count, (launch,)),)
    if "nbytes" in axes:
        body = copy("to_device", "up_host", "up_buffer"), *body, copy("to_host", "down_buffer", "down_host")
        axes = {key: value for key, value in axes.items() if key in ("kernel", "nbytes")}
    return axes, (HostFeatures("start"), HostFeatures("wake"), *body, WaitFeatures())


def _work(old: OldWork, traffic: tuple[Traffic, ...], items: int) -> Work:
    counts = dict(old.ops)
    scalar = counts.pop("scalar", 0)
    detail = tuple((event, counts.pop(name)) for name, event in LOOP_EVENTS.items() if name in counts)
    chain = {name: counts.pop(name) for name in list(counts) if name.startswith("chain.")}
    singly = scalar / SCALAR_LANES / (sum(counts.values()) or 1)
    return Work(
        old.groups,
        items,
        _typed(counts, max(singly, 1 - singly * (SCALAR_LANES - 1))),
        _typed(counts, singly),
        _typed(chain, 1 / max(1, old.groups * items)),
        accesses=tuple(Access(n, part.writes, round(part.nbytes)) for n, part in enumerate(traffic)),
        detail=detail,
    )


def _typed(counts: dict[str, float], scale: float) -> tuple[OpCount, ...]:
    typed = []
    for name, count in counts.items():
        kind, _, dtype = name.removeprefix("chain.").partition(".")
        if kind not in get_args(OpKind) or (dtype or "float32") not in get_args(OpType):
            raise InputError(f"the probe's work has an operation {name[:60]!r}, which there is not.")
        typed.append(OpCount(cast(OpKind, kind), cast(OpType, dtype or "float32"), count * scale))
    return tuple(op for op in typed if op.count)
