"""The design of the factor experiment: which batches of launches are timed, and with which kernels.

Its jobs use more of OpenCL than a Plan can say, so each has a routine.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import combinations, product
from math import prod
from typing import Any

from microbench.device import DeviceInfo
from microbench.job import Axes, Job, PreparedPlan
from microbench.plan import Kernel, Launch, Plan

CALLERS = ("pyopencl", "ctypes", "refused")
"""Who makes the enqueue call. One that the loader refuses at once costs what ctypes itself does."""
SPANS = ("queued_to_start", "queued_to_submit", "submit_to_start", "execution", "wake_up")
COLD_STEPS = ("build", "first_launch")
_BASIC_FACTORS = 5
CROSSED_BATCHES = 1 << _BASIC_FACTORS
BUDGET_S = 30.0
_PROCESS_S = 2.5


@dataclass(frozen=True, slots=True)
class Batch:
    """`count` launches of a kernel that does nothing. The fields are a probe's axes, so flags are 0 or 1."""

    buffers: int = 1
    scalars: int = 1
    set_arguments: int = 0
    groups: int = 1
    group_size: int = 1
    local_memory: int = 4
    switching: int = 0
    wait_list: int = 0
    profiling: int = 0
    flush: int = 0
    out_of_order: int = 0
    count: int = 256
    wait_every: int = 256

    def kernels(self) -> tuple[Kernel, ...]:
        twins = ("a", "b")[: 1 + self.switching]
        return tuple(
            kernel(f"factor_{self.buffers}_{self.scalars}_{self.local_memory}_{twin}", self) for twin in twins
        )


PLAIN = Batch()
CONTRASTS = {
    "wait_interval": replace(PLAIN, count=64, wait_every=1),
    "queue_depth": replace(PLAIN, count=8192, wait_every=8192),
    "out_of_order": replace(PLAIN, out_of_order=1),
}
"""Each is compared with PLAIN alone. The first two exclude each other, and a device may lack the third."""
CROSSED = (
    "buffers",
    "scalars",
    "set_arguments",
    "groups",
    "group_size",
    "local_memory",
    "switching",
    "wait_list",
    "profiling",
    "flush",
)


def kernel(name: str, batch: Batch = PLAIN) -> Kernel:
    """It returns at once if its scalars are 0, but uses every argument, so that no compiler can drop one."""
    buffers, scalars = [f"b{n}" for n in range(batch.buffers)], [f"s{n}" for n in range(batch.scalars)]
    parameters = [*(f"__global float *{b}" for b in buffers), *(f"int {s}" for s in scalars)]
    source = f"""__kernel void {name}({", ".join(parameters)}) {{
    __local volatile float scratch[{batch.local_memory // 4}];
    if (!s0) return;
    float value = {" + ".join(scalars)};
    for (int spin = 0; spin < s0; spin++) value = value * 0.5f + 1.0f;
    scratch[s0 % {batch.local_memory // 4}] = value;
    {" = ".join(f"{b}[0]" for b in buffers)} = scratch[0];
}}
"""
    return Kernel(name, source)


def factorial(highs: Mapping[str, int]) -> Iterator[Batch]:
    """32 batches, each factor at PLAIN's level or at its high one: a fraction of resolution IV.

    Five factors take every combination, and each other one follows the product of three of those. So no
    factor's effect is mixed with another's, nor with the interaction of any two.
    """
    for basic in product((-1, 1), repeat=_BASIC_FACTORS):
        signs = (*basic, *map(prod, combinations(basic, 3)))
        yield replace(
            PLAIN, **{name: highs[name] for name, sign in zip(highs, signs, strict=False) if sign > 0}
        )


def points(device: DeviceInfo) -> Iterator[tuple[str, Axes]]:
    highs = dict.fromkeys(CROSSED, 1) | {
        "buffers": 8,
        "scalars": 8,
        "groups": 64,
        "group_size": min(64, device.max_group_size),
        "local_memory": min(16 << 10, device.local_memory_bytes // 2),
    }
    yield from (("factors.crossed", asdict(batch)) for batch in factorial(highs))
    yield "factors.plain", asdict(PLAIN)
    yield from ((f"factors.{name}", asdict(batch)) for name, batch in CONTRASTS.items())
    yield from (("factors.cold", {"step": step}) for step in COLD_STEPS)
    yield from (("factors.call", {"caller": caller}) for caller in CALLERS)
    yield from (("factors.span", {"span": span}) for span in SPANS)
    yield "factors.stamps", {}


def processes_for(budget_s: float) -> int:
    """Each process gives one estimate of every effect, so more of them beat longer ones."""
    return int(max(6, min(40, budget_s / _PROCESS_S)))


def factor_jobs(device: DeviceInfo) -> list[Job]:
    jobs = []
    for name, axes in points(device):
        batch = Batch(**{axis: int(level) for axis, level in axes.items()}) if "count" in axes else PLAIN
        plan = Plan(tuple(map(Launch, batch.kernels())))
        jobs.append(Job(name, plan, axes, routine=partial(_prepare, name, axes, batch)))
    return jobs


def _prepare(name: str, axes: Axes, batch: Batch, session: Any) -> PreparedPlan:
    from microbench.factors import routines  # it loads the driver, so only a worker may

    match name:
        case "factors.cold":
            return routines.ColdKernels(session, str(axes["step"]))
        case "factors.call":
            return routines.EnqueueCalls(session, str(axes["caller"]))
        case "factors.span":
            return routines.StampedLaunch(session, str(axes["span"]))
        case "factors.stamps":
            return routines.StampedLaunch(session)
    return routines.Batches(session, batch)
