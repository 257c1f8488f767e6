"""Sorts N random keys with pyopencl's RadixSort, drops repeats with a scan, and finds the widest gap.

python pyopencl_sort.py N
"""

import sys

import numpy as np
import pyopencl as cl
from pyopencl import algorithm, array


def main(n: int) -> int:
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    keys = array.to_device(queue, np.random.default_rng(0).integers(0, 2**31, n, np.int32))
    sort = algorithm.RadixSort(context, "int *keys", key_expr="keys[i]", sort_arg_names=["keys"])
    (ordered,), _ = sort(keys, key_bits=32)
    _, distinct, _ = algorithm.unique(ordered)
    gaps = ordered[1:] - ordered[:-1]
    print(f"{distinct.get()} distinct keys, at most {array.max(gaps).get()} apart")
    return int(array.min(gaps).get() < 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
