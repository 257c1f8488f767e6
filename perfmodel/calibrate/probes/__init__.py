"""Chooses the probes of a sweep, and gives a recorded probe's features for the fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from microbench.base.errors import InputError
from microbench.base.files import did_you_mean
from microbench.device import DeviceInfo
from microbench.factors.design import factor_jobs
from microbench.features import Features, features_of
from microbench.job import Job
from microbench.probes import PLANS, allocation, jobs_for, launch, sync, transfer
from microbench.samples.records import ProbeSamples
from perfmodel.calibrate.probes import kernels
from perfmodel.calibrate.probes.calls import KIND, call_jobs, call_plan
from perfmodel.model.model import Model
from perfmodel.target import GENERATOR_VERSION, Target, target_for

FAMILIES = ("launch", "sync", "transfer", "memory", "compute", "allocation")
"""Those of a default sweep."""
ALL_FAMILIES = (*FAMILIES, "factors")
CONTEXT = {"generator_version": GENERATOR_VERSION}


def probe_jobs(
    info: DeviceInfo,
    *,
    families: Sequence[str] | None = None,
    counts: Sequence[int] | None = None,
    sizes: Sequence[int] | None = None,
    volumes: Sequence[int] | None = None,
) -> list[Job]:
    """`counts` are launches, `sizes` the bytes of a kernel's buffers, and `volumes` the bytes of copies."""
    target = target_for(info)
    makers: dict[str, Callable[[], Iterable[Job]]] = {
        "launch": lambda: [
            *jobs_for(launch.points(info, counts or launch.COUNTS)),
            *call_jobs("launch", target),
        ],
        "sync": lambda: [*jobs_for(sync.points(info, counts or sync.COUNTS)), *call_jobs("sync", target)],
        "transfer": lambda: [
            *jobs_for(transfer.points(info, volumes or transfer.VOLUMES)),
            *kernels.handover_jobs(target, max(volumes or transfer.VOLUMES)),
            *call_jobs("transfer", target, max(volumes or transfer.VOLUMES)),
        ],
        "memory": lambda: kernels.memory_jobs(target, sizes or kernels.SIZES),
        "compute": lambda: kernels.compute_jobs(target),
        "allocation": lambda: [*jobs_for(allocation.points(info)), *call_jobs("allocation", target)],
        "factors": lambda: factor_jobs(info),
    }
    for family in families or ():
        if family not in ALL_FAMILIES:
            raise InputError(
                f"There is no family of probes named {family!r}.{did_you_mean(family, ALL_FAMILIES)} "
                f"The families are {', '.join(ALL_FAMILIES)}."
            )
    jobs = (job for family in families or FAMILIES for job in makers[family]())
    return list({job.label: job for job in jobs}.values())


def sentinel_jobs(model: Model) -> list[Job]:
    """The few probes whose times the model keeps, to tell how far the machine has moved since."""
    return [job for job in probe_jobs(model.fingerprint.device) if job.label in model.sentinels]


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
