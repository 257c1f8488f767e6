"""Seeded random graphs of the ops that move data, with the results that NumPy gives for the same text.

All values are small whole numbers, so every order of summing gives the same bits.
"""

from contextlib import suppress
from math import prod
from random import Random

import numpy as np

from tests.compiler.random_pipelines import Case
from tests.pipeline.moves import by_numpy

LENGTHS = (1, 2, 2, 3, 3, 4, 5, 9, 16, 18, 24, 33, 40, 64, 70)
LARGEST_VALUE = 1 << 20


class _Author:
    def __init__(self, random, most_elements):
        self.random, self.most = random, most_elements
        self.dtype = random.choice(("float32", "float32", "float32", "float64", "int32", "int64"))
        self.values, self.inputs, self.stages = {}, {}, {}

    def input(self, shape, low=-4, high=4, dtype=None):
        name, rng = f"x{len(self.inputs)}", np.random.default_rng(self.random.randrange(1 << 30))
        self.values[name] = self.inputs[name] = rng.integers(low, high + 1, shape).astype(dtype or self.dtype)
        return name

    def shape(self):
        while True:
            shape = self.random.choices(LENGTHS, k=self.random.choice((1, 2, 2, 2, 3, 3, 3, 4, 5, 6)))
            if self.most / 30 <= prod(shape) <= self.most or (len(shape) == 1 and shape[0] > 30):
                return shape

    def like(self, shape):
        known = [name for name in self.stages if self.values[name].shape == tuple(shape)]
        return self.random.choice(known) if known and self.random.random() < 0.6 else self.input(shape)

    def slice(self, length):
        random = self.random
        start, stop = (random.choice((0, 0, 1, 2, random.randrange(length))) for _ in "ab")
        step = random.choice((1, 1, 1, 1, 2, 2, 3, 5, -1, -2))
        ends = start, length - stop
        choices = (":", ":", f"{ends[0]}:{ends[1]}:{step}" if step > 0 else f"{ends[1]}:{start or ''}:{step}")
        return random.choice((*choices, *choices[2:] * 2, str(random.randrange(-length, length))))

    def key(self, shape):
        return ", ".join(map(self.slice, shape)) or "..."

    def text(self, x):
        random, shape = self.random, list(self.values[x].shape)
        rank = len(shape)
        axis = random.randrange(max(1, rank))
        order, axes = random.sample(range(rank), rank), random.sample(range(rank), random.randint(0, rank))
        if not rank:
            return f"{x} + {self.input(self.shape())}"

        def reshaped():
            lengths, left = [], prod(shape)
            for _ in range(random.randrange(4)):
                lengths.append(random.choice([n for n in range(1, 71) if not left % n]))
                left //= lengths[-1]
            return f"{x}.reshape({random.sample([*lengths, left], len(lengths) + 1)})"

        def updated():
            part = by_numpy(f"{x}[{(key := self.key(shape))}]", self.values).shape
            if 0 in part:
                raise IndexError
            new = random.choice(("3", self.like(part), f"roll({x}, 1, {axis})[{key}] * 2"))
            return f"{x}.at[{key}].{random.choice(('set', 'add'))}({new})"

        def gathered():
            key, ids = [":"] * rank, random.choices(LENGTHS[:11], k=random.randrange(3))
            for own in {axis, *axes[:1]}:
                key[own] = self.input(ids, 0, shape[own] - 1, random.choice(("int32", "uint8", "int64")))
            return f"{x}[{', '.join(key)}]"

        def joined():
            lengths = random.choices(LENGTHS, k=random.choice((1, 1, 2, 4)))
            others = [self.like([*shape[:axis], length, *shape[axis + 1 :]]) for length in lengths]
            return f"concatenate([{', '.join(random.sample([x, *others], len(others) + 1))}], axis={axis})"

        def stacked():
            layers = random.choices((x, f"-{x}", self.like(shape)), k=random.randint(1, 5))
            return f"stack([{', '.join(layers)}], axis={random.randint(-1, rank)})"

        def multiplied():
            batch = [random.choice((1, n)) for n in shape[:-2]][random.randrange(rank) :]
            right = random.choice(([], [random.choice(LENGTHS)], [random.choice(LENGTHS)]))
            if right and random.random() < 0.4:
                return f"{x} @ swapaxes({self.like([*batch, *right, shape[-1]])}, -1, -2)"
            return f"{x} @ {self.like([*batch * len(right), shape[-1], *right])}"

        narrow = [random.choice((1, n, n)) for n in shape[random.choice((0, axis)) :]]
        widths = [(random.choice((0, 1, 2, 17)), random.choice((0, 1, 3))) for _ in shape]
        mode = random.choice(("constant", "constant", "edge", "wrap", "reflect", "symmetric"))
        widths = [
            [min(n - 1, w) if mode in ("reflect", "symmetric") else w for w in own]
            for own, n in zip(widths, shape, strict=True)
        ]
        op, keep = random.choice(("sum", "sum", "max", "min")), random.random() < 0.5
        forms = (
            lambda: f"transpose({x}, {order})",
            lambda: f"{x}[{self.key(shape)}]",
            lambda: f"{x}[{self.key(shape)}, None]",
            lambda: f"pad({x}, {widths}, mode='{mode}')",
            lambda: f"roll({x}, {random.choice((1, -1, 2, 19))}, axis={tuple(axes) or None})",
            lambda: f"repeat({x}, {random.choice((2, 2, 3, 4))}, axis={axis})",
            lambda: f"{x} - {self.like(narrow)}",
            lambda: f"maximum({x} * {self.like(narrow)}, {self.like(shape)}) - {x}",
            lambda: f"{x} + arange({shape[-1]}, dtype='{self.dtype}')",
            lambda: f"{x}.{op}(axis={tuple(axes) or axis}, keepdims={keep})",
            lambda: f"{x} - {x}.{op}(axis={axis}, keepdims=True)",
            lambda: f"minimum(abs({x}), 1).prod(axis={axis})",
            lambda: f"{x}.reshape(-1)[{x}.arg{random.choice(('min', 'max'))}({random.choice((axis, None))})]",
            reshaped, reshaped, updated, updated, gathered, joined, stacked, multiplied, multiplied,
        )  # fmt: skip
        return random.choice(forms)()

    def stage(self, x):
        while True:
            with suppress(ValueError, IndexError):
                value = by_numpy(text := self.text(x), self.values)
                if (
                    0 < value.size <= 2 * self.most
                    and value.ndim <= 6
                    and np.abs(value).max() < LARGEST_VALUE
                ):
                    self.stages[name := f"s{len(self.stages)}"] = text
                    self.values[name] = value.astype(self.dtype)
                    return name


def random_moves(seed, most_elements=6000):
    """A case, its inputs, and NumPy's outputs."""
    author = _Author(random := Random(f"moves {seed}"), most_elements)
    names = [author.input(author.shape())]
    for _ in range(random.randint(2, 7)):
        names.append(author.stage(random.choice((*names[-1:] * 5, *names))))
    text = " ".join(author.stages.values())
    inputs = {name: array for name, array in author.inputs.items() if name in text}
    outputs = [name for name in author.stages if name not in text or random.random() < 0.1]
    entries = {
        name: {"shape": list(array.shape), "dtype": array.dtype.name} for name, array in inputs.items()
    }
    config = {"outputs": outputs, "inputs": entries, "stages": author.stages}
    return Case(config, frozenset(outputs)), inputs, {name: author.values[name] for name in outputs}
