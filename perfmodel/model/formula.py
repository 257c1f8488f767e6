"""Boils a model down to one line of arithmetic and its break-even points, by simulating simple jobs.

The line's constants are the device's headline figures, and a few more that are fitted to the model's own
times for elementwise pipelines. Its range is as far as it then agrees with them.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import inf
from typing import Any, Literal, NamedTuple

import numpy as np

from microbench.features import (
    CopyFeatures,
    Features,
    HostFeatures,
    LaunchFeatures,
    LoopFeatures,
    WaitFeatures,
    flattened,
)
from microbench.plan import Direction
from perfmodel.model.costs import Costs
from perfmodel.model.prices import price
from perfmodel.model.prices.copy import COPY_LABELS
from perfmodel.model.prices.launch import kernel_time
from perfmodel.model.specs import EMPTY, SPECS, each_s, flop_s, least, stream
from perfmodel.simulate.simulator import simulate

TOLERANCE = 0.2
_CHECKED_TO = 0.17
"""Less than is promised, for the sizes and the kernels between those that are checked."""
_MOST_BYTES = 1 << 40
_SIZES = (512, 4 << 10, 16 << 10, *(round(2 ** (half / 2)) for half in range(30, 57)))
"""Of the kernels that are checked, in bytes: up to 256 MiB."""
_MULTIPLY_ADDS = (2, 4, 8)
_MANY_LAUNCHES, _MOST_LAUNCHES = 100, 5000
_OUTSIDE_WEIGHT = 0.2
"""Sizes past the range still count a little, so that the line does not stray there."""
_SHAPE = (
    "A + launches*max(L, G + max(bytes/K, bytes/M - H, flops/F) + flops/E - max(0, N - bytes/Q))"
    " + waits*(W - V) + copies*C + max(copied/D, copied/B - copies*J) + copied/P"
)
_OPTIONAL: tuple[tuple[str, str, dict[str, float]], ...] = (
    (" - max(0, N - bytes/Q)", "", {"N": 0}),
    ("(W - V)", "W", {"V": 0}),
    (" + flops/E", "", {"E": inf}),
    ("bytes/K, bytes/M - H", "bytes/M", {"K": inf, "H": 0}),
    (" + copied/P", "", {"P": inf}),
    ("max(copied/D, copied/B - copies*J)", "copied/B", {"D": inf, "J": 0}),
)
"""Terms that a device may not need: each with its simpler form, and the values that make the two equal."""
_LETTER = re.compile(r"[A-Z]")
_HEADLINES = {
    "L": SPECS["launch_cost"],
    "W": SPECS["wait_cost"],
    "B": SPECS["transfer_bandwidth"],
    "M": SPECS["memory_bandwidth"],
    "F": SPECS["compute_rate"],
}
_SYMBOLS = {
    "A": ("s", "starting a job on an idle device"),
    "G": ("s", "the fixed part of a kernel that touches memory"),
    "K": ("B/s", "a kernel whose bytes fit the caches"),
    "H": ("s", "what the caches save a larger kernel"),
    "E": ("flop/s", "arithmetic that does not hide behind the memory traffic"),
    "N": ("s", "what the smallest kernel saves by leaving most of the device asleep"),
    "Q": ("B/s", "the rate at which a growing kernel loses that saving"),
    "V": ("s", "the part of a wait that overlaps a kernel's work"),
    "C": ("s", "a copy of one byte in a batch"),
    "D": ("B/s", "copies that fit the caches"),
    "J": ("s", "what the caches save a larger copy"),
    "P": ("B/s", "what copies lose when the job's other arrays have pushed theirs out of the caches"),
} | {letter: (spec.unit, spec.meaning) for letter, spec in _HEADLINES.items()}

Values = dict[str, float]


class Example(NamedTuple):
    """A float32 kernel that reads `inputs` arrays and writes one, in a loop or once between their copies."""

    elements: int
    inputs: int = 1
    multiply_adds: int = 1
    copied: bool = False


Lowering = Callable[[Example], Sequence[Features]]
"""Only the compiler knows how a kernel of each size is shared among work-groups."""


class _Case(NamedTuple):
    """The formula's variables for one job, and the model's time for it. Ranges are in terms of `size`."""

    size: int
    launches: int
    bytes: float
    flops: float
    waits: int
    copies: int
    copied: float
    seconds: float


@dataclass(frozen=True, slots=True)
class Symbol:
    """A constant of the formula. `unit` is "s", "B/s" or "flop/s"."""

    name: str
    value: float
    unit: str
    meaning: str


@dataclass(frozen=True, slots=True)
class FormulaRange:
    """Where the formula is within `tolerance` of the model: for an untiled, elementwise float32 kernel of one
    or two inputs, and copies of its whole arrays, up to these limits. A size is 0 if it holds at none."""

    tolerance: float
    kernel_bytes: int
    flops_per_byte: float
    copy_bytes: int
    fewest_launches: int


@dataclass(frozen=True, slots=True)
class Formula:
    """`text` is in symbols, and `spreadsheet` has this device's numbers in their place. Both give seconds."""

    text: str
    spreadsheet: str
    symbols: tuple[Symbol, ...]
    range: FormulaRange


@dataclass(frozen=True, slots=True)
class BreakEven:
    """The size at which overhead is half the time: `nbytes` take `seconds`, and so does the overhead.

    For a kernel, `flops` are the float32 operations that would take as long.
    """

    kind: Literal["kernel", "transfer"]
    case: str
    seconds: float
    nbytes: int
    flops: int | None = None


def break_evens(costs: Costs) -> tuple[BreakEven, ...]:
    kernels = [_kernel_break_even(costs, wait) for wait in (False, True)]
    return (*kernels, *(_copy_break_even(costs, way, wait) for way in COPY_LABELS for wait in (False, True)))


def formula(costs: Costs, lowered: Lowering, most_bytes: int) -> Formula:
    """`most_bytes` is the largest kernel that the device has room for."""
    sizes = [nbytes for nbytes in _SIZES if nbytes <= most_bytes] or [_SIZES[0]]

    def looped(inputs: int, multiply_adds: int, own: Sequence[int]) -> list[_Case]:
        examples = {nbytes: Example(nbytes // (4 + 4 * inputs), inputs, multiply_adds) for nbytes in own}
        return [_case(n, job, costs) for n, example in examples.items() for job in _loops(lowered(example))]

    # A heavier kernel, beyond any range, keeps the cost of arithmetic from making up for other terms.
    anchors = [case._replace(size=_MOST_BYTES + 1) for case in looped(1, 4, sizes[::-4])]
    cases, guess = looped(1, 1, sizes) + looped(2, 1, sizes) + anchors, _first_guess(costs)
    free, fewest_launches = "AGKHE", 1
    values, kernel_bytes = _widest(guess, free, cases)
    guess |= {"G": 2 * guess["L"], "N": guess["L"], "V": guess["W"] / 10}
    # More terms, and then fewer jobs, each only if the range is four times as wide for it.
    for letters, fewest in (("AGKHENQV", 1), ("GKHENQV", _MANY_LAUNCHES)):
        if 4 * kernel_bytes <= sizes[-1]:
            own = [case for case in cases if case.launches >= fewest]
            fitted, nbytes = _widest(guess, letters, own)
            if nbytes >= max(1, 4 * kernel_bytes):
                values, kernel_bytes, free, cases, fewest_launches = fitted, nbytes, letters, own, fewest

    sizes, flops_per_byte = [nbytes for nbytes in sizes if nbytes <= kernel_bytes], 0.25
    for multiply_adds in _MULTIPLY_ADDS if sizes else ():
        heavier = cases + [c for c in looped(1, multiply_adds, sizes[::-2]) if c.launches >= fewest_launches]
        if not _holds(fitted := _fitted(values, free, heavier, kernel_bytes), heavier, kernel_bytes):
            break
        values, cases, flops_per_byte = fitted, heavier, multiply_adds / 4

    copying = [
        _case(nbytes // 2, lowered(Example(nbytes // 8, inputs, copied=True)), costs)
        for nbytes, inputs in product(sizes, (1, 2))
        if nbytes * (1 + inputs) <= 2 * kernel_bytes
    ]
    values, copy_bytes = _widest(values, "DJ", copying) if copying else (values, 0)
    if copying and 8 * copy_bytes <= kernel_bytes:
        fitted, nbytes = _widest(values | {"D": 4 * values["B"], "P": 2 * values["B"]}, "DJP", copying)
        if nbytes >= max(1, 4 * copy_bytes):
            values, copy_bytes = fitted, nbytes
    text = _SHAPE
    for term, simpler, neutral in _OPTIONAL:
        if _holds(values | neutral, cases, kernel_bytes) and _holds(values | neutral, copying, copy_bytes):
            text, values = text.replace(term, simpler), values | neutral
    return Formula(
        f"T = {text}",
        "=" + _LETTER.sub(lambda letter: f"{values[letter[0]]:.2E}", text).replace("max", "MAX"),
        tuple(Symbol(letter, values[letter], *_SYMBOLS[letter]) for letter in _LETTER.findall(text)),
        FormulaRange(TOLERANCE, kernel_bytes, flops_per_byte, copy_bytes, fewest_launches),
    )


def _first_guess(costs: Costs) -> Values:
    values = {letter: spec.of(costs) for letter, spec in _HEADLINES.items()}
    alone_s = _case(0, _job(1, (EMPTY,)), costs).seconds
    return values | {
        "A": max(values["L"] / 10, alone_s - values["L"] - values["W"]),
        "C": sum(each_s(costs, CopyFeatures(way, 1)) for way in COPY_LABELS) / 2,
        "G": values["L"],
        "K": 2 * values["M"],
        "H": (1 << 20) / values["M"],
        "E": 2 * values["F"],
        "N": 0,
        "V": 0,
        "Q": (256 << 10) / values["L"],
        "D": 2 * values["B"],
        "J": (1 << 20) / values["B"],
        "P": inf,
    }


def _job(count: int, body: tuple[Features, ...]) -> tuple[Features, ...]:
    end = () if isinstance(body[-1], WaitFeatures) else (WaitFeatures(),)
    return HostFeatures("start"), HostFeatures("wake"), LoopFeatures(count, body), *end


def _loops(features: Sequence[Features]) -> Iterator[tuple[Features, ...]]:
    """The kernel in batches, and with a wait after each launch."""
    launch = [one for one, _ in flattened(features) if isinstance(one, LaunchFeatures)][-1]
    yield from (_job(count, (launch,)) for count in (1, 4, _MANY_LAUNCHES, _MOST_LAUNCHES))
    yield _job(_MOST_LAUNCHES, (launch, WaitFeatures()))


def _case(size: int, features: Sequence[Features], costs: Costs) -> _Case:
    """Of a job that has one kernel."""
    steps = list(flattened(features))
    work, launches = next((one.work, times) for one, times in steps if isinstance(one, LaunchFeatures))
    copies = [one.nbytes for one, _ in steps if isinstance(one, CopyFeatures)]
    waits = sum(times for one, times in steps if isinstance(one, WaitFeatures))
    seconds = simulate(price(features, costs), costs.queue_depth, breakdown=False).seconds
    return _Case(size, launches, work.nbytes, work.flops, waits, len(copies), sum(copies), seconds)


def _ratios(v: Mapping[str, Any], columns: Any) -> Any:
    """_SHAPE over the model's time, for the columns of some cases. Values may be arrays, which broadcast."""
    _, launches, nbytes, flops, waits, copies, copied, seconds = columns
    work_s = np.maximum(np.maximum(nbytes / v["K"], nbytes / v["M"] - v["H"]), flops / v["F"])
    kernel_s = v["G"] + work_s + flops / v["E"] - np.maximum(0, v["N"] - nbytes / v["Q"])
    waits_s = waits * (v["W"] - v["V"])
    copies_s = copies * v["C"] + np.maximum(copied / v["D"], copied / v["B"] - copies * v["J"])
    copies_s = copies_s + copied / v["P"]
    return (v["A"] + launches * np.maximum(v["L"], kernel_s) + waits_s + copies_s) / seconds


def _holds(values: Values, cases: Sequence[_Case], up_to: int) -> bool:
    inside = [case for case in cases if case.size <= up_to]
    return not inside or bool(np.abs(_ratios(values, np.array(inside, float).T) - 1).max() <= _CHECKED_TO)


def _widest(values: Values, free: str, cases: Sequence[_Case]) -> tuple[Values, int]:
    """The fit that holds up to the greatest power of two among the cases' sizes, and that size."""
    limits = sorted({case.size for case in cases if case.size.bit_count() == 1}, reverse=True)
    fits: dict[int, Values] = {}

    def holds(up_to: int) -> bool:
        fits[up_to] = _fitted(values, free, cases, up_to)
        return _holds(fits[up_to], cases, up_to)

    place = 0 if holds(limits[0]) else bisect_left(limits, True, 1, key=holds)
    return (fits[limits[place]], limits[place]) if place < len(limits) else (fits[limits[0]], 0)


def _fitted(values: Values, free: str, cases: Sequence[_Case], up_to: int) -> Values:
    """A pattern search, on one or two of the `free` letters at a time, for about the least worst error."""
    columns = np.array(cases, float).T
    weights = np.where(columns[0] <= up_to, 1, _OUTSIDE_WEIGHT)
    singles = [*np.eye(len(free)), *-np.eye(len(free))]
    moves = np.array([np.zeros(len(free)), *singles, *(a + b for a, b in combinations(singles, 2))])
    best = np.array([values[letter] for letter in free])
    for step in (2, 1.4, 1.15, 1.05, 1.02):
        while True:
            tried = best * step**moves
            ratios = _ratios(values | dict(zip(free, tried.T[..., None], strict=True)), columns)
            errors = weights * (ratios - 1)
            losses = np.square(np.square(np.square(errors))).sum(axis=1)
            if not losses.min() < 0.99 * losses[0]:
                break
            best = tried[losses.argmin()]
    return values | dict(zip(free, best.tolist(), strict=True))


def _kernel_break_even(costs: Costs, wait: bool) -> BreakEven:
    def work_s(nbytes: float) -> float:
        return kernel_time(stream(costs, nbytes), costs).seconds

    nbytes = round(
        least(lambda n: 2 * work_s(n) >= each_s(costs, stream(costs, n), wait=wait), 1, _MOST_BYTES)
    )
    case = f"kernel, {'waited for' if wait else 'in a batch'}"
    return BreakEven("kernel", case, work_s(nbytes), nbytes, round(work_s(nbytes) / flop_s(costs)))


def _copy_break_even(costs: Costs, direction: Direction, wait: bool) -> BreakEven:
    def copy_s(nbytes: float) -> float:
        return each_s(costs, CopyFeatures(direction, round(nbytes), blocking=wait))

    overhead_s = copy_s(1)
    nbytes = round(least(lambda n: copy_s(n) >= 2 * overhead_s, 1, _MOST_BYTES))
    case = f"{COPY_LABELS[direction]}, {'waited for' if wait else 'in a batch'}"
    return BreakEven("transfer", case, overhead_s, nbytes)
