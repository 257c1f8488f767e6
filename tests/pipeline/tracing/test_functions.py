"""Short pieces of NumPy code give NumPy's values, shapes and types."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from tests.pipeline.tracing.check import ARRAYS, check

TABLE = np.random.default_rng(1).normal(size=(6, 70)).astype("float32")
# A line is a function's body, and its last part is returned.
BODIES = Path(__file__).with_name("bodies.txt").read_text("utf-8").splitlines()


def function_of(body):
    *statements, result = body.split("; ")
    names = [name for name in ARRAYS if re.search(rf"(?<![\w.\"]){name}\b(?![\"=])", body)]
    scope = {"np": np, "special": special, "sliding_window_view": sliding_window_view, "TABLE": TABLE}
    exec(f"def function({', '.join(names)}): {'; '.join([*statements, f'return {result}'])}", scope)
    return scope["function"]


@pytest.mark.parametrize("body", BODIES, ids=lambda body: body[:50])
def test_code_means_what_it_does_in_numpy(body):
    check(function_of(body))


def _random_key(rng, shape):
    def entry(length):
        start = rng.randrange(length)
        return rng.choice([start, slice(None), slice(None), slice(start, None, rng.choice([1, 2, -1, -3]))])

    return (
        *map(entry, shape[: rng.randint(0, len(shape))]),
        *[None] * (len(shape) < 4 and rng.random() < 0.2),
        ...,
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_views_alias_as_in_numpy(seed):
    def function(c, i):
        rng, arrays = random.Random(seed), [c, i, np.zeros((4, 6))]
        for step in range(14):
            a = rng.choice(arrays)
            match rng.randrange(6):
                case 0 | 1:
                    arrays.append(a[_random_key(rng, a.shape)])
                case 2:
                    arrays.append(a.transpose(rng.sample(range(a.ndim), a.ndim)))
                case 3:
                    arrays.append(a.reshape(rng.choice([n for n in (1, 2, 3, 4) if a.size % n == 0]), -1))
                case 4:
                    a[_random_key(rng, a.shape)] += step
                case 5:
                    a[_random_key(rng, a.shape)] = rng.choice(arrays).max()
        return [own for own in arrays if own.ndim]

    check(function)


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic_promotes_as_in_numpy(seed):
    def function(x, d, h, b, i, m):
        rng, found = random.Random(seed), []
        operands = [x, d, h, b, i, m, i.astype("int8"), b.astype("uint16"), b.astype("uint64"), i.astype(int)]
        numbers = [3, 1.5, True, np.float32(2), np.int16(5), np.array(2.0), np.arange(1, 9, dtype="uint8")]
        ufuncs = [np.add, np.multiply, np.maximum, np.less, np.not_equal, np.divide, np.hypot, np.logical_or]
        for _ in range(8):
            pair = rng.sample([rng.choice(operands), rng.choice(operands + numbers)], 2)
            found.append(rng.choice([*ufuncs, lambda *arms: np.where(m, *arms)])(*pair))
        return found

    check(function)


@pytest.mark.parametrize("seed", range(40))
def test_random_einsums(seed):
    rng = random.Random(seed)
    lengths = dict(zip("abcde", (2, 3, 4, 1, 5), strict=True))
    terms = ["".join(rng.choices("abcde", k=rng.randint(0, 4))) for _ in range(rng.randint(1, 3))]
    labels = sorted(set("".join(terms)))
    formula = f"{','.join(terms)}->{''.join(rng.sample(labels, rng.randint(0, len(labels))))}"
    draw = np.random.default_rng(seed).random
    inputs = {f"a{n}": draw([lengths[label] for label in term]) for n, term in enumerate(terms)}
    check(lambda **arrays: np.einsum(formula, *arrays.values()), inputs)
