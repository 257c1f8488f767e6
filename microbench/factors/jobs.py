"""The jobs of the factor experiment. They use more of OpenCL than a Plan can say, so each has a routine."""

from __future__ import annotations

from functools import partial
from typing import Any

from microbench.device import DeviceInfo
from microbench.factors.design import PLAIN, Batch, points
from microbench.job import Axes, Job, PreparedPlan
from microbench.plan import Launch, Plan

BUDGET_S = 30.0
_PROCESS_S = 2.5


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
    from microbench.factors import anatomy, batches  # they load the driver, so only a worker may

    match name:
        case "factors.cold":
            return batches.ColdKernels(session, str(axes["step"]))
        case "factors.call":
            return anatomy.EnqueueCalls(session, str(axes["caller"]))
        case "factors.span":
            return anatomy.StampSpans(session, str(axes["span"]))
        case "factors.stamps":
            return anatomy.StampAudit(session)
    return batches.Batches(session, batch)
