"""Reads the value of a what-if: a figure with its unit, or a factor of the present one."""

from __future__ import annotations

import re

from microbench.base.errors import InputError, show

MAX_FACTOR = 1e6

_PREFIXES = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15, "": 1.0}
_BINARY = {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30, "ti": 2.0**40}
_UNITS = {
    "s": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9},
    "B/s": {f"{prefix}b/s": scale for prefix, scale in (_PREFIXES | _BINARY).items()},
    "flop/s": {prefix + end: scale for prefix, scale in _PREFIXES.items() for end in ("flop/s", "flops")},
    "x": {},
}
_VALUE = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(\S*)")


def read_value(name: str, given: str | float, unit: str, example: str, now: float) -> float:
    """The value in the spec's base unit."""
    place = f"--what-if {name}"
    remedy = f"Write {f'a value such as {example}, or ' * bool(example)}a factor such as 2x or 0.5x."
    match = _VALUE.fullmatch(str(given).strip())
    if not match:
        raise InputError(f"{place}: cannot read {show(given)}. {remedy}")
    number, suffix = float(match[1]), match[2]
    scales = _UNITS[unit] | {"x": now, "×": now}
    if not isinstance(given, str) or not number:
        scales[""] = 1.0
    if suffix.casefold() not in scales:
        cause = f"{show(suffix)} is not a unit of this spec" if suffix else f"{show(given)} has no unit"
        raise InputError(f"{place}: {cause}. {remedy}")
    if re.fullmatch(r"[A-Z]i?b/s", suffix):
        raise InputError(f"{place}: {show(suffix)} would be bits. Give bytes, as in {example}.")
    value = number * scales[suffix.casefold()]
    least = 0 if unit == "s" else 1 / MAX_FACTOR
    if not least * now <= value <= MAX_FACTOR * now:
        raise InputError(
            f"{place}: {show(given)} is out of range. Give from {least:g} to {MAX_FACTOR:g} times the "
            f"present {now:.3g} {unit}."
        )
    return value
