"""The figures by which people know a device. Every command that prints one takes it from here.

Single coefficients trade off against one another from fit to fit. The time of a whole small job does not.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from math import ceil, exp, log
from typing import NamedTuple

from microbench.features import (
    CopyFeatures,
    Features,
    LaunchFeatures,
    LoopFeatures,
    Traffic,
    WaitFeatures,
)
from microbench.plan import Direction
from microbench.work import OpCount, Work
from perfmodel.model.costs import Costs
from perfmodel.model.prices import price
from perfmodel.model.prices.copy import COPY_LABELS, copy_time
from perfmodel.model.prices.launch import kernel_time
from perfmodel.model.terms import MIB
from perfmodel.simulate.simulator import simulate

LARGE_BYTES = 64 * MIB
"""The size at which bandwidths are quoted."""
BATCH = 512
_STEPS = 1 << 21
EMPTY = LaunchFeatures("empty", Work(), (), buffers=2, scalars=1)


def each_s(costs: Costs, command: Features, *, wait: bool = False) -> float:
    """What one more command adds, late in a batch, where the wait at its end no longer hides any of it."""
    body = (command, WaitFeatures()) if wait else (command,)
    short_s, long_s = (
        simulate(price([LoopFeatures(count, body)], costs), costs.queue_depth, breakdown=False).seconds
        for count in (BATCH, 2 * BATCH)
    )
    return (long_s - short_s) / BATCH


def filling(costs: Costs, ops: tuple[OpCount, ...] = (), traffic: tuple[Traffic, ...] = ()) -> LaunchFeatures:
    """A kernel with enough work-groups for the whole device."""
    groups = costs.compute_units * max(4, ceil(costs.values.get("compute.resident_groups", 1)))
    return replace(EMPTY, work=Work(groups, ops=ops), traffic=traffic)


def stream(costs: Costs, nbytes: float) -> LaunchFeatures:
    """A kernel that reads half of `nbytes` and writes the other half."""
    return filling(costs, traffic=tuple(Traffic(writes, nbytes / 2, nbytes) for writes in (False, True)))


def launch_s(costs: Costs) -> float:
    return each_s(costs, EMPTY)


def wait_s(costs: Costs) -> float:
    """At least the wake-up, which a long gap between launches would hide."""
    return max(costs["sync.wake"], each_s(costs, EMPTY, wait=True) - launch_s(costs))


def copied_byte_s(costs: Costs, ways: tuple[Direction, ...] = tuple(COPY_LABELS)) -> float:
    return sum(copy_time(CopyFeatures(way, LARGE_BYTES), costs) for way in ways) / (len(ways) * LARGE_BYTES)


def streamed_byte_s(costs: Costs, nbytes: int = LARGE_BYTES) -> float:
    return kernel_time(stream(costs, nbytes), costs).seconds / nbytes


def flop_s(costs: Costs) -> float:
    ops = OpCount("add", "float32", 0.5), OpCount("mul", "float32", 0.5)
    return kernel_time(filling(costs, ops), costs).seconds


def least(enough: Callable[[float], bool], low: float, high: float) -> float:
    """The least amount that is enough, to about five figures."""

    def amount(step: int) -> float:
        return low * exp(log(high / low) * step / _STEPS)

    return amount(bisect_left(range(_STEPS), True, key=lambda step: enough(amount(step))))


class Spec(NamedTuple):
    """`time_s` reads a cost, or a rate's reciprocal."""

    unit: str
    meaning: str
    time_s: Callable[[Costs], float]

    def flipped(self, value: float) -> float:
        """From the spec's own unit to seconds, or back."""
        return value if self.unit == "s" else 1 / value

    def of(self, costs: Costs) -> float:
        return self.flipped(self.time_s(costs))


SPECS = {
    "launch_cost": Spec("s", "an empty launch in a batch", launch_s),
    "wait_cost": Spec("s", "a wait, and restarting the device", wait_s),
    "transfer_bandwidth": Spec("B/s", "copies of 64 MiB, pageable", copied_byte_s),
    "memory_bandwidth": Spec("B/s", "a kernel that streams 64 MiB", streamed_byte_s),
    "compute_rate": Spec("flop/s", "float32 additions and multiplications", flop_s),
}
