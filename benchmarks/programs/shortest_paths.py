"""Floyd and Warshall's shortest paths among N places, with a launch for each place and one wait.

python shortest_paths.py N
"""

import sys

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void through(global int *far, int n, int k) {
    int j = get_global_id(0), i = get_global_id(1);
    if (j >= n) return;
    int around = far[i * n + k] + far[k * n + j];
    if (around < far[i * n + j]) far[i * n + j] = around;
}
"""


def main(n: int) -> int:
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue, through = cl.CommandQueue(context), cl.Program(context, SOURCE).build().through
    far = np.random.default_rng(0).integers(1, 1000, (n, n), np.int32)
    held = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=far)
    for k in range(n):
        through(queue, (-(-n // 64) * 64, n), (64, 1), held, np.int32(n), np.int32(k))
    cl.enqueue_copy(queue, far, held)
    print(f"longest {far.max()}")
    return 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
