"""Expressions that move data, which Python can also evaluate on NumPy's arrays."""

import re

import numpy as np

_RNG = np.random.default_rng(0)
ARRAYS = {
    "x": _RNG.uniform(-2, 2, (20, 52)).astype("float32"),
    "w": _RNG.uniform(-2, 2, (52, 20)).astype("float32"),
    "v": _RNG.uniform(-2, 2, 52).astype("float32"),
    "c": _RNG.uniform(-2, 2, (3, 20, 52)).astype("float32"),
    "rgb": _RNG.uniform(0.5, 2, (9, 37, 3)).astype("float32"),
    "q": _RNG.uniform(0.5, 1.5, (2, 3, 2, 4, 5, 18)).astype("float32"),
    "ids": _RNG.integers(0, 20, (5, 19), "int32"),
    "b": _RNG.integers(0, 256, (6, 70), "uint8"),
}
MOVES = [
    "x.T", "x.T + w", "transpose(c)", "transpose(c, (1, 0, 2))", "c.transpose(2, 0, 1)", "swapaxes(q, 1, -1)",
    "x.reshape(-1) * 2", "reshape(x, (4, 5, 2, -1))", "(x + v).reshape(26, 40)", "x.T.reshape(20, 52)",
    "c[:, :, :32].transpose(1, 0, 2).reshape(20, 96)", "v[:, None] * v[None]", "c[1]", "c[..., -1]",
    "x[3, 4]", "x[1:-1, 2:] - x[:-2, 1:-1]", "x[::2, 1::3]", "x[::-1, ::-1]", "v[45:2:-2]",
    "b[:, 1::2] - b[:, ::2]", "x[: x.shape[0] // 2, None, ..., None]", "broadcast_to(v, (3, 52))",
    "v + arange(52, dtype='float32')", "arange(40, -50, -3, dtype='int32')",
    "concatenate([x, w.T * 2, x[:1]])", "concatenate((x, x[:, :3], -x), axis=1)", "stack([x, -x, x * x])",
    "stack([rgb[..., 2], rgb[..., 0] * 2], axis=-1)", "stack([x, -x])[1]", "stack([v[0], v[5]])", "pad(x, 2)",
    "pad(x, ((0, 1), (20, 3)), constant_values=7)", "pad(b, (1, 2), mode='edge')", "pad(x, 3, 'reflect')",
    "pad(x, (20, 1), mode='symmetric')", "pad(v, 70, mode='wrap')", "roll(x, 1, 0)",
    "roll(x, (-1, 20), axis=(0, 1))", "roll(x, 5)", "repeat(x, 2, axis=1)", "x.repeat(3, 0)",
    "repeat(rgb, 3)", "x.at[1:-1, 1:-1].set(x[2:, 1:-1] + x[1:-1, :-2])",
    "x.at[0].set(1).at[:, -1].set(w[3])", "x.at[::2, 1::2].set(v[:26])", "x.at[::-1, 40:3:-3].add(v[:13])",
    "rgb.at[..., 1].set(rgb[..., 0])", "x[ids]", "w[:, ids]", "v[ids * 2] + 1", "x[ids, ids[0] + 9]",
    "c[1, :, ids[0]]", "c[:, ids[0], 4]", "x.T[ids[ids[0] % 5]]", "(x * 2)[ids[0, 0]]", "x @ x.T", "x.T @ x",
    "v @ w", "x.T @ w[0]", "c @ w", "x @ c.transpose(0, 2, 1)", "c @ v", "c[:, :1] @ swapaxes(c, 1, 2)",
    "c @ c[:, 0, :, None]", "q @ swapaxes(q[0, :, :1], -1, -2)", "rgb @ c[:, 0, :3]", "x.sum(axis=0) * v",
    "c.sum((0, 2))", "c.mean(axis=(1, 2), keepdims=True)", "q.max(axis=(0, 1, 3, 5))", "x.T.sum(axis=1) + v",
    "sum(c, axis=(0, 1, 2), keepdims=True)", "rgb / rgb.sum(-1, keepdims=True)", "rgb * v[:3]",
    "rgb.mean((0, 1))", "q.prod(axis=-1)", "prod(v[:5])", "x.var(1)", "c.std((0, 1), ddof=1)", "var(x)",
    "x.argmax(1)", "x.argmin(axis=0)", "argmax(c)", "b.argmax(-1)", "rgb.argmin(-1)",
    "x.reshape(10, 2, 26, 2).max((1, 3))",
]  # fmt: skip


def _updated(x, key, new, add):
    x = x.copy()
    x[key] = x[key] + new if add else new
    return x


class _At(np.ndarray):
    @property
    def at(self):
        class Keyed:
            def __getitem__(_, key):
                own = {
                    name: lambda _, new, add=name == "add": _updated(self, key, new, add)
                    for name in ("set", "add")
                }
                return type("Place", (), own)()

        return Keyed()


def operands(expression):
    return {name: array for name, array in ARRAYS.items() if re.search(rf"\b{name}\b", expression)}


def by_numpy(expression, arrays=ARRAYS):
    arrays = {name: np.asarray(array).view(_At) for name, array in arrays.items()}
    return np.asarray(eval(expression, vars(np) | arrays))
