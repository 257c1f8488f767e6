"""What it costs the host to wait for the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from microbench.device import DeviceInfo, group_items
from microbench.job import Axes
from microbench.plan import Buffer, Copy, Flush, HostArray, Plan, Repeat, Wait
from microbench.probes.kernels import spin
from microbench.probes.launch import busy_shapes, turn_shapes, turns

COUNTS = (1, 4, 16, 256)


def round_trips(count: int, every: int = 1, **shape: int) -> Plan:
    """`count` times, a wait after `every` launches."""
    return Plan((Repeat(count, (Repeat(every, (spin(**shape),)), Wait())),))


def reads(count: int, every: int = 1, **shape: int) -> Plan:
    """The wait is a blocking read of one number, as in a convergence test."""
    read = Copy("to_host", Buffer("small 0", 64), HostArray("number", 4), 4, blocking=True)
    return Plan((Repeat(count, (Repeat(every, (spin(**shape),)), read)),))


def idle(count: int) -> Plan:
    """Waits that find nothing to wait for."""
    return Plan((Repeat(count, (Wait(),)),))


def flushes(count: int) -> Plan:
    return Plan((Repeat(count, (Flush(),)),))


PLANS: dict[str, Callable[..., Plan]] = {
    "sync.launch": round_trips,
    "sync.sentinel": round_trips,
    "sync.turns": turns,
    "sync.read": reads,
    "sync.idle": idle,
    "sync.flush": flushes,
}


def points(device: DeviceInfo, counts: Sequence[int] = COUNTS) -> Iterator[tuple[str, Axes]]:
    items = group_items(device)
    for count in counts:
        yield "sync.launch", {"count": count, "items": items}
    for shape in busy_shapes(device):
        yield "sync.launch", {**shape, "count": int(shape["count"]) // 3 + 1}
    for spins in (0, 2_000, 16_000):
        for every in (1, 4, 12):
            for name in ("sync.launch", "sync.read"):
                yield name, {"count": 24 // every, "every": every, "spins": spins, "items": items}
    for shape in turn_shapes(device):
        for count, every in ((6, 0), (12, 1), (6, 4)):
            yield "sync.turns", {"count": count, "every": every, **shape}
    for count in (1, 256):
        yield "sync.idle", {"count": count}
    yield "sync.flush", {"count": 256}
