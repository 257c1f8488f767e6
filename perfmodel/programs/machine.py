"""The machine that a trace is replayed on: the trace's own or a model's, with any specs changed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from microbench.base.errors import InputError
from microbench.base.units import read_value
from perfmodel.model.what_if import SpecChange, WhatIfs, with_specs
from perfmodel.programs.constants import Constant, model_constants, values
from perfmodel.programs.script import Job, Script
from perfmodel.programs.simulation import Machine

if TYPE_CHECKING:
    from perfmodel.model.model import Model

KERNEL_SPECS = ("memory_bandwidth", "compute_rate")
_CROSSING = ("to_device", "to_host")
_TINY_BYTES = 4 << 10
_LARGE_BYTES = 256 << 10
_LEAST_S = 1e-9


@dataclass(frozen=True, slots=True)
class Setting:
    machine: Machine
    constants: tuple[Constant, ...]
    specs: tuple[SpecChange, ...] = ()


def model_setting(model: Model, script: Script, asked: WhatIfs) -> Setting:
    """Copies of a known size take the model's time. Kernels keep their own, since their work is unknown."""
    model, specs = with_specs(model, asked) if asked else (model, ())
    costs = model.table.fresh()
    constants = model_constants(costs, model.target.compute_units, script)
    gap_s, kernel_speed = values(constants).gap, _kernel_speed(specs)

    @lru_cache(maxsize=4096)
    def copy_s(direction: str, nbytes: int) -> float:
        """The model's curve includes the gap before a copy."""
        return max(0.0, costs.seconds(f"transfer.{direction}.pageable", max(nbytes, 1)) - gap_s)

    def job_s(job: Job) -> float:
        if job.kind == "copy" and job.direction in _CROSSING and job.size_bytes is not None:
            return copy_s(job.direction, job.size_bytes)
        return job.seconds / kernel_speed if _is_kernel(job) else job.seconds

    host_speed = next((spec.after for spec in specs if spec.spec == "host_speed"), 1.0)
    return Setting(Machine(values(constants), job_s, host_speed, model.queue_depth), constants, specs)


def own_setting(constants: tuple[Constant, ...], script: Script, asked: WhatIfs) -> Setting:
    """The host's speed is applied first, so that a launch or a wait cost holds on the faster host."""
    now, specs = values(constants), []

    def factor(name: str, unit: str, example: str, before: float, present: float | None = None) -> float:
        if name not in asked:
            return 1.0
        before = max(before, _LEAST_S)
        specs.append(
            SpecChange(name, unit, before, read_value(name, asked[name], unit, example, before), True)
        )
        return specs[-1].after / (before if present is None else max(present, _LEAST_S))

    speed = factor("host_speed", "x", "", 1.0)
    new = now._replace(enqueue=now.enqueue / speed, wake=now.wake / speed, wait_call=now.wait_call / speed)
    by = factor("launch_cost", "s", "2us", max(now.enqueue, now.gap), max(new.enqueue, new.gap))
    new = new._replace(enqueue=by * new.enqueue, gap=by * new.gap)
    latency_s = max(0.0, now.latency)
    by = factor("wait_cost", "s", "10us", latency_s + now.wake, latency_s + new.wake)
    new = new._replace(
        latency=min(0.0, now.latency) + by * latency_s, wake=by * new.wake, wait_call=by * new.wait_call
    )
    copies = [job for job in script.jobs() if _crosses(job)]
    fixed_s = min(
        (job.seconds for job in copies if (job.size_bytes or _LARGE_BYTES) <= _TINY_BYTES), default=0.0
    )
    rate = _copy_rate(copies)
    _check_factors(asked, (*KERNEL_SPECS, *["transfer_bandwidth"] * (rate is None)))
    copy_speed = factor("transfer_bandwidth", *(("B/s", "25GB/s", rate) if rate else ("x", "", 1.0)))
    for name in KERNEL_SPECS:
        factor(name, "x", "", 1.0)
    job_s = _scaled_durations(_kernel_speed(tuple(specs)), copy_speed, fixed_s)
    changed = tuple(replace(constant, seconds=getattr(new, constant.name)) for constant in constants)
    return Setting(Machine(new, job_s, speed), changed, tuple(specs))


def _check_factors(asked: WhatIfs, names: tuple[str, ...]) -> None:
    for name in names:
        if isinstance(given := asked.get(name), str) and given.strip().lower().endswith(("/s", "flops")):
            raise InputError(
                f"--what-if {name}: the trace does not show the present figure. "
                "Give a factor such as 2x, or add a model of its device with -m."
            )


def _scaled_durations(kernel_speed: float, copy_speed: float, fixed_s: float) -> Callable[[Job], float]:
    def job_s(job: Job) -> float:
        if _crosses(job):
            return min(job.seconds, fixed_s) + max(0.0, job.seconds - fixed_s) / copy_speed
        return job.seconds / kernel_speed if _is_kernel(job) else job.seconds

    return job_s


def _kernel_speed(specs: tuple[SpecChange, ...]) -> float:
    """A trace does not tell what bounds a kernel. Given both specs, the one that helps less decides."""
    return min((s.after / s.before for s in specs if s.asked and s.spec in KERNEL_SPECS), default=1.0)


def _copy_rate(copies: list[Job]) -> float | None:
    large = [job for job in copies if (job.size_bytes or 0) >= _LARGE_BYTES]
    seconds = sum(job.seconds for job in large)
    return sum(job.size_bytes or 0 for job in large) / seconds if seconds else None


def _crosses(job: Job) -> bool:
    return job.kind == "copy" and job.direction in _CROSSING


def _is_kernel(job: Job) -> bool:
    return job.kind not in ("copy", "map")
