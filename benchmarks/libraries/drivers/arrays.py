"""The driver for pyopencl: `python arrays.py OPERATION N` runs one operation on arrays of N elements."""

import sys

import numpy as np
import pyopencl as cl
from pyopencl import array, clmath, clrandom, scan

operation, n = sys.argv[1], int(sys.argv[2])
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
random = np.random.default_rng(0)
x, y = (array.to_device(queue, random.random(n, np.float32) + 0.5) for _ in range(2))
{
    "multiply": lambda: x * y,
    "exp": lambda: clmath.exp(x),
    "sum": lambda: array.sum(x),
    "scan": lambda: scan.InclusiveScanKernel(context, np.float32, "a+b", neutral="0")(x, y),
    "philox": lambda: clrandom.PhiloxGenerator(context, seed=1).fill_uniform(x),
    "if_positive": lambda: array.if_positive(x - 1, x, y),
    "take": lambda: array.take(x, array.to_device(queue, random.integers(n, size=n, dtype=np.int32))),
}[operation]()
queue.finish()
