"""The factor experiment's timings: batches of launches, and the compiling of kernels that no cache has.

Also one launch, taken apart: the enqueue call with and without pyopencl, and the spans between its stamps.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from statistics import median
from time import perf_counter, perf_counter_ns
from typing import Any

import numpy as np

from microbench.base.errors import DeviceError, InputError
from microbench.factors.design import COLD_VISITS, NO_TIME_S, PLAIN, Batch, kernel
from microbench.factors.stamps import Stamped, audit, check_scale, span_s
from microbench.opencl.binding import cl, driver_errors, loader
from microbench.opencl.executor import Session
from microbench.plan import program_source

_PAIRS = 4
_PAIRS_S = 0.006
"""No further pair starts after this long."""
_WARMING_LAUNCHES = 16
_CALLS = 64
_LAUNCHES = 32
_LONG_SPINS = (1 << 14, 1 << 16, 1 << 18, 1 << 20)
"""The last takes a millisecond or more on any device, since each spin waits for the one before."""
_LONG_S = 0.008


class Routine:
    """A queue, and the kernels of `batch` with their arguments set. Each kind of routine adds `_time_s`."""

    compile_s = 0.0

    def __init__(self, session: Session, batch: Batch = PLAIN) -> None:
        self.batch = batch
        self.context = session.context
        self.sizes = (batch.groups * batch.group_size,), (batch.group_size,)
        with driver_errors("preparing the factor experiment"):
            self.queue = _queue(self.context, batch)
            buffers = [cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 64) for _ in range(batch.buffers)]
            self.args: list[Any] = [*buffers, *[0] * batch.scalars]
            session.programs.build(batch.kernels())
            self.kernels = [self._bound(session.programs.instance(one)) for one in batch.kernels()]
            for one in self.kernels:
                self._round_trip_s(one)

    def call(self) -> float:
        with driver_errors("running the factor experiment"):
            return self._time_s()

    def close(self) -> None:
        self.queue.finish()

    def _time_s(self) -> float:
        raise NotImplementedError

    def _bound(self, made: cl.Kernel) -> cl.Kernel:
        made.set_scalar_arg_dtypes([np.dtype("int32") if isinstance(arg, int) else None for arg in self.args])
        made.set_args(*self.args)
        return made

    def _round_trip_s(self, one: cl.Kernel) -> float:
        start = perf_counter()
        cl.enqueue_nd_range_kernel(self.queue, one, *self.sizes)
        self.queue.finish()
        return perf_counter() - start


class Batches(Routine):
    """One loop serves every batch, so that two differ by their factors and not by their Python."""

    def warm(self) -> None:
        for one in self.kernels * _WARMING_LAUNCHES:
            cl.enqueue_nd_range_kernel(self.queue, one, *self.sizes)
        self.queue.finish()

    def _time_s(self) -> float:
        self.warm()
        return self.batch_s()

    def batch_s(self) -> float:
        batch, queue, args, enqueue = self.batch, self.queue, self.args, cl.enqueue_nd_range_kernel
        global_size, local_size = self.sizes
        set_arguments, wait_list, flush = batch.set_arguments, batch.wait_list, batch.flush
        turns = (self.kernels * batch.wait_every)[: batch.wait_every]
        after = None
        start = perf_counter()
        for _ in range(batch.count // batch.wait_every):
            for one in turns:
                if set_arguments:
                    one.set_args(*args)
                if wait_list:
                    after = [enqueue(queue, one, global_size, local_size, None, after)]
                else:
                    enqueue(queue, one, global_size, local_size, None, None)
                if flush:
                    queue.flush()
            queue.finish()
        return perf_counter() - start


class Contrast(Batches):
    """A launch of `batch` as a multiple of a plain one: the median of a few pairs, in alternating order."""

    def __init__(self, session: Session, batch: Batch) -> None:
        super().__init__(session, batch)
        self.plain = Batches(session)
        self._plain_first = False

    def _time_s(self) -> float:
        self.warm()
        self.plain.warm()
        ratios: list[float] = []
        end_s = perf_counter() + _PAIRS_S
        while not ratios or (len(ratios) < _PAIRS and perf_counter() < end_s):
            self._plain_first = not self._plain_first
            order = (self.plain, self) if self._plain_first else (self, self.plain)
            each_s = {one: one.batch_s() / one.batch.count for one in order}
            ratios.append(each_s[self] / each_s[self.plain])
        return median(ratios)


class ColdKernels(Routine):
    """Times the `step` "build", or else what a first launch takes beyond a second."""

    def __init__(self, session: Session, step: str) -> None:
        super().__init__(session)
        self._step = step
        self._unused: list[cl.Kernel] = []

    def _time_s(self) -> float:
        if self._step == "build":
            start = perf_counter()
            self._build(1)
            return perf_counter() - start
        # In one program, since a build takes several times as long as a first launch.
        self._unused = self._unused or self._build(COLD_VISITS[self._step])
        one = self._bound(self._unused.pop())
        return max(NO_TIME_S, self._round_trip_s(one) - self._round_trip_s(one))

    def _build(self, count: int) -> list[cl.Kernel]:
        # Drivers cache on disk by the source without its comments, so the names are what must be new.
        cold = [kernel(f"cold_{os.urandom(8).hex()}") for _ in range(count)]
        no_cache: Any = False
        program = cl.Program(self.context, program_source(cold)).build(["-w"], cache_dir=no_cache)
        return [cl.Kernel(program, one.name) for one in cold]


def _queue(context: cl.Context, batch: Batch) -> cl.CommandQueue:
    flags = cl.command_queue_properties
    if batch.out_of_order and not context.devices[0].queue_properties & flags.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise InputError("the device has no out-of-order queues")
    wanted: Any = (
        batch.profiling * flags.PROFILING_ENABLE | batch.out_of_order * flags.OUT_OF_ORDER_EXEC_MODE_ENABLE
    )
    return cl.CommandQueue(context, properties=wanted)


class EnqueueCalls(Routine):
    """The seconds of one call. On a CPU a user event holds the queue, so that no kernel runs beside the host.

    Not on a GPU, whose driver may put a held queue's commands aside by another, slower path, as Intel's does.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._holding = session.info.kind == "cpu"

    def _time_s(self) -> float:
        return median(self.call_s("pyopencl") for _ in range(3))

    def call_s(self, caller: str) -> float:
        gates = [cl.UserEvent(self.context)] if self._holding else []
        try:
            cl.enqueue_nd_range_kernel(self.queue, self.kernels[0], *self.sizes, None, gates)
            return self._pyopencl_s() if caller == "pyopencl" else self._ctypes_s(caller == "refused")
        finally:
            for gate in gates:
                gate.set_status(cl.command_execution_status.COMPLETE)
            self.queue.finish()

    def _pyopencl_s(self) -> float:
        arguments = self.queue, self.kernels[0], *self.sizes, None, None
        return _each_s(cl.enqueue_nd_range_kernel, [arguments] * _CALLS)[0]

    def _ctypes_s(self, refused: bool) -> float:
        """Each call asks for an event, as pyopencl's does. Without a queue, the loader returns at once."""
        queue = ctypes.c_void_p(None if refused else self.queue.int_ptr)
        sizes = [(ctypes.c_size_t * 1)(*size) for size in self.sizes]
        shared = queue, ctypes.c_void_p(self.kernels[0].int_ptr), 1, None, *sizes, 0, None
        events = [ctypes.c_void_p() for _ in range(_CALLS)]
        seconds, codes = _each_s(
            loader().clEnqueueNDRangeKernel, [(*shared, ctypes.byref(e)) for e in events]
        )
        for event in filter(None, events):
            loader().clReleaseEvent(event)
        if any(codes) and not refused:
            raise DeviceError(f"clEnqueueNDRangeKernel returned {min(codes)} through ctypes")
        return seconds


class DriverShare(EnqueueCalls):
    """The share of pyopencl's call that the driver takes."""

    def _time_s(self) -> float:
        shares = (
            (self.call_s("ctypes") - self.call_s("refused")) / self.call_s("pyopencl") for _ in range(3)
        )
        return max(1e-3, median(shares))


def _each_s(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> tuple[float, list[Any]]:
    start = perf_counter()
    results = [function(*arguments) for arguments in calls]
    return (perf_counter() - start) / len(calls), results


class StampedLaunch(Routine):
    """The profiled round trip, or a `span` of it. The whole ends at an implausible stamp, and says why."""

    def __init__(self, session: Session, span: str | None = None) -> None:
        super().__init__(session, Batch(profiling=1))
        self._span = span
        with driver_errors("checking the device's clock"):
            for spins in _LONG_SPINS:
                self.kernels[0].set_args(self.args[0], spins)
                if min(self._round_trip_s(self.kernels[0]) for _ in range(2)) > _LONG_S:
                    break
            check_scale(self._launches(3))
            self.kernels[0].set_args(*self.args)

    def _time_s(self) -> float:
        launches = self._launches(_LAUNCHES)
        if self._span:
            return span_s(launches, self._span)
        audit(launches)
        return median(launch.round_trip for launch in launches) * 1e-9

    def _launches(self, count: int) -> list[Stamped]:
        timed = []
        for _ in range(count):
            start_ns = perf_counter_ns()
            event = cl.enqueue_nd_range_kernel(self.queue, self.kernels[0], *self.sizes)
            self.queue.finish()
            timed.append((event, perf_counter_ns() - start_ns))
        profiles = ((event.profile, host_ns) for event, host_ns in timed)
        return [Stamped(p.queued, p.submit, p.start, p.end, host_ns) for p, host_ns in profiles]
