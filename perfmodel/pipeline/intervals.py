"""Interval rules: bounds on an op's exact result, before it is wrapped or rounded to its type."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

from perfmodel.pipeline.deferred import np


@dataclass(frozen=True, slots=True)
class Interval:
    """The values from `lo` to `hi`, and NaN if `nan`. Bounds are ints exactly when the values are."""

    lo: float
    hi: float
    nan: bool = False

    @property
    def integer(self) -> bool:
        return isinstance(self.lo, int)

    @property
    def magnitude(self) -> float:
        return max(abs(self.lo), abs(self.hi))

    @property
    def holds_zero(self) -> bool:
        return self.lo <= 0 <= self.hi

    @property
    def zero(self) -> Interval:
        return Interval(0, 0) if self.integer else Interval(0.0, 0.0)


Rule = Callable[..., Interval]
ANY_FLOAT = Interval(-math.inf, math.inf, nan=True)


def hull(*parts: Interval) -> Interval:
    return Interval(min(p.lo for p in parts), max(p.hi for p in parts), any(p.nan for p in parts))


def corners(function: Callable[..., float]) -> Rule:
    """The rule for a function that is monotonic in each operand while the others are held."""

    def rule(*operands: Interval) -> Interval:
        with np.errstate(all="ignore"):
            values = [function(*corner) for corner in product(*((x.lo, x.hi) for x in operands))]
        if not operands[0].integer:
            values = [float(value) for value in values]
            if any(map(math.isnan, values)):
                return ANY_FLOAT
        return Interval(min(values), max(values), any(x.nan for x in operands))

    return rule


def on_positives(function: Callable[[float], float]) -> Rule:
    """The rule for a monotonic function that gives NaN below zero."""

    def rule(a: Interval) -> Interval:
        return corners(function)(Interval(max(a.lo, 0.0), max(a.hi, 0.0), a.nan or a.lo < 0))

    return rule


def rectifier(least: float) -> Rule:
    """The rule for x times a gate between 0 and 1, whose product is never below `least`."""

    def rule(a: Interval) -> Interval:
        return Interval(min(0.0, max(a.lo, least)), max(a.hi, 0.0), a.nan or a.lo == -math.inf)

    return rule


add = corners(operator.add)
minimum = corners(min)
maximum = corners(max)
sqrt = on_positives(np.sqrt)


def mul(a: Interval, b: Interval) -> Interval:
    result = corners(operator.mul)(a, b)
    zero_by_inf = any(x.holds_zero and y.magnitude == math.inf for x, y in ((a, b), (b, a)))
    return replace(result, nan=result.nan or zero_by_inf)


def div(a: Interval, b: Interval) -> Interval:
    return ANY_FLOAT if b.holds_zero else corners(operator.truediv)(a, b)


def rsqrt(a: Interval) -> Interval:
    return div(Interval(1.0, 1.0), sqrt(a))


def floordiv(a: Interval, b: Interval) -> Interval:
    if not a.integer:
        quotient = div(a, b)
        # A rounded quotient can land on the next whole number, and one that underflows floors to -1.
        lo = 0.0 if a.lo >= 0 and b.lo > 0 else quotient.lo - 1
        return Interval(lo, quotient.hi, quotient.nan or a.magnitude == math.inf)
    divisors = (Interval(b.lo, min(b.hi, -1)), Interval(max(b.lo, 1), b.hi))
    parts = [corners(operator.floordiv)(a, d) for d in divisors if d.lo <= d.hi]
    return hull(*parts, a.zero) if b.holds_zero else hull(*parts)


def mod(a: Interval, b: Interval) -> Interval:
    if not a.integer:
        return replace(hull(a, b, a.zero) if b.magnitude == math.inf else hull(b, a.zero), nan=True)
    hi = max(b.hi - 1, 0)
    return Interval(min(b.lo + 1, 0), min(hi, a.hi) if a.lo >= 0 else hi)


def power(a: Interval, b: Interval) -> Interval:
    if a.lo > 0 or (a.lo == 0 and b.lo > 0):
        return corners(np.power)(a, b)
    if b.lo == b.hi and b.lo > 0 and b.lo % 1 == 0:
        return corners(np.power)(a if b.lo % 2 else absolute(a), b)
    return ANY_FLOAT


def absolute(a: Interval) -> Interval:
    return Interval(max(a.lo, -a.hi, a.zero.lo), a.magnitude, a.nan)


def bit_and(a: Interval, b: Interval) -> Interval:
    if ceilings := [x.hi for x in (a, b) if x.lo >= 0]:
        return Interval(0, min(ceilings))
    return Interval(~_ones(~int(min(a.lo, b.lo))), max(a.hi, b.hi))


def bit_or(a: Interval, b: Interval) -> Interval:
    lo = max(a.lo, b.lo) if min(a.lo, b.lo) >= 0 else min(a.lo, b.lo)
    return Interval(lo, -1 if min(a.hi, b.hi) < 0 else _ones(int(max(a.hi, b.hi))))


def bit_xor(a: Interval, b: Interval) -> Interval:
    ones = _ones(int(max(a.hi, b.hi, -1 - a.lo, -1 - b.lo)))
    alike = min(a.lo, b.lo) >= 0 or max(a.hi, b.hi) < 0
    return Interval(0 if alike else ~ones, ones)


def shifted(shift: Callable[[int, int], int]) -> Rule:
    """The rule for a shift by any count. A negative one moves all the bits out, as a large one does."""

    def rule(a: Interval, count: Interval) -> Interval:
        most = 64 if count.lo < 0 else min(count.hi, 64)
        return corners(shift)(a, Interval(min(max(count.lo, 0), 64), most))

    return rule


def _ones(value: int) -> int:
    return (1 << value.bit_length()) - 1


def truth(*_: Interval) -> Interval:
    return Interval(0, 1)


def wave(a: Interval) -> Interval:
    return Interval(-1.0, 1.0, a.nan or a.magnitude == math.inf)


def log1p(a: Interval) -> Interval:
    return corners(np.log1p)(Interval(max(a.lo, -1.0), max(a.hi, -1.0), a.nan or a.lo < -1))


def tan(a: Interval) -> Interval:
    return corners(math.tan)(a) if a.magnitude < math.pi / 2 else ANY_FLOAT


def angle(y: Interval, x: Interval) -> Interval:
    return Interval(-math.pi, math.pi, y.nan or x.nan)


def copysign(a: Interval, sign: Interval) -> Interval:
    """A zero or a NaN may have either sign."""
    size = absolute(a)
    negated = Interval(-size.hi, -size.lo, size.nan)
    if sign.nan or sign.holds_zero:
        return hull(size, negated)
    return size if sign.lo > 0 else negated


def relu(a: Interval) -> Interval:
    return maximum(a, a.zero)


def clip(a: Interval, lo: Interval, hi: Interval) -> Interval:
    return minimum(maximum(a, lo), hi)


def where(_: Interval, a: Interval, b: Interval) -> Interval:
    return hull(a, b)


def same(a: Interval) -> Interval:
    return a
