"""What launches cost back to back, on the host and on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from microbench.device import DeviceInfo, group_items
from microbench.job import Axes
from microbench.plan import Affine, Kernel, Plan, Repeat, Scalar, Wait
from microbench.probes.kernels import SPIN_S, repeats, spin

COUNTS = (1, 2, 4, 16, 64, 128, 1024, 12_000)
SPINS = (500, 2_000, 6_000, 16_000, 50_000, 200_000)
DEEP_QUEUE: Axes = {"count": 4096, "spins": 10_000}
"""Launches that take the device much longer than the host, so that the queue fills."""
_MOST_QUEUED = 100_000


def burst(count: int, **shape: int) -> Plan:
    """The slope over `count` is the steady cost of a launch."""
    bursts, rest = divmod(count, _MOST_QUEUED)
    full = Repeat(bursts, (Repeat(_MOST_QUEUED, (spin(**shape),)), Wait()))
    return Plan((*[full] * bool(bursts), Repeat(rest, (spin(**shape),)), Wait()))


def enqueue(count: int, **shape: int) -> Plan:
    """The clock stops before the device is done, so this times the host alone, and any back-pressure."""
    return Plan((Repeat(count, (spin(**shape),)),))


def arguments(count: int, **shape: int) -> Plan:
    """The host's time again, with every argument set before each launch."""
    plain = spin(**shape)
    name = f"{plain.kernel.name}_set"
    source = plain.kernel.source.replace(plain.kernel.name, name).replace(") {", ", int changing) {", 1)
    changing = replace(
        plain, kernel=Kernel(name, source), args=(*plain.args, Scalar("int32", Affine(0, (1,))))
    )
    return Plan((Repeat(count, (changing,)),))


def turns(count: int, every: int, kernels: int, **shape: int) -> Plan:
    """Kernels take turns on a moving tile, with a wait after `every` turns or (0) after each launch."""
    offset = (Affine(1), Affine(0, (every, 1)), Affine())
    launches = [replace(spin(twin=twin, **shape), offset=offset) for twin in range(kernels)]
    if not every:
        return Plan((Repeat(count, (Repeat(1, tuple(step for one in launches for step in (one, Wait()))),)),))
    return Plan((Repeat(count, (Repeat(every, tuple(launches)), Wait())),))


PLANS: dict[str, Callable[..., Plan]] = {
    "launch.burst": burst,
    "launch.sentinel": burst,
    "launch.turns": turns,
    "launch.enqueue": enqueue,
    "launch.arguments": arguments,
}


def busy_shapes(device: DeviceInfo) -> Iterator[Axes]:
    """Kernels of growing length, on one compute unit and on all, each with a count that suits it."""
    for spins in SPINS:
        for groups in sorted({1, device.compute_units}):
            count = repeats(spins * SPIN_S + 1e-5, most=64) + 1
            yield {"count": count, "spins": spins, "groups": groups, "items": group_items(device)}


def turn_shapes(device: DeviceInfo) -> Iterator[Axes]:
    """Brief kernels with as many arguments as a pipeline's have."""
    for kernels, buffers, scalars, spins in ((1, 3, 2, 200), (2, 3, 2, 1000)):
        shape = {"kernels": kernels, "buffers": buffers, "scalars": scalars, "spins": spins}
        yield {**shape, "items": group_items(device)}


def _occupancies(device: DeviceInfo) -> Iterator[Axes]:
    """Many empty groups of several sizes, and from one to many small groups on each compute unit."""
    small, *_ = sizes = sorted({min(items, group_items(device)) for items in (32, 128, 256)})
    for items, groups in product(sizes, (1 << 13, 1 << 18)):
        yield {"count": 4, "groups": groups, "items": items}
    for each in (1, 4, 16, 64):
        yield {"count": 2, "spins": 16_000, "groups": each * device.compute_units, "items": small}


def points(device: DeviceInfo, counts: Sequence[int] = COUNTS) -> Iterator[tuple[str, Axes]]:
    items, units = group_items(device), device.compute_units
    for count in counts:
        yield "launch.burst", {"count": count, "items": items}
    for shape in busy_shapes(device):
        yield "launch.burst", shape
    for buffers, scalars in ((2, 1), (16, 1), (2, 3)):
        shape = {"items": items, "buffers": buffers, "scalars": scalars}
        yield "launch.burst", {"count": 256, **shape}
        yield "launch.burst", {"count": 128, "spins": 6_000, **shape}
        for name in ("launch.enqueue", "launch.arguments") if buffers == 2 else ():
            yield name, {"count": 64, "spins": 6_000, **shape}
    for shape in turn_shapes(device):
        for count, launches in ((1, 48), (1, 240), (1, 1020)):
            yield "launch.turns", {"count": count, "every": launches // int(shape["kernels"]), **shape}
    for groups in (4 * units, 16 * units):
        yield "launch.burst", {"count": 4, "spins": 16_000, "groups": groups, "items": items}
    if device.kind == "cpu":
        for groups in (256 * units, 4096 * units):
            yield "launch.burst", {"count": 8, "groups": groups, "items": items}
    else:
        yield from (("launch.burst", shape) for shape in _occupancies(device))
    for name in ("launch.burst", "launch.enqueue"):
        yield name, {**DEEP_QUEUE, "items": items}
