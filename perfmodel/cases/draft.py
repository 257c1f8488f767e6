"""A pipeline under construction, whose lengths and loop count are chosen afterwards."""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

from perfmodel.cases.expressions import Bounded, FloatExpressions
from perfmodel.pipeline.intervals import Interval

Lengths = Sequence[str | int]
SHORTEST_AXIS = 8


def log_uniform(random: Random, low: float, high: float) -> float:
    return low * math.pow(high / low, random.random())


@dataclass(frozen=True, slots=True)
class Axis:
    """A length of `factor * elements**power`. Unless it is `odd`, it is rounded as people round sizes."""

    factor: float
    power: float
    odd: bool

    def length(self, elements: float) -> int:
        length = max(SHORTEST_AXIS, round(self.factor * math.pow(elements, self.power)))
        unit = 1 if self.odd else 1 << max(3, length.bit_length() - 3)
        return unit * round(length / unit)


@dataclass(slots=True)
class Sketch:
    """`shape` is that of the tensor that tiles are sized for. `dtype` is the type of float arithmetic."""

    random: Random
    dtype: str
    costly: float
    odd: bool
    shape: Lengths = ()
    axes: dict[str, Axis] = field(default_factory=dict)
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    setup: dict[str, str] = field(default_factory=dict)
    stages: dict[str, str] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    carry: dict[str, str] = field(default_factory=dict)
    watch: str | None = None

    @property
    def floats(self) -> FloatExpressions:
        return FloatExpressions(self.random, self.dtype, self.costly)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def axis(self, name: str, power: float, factor: float = 1) -> str:
        self.axes[name] = Axis(factor, power, self.odd)
        return name

    def choose_shape(self, ranks: Sequence[int]) -> Lengths:
        """A vector, an image, a batch of rows, an image with channels, or a volume."""
        rank = self.random.choice(ranks)
        aspect = log_uniform(self.random, 0.6, 1.7)
        if rank == 1:
            self.shape = [self.axis("n", 1)]
        elif rank == 2 and self.chance(0.6):
            self.shape = [self.axis("rows", 1 / 2, aspect), self.axis("cols", 1 / 2, 1 / aspect)]
        elif rank == 2:
            width = log_uniform(self.random, 16, 4096)
            self.shape = [self.axis("rows", 1, 1 / width), self.axis("cols", 0, width)]
        elif self.chance(0.4):
            self.shape = [self.axis(name, 1 / 3, aspect**n) for n, name in enumerate(("h", "d", "w"), -1)]
        else:
            channels = self.random.choice((3, 4, 8, 16, 32))
            image = [self.axis(name, 1 / 2, channels**-0.5) for name in ("h", "w")]
            self.shape = [channels, *image] if self.chance(0.6) else [*image, channels]
        return self.shape

    def declare(self, shape: Lengths, dtype: str, fill: object = "random") -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = {"shape": list(shape), "dtype": dtype, "fill": fill}
        return name

    def input(self, shape: Lengths, bounds: tuple[float, float] | None = None) -> Bounded:
        low, high = bounds or self.random.choice(((-1, 1), (-2, 2), (0, 1), (0.5, 1.5)))
        return Bounded(self.declare(shape, self.dtype, [low, high]), Interval(float(low), float(high)), True)

    def stored_input(self, shape: Lengths) -> Bounded:
        """An input that is sometimes kept in a narrower type, and converted."""
        if self.chance(0.75):
            return self.input(shape)
        dtype = self.random.choice(("float16", "bfloat16", "uint8", "int8", "int16"))
        if "float" in dtype:
            text = f'cast({self.declare(shape, dtype, [-2, 2])}, "{self.dtype}")'
        else:
            scale = 2.0 ** (-14 if dtype == "int16" else -7)
            text = f'(cast({self.declare(shape, dtype)}, "{self.dtype}") * {scale})'
        return Bounded(text, Interval(0.0 if dtype == "uint8" else -2.0, 2.0), True)

    def broadcast_shape(self) -> Lengths:
        """A shape that broadcasts against the draft's: a scalar, a row or a column."""
        kept = [length if self.chance(0.5) else 1 for length in self.shape]
        return kept[self.random.randint(0, len(kept)) :]

    def define(self, text: str, *, setup: bool = False) -> str:
        name = f"s{len(self.setup) + len(self.stages)}"
        (self.setup if setup else self.stages)[name] = ast.unparse(ast.parse(text))
        return name

    def stage(self, value: Bounded, *, setup: bool = False) -> Bounded:
        return replace(value, text=self.define(value.text, setup=setup))

    def output(self, text: str) -> str:
        self.outputs.append(text if text in self.stages else self.define(text))
        return self.outputs[-1]

    def stored_output(self, value: Bounded) -> None:
        """An output that is sometimes converted to a 16-bit float."""
        narrow = self.random.choice(("float16", "bfloat16"))
        self.output(f'cast({value.text}, "{narrow}")' if self.chance(0.12) else value.text)

    def config(self, elements: float, steps: int) -> dict[str, Any]:
        """All but the name and the schedule."""
        params = {name: axis.length(elements) for name, axis in self.axes.items()}
        config: dict[str, Any] = {"outputs": self.outputs, "params": params, "inputs": self.inputs}
        if self.setup:
            config["setup"] = self.setup
        config["stages"] = self.stages
        if self.carry:
            params["steps"] = steps
            watch = {"watch": self.watch} if self.watch else {}
            config["loop"] = {"count": "steps", "carry": self.carry, **watch}
        return config
