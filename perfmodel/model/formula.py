"""Boils a model down to one line of arithmetic and its break-even points, by simulating simple batches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from microbench.features import CopyFeatures
from microbench.plan import Direction
from perfmodel.model.costs import Costs
from perfmodel.model.prices.copy import COPY_LABELS
from perfmodel.model.prices.launch import kernel_time
from perfmodel.model.specs import SPECS, each_s, flop_s, least, stream

_MOST_BYTES = 1 << 40


@dataclass(frozen=True, slots=True)
class Symbol:
    """A constant of the formula. `unit` is "s", "B/s" or "flop/s"."""

    name: str
    value: float
    unit: str
    meaning: str


@dataclass(frozen=True, slots=True)
class Formula:
    """`text` is in symbols, and `spreadsheet` has this device's numbers in their place. Both give seconds."""

    text: str
    spreadsheet: str
    symbols: tuple[Symbol, ...]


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


def formula(costs: Costs) -> Formula:
    """A launch's overhead varies a little with its kernel, so it is taken where it matters: at break-even."""

    def headline(letter: str, name: str) -> Symbol:
        return Symbol(letter, SPECS[name].of(costs), SPECS[name].unit, SPECS[name].meaning)

    kernel = stream(costs, _kernel_break_even(costs, wait=False).nbytes)
    added_s = each_s(costs, kernel) - kernel_time(kernel, costs).seconds
    copy_s = sum(each_s(costs, CopyFeatures(way, 1)) for way in COPY_LABELS) / 2
    symbols = (
        headline("L", "launch_cost"),
        Symbol("G", added_s, "s", "added to a kernel that fills the device"),
        headline("W", "wait_cost"),
        Symbol("C", copy_s, "s", "a copy of one byte in a batch"),
        headline("B", "transfer_bandwidth"),
        headline("M", "memory_bandwidth"),
        headline("F", "compute_rate"),
    )
    shape = "launches*{max}({L}, {G} + {max}(bytes/{M}, flops/{F})) + waits*{W} + copies*{C} + copied/{B}"
    return Formula(
        "T = " + shape.format(max="max", **{symbol.name: symbol.name for symbol in symbols}),
        "=" + shape.format(max="MAX", **{symbol.name: f"{symbol.value:.2E}" for symbol in symbols}),
        symbols,
    )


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
