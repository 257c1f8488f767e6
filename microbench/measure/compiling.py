"""Fills the runtime's disk cache before a measurement.

A runtime compiles one kernel at a time, and a cold sweep would spend most of its budget on that. So the
kernels are grouped into programs, and several processes compile at once.
"""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from threading import Event, Thread

from microbench.base.errors import PerfmodelError
from microbench.job import Device, Job
from microbench.machine import usable_cores
from microbench.measure.orders import Build, Prepare, Release
from microbench.measure.worker_handle import OrderFailed, WorkerHandle
from microbench.plan import HostScalar, Kernel, Launch, Plan, Scalar, Wait

_CHARACTERS_TO_SPLIT = 100_000
_KERNELS_TO_SPLIT = 32
_MOST_PROCESSES = 4
_CHARACTERS_A_KERNEL = 6000  # what any kernel costs to compile, as so much source
_PARTS_END_AT = (0.15, 0.5, 0.85)  # the first is small, so that a short budget gets something to measure


@dataclass(frozen=True, slots=True)
class KernelSet:
    """Kernels that are built together, and for each the smallest job that launches it."""

    build: Build
    launchers: tuple[Job, ...]


def _are_many(kernels: Sequence[Kernel]) -> bool:
    return len(kernels) > _KERNELS_TO_SPLIT or sum(len(one.source) for one in kernels) > _CHARACTERS_TO_SPLIT


def programs_for(jobs: Sequence[Job]) -> list[KernelSet]:
    """In the jobs' order. The disk cache knows a program by all its source, so cases have their own."""
    programs = []
    for probe in (True, False):
        launchers: dict[Kernel, Job] = {}
        for job in (job for job in jobs if job.probe == probe):
            for kernel in job.plan.kernels():
                launchers[kernel] = min(launchers.get(kernel, job), job, key=_nbytes)
        lengths = list(accumulate(len(kernel.source) + _CHARACTERS_A_KERNEL for kernel in launchers))
        shares = _PARTS_END_AT if _are_many(list(launchers)) else ()
        ends = [0, *(bisect_left(lengths, share * lengths[-1]) for share in shares), len(lengths)]
        for kernels in filter(None, (tuple(launchers)[start:end] for start, end in pairwise(ends))):
            programs.append(KernelSet(Build(kernels), tuple(launchers[kernel] for kernel in kernels)))
    return programs


def _nbytes(job: Job) -> int:
    return sum(buffer.nbytes for buffer in job.plan.buffers())


def _only(kernel: Kernel, plan: Plan) -> Plan:
    """The plan's other kernels may belong to a program that another process is building."""
    launch = next(step for step, _ in plan.steps() if isinstance(step, Launch) and step.kernel == kernel)
    args = tuple(Scalar(arg.dtype, 1) if isinstance(arg, HostScalar) else arg for arg in launch.args)
    return Plan((replace(launch, args=args, queue=0, after=(), signal=None), Wait()))


def worth_precompiling(programs: Sequence[KernelSet]) -> bool:
    return len(usable_cores()) > 1 and _are_many([one for own in programs for one in own.build.kernels])


def precompile(
    programs: Sequence[KernelSet],
    device: Device,
    timeout_s: float,
    idle_s: float,
    until_s: float,
    tick: Callable[[], None],
) -> tuple[set[Kernel], list[str]]:
    """Only saves time, so no job is failed here.

    Returns the kernels that were still to do at `until_s`, and why any process crashed or hung.
    """
    waiting, stop = deque(programs), Event()
    undone = {kernel for program in programs for kernel in program.build.kernels}
    losses: list[str] = []

    def compile_some() -> None:
        # PoCL compiles on its own threads, which would all be bound to the same cores.
        worker = WorkerHandle(device, idle_s, {"POCL_AFFINITY": "0"}, stop)
        with closing(worker), suppress(IndexError):
            while not stop.is_set():
                program = waiting.popleft()
                worker.ask(program.build, timeout_s)
                if device.info.kind != "cpu":  # its driver is done, and launching would only fill buffers
                    undone.difference_update(program.build.kernels)
                    continue
                for kernel, job in zip(program.build.kernels, program.launchers, strict=True):
                    if stop.is_set():
                        return
                    worker.ask(
                        Prepare(0, Job(job.name, _only(kernel, job.plan)), share=False, check=False),
                        timeout_s,
                    )
                    worker.ask(Release(0), timeout_s)
                    undone.discard(kernel)

    def work() -> None:
        try:
            compile_some()
        except OrderFailed as error:
            if error.lost and not stop.is_set():
                losses.append(str(error))
        except PerfmodelError as error:
            if not stop.is_set():
                losses.append(str(error.__context__ or error))

    threads = [
        Thread(target=work, daemon=True)
        for _ in range(min(len(usable_cores()), len(programs), _MOST_PROCESSES))
    ]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() and time.monotonic() < until_s:
                tick()
                thread.join(min(0.5, until_s - time.monotonic()))
        late = any(thread.is_alive() for thread in threads)
    finally:
        stop.set()
        for thread in filter(Thread.is_alive, threads):
            thread.join()
    return undone if late else set(), losses
