"""Kernels of PolyBench/C 4.2, by their definitions, in its double precision."""

import numpy as np

from benchmarks.ported.catalog import f64, workload
from perfmodel import repeat

ALPHA, BETA = 1.5, 1.2


def squares(*names):
    return lambda n: {name: f64(n, n) if name.isupper() else f64(n) for name in names}


@workload(512, lambda n: {"A": f64(n, n + 48), "B": f64(n + 48, n + 16), "C": f64(n, n + 16)})
def gemm(A, B, C):
    return ALPHA * A @ B + BETA * C


@workload(400, squares("A", "B", "C", "D"))
def two_mm(A, B, C, D):
    return ALPHA * A @ B @ C + BETA * D


@workload(336, squares("A", "B", "C", "D"))
def three_mm(A, B, C, D):
    return (A @ B) @ (C @ D)


@workload(2000, lambda n: {"A": f64(n - 10, n), "x": f64(n)})
def atax(A, x):
    return A.T @ (A @ x)


@workload(2000, lambda n: {"A": f64(n, n - 10), "p": f64(n - 10), "r": f64(n)})
def bicg(A, p, r):
    return r @ A, A @ p


@workload(1600, squares("A", "x1", "x2", "y1", "y2"))
def mvt(A, x1, x2, y1, y2):
    return x1 + A @ y1, x2 + A.T @ y2


@workload(1408, squares("A", "u1", "v1", "u2", "v2", "x", "y", "z"))
def gemver(A, u1, v1, u2, v2, x, y, z):
    A = A + np.outer(u1, v1) + np.outer(u2, v2)
    x = x + BETA * (A.T @ y) + z
    return A, x, ALPHA * (A @ x)


@workload(1296, squares("A", "B", "x"))
def gesummv(A, B, x):
    return ALPHA * (A @ x) + BETA * (B @ x)


@workload(480, squares("A", "C"))
def syrk(A, C):
    return np.tril(ALPHA * (A @ A.T) + BETA * C) + np.triu(C, 1)


@workload(400, squares("A", "B", "C"))
def syr2k(A, B, C):
    return np.tril(ALPHA * (A @ B.T + B @ A.T) + BETA * C) + np.triu(C, 1)


@workload(448, squares("A", "B", "C"))
def symm(A, B, C):
    return ALPHA * ((np.tril(A) + np.tril(A, -1).T) @ B) + BETA * C


@workload(448, squares("A", "B"))
def trmm(A, B):
    return ALPHA * (B + np.tril(A, -1).T @ B)


@workload(112, lambda n: {"A": f64(n, n - 8, n + 16), "C4": f64(n + 16, n + 16)})
def doitgen(A, C4):
    return A @ C4


@workload(480, lambda n: {"data": f64(n + 120, n)})
def covariance(data):
    centred = data - data.mean(axis=0)
    return centred.T @ centred / (len(data) - 1)


@workload(480, lambda n: {"data": f64(n + 120, n)})
def correlation(data):
    spread = data.std(axis=0)
    scaled = (data - data.mean(axis=0)) / (np.sqrt(float(len(data))) * np.where(spread <= 0.1, 1.0, spread))
    return scaled.T @ scaled


@workload(120_000, lambda n: {"A": f64(n), "B": f64(n)})
def jacobi_1d(A, B):
    def step(state):
        A, B = state
        B[1:-1] = 0.33333 * (A[:-2] + A[1:-1] + A[2:])
        A[1:-1] = 0.33333 * (B[:-2] + B[1:-1] + B[2:])
        return A, B

    return repeat(50, step, (A, B))[0]


@workload(512, squares("A", "B"))
def jacobi_2d(A, B):
    def sweep(source, target):
        target[1:-1, 1:-1] = 0.2 * (
            source[1:-1, 1:-1] + source[1:-1, :-2] + source[1:-1, 2:] + source[2:, 1:-1] + source[:-2, 1:-1]
        )

    def step(state):
        sweep(*state)
        sweep(*state[::-1])
        return state

    return repeat(20, step, (A, B))[0]


@workload(80, lambda n: {"A": f64(n, n, n), "B": f64(n, n, n)})
def heat_3d(A, B):
    def sweep(u, target):
        mid = u[1:-1, 1:-1, 1:-1]
        target[1:-1, 1:-1, 1:-1] = (
            0.125 * (u[2:, 1:-1, 1:-1] - 2 * mid + u[:-2, 1:-1, 1:-1])
            + 0.125 * (u[1:-1, 2:, 1:-1] - 2 * mid + u[1:-1, :-2, 1:-1])
            + 0.125 * (u[1:-1, 1:-1, 2:] - 2 * mid + u[1:-1, 1:-1, :-2])
            + mid
        )

    def step(state):
        sweep(*state)
        sweep(*state[::-1])
        return state

    return repeat(8, step, (A, B))[0]


@workload(400, lambda n: {name: f64(n, n + 200) for name in ("ex", "ey", "hz")} | {"t": f64()})
def fdtd_2d(ex, ey, hz, t):
    def step(state):
        ex, ey, hz, t = state
        ey[0, :] = t
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
        return ex, ey, hz, t + 1

    return repeat(20, step, (ex, ey, hz, t))[:3]
