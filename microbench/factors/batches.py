"""Times the factor experiment's batches of launches, and the compiling of kernels that no cache has seen."""

from __future__ import annotations

import os
from time import perf_counter
from typing import Any

import numpy as np

from microbench.base.errors import InputError
from microbench.factors.design import PLAIN, Batch, kernel
from microbench.opencl.binding import cl, driver_errors
from microbench.opencl.executor import Session
from microbench.plan import program_source

_COLD_KERNELS = 8
"""In one program, since a build takes several times as long as a first launch."""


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

    def _time_s(self) -> float:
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
        self._unused = self._unused or self._build(_COLD_KERNELS)
        one = self._bound(self._unused.pop())
        return max(1e-9, self._round_trip_s(one) - self._round_trip_s(one))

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
