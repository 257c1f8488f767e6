"""Fills the runtime's disk cache before a measurement.

A runtime compiles one kernel at a time, and a cold sweep would spend most of its budget on that. So the
kernels are grouped into programs, and several processes compile at once.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from threading import Event, Thread

from microbench.base.errors import PerfmodelError
from microbench.job import Device, Job
from microbench.machine import usable_cores
from microbench.measure.orders import Build, Prepare, Release
from microbench.measure.worker_handle import OrderFailed, WorkerHandle
from microbench.plan import Kernel

_CHARACTERS_TO_SPLIT = 100_000
_KERNELS_TO_SPLIT = 32
_PARTS = 4


@dataclass(frozen=True, slots=True)
class KernelSet:
    """Kernels that are built together, and a few small jobs that between them launch every one."""

    build: Build
    launchers: tuple[Job, ...]


def _are_many(kernels: Sequence[Kernel]) -> bool:
    return len(kernels) > _KERNELS_TO_SPLIT or sum(len(one.source) for one in kernels) > _CHARACTERS_TO_SPLIT


def programs_for(jobs: Sequence[Job]) -> list[KernelSet]:
    """The disk cache knows a program by its whole source, so probes and cases never share one."""
    programs = []
    for probe in (True, False):
        own = [job for job in jobs if job.probe == probe]
        seen: set[Kernel] = set()
        launchers = []
        for job in sorted(own, key=lambda job: sum(buffer.nbytes for buffer in job.plan.buffers())):
            if new := [kernel for kernel in job.plan.kernels() if kernel not in seen]:
                seen.update(new)
                launchers.append((job, new))
        parts = _PARTS if _are_many(list(seen)) else 1
        for part in filter(None, (launchers[start::parts] for start in range(parts))):
            kernels = tuple(kernel for _, new in part for kernel in new)
            programs.append(KernelSet(Build(kernels), tuple(job for job, _ in part)))
    return programs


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
                for job in program.launchers:
                    if stop.is_set():
                        return
                    worker.ask(Prepare(0, Job(job.name, job.plan), share=False, check=False), timeout_s)
                    worker.ask(Release(0), timeout_s)
                    undone.difference_update(set(job.plan.kernels()).intersection(program.build.kernels))

    def work() -> None:
        try:
            compile_some()
        except OrderFailed as error:
            if error.lost and not stop.is_set():
                losses.append(str(error))
        except PerfmodelError as error:
            if not stop.is_set():
                losses.append(str(error.__context__ or error))

    threads = [Thread(target=work, daemon=True) for _ in range(min(len(usable_cores()), len(programs), _PARTS))]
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
