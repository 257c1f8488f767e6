"""The register of workloads that are written as NumPy functions, and their inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Input(NamedTuple):
    """Floats are uniform from `low` up to `high`. Integers leave out `high`."""

    shape: tuple[int, ...]
    dtype: str
    low: float
    high: float


def f32(*shape: int, low: float = -1, high: float = 1) -> Input:
    return Input(shape, "float32", low, high)


def f64(*shape: int, low: float = -1, high: float = 1) -> Input:
    return Input(shape, "float64", low, high)


def ints(dtype: str, high: int, *shape: int) -> Input:
    return Input(shape, dtype, 0, high)


class Workload(NamedTuple):
    """`inputs` are for a size, which is a multiple of 16. One that is `held_out` has shaped no cost."""

    function: Callable[..., Any]
    size: int
    inputs: Callable[[int], dict[str, Input]]
    held_out: bool

    def arrays(self, size: int = 0) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)
        return {
            name: rng.uniform(low, high, shape).astype(dtype)
            for name, (shape, dtype, low, high) in self.inputs(size or self.size).items()
        }


WORKLOADS: dict[str, Workload] = {}


def workload(size: int, inputs: Callable[[int], dict[str, Input]]) -> Callable[[Any], Any]:
    """Every third one is held out."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        WORKLOADS[function.__name__] = Workload(function, size, inputs, len(WORKLOADS) % 3 == 2)
        return function

    return register
