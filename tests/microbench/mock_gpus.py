"""GPUs from a phone's to the largest, with a harsh estimate of a launch's time that the product lacks."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from microbench.job import Device
from microbench.plan import Launch
from microbench.probes.pace import Pace, coarse
from perfmodel.calibration.probes import ALL_FAMILIES, probe_jobs
from tests.microbench.scripted_device import INFO

GIB = 1 << 30
CHEAP = {"add", "mul", "select", "simple", "clamp", "product", "spin"}
DEAR = {
    "pow": 200,
    "mod": 120,
    "const_pow": 200,
    "const_mod": 120,
    "atomic": 200,
}
DEAR |= dict.fromkeys(("load", "store", "round", "convert"), 4)


@dataclass(frozen=True)
class Card:
    """`cores` is how many groups really run side by side, whatever the driver says its `units` are."""

    name: str
    units: int
    cores: int
    flops: float
    bandwidth: float
    launch_s: float
    latency_s: float
    memory_bytes: int
    float64_slowdown: int
    unified: bool = False

    @property
    def info(self):
        return replace(
            INFO,
            name=self.name,
            compute_units=self.units,
            memory_bytes=self.memory_bytes,
            max_buffer_bytes=self.memory_bytes // 4,
            cache_bytes=16 << 10,
            unified_memory=self.unified,
            images=True,
        )

    @property
    def pace(self):
        single_s = 2 / self.flops
        figures = (
            self.launch_s,
            400 * single_s,
            1 / self.bandwidth,
            single_s,
            single_s * self.float64_slowdown,
        )
        return Pace(*map(coarse, (*figures, 4 * 256 * self.cores * single_s, self.latency_s)))

    def _instructions(self, kind, dtype):
        double = dtype == "float64" and kind not in ("load", "store")
        return (1 if kind in CHEAP else DEAR.get(kind, 30)) * (self.float64_slowdown if double else 1)

    def issue_s(self, work):
        """Groups run in waves of one to a core, in whole warps of 32."""
        instructions = sum(count * self._instructions(kind, dtype) for kind, dtype, count in work.ops)
        spins = sum(count for kind, _, count in work.chain if kind == "spin")
        each = instructions / work.groups + work.group_items * (4 * spins + 16 * work.barriers) + 400
        waves = math.ceil(work.groups / self.cores)
        return waves * each * max(1, 32 / work.group_items) * self.cores * 2 / self.flops

    def kernel_s(self, work):
        """Each load is waited for, and only the first wave's waits are not hidden."""
        loads = sum(count for kind, _, count in work.ops if kind == "load") / work.groups / work.group_items
        lines = sum(own.rows * own.row_bytes * own.passes / own.density for own in work.accesses)
        return self.issue_s(work) + lines / self.bandwidth + loads * self.latency_s

    def kernels_s(self, plan):
        return [(self.kernel_s(step.work), n) for step, n in plan.steps() if isinstance(step, Launch)]

    def longest_s(self, plan):
        return max((seconds for seconds, _ in self.kernels_s(plan)), default=0)

    def call_s(self, plan):
        return self.launch_s + sum(n * max(self.launch_s, seconds) for seconds, n in self.kernels_s(plan))


MALI = Card("phone", 4, 4, 20e9, 5e9, 200e-6, 1e-6, 2 * GIB, 64, unified=True)
ARC = Card("many units", 512, 32, 17e12, 500e9, 20e-6, 0.6e-6, 16 * GIB, 64)
H100 = Card("largest", 132, 132, 60e12, 3e12, 5e-6, 0.4e-6, 80 * GIB, 2)


@cache
def jobs_of(card):
    return probe_jobs(card.info, families=ALL_FAMILIES, pace=card.pace)


class _Session:
    compile_s = 0.0

    def __init__(self, card, log, slowdown, plan=None):
        self._card, self._log, self._slowdown, self._plan = card, log, slowdown, plan

    def build(self, kernels):
        """Nothing is compiled."""

    def prepare(self, plan, data, *, share):
        with self._log.open("a") as stream:
            print(self._card.longest_s(plan), file=stream)
        return _Session(self._card, self._log, self._slowdown, plan)

    def call(self):
        return self._slowdown * self._card.call_s(self._plan)

    def close(self):
        """Nothing is held."""


def mock_device(card, folder, slowdown=1.0):
    """It writes the longest launch of each Plan to `launches.log` in `folder`."""
    info = replace(card.info, name=f"{card.name} {Path(folder).name}")
    return Device(info, partial(_Session, card, Path(folder, "launches.log"), slowdown))
