"""Jacobi steps of the heat equation on an N by N plate, with the residual read back after each.

python heat.py N STEPS
"""

import sys

import numpy as np
import pyopencl as cl

SOURCE = """
kernel void relax(global const float *u, global float *v, int n) {
    int x = get_global_id(0) + 1, i = (get_global_id(1) + 1) * n + x;
    if (x < n - 1) v[i] = 0.25f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n]);
}

kernel void row_change(global const float *u, global const float *v, global float *rows, int n) {
    int y = get_global_id(0);
    if (y >= n) return;
    float sum = 0;
    for (int i = y * n; i < (y + 1) * n; i++) sum += (v[i] - u[i]) * (v[i] - u[i]);
    rows[y] = sum;
}

kernel void total(global const float *rows, global float *residual, int n) {
    float sum = 0;
    for (int y = 0; y < n; y++) sum += rows[y];
    *residual = sqrt(sum);
}
"""


def main(n: int, steps: int) -> int:
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    program = cl.Program(context, SOURCE).build()
    relax, row_change, total = program.relax, program.row_change, program.total

    plate = np.random.default_rng(0).random((n, n), np.float32)
    residual = np.empty(1, np.float32)
    u, v, rows, norm = (
        cl.Buffer(context, cl.mem_flags.READ_WRITE, size) for size in (plate.nbytes, plate.nbytes, 4 * n, 4)
    )
    cl.enqueue_copy(queue, u, plate)
    cl.enqueue_copy(queue, v, plate)
    side, padded = np.int32(n), -(-n // 64) * 64
    for _ in range(steps):
        relax(queue, (padded, n - 2), (64, 1), u, v, side)
        row_change(queue, (padded,), (16,), u, v, rows, side)
        total(queue, (1,), (1,), rows, norm, side)
        cl.enqueue_copy(queue, residual, norm)
        u, v = v, u
    cl.enqueue_copy(queue, plate, u)
    print(f"residual {residual[0]:g}")
    return int(not np.isfinite(residual[0]))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
