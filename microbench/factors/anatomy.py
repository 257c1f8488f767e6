"""Takes one launch apart: the enqueue call with and without pyopencl, and the spans between its stamps."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from statistics import median
from time import perf_counter, perf_counter_ns
from typing import Any

from microbench.base.errors import DeviceError, InputError
from microbench.factors.batches import Routine
from microbench.factors.design import Batch
from microbench.factors.stamps import Stamped, audit, check_scale, span_s
from microbench.opencl.binding import cl, driver_errors
from microbench.opencl.executor import Session

_CALLS = 64
_LAUNCHES = 32
_LONG_SPINS = 1 << 21
"""Milliseconds on any device, since each spin waits for the last."""


@cache
def _loader() -> ctypes.CDLL:
    """A symbol is looked for in a library's dependencies too, so this is the very loader that pyopencl calls.

    The wheel brings its own, and another would not know its handles.
    """
    try:
        library = ctypes.CDLL(cl._cl.__file__)
        library.clEnqueueNDRangeKernel  # noqa: B018 (raises if it is not there)
    except (OSError, AttributeError):
        raise InputError("ctypes cannot reach the OpenCL loader that pyopencl uses") from None
    return library


class EnqueueCalls(Routine):
    """The seconds of one call. A user event holds the queue, so that no kernel runs beside the host."""

    def __init__(self, session: Session, caller: str) -> None:
        super().__init__(session)
        self._caller = caller

    def _time_s(self) -> float:
        gate = cl.UserEvent(self.context)
        try:
            cl.enqueue_nd_range_kernel(self.queue, self.kernels[0], *self.sizes, None, [gate])
            return self._pyopencl_s() if self._caller == "pyopencl" else self._ctypes_s()
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
            self.queue.finish()

    def _pyopencl_s(self) -> float:
        arguments = self.queue, self.kernels[0], *self.sizes, None, None
        return _each_s(cl.enqueue_nd_range_kernel, [arguments] * _CALLS)[0]

    def _ctypes_s(self) -> float:
        """Each call asks for an event, as pyopencl's does. Without a queue, the loader returns at once."""
        loader, refused = _loader(), self._caller == "refused"
        queue = ctypes.c_void_p(None if refused else self.queue.int_ptr)
        sizes = [(ctypes.c_size_t * 1)(*size) for size in self.sizes]
        shared = queue, ctypes.c_void_p(self.kernels[0].int_ptr), 1, None, *sizes, 0, None
        events = [ctypes.c_void_p() for _ in range(_CALLS)]
        seconds, codes = _each_s(loader.clEnqueueNDRangeKernel, [(*shared, ctypes.byref(e)) for e in events])
        for event in filter(None, events):
            loader.clReleaseEvent(event)
        if any(codes) and not refused:
            raise DeviceError(f"clEnqueueNDRangeKernel returned {min(codes)} through ctypes")
        return seconds


def _each_s(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> tuple[float, list[Any]]:
    start = perf_counter()
    results = [function(*arguments) for arguments in calls]
    return (perf_counter() - start) / len(calls), results


class StampAudit(Routine):
    """The round trip with profiling on. It ends at the first implausible stamp, and says why."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, Batch(profiling=1))
        with driver_errors("checking the device's clock"):
            self.kernels[0].set_args(self.args[0], _LONG_SPINS)
            check_scale(self._launches(3))
            self.kernels[0].set_args(*self.args)

    def _time_s(self) -> float:
        launches = self._launches(_LAUNCHES)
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


class StampSpans(StampAudit):
    """One span of the same round trip."""

    def __init__(self, session: Session, span: str) -> None:
        super().__init__(session)
        self._span = span

    def _time_s(self) -> float:
        return span_s(self._launches(_LAUNCHES), self._span)
