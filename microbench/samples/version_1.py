"""Version 1 of the samples kept one launch's work for a kernel probe. This gives the probe's features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast, get_args

from microbench.base.errors import InputError
from microbench.features import (
    CopyFeatures,
    Features,
    HostFeatures,
    LaunchFeatures,
    LoopFeatures,
    Queueing,
    Traffic,
    WaitFeatures,
)
from microbench.job import Axes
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


def features_from(old: OldWork, axes: Axes, group_items: int) -> tuple[Features, ...]:
    """The launch `count` times, or with an axis `nbytes`, between a copy up and a copy down."""

    def axis(key: str) -> int:
        if not isinstance(value := axes.get(key), int):
            raise InputError(f"the probe needs a whole number for its axis {key!r}.")
        return value

    traffic = tuple(
        Traffic(bool(t.written_bytes), t.written_bytes or t.read_bytes, t.working_set_bytes, t.runs)
        for t in old.traffic
    )
    count, work = axis("count"), _work(old, traffic, group_items)
    launch = LaunchFeatures("probe", work, traffic, axis("buffers"), axis("scalars"), turns=count)
    body: tuple[Features, ...] = (LoopFeatures(count, (launch,)),)
    if "nbytes" in axes:
        nbytes, groups = axis("nbytes"), old.groups
        up = CopyFeatures(
            "to_device", nbytes, False, 1, False, axis("up_host_set"), axis("up_buffer_set"), groups
        )
        down = CopyFeatures(
            "to_host",
            nbytes,
            False,
            1,
            False,
            axis("down_buffer_set"),
            axis("down_host_set"),
            groups,
            Queueing(switches=True),
        )
        body = up, *body, down
    return (
        HostFeatures("start"),
        HostFeatures("wake"),
        *body,
        WaitFeatures(
            last="copy" if "nbytes" in axes else "spread" * (old.groups > 1),
            arguments=launch.buffers + launch.scalars,
        ),
    )


def _work(old: OldWork, traffic: tuple[Traffic, ...], group_items: int) -> Work:
    counts = dict(old.ops)
    scalar = counts.pop("scalar", 0)
    detail = tuple((event, counts.pop(name)) for name, event in LOOP_EVENTS.items() if name in counts)
    chain = {name: counts.pop(name) for name in list(counts) if name.startswith("chain.")}
    singly = scalar / SCALAR_LANES / (sum(counts.values()) or 1)
    return Work(
        old.groups,
        group_items,
        _typed(counts, max(singly, 1 - singly * (SCALAR_LANES - 1))),
        _typed(counts, singly),
        _typed(chain, 1 / max(1, old.groups * group_items)),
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
