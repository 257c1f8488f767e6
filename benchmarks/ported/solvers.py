"""Solvers and simulations."""

import numpy as np

from benchmarks.ported.catalog import f32, ints, workload
from perfmodel import repeat

DIRECTIONS = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, -1), (-1, 1)]
WEIGHTS = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4


def neighbours(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]


def periodic_laplacian(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


@workload(1024, lambda n: {"u": f32(n + 1, n + 1), "f": f32(n + 1, n + 1)})
def multigrid(u, f):
    def smooth(u, f):
        for _ in range(2):
            u[1:-1, 1:-1] = 0.2 * u[1:-1, 1:-1] + 0.2 * (neighbours(u) + f[1:-1, 1:-1])
        return u

    def cycle(u, f, levels):
        u = smooth(u, f)
        if not levels:
            return u
        r = np.zeros_like(u)
        r[1:-1, 1:-1] = f[1:-1, 1:-1] + neighbours(u) - 4 * u[1:-1, 1:-1]
        coarse = np.zeros_like(r[::2, ::2])
        coarse[1:-1, 1:-1] = 2 * r[2:-2:2, 2:-2:2] + 0.5 * neighbours(r)[1:-1:2, 1:-1:2]
        e = cycle(np.zeros_like(coarse), coarse, levels - 1)
        fine = np.zeros_like(u)
        fine[::2, ::2] = e
        fine[1::2, ::2] = (e[:-1] + e[1:]) / 2
        fine[:, 1::2] = (fine[:, :-1:2] + fine[:, 2::2]) / 2
        return smooth(u + fine, f)

    return cycle(u.copy(), f, 2)


@workload(256, lambda n: {"f": f32(9, n, 2 * n + 16, low=0.09, high=0.13)})
def lattice_boltzmann(f):
    def step(f):
        rho = f.sum(axis=0)
        uy, ux = (sum(c[axis] * f[k] for k, c in enumerate(DIRECTIONS) if c[axis]) / rho for axis in (0, 1))
        square, moved = 1.5 * (ux * ux + uy * uy), []
        for k, ((cy, cx), weight) in enumerate(zip(DIRECTIONS, WEIGHTS, strict=True)):
            along = 3 * (cy * uy + cx * ux)
            balanced = weight * rho * (1 + along + 0.5 * along**2 - square)
            moved.append(np.roll(f[k] + 1.2 * (balanced - f[k]), (cy, cx), axis=(0, 1)))
        return np.stack(moved)

    return repeat(10, step, f)


@workload(512, lambda n: {"u": f32(n, n, low=0.5), "v": f32(n, n, low=0, high=0.25)})
def gray_scott(u, v):
    def step(state):
        u, v = state
        reaction = u * v * v
        return (
            u + 0.16 * periodic_laplacian(u) - reaction + 0.035 * (1 - u),
            v + 0.08 * periodic_laplacian(v) + reaction - 0.1 * v,
        )

    return repeat(30, step, (u, v))


@workload(512, lambda n: {"u": f32(n + 2, n + 2), "f": f32(n + 2, n + 2)})
def red_black_relaxation(u, f):
    def step(u):
        for i, j in ((0, 0), (1, 1), (0, 1), (1, 0)):
            u[1 + i : -1 : 2, 1 + j : -1 : 2] = 0.25 * (neighbours(u) + f[1:-1, 1:-1])[i::2, j::2]
        return u

    return repeat(10, step, u)


@workload(512, lambda n: {"b": f32(n, n)})
def conjugate_gradients(b):
    def step(state):
        x, r, p, norm = state
        q = 4.1 * p - neighbours(np.pad(p, 1))
        alpha = norm / np.sum(p * q)
        x, r = x + alpha * p, r - alpha * q
        after = np.sum(r * r)
        return x, r, r + after / norm * p, after

    return repeat(20, step, (np.zeros_like(b), b, b.copy(), np.sum(b * b)))[0]


@workload(1024, lambda n: {"place": f32(n, 3), "speed": f32(n, 3), "mass": f32(n, low=0.5)})
def n_body(place, speed, mass):
    apart = place[None, :, :] - place[:, None, :]
    pull = mass * ((apart**2).sum(axis=-1) + 0.01) ** -1.5
    speed = speed + 1e-3 * (apart * pull[..., None]).sum(axis=1)
    return place + 1e-3 * speed, speed


@workload(
    65536, lambda n: {"columns": ints("int32", n, n, 12), "values": f32(n, 12, low=0), "x": f32(n, low=0)}
)
def sparse_power_iteration(columns, values, x):
    def step(x):
        y = (values * x[columns]).sum(axis=1)
        return y / np.linalg.norm(y)

    return repeat(8, step, x)


@workload(384, lambda n: {name: f32(n, n, low=-0.1, high=0.1) for name in "uvp"})
def cavity_flow(u, v, p):
    def across(a):
        return (a[1:-1, 2:] - a[1:-1, :-2]) / 2

    def down(a):
        return (a[2:, 1:-1] - a[:-2, 1:-1]) / 2

    def step(state):
        u, v, p = state
        source = across(u) + down(v) - 0.1 * (across(u) ** 2 + 2 * down(u) * across(v) + down(v) ** 2)
        for _ in range(3):
            p[1:-1, 1:-1] = (neighbours(p) - source) / 4
            p[:, -1], p[:, 0] = p[:, -2], p[:, 1]
            p[0], p[-1] = p[1], 0
        ui, vi = u[1:-1, 1:-1], v[1:-1, 1:-1]
        du = 0.1 * (neighbours(u) - 4 * ui - ui * across(u) - vi * down(u) - across(p))
        dv = 0.1 * (neighbours(v) - 4 * vi - ui * across(v) - vi * down(v) - down(p))
        u[1:-1, 1:-1] += du
        v[1:-1, 1:-1] += dv
        u[-1] = 1
        return u, v, p

    return repeat(10, step, (u, v, p))


@workload(768, lambda n: {"cells": ints("uint8", 2, n, n)})
def game_of_life(cells):
    def step(cells):
        rows = cells + np.roll(cells, 1, 0) + np.roll(cells, -1, 0)
        around = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1) - cells
        return ((around == 3) | ((around == 2) & (cells == 1))).astype(np.uint8)

    return repeat(20, step, cells)


@workload(32768, lambda n: {"points": f32(n, 16), "centres": f32(32, 16)})
def k_means(points, centres):
    distance = (centres**2).sum(axis=1) - 2 * points @ centres.T
    member = (distance.argmin(axis=1)[:, None] == np.arange(len(centres))).astype(np.float32)
    return member.T @ points / np.maximum(member.sum(axis=0), 1)[:, None]


@workload(768, lambda n: {"dye": f32(n, n), "u": f32(n, n, low=-3, high=3), "v": f32(n, n, low=-3, high=3)})
def advection(dye, u, v):
    n = len(dye)
    y = np.clip(np.arange(n, dtype=np.float32)[:, None] - v, 0, n - 1.001)
    x = np.clip(np.arange(n, dtype=np.float32) - u, 0, n - 1.001)
    i, j, fy, fx = y.astype(np.int32), x.astype(np.int32), y - np.floor(y), x - np.floor(x)
    upper, lower = ((1 - fx) * dye[row, j] + fx * dye[row, j + 1] for row in (i, i + 1))
    return (1 - fy) * upper + fy * lower
