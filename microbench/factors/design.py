"""The design of the factor experiment: which batches of launches are timed, and with which kernels.

Its jobs use more of OpenCL than a Plan can say, so each has a routine. A launch's cost moves between states
in spells of seconds. So a job with the axis `paired` times its subject and a baseline in turn, and its
samples are their ratio, not seconds.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from microbench.device import DeviceInfo
from microbench.job import Axes, Job, PreparedPlan
from microbench.plan import Argument, Buffer, Kernel, Launch, Plan, Scalar

HOST_CALLERS = ("python", "thread")
"""Calls that measure the host itself: of an empty Python function, and one that wakes another thread."""
CALLERS = ("pyopencl", "ctypes", "refused", *HOST_CALLERS)
"""Who makes the enqueue call. One that the loader refuses at once costs what ctypes itself does."""
SPANS = ("queued_to_start", "queued_to_submit", "submit_to_start", "execution", "wake_up")
COLD_VISITS = {"build": 3, "first_launch": 4}
COLD_STEPS = tuple(COLD_VISITS)
NO_TIME_S = 1e-9
"""Stands for a difference of zero or less, since a sample must be positive."""
DEEP_QUEUE = 2048
"""Twice the depth at which some drivers hold the host back."""
BUDGET_S = 30.0
_PROCESS_S = 2.5
_WEIGHT = 5
"""A fit pools its probes, whereas a factor has only its own visits."""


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
    count: int = 128
    wait_every: int = 128

    def kernels(self) -> tuple[Kernel, ...]:
        twins = ("a", "b")[: 1 + self.switching]
        return tuple(
            kernel(f"factor_{self.buffers}_{self.scalars}_{self.local_memory}_{twin}", self) for twin in twins
        )

    def plan(self) -> Plan:
        """One launch of each kernel, which is enough to have it compiled ahead."""
        buffers = [Buffer(f"small {number}", 64) for number in range(self.buffers)]
        args: tuple[Argument, ...] = (*buffers, *[Scalar("int32", 0)] * self.scalars)
        sizes = (self.groups * self.group_size,), (self.group_size,)
        return Plan(tuple(Launch(one, args, *sizes) for one in self.kernels()))


PLAIN = Batch()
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
"""The factors that older samples hold in the 32 batches of "factors.crossed", and not in pairs."""
CONTRASTS = (*CROSSED, "wait_interval", "queue_depth", "out_of_order")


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


def contrasts(device: DeviceInfo) -> dict[str, Batch]:
    """For each factor, the batch that differs from PLAIN in that alone."""
    levels = dict.fromkeys((*CROSSED, "out_of_order"), 1) | {
        "buffers": 8,
        "scalars": 8,
        "groups": 64,
        "group_size": min(64, device.safe_group_size),
        "local_memory": min(16 << 10, device.local_memory_bytes // 2),
    }
    return {name: replace(PLAIN, **{name: level}) for name, level in levels.items()} | {
        "wait_interval": replace(PLAIN, count=16, wait_every=1),
        "queue_depth": replace(PLAIN, count=DEEP_QUEUE, wait_every=DEEP_QUEUE),
    }


def _points(device: DeviceInfo) -> Iterator[tuple[str, Axes, Batch]]:
    yield "plain", asdict(PLAIN), PLAIN
    yield from ((name, asdict(batch) | {"paired": 1}, batch) for name, batch in contrasts(device).items())
    yield from (("cold", {"step": step}, PLAIN) for step in COLD_STEPS)
    yield from (("call", {"caller": caller}, PLAIN) for caller in ("pyopencl", *HOST_CALLERS))
    yield "call", {"caller": "ctypes", "paired": 1}, PLAIN
    yield from (("span", {"span": span}, PLAIN) for span in SPANS)
    yield "stamps", {}, PLAIN


def processes_for(budget_s: float) -> int:
    """Each process gives one estimate of every effect, so more of them beat longer ones."""
    return int(max(6, min(40, budget_s / _PROCESS_S)))


def factor_jobs(device: DeviceInfo) -> list[Job]:
    """None is `warm`: a routine warms itself, in less time than the worker's untimed calls would take."""
    return [
        Job(
            f"factors.{kind}",
            batch.plan(),
            axes,
            routine=partial(_prepare, kind, axes, batch),
            warming_s=0,
            weight=_WEIGHT,
            most_visits=COLD_VISITS[str(axes["step"])] if kind == "cold" else None,
        )
        for kind, axes, batch in _points(device)
    ]


def _prepare(kind: str, axes: Axes, batch: Batch, session: Any) -> PreparedPlan:
    from microbench.factors import host, routines  # the routines load the driver, so only a worker may

    match kind, axes.get("caller"):
        case "plain", _:
            return routines.Batches(session)
        case "cold", _:
            return routines.ColdKernels(session, str(axes["step"]))
        case "call", "python":
            return host.PythonCalls()
        case "call", "thread":
            return host.WakeUps()
        case "call", "ctypes":
            return routines.DriverShare(session)
        case "call", _:
            return routines.EnqueueCalls(session)
        case "span", _:
            return routines.StampedLaunch(session, str(axes["span"]))
        case "stamps", _:
            return routines.StampedLaunch(session)
    return routines.Contrast(session, batch)
