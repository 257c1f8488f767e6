"""What it costs to create a buffer, to touch it for the first time, and to release it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from microbench.device import DeviceInfo, group_items
from microbench.job import Axes
from microbench.plan import Allocate, Bind, Buffer, Command, Free, Plan, Wait
from microbench.probes.kernels import touch

# A C library takes small blocks from its heap, and those of 128 KiB or more from the system.
SIZES = (4 << 10, 124 << 10, 128 << 10, 512 << 10, 2 << 20, 12 << 20)


def cycle(nbytes: int, count: int, groups: int, items: int, free: int) -> Plan:
    """`count` buffers are created, written by `groups` work-groups (0: not at all), and perhaps freed."""
    buffers = [Buffer(f"fresh {number}", nbytes) for number in range(count)]
    commands: list[Command] = [*map(Allocate, buffers)]
    if groups:
        commands += [Bind(), *(touch(buffer, groups, items) for buffer in buffers), Wait()]
    return Plan((*commands, *map(Free, buffers * free)))


PLANS: dict[str, Callable[..., Plan]] = {"allocation.cycle": cycle}


def points(device: DeviceInfo) -> Iterator[tuple[str, Axes]]:
    many = 4 * device.compute_units
    for nbytes in SIZES:
        size = {
            "nbytes": nbytes,
            "count": 4 if nbytes < 1 << 20 else 2 if nbytes < SIZES[-1] else 1,
            "items": group_items(device),
        }
        for groups, free in ((0, 1), (1, 0), (1, 1), (many, 0), (many, 1)):
            yield "allocation.cycle", {**size, "groups": groups, "free": free}
    for count, free in ((16, 1), (16, 0)):
        yield "allocation.cycle", {"nbytes": SIZES[0], "count": count, "items": 1, "groups": 0, "free": free}
