"""Chooses the probes of a sweep, and gives a recorded probe's features for the fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from microbench.base.errors import InputError
from microbench.base.files import did_you_mean
from microbench.device import DeviceInfo, group_items
from microbench.factors.design import factor_jobs
from microbench.features import Features, features_of
from microbench.job import Axes, Job
from microbench.probes import PLANS, allocation, jobs_for, launch, sync, transfer
from microbench.probes.pace import LONGEST_CALL_S, LONGEST_LAUNCH_S, Pace
from microbench.samples.records import ProbeSamples
from perfmodel.calibration.probes import gpu, kernels
from perfmodel.calibration.probes.calls import KIND, call_jobs, call_plan
from perfmodel.calibration.probes.written import gpu_written_jobs, written_jobs
from perfmodel.model.model import Model
from perfmodel.target import GENERATOR_VERSION, Target, target_for

FAMILIES = ("launch", "sync", "transfer", "memory", "compute", "allocation", "written")
"""Those of a default sweep."""
ALL_FAMILIES = (*FAMILIES, "factors")
CONTEXT = {"generator_version": GENERATOR_VERSION}
_LARGEST = 256 << 20
"""Bytes for a device whose memory is its own, or whose cache the usual sizes would not leave."""


def probe_jobs(
    info: DeviceInfo,
    *,
    families: Sequence[str] | None = None,
    counts: Sequence[int] | None = None,
    sizes: Sequence[int] | None = None,
    volumes: Sequence[int] | None = None,
    pace: Pace | None = None,
) -> list[Job]:
    """`counts` are launches, `sizes` the bytes of a kernel's buffers, and `volumes` the bytes of copies.

    A GPU's probes are sized for its `pace`. Without one they suit a usual card, and are not for running.
    """
    target = target_for(info)
    pace = None if info.kind == "cpu" else pace or Pace.assumed(info)
    own_axes = {"launch": counts, "sync": counts, "memory": sizes, "transfer": volumes}
    usual = [family for family in families or FAMILIES if not own_axes.get(family)]
    beyond = [_LARGEST] * (not info.unified_memory or info.cache_bytes > transfer.VOLUMES[-1])
    if pace and (info.unified_memory or min(gpu.room_bytes(info) // 4, info.max_buffer_bytes) < _LARGEST):
        beyond = []
    volumes = volumes or [*transfer.VOLUMES, *beyond]

    def brief(jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            if not pace or (
                pace.longest_launch_s(job.plan) <= LONGEST_LAUNCH_S
                and pace.call_s(job.plan) <= LONGEST_CALL_S
            ):
                yield job

    makers: dict[str, Callable[[], Iterable[Job]]] = {
        "launch": lambda: [
            *jobs_for(launch.points(info, counts or launch.COUNTS), sparing=not counts, pace=pace),
            *brief(call_jobs("launch", target)),
        ],
        "sync": lambda: [
            *jobs_for(sync.points(info, counts or sync.COUNTS), sparing=not counts, pace=pace),
            *brief(call_jobs("sync", target)),
        ],
        "transfer": lambda: [
            *jobs_for(transfer.points(info, volumes), pace=pace),
            *brief(kernels.handover_jobs(target, max(volumes))),
            *brief(call_jobs("transfer", target, max(volumes))),
        ],
        "memory": lambda: (
            gpu.memory_jobs(info, pace, sizes or ())
            if pace
            else kernels.memory_jobs(target, sizes or [*kernels.SIZES, *beyond])
        ),
        "compute": lambda: gpu.compute_jobs(info, pace) if pace else kernels.compute_jobs(target),
        "allocation": lambda: [
            *jobs_for(allocation.points(info), pace=pace),
            *brief(call_jobs("allocation", target)),
        ],
        "written": lambda: gpu_written_jobs(info, pace) if pace else written_jobs(info),
        "factors": lambda: factor_jobs(info),
    }
    for family in families or ():
        if family not in ALL_FAMILIES:
            raise InputError(
                f"There is no family of probes named {family!r}.{did_you_mean(family, ALL_FAMILIES)} "
                f"The families are {', '.join(ALL_FAMILIES)}."
            )
    jobs = (job for family in families or FAMILIES for job in makers[family]())
    sentinels = (job for job in drift_jobs(info) if job.name.partition(".")[0] in usual)
    # A budget that is too short for all gets to compile the first, so those are the most telling.
    chosen = {job.label: job for job in (*sentinels, *jobs)}.values()
    return sorted(chosen, key=lambda job: job.generated and not (job.sentinel or job.name == "memory.stream"))


@cache
def drift_jobs(info: DeviceInfo) -> tuple[Job, ...]:
    """The few probes whose times a model keeps, to tell how far the machine has moved since.

    The briefest are sentinels, which show its state from moment to moment in a sweep.
    """
    items = group_items(info)
    copy: Axes = {"direction": "to_device", "memory": "pageable", "blocking": 0}
    points: list[tuple[str, Axes]] = [
        ("launch.sentinel", {"count": 48, "items": items}),
        ("launch.burst", {"count": 128, "items": items}),
        ("launch.burst", {"count": 64, "spins": 2_000, "groups": info.compute_units, "items": items}),
        ("sync.sentinel", {"count": 8, "items": items}),
        ("sync.read", {"count": 24, "every": 1, "spins": 2_000, "items": items}),
        ("sync.launch", {"count": 24, "every": 1, "spins": 0, "items": items}),
        *(("transfer.flat", {**copy, "nbytes": size << 18, "count": 32 // size + 1}) for size in (1, 16, 64)),
        *(
            ("allocation.cycle", {"nbytes": size, "count": count, "items": items, "groups": 1, "free": 1})
            for size, count in ((128 << 10, 4), (512 << 10, 4), (2 << 20, 2))
        ),
    ]
    generated = kernels.drift_jobs(target_for(info)) if info.kind == "cpu" else gpu.drift_jobs(info)
    jobs = (*jobs_for(points), *generated)
    return tuple(replace(job, sentinel=job.name.endswith(".sentinel")) for job in jobs)


def kept_jobs(model: Model) -> list[Job]:
    """Those of a model's kept probes that can still be built. An older model chose its own."""
    device = model.fingerprint.device
    jobs = {job.label: job for job in drift_jobs(device)}
    if not model.sentinels.keys() <= jobs.keys():
        older = probe_jobs(device)
        if device.kind != "cpu":
            older += (*kernels.memory_jobs(model.target), *kernels.compute_jobs(model.target))
        jobs = {job.label: job for job in older}
    return [replace(job, sentinel=False) for label, job in jobs.items() if label in model.sentinels]


def recorded_features(probe: ProbeSamples, target: Target) -> tuple[Features, ...] | None:
    """None for a probe that the cost model has no use for."""
    try:
        return probe.features or _rebuilt(probe.name, tuple(probe.axes.items()), target)
    except (TypeError, KeyError, ValueError, InputError) as error:
        raise InputError(
            f"The probe {probe.label} has axes that it cannot have ({error}). Sweep again."
        ) from None


@lru_cache(maxsize=2048)
def _rebuilt(name: str, axes: tuple[tuple[str, Any], ...], target: Target) -> tuple[Features, ...] | None:
    if name in PLANS:
        return features_of(PLANS[name](**dict(axes)))
    return features_of(call_plan(dict(axes), target)) if name.endswith(f".{KIND}") else None
