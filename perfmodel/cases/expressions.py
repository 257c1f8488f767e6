"""Random expressions whose values stay finite, clear of denormals, and checkable against NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from perfmodel.pipeline import intervals
from perfmodel.pipeline.intervals import Interval
from perfmodel.pipeline.ops import OPS

_LARGEST = 8.0
_NARROWEST = 0.2
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_ACTIVATIONS = ("exp", "sin", "cos", "tanh", "sigmoid", "silu", "gelu")


@dataclass(frozen=True, slots=True)
class Bounded:
    """A float expression, bracketed so that it can stand anywhere in another.

    An `exact` value has the same bits on every device, so only it may meet a discontinuous op.
    `slope` bounds how far the value moves when a loop's carried tensor moves by 1.
    """

    text: str
    bounds: Interval
    exact: bool = False
    slope: float = 0.0


def number(value: float) -> Bounded:
    rounded = float(f"{value:.3g}")
    return Bounded(f"({rounded})", Interval(rounded, rounded))


def apply(op: str, *operands: Bounded | float) -> Bounded:
    """A continuous op."""
    values = [operand if isinstance(operand, Bounded) else number(operand) for operand in operands]
    texts = [value.text for value in values]
    text = f"({f' {_SYMBOLS[op]} '.join(texts)})" if op in _SYMBOLS else f"{op}({', '.join(texts)})"
    slope = sum(value.slope * _steepest(op, values, axis) for axis, value in enumerate(values) if value.slope)
    return Bounded(text.replace("neg(", "(-"), OPS[op].interval(*(v.bounds for v in values)), False, slope)


def _steepest(op: str, values: Sequence[Bounded], axis: int) -> float:
    points = [np.linspace(v.bounds.lo, v.bounds.hi, 129 if n == axis else 3) for n, v in enumerate(values)]
    results = OPS[op].reference(*np.meshgrid(*points, indexing="ij"))
    return float(np.abs(np.diff(results, axis=axis)).max() / max(points[axis][1] - points[axis][0], 1e-9))


def within(value: Bounded, magnitude: float) -> Bounded:
    excess = value.bounds.magnitude / magnitude
    return apply("mul", 0.5 / excess, value) if excess > 1 else value


def positive(value: Bounded) -> Bounded:
    """At least 0.5, as an operand of log or a divisor, or so that a sum has no cancellation."""
    if value.bounds.lo >= 0.5:
        return value
    return apply("add", value if value.bounds.lo >= 0 else apply("abs", value), 0.5)


def selected(mask: str, chosen: Bounded, other: Bounded) -> Bounded:
    bounds = intervals.hull(chosen.bounds, other.bounds)
    return Bounded(
        f"where({mask}, {chosen.text}, {other.text})", bounds, False, max(chosen.slope, other.slope)
    )


@dataclass(frozen=True, slots=True)
class FloatExpressions:
    """Draws float expressions. `costly` is the chance that an op is a division or a math function."""

    random: Random
    dtype: str
    costly: float

    def grow(self, value: Bounded, others: Sequence[Bounded], ops: int) -> Bounded:
        """`value` after `ops` random steps, which may read `others`."""
        while ops:
            other = self.random.choice(others) if others else value
            step = self._costly if self.random.random() < self.costly else self._cheap
            grown = within(step(value, other), _LARGEST)
            if grown.bounds.hi - grown.bounds.lo < _NARROWEST:
                grown = apply("add", value, grown)
            value, ops = grown, ops - 1
        return value

    def join(self, value: Bounded, other: Bounded) -> Bounded:
        """An expression that reads both."""
        op = self.random.choice(("add", "add", "sub", "mul", "mul", "minimum", "maximum"))
        if op == "mul":
            # The offset keeps repeated products of small values from becoming denormal.
            return within(apply("add", apply("mul", value, other), self.constant()), _LARGEST)
        apart = other.bounds.lo >= value.bounds.hi or other.bounds.hi <= value.bounds.lo
        return within(apply("add" if apart else op, value, apply("mul", self.constant(), other)), _LARGEST)

    def constant(self) -> float:
        return self.random.uniform(0.2, 0.95)

    def mask(self, exact: Bounded) -> str:
        """Thresholds are eighths, which both precisions hold exactly."""
        low, high = exact.bounds.lo, exact.bounds.hi
        one, two = (
            f"({exact.text} {self.random.choice(symbols)} {round(8 * self.random.uniform(low, high)) / 8})"
            for symbols in (_COMPARISONS[:4], _COMPARISONS)
        )
        return self.random.choice((one, one, f"({one} & {two})", f"({one} | {two})"))

    def _cheap(self, value: Bounded, other: Bounded) -> Bounded:
        low, high = value.bounds.lo, value.bounds.hi
        kinds = ["join"] * 5 + ["affine"] * 3 + ["square", "clip", "neg"]
        kinds += ["abs", "relu", "leaky"] * (low < 0 < high) + ["select", "gate", "quantise"] * other.exact
        match kind := self.random.choice(kinds):
            case "join":
                return self.join(value, other)
            case "affine":
                return apply("sub", apply("mul", 2 * self.constant(), value), self.constant())
            case "square":
                return apply("add", apply("pow", value, 2), self.constant())
            case "clip":
                return apply("clip", value, 0.9 * low + 0.1 * high, 0.1 * low + 0.9 * high)
            case "leaky":
                return selected(f"{value.text} > 0", value, apply("mul", self.constant() / 4, value))
            case "select":
                return selected(self.mask(other), value, other)
            case "gate":
                return apply(
                    "add", value, Bounded(f'cast({self.mask(other)}, "{self.dtype}")', Interval(0.0, 1.0))
                )
            case "quantise":
                return apply("add", value, self._stepped(other, ("floor({}*8)", "round({}*8)")))
        return apply(kind, value)

    def _costly(self, value: Bounded, other: Bounded) -> Bounded:
        kinds = [*_ACTIVATIONS, "gelu", "div", "div", "sqrt", "rsqrt", "log", "pow"] + ["wrap"] * other.exact
        match kind := self.random.choice(kinds):
            case "div":
                return apply("div", value, apply("add", positive(other), self.constant()))
            case "sqrt" | "rsqrt" | "log":
                return apply(kind, positive(value))
            case "pow":
                return apply("pow", positive(value), 0.6 + self.constant())
            case "wrap":
                return apply("add", value, self._stepped(other, ("({} // 0.125)", "(({}*8) % 2)")))
            case "exp":
                return apply(kind, within(value, 2))
        return apply(kind, value)

    def _stepped(self, exact: Bounded, forms: Sequence[str]) -> Bounded:
        reach = 8 * exact.bounds.magnitude + 2
        return within(Bounded(self.random.choice(forms).format(exact.text), Interval(-reach, reach)), 1)


def shifted(value: Bounded, offsets: Sequence[int]) -> Bounded:
    return (
        replace(value, text=f"shift({value.text}, {', '.join(map(str, offsets))})") if any(offsets) else value
    )


def grow_integers(random: Random, text: str, others: Sequence[str], ops: int, costly: float) -> str:
    """Integers wrap exactly, so any op may follow any other. Every literal fits every integer type."""
    cheap = (
        "({a} + {b})", "({a} - {b}*{k})", "({a}*{k} + {b})", "({a}*{b} + {k})", "({a} << {n} | {b} & {k})",
        "(({a} >> {n}) + {b})", "(({a} & {k}) + {b})", "({k} + -{a})", "abs({a} - {k})", "(relu({a}) + {b})",
        "minimum({a}, {b} + {k})", "maximum({a}, {b} - {k})", "(clip({a}, {n}, 127) + {b})", "({a}**2 + {b})",
        "where({b} {compare} {k}, {a}, {b} + {n})",
    )  # fmt: skip
    dividing = ("({a} // {k} + {b})", "({a} % {k} + {b})", "({a} // ({b} | 1) + {b})", "({a} % ({b} | {n}))")
    for _ in range(ops):
        text = random.choice(dividing if random.random() < costly else cheap).format(
            a=text,
            b=random.choice(others),
            k=random.randrange(3, 120, 2),
            n=random.randint(1, 5),
            compare=random.choice(_COMPARISONS),
        )
    return text
