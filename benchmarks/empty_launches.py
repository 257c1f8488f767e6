"""empty_launches.py COUNT BURST: the loop of empty_launches.c, by the shortest way through pyopencl."""

import sys
from time import perf_counter

import pyopencl as cl

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
kernel = cl.Program(context, "kernel void empty(void) {}").build().empty


def launch(count: int, burst: int) -> float:
    start_s = perf_counter()
    for done in range(1, count + 1):
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
        if done % burst == 0 or done == count:
            queue.finish()
    return perf_counter() - start_s


launch(100, 100)
print(launch(*map(int, sys.argv[1:])))
