"""Groups kernels into programs, and fills the runtime's disk cache from several processes at once.

A runtime compiles one kernel at a time, and a cold sweep would otherwise spend most of its budget on that.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import takewhile
from threading import Event, Thread

from microbench.base.errors import PerfmodelError
from microbench.job import Device, Job
from microbench.machine import usable_cores
from microbench.measure.orders import Build, Prepare, Release
from microbench.measure.worker_handle import OrderFailed, WorkerHandle
from microbench.plan import Kernel

_KERNELS_TO_SPLIT = 32
_PARTS = 4


@dataclass(frozen=True, slots=True)
class KernelSet:
    """Kernels that are built together, and a few small jobs that between them launch every one."""

    build: Build
    launchers: tuple[Job, ...]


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
        parts = _PARTS if len(seen) > _KERNELS_TO_SPLIT else 1
        for part in filter(None, (launchers[start::parts] for start in range(parts))):
            kernels = tuple(kernel for _, new in part for kernel in new)
            programs.append(KernelSet(Build(kernels), tuple(job for job, _ in part)))
    return programs


def precompile(
    programs: Sequence[KernelSet], device: Device, timeout_s: float, idle_s: float, tick: Callable[[], None]
) -> list[str]:
    """Only saves time, so no job is failed here. Returns why any process crashed or hung."""
    processes = min(len(usable_cores()), _PARTS)
    if processes < 2 or sum(len(program.build.kernels) for program in programs) <= _KERNELS_TO_SPLIT:
        return []
    waiting, stop = deque(programs), Event()
    losses: list[str] = []

    def work() -> None:
        try:
            _compile(waiting, stop, device, timeout_s, idle_s)
        except OrderFailed as error:
            if error.lost:
                losses.append(str(error))
        except PerfmodelError as error:
            losses.append(str(error.__context__ or error))

    threads = [Thread(target=work, daemon=True) for _ in range(processes)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                tick()
                thread.join(0.5)
    finally:
        stop.set()
        for thread in filter(Thread.is_alive, threads):
            thread.join()
    return losses


def _compile(waiting: deque[KernelSet], stop: Event, device: Device, timeout_s: float, idle_s: float) -> None:
    # PoCL compiles on its own threads, which would all be bound to the same cores.
    with closing(WorkerHandle(device, idle_s, {"POCL_AFFINITY": "0"}, stop)) as worker, suppress(IndexError):
        while not stop.is_set():
            program = waiting.popleft()
            worker.ask(program.build, timeout_s)
            for job in takewhile(lambda _: not stop.is_set(), program.launchers):
                worker.ask(Prepare(0, Job(job.name, job.plan), share=False, check=False), timeout_s)
                worker.ask(Release(0), timeout_s)
