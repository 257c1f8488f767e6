"""Twenty rounds of arithmetic, a running sum and a dot product on N numbers, with pyopencl's arrays.

python pyopencl_arrays.py N
"""

import sys

import numpy as np
import pyopencl as cl
import pyopencl.array as arrays
from pyopencl import clmath


def main(n: int) -> int:
    queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
    x = arrays.to_device(queue, np.random.default_rng(0).random(n, np.float32))
    for _ in range(20):
        shares = arrays.cumsum(x) / n
        x = clmath.sqrt(0.5 * x + shares)
        norm = arrays.dot(x, x).get()
    print(f"norm {norm:g}")
    return int(not np.isfinite(norm))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
