"""Laws: sums of terms in a program's params, such as `{"1": -2, "n": 2}` for 2n - 2.

A term is a Python expression, with a factor for each param in it. It is looked up here, and never evaluated.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cache
from math import ceil, floor, inf, log2, prod
from typing import Literal, NamedTuple

Params = Mapping[str, float]
Law = dict[str, float]
ONE, TIMES = "1", " * "


class Factor(NamedTuple):
    """`oddness` is how much better than a whole power it must fit, in χ²."""

    at: Callable[[float], float]
    oddness: float
    kind: Literal["power", "logarithm", "exponential", "steps"]


def _smooth(power: Fraction, logs: int = 0, base: int = 1) -> tuple[str, Factor]:
    exponent = f"{float(power):g}" if power.denominator in (1, 2, 4) and power > 0 else f"({power})"
    words = [
        *["{}" + f"**{exponent}" * (power != 1)] * bool(power),
        *["log2({})" + f"**{logs}" * (logs > 1)] * bool(logs),
        *[f"{base}**{{}}"] * (base > 1),
    ]
    oddness = {1: 0, 2: 1}.get(power.denominator, 4) + 2 * logs + 3 * (base > 1)
    return "*".join(words), Factor(
        lambda n: n ** float(power) * log2(n) ** logs * float(base) ** n,
        oddness,
        "exponential" if base > 1 else "logarithm" if logs else "power",
    )


def _stepped(whole: Callable[[float], int], by: int, logarithm: bool) -> tuple[str, Factor]:
    text = f"{whole.__name__}({'log2({})' if logarithm else '{}'}{f'/{by}' * (by > 1)})"
    return text, Factor(lambda n: whole((log2(n) if logarithm else n) / by), 3 + (not logarithm), "steps")


_POWERS = [
    *map(Fraction, (1, 2, 3, 4, -1, -2, -3, -4)),
    *map(Fraction, ("1/2", "3/2", "5/2", "-1/2", "1/4", "1/3", "2/3", "3/4", "4/3")),
]
_BLOCKS = sorted({*(1 << power for power in range(1, 21)), 3, 5, 10, 20, 25, 50, 100, 1000, 10_000})
FACTORS = dict(
    [
        *map(_smooth, _POWERS),
        *(_smooth(Fraction(power), 1) for power in ("0", "1/2", "1", "3/2", "2", "3")),
        *(_smooth(Fraction(power), 2) for power in (0, 1)),
        *(_smooth(Fraction(power), 0, base) for power in (0, 1, 2) for base in (2, 4, 8)),
        *(_stepped(whole, by, True) for by in range(1, 11) for whole in (ceil, floor)),
        *(_stepped(whole, by, False) for by in _BLOCKS for whole in (ceil, floor)),
    ]
)
"""With {} in place of the param."""


@cache
def factors_of(names: tuple[str, ...]) -> dict[str, tuple[str, Factor]]:
    return {text.replace("{}", name): (name, factor) for name in names for text, factor in FACTORS.items()}


def term_value(term: str, params: Params) -> float:
    known = factors_of(tuple(params))
    try:
        return prod(known[own][1].at(params[known[own][0]]) for own in term.split(TIMES) if own != ONE)
    except OverflowError:
        return inf


def value(law: Law, params: Params) -> float:
    """Never negative."""
    return max(0.0, sum(coefficient * term_value(term, params) for term, coefficient in law.items()))


def total(weighted: Iterable[tuple[Law, float]]) -> Law:
    sums: Law = {ONE: 0}
    for law, weight in weighted:
        for term, coefficient in law.items():
            sums[term] = sums.get(term, 0) + coefficient * weight
    return {term: coefficient for term, coefficient in sums.items() if coefficient}


def summed(laws: Iterable[Law]) -> Law:
    return total((law, 1) for law in laws)


def named(params: Params) -> str:
    return ", ".join(f"{name}={size}" for name, size in params.items())


def expression(law: Law, digits: int = 4) -> str:
    """In Python. Whole numbers keep all of their digits."""

    def number(coefficient: float) -> str:
        return (
            f"{coefficient:.0f}"
            if coefficient % 1 == 0 and coefficient < 1e12
            else f"{coefficient:.{digits}g}"
        )

    words = [
        f"{'-' if coefficient < 0 else '+'} {number(abs(coefficient))}" + f"{TIMES}{term}" * (term != ONE)
        for term, coefficient in law.items()
    ]
    return re.sub(r"^\+ |(?<=^-) ", "", " ".join(words)) or "0"


def text(law: Law, digits: int = 4) -> str:
    return re.sub(r" ?\* ?", " × ", expression(law, digits).replace("**", "^"))
