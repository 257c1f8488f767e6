"""What the device did: its kernels by name, and its transfers by direction."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np

from perfmodel.timeline.analysis.arrays import Mask, coded, durations_by, rows_of
from perfmodel.timeline.analysis.columns import Calls, Commands, runs_kernels

NUMBERED_FUSION = re.compile(r"(?<=fusion)(?:[._](?:\d+|clone))+$")

FUSION_NUMBERS = (
    "XLA's number after a fusion's name only keeps names unique, in order of creation. It is no count, size "
    "or rank, and it changes with the program. Fusions that differ only in it may be quite different code."
)


@dataclass(frozen=True, slots=True)
class KernelUse:
    """`members` counts the names that were grouped under this one."""

    name: str
    launches: int
    seconds: float
    median: float
    minimum: float
    maximum: float
    members: int


@dataclass(frozen=True, slots=True)
class TransferUse:
    """`seconds` is the device's own, and `bandwidth` is from that alone, over the copies of known size.

    `blocking` counts the calls that waited, and `waiting` is their time beyond their own copy's.
    """

    count: int
    bytes: int | None
    seconds: float
    bandwidth: float | None
    blocking: int
    waiting: float


def without_fusion_numbers(commands: Commands) -> Commands:
    names, places = coded(NUMBERED_FUSION.sub("", name) for name in commands.names)
    return replace(commands, names=names, name=places[commands.name])


def kernel_uses(commands: Commands, ungrouped: Commands, most: int | None) -> tuple[list[KernelUse], int]:
    """The `most` kernels that took longest, and the number of the others."""
    launches = commands.are("launch")
    name, seconds = commands.name[launches], commands.seconds[launches]
    members = np.bincount(name[np.unique(ungrouped.name[launches], return_index=True)[1]])
    each = durations_by(name, seconds)
    kept = np.argsort(-each.total, kind="stable")[:most]
    rows = rows_of(*(column[kept] for column in (*each, members[each.key])))
    return [KernelUse(commands.names[number], *cells) for number, *cells in rows], len(each.key) - len(kept)


def transfer_uses(calls: Calls, commands: Commands) -> dict[str, TransferUse]:
    """By direction. Maps and other commands stand apart, as they may move nothing."""
    chosen: dict[str, Mask] = {
        direction or "copy": commands.are("copy") & (commands.direction == number)
        for number, direction in enumerate(commands.directions)
    }
    chosen |= {"map": commands.are("map"), "other": commands.are("other") & ~runs_kernels(calls, commands)}
    found = {
        name: _transfer_use(calls, commands, these, moves=name not in ("map", "other"))
        for name, these in chosen.items()
        if these.any()
    }
    return dict(sorted(found.items(), key=lambda pair: -pair[1].seconds))


def _transfer_use(calls: Calls, commands: Commands, these: Mask, *, moves: bool) -> TransferUse:
    seconds, sized = commands.seconds, these & ~np.isnan(commands.size)
    nbytes, sized_s = int(commands.size[sized].sum()), float(seconds[sized].sum())
    blocked = these & commands.of_call(calls.blocking, False)
    callers, caller = np.unique(commands.call[blocked], return_inverse=True)
    copying_s = np.bincount(caller, seconds[blocked], len(callers))
    return TransferUse(
        count=int(these.sum()),
        bytes=nbytes if sized.any() else None,
        seconds=float(seconds[these].sum()),
        bandwidth=nbytes / sized_s if moves and sized_s else None,
        blocking=len(callers),
        waiting=float(np.maximum(0, calls.seconds[callers] - copying_s).sum()),
    )
