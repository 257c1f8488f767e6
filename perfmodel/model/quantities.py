"""The figures by which people know a device, such as the cost of a launch, worked out from a model.

Single coefficients trade off against one another from fit to fit. The time of a whole small job does not.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from math import log2

from microbench.plan import Direction, Launch, Plan, Work
from microbench.probes import allocation, launch, sync, transfer
from perfmodel.compiler.lower import lower
from perfmodel.model.costing import simulate_plan
from perfmodel.model.costs import Costs
from perfmodel.model.durations import kernel_time
from perfmodel.model.model import Model
from perfmodel.model.terms import MIB
from perfmodel.pipeline.config import pipeline_from_dict
from perfmodel.target import Target

MOSTLY_ASSUMED = 0.8
_COUNT = 256
_SIDE = 1024
_DEGREE = 8

Timer = Callable[[Target, Costs], float]


@dataclass(frozen=True, slots=True)
class Quantity:
    """`timer` gives the seconds of one event if `unit` is "s", and otherwise of one byte or operation.

    It rests on the probes of `family`, and perhaps on a `curve`, named by its start, at `at_bytes`.
    """

    name: str
    unit: str
    family: str
    timer: Timer
    curve: str = ""
    at_bytes: int = 0
    float64: bool = False


@dataclass(frozen=True, slots=True)
class Reading:
    """`assumed` is the share of `seconds` that rests on typical values and not on measurements."""

    seconds: float
    assumed: float


def read(quantity: Quantity, model: Model) -> Reading | None:
    """None if the model has next to nothing to say about it."""
    if quantity.family not in model.quality or not _covers(model, quantity):
        return None
    if quantity.float64 and not model.target.float64:
        return None
    costs = model.table
    measured = {name for name, own in model.coefficients() if own.identified or not model.coarse}
    doubled = {name: value * 2 for name, value in costs.values.items() if name not in measured}
    shapes = {name: value for name, value in costs.values.items() if name in _SHAPES}
    seconds = quantity.timer(model.target, costs.fresh())
    doubled_s = quantity.timer(model.target, costs.fresh(costs.values | doubled | shapes))
    assumed = abs(log2(doubled_s / seconds))
    return Reading(seconds, assumed) if assumed < MOSTLY_ASSUMED else None


def _covers(model: Model, quantity: Quantity) -> bool:
    return not quantity.curve or any(
        name.startswith(quantity.curve) and own.at_bytes[0] / 4 <= quantity.at_bytes <= 2 * own.at_bytes[-1]
        for name, own in model.curves.items()
    )


def _plan_s(plan: Plan, target: Target, costs: Costs) -> float:
    return simulate_plan(plan, costs, target.compute_units, breakdown=False).seconds


def _launch_s(target: Target, costs: Costs) -> float:
    long_s, short_s = (_plan_s(launch.burst(count), target, costs) for count in (4 * _COUNT, _COUNT))
    return (long_s - short_s) / (3 * _COUNT)


def _round_trip_s(target: Target, costs: Costs) -> float:
    return _plan_s(sync.round_trips(_COUNT), target, costs) / _COUNT


def _copy_s(direction: Direction, nbytes: int, target: Target, costs: Costs) -> float:
    return _plan_s(transfer.flat(direction, "pageable", nbytes, _COUNT, 1), target, costs) / _COUNT


def _allocation_s(target: Target, costs: Costs) -> float:
    return _plan_s(allocation.cycle(8 * MIB, 1, 4 * target.compute_units, 1, 1), target, costs)


@cache
def _work(expression: str, shape: tuple[int, ...], dtype: str, target: Target) -> Work:
    config = {
        "name": "quantity",
        "outputs": ["result"],
        "inputs": {name: {"shape": list(shape), "dtype": dtype, "fill": 1} for name in ("x", "y")},
        "stages": {"result": expression},
        "schedule": {"transfer": "none"},
    }
    plan = lower(pipeline_from_dict(config), target).plan
    return next(step.work for step, _ in plan.steps() if isinstance(step, Launch))


def _copies(direction: Direction, words: str) -> tuple[Quantity, Quantity]:
    curve, large = f"transfer.{direction}.pageable", 64 * MIB

    def byte_s(target: Target, costs: Costs) -> float:
        return _copy_s(direction, large, target, costs) / large

    return (
        Quantity(f"copy latency {words}", "s", "transfer", partial(_copy_s, direction, 4), curve, 4),
        Quantity(f"copy bandwidth {words}", "B/s", "transfer", byte_s, curve, large),
    )


def _stream(name: str, nbytes: int) -> Quantity:
    """A kernel that reads half of the bytes and writes the other half."""

    def byte_s(target: Target, costs: Costs) -> float:
        work = replace(_work("x * 0.75", (nbytes // 8,), "float32", target), ops=())
        return kernel_time(work, costs, target.compute_units).busy_s / nbytes

    return Quantity(name, "B/s", "memory", byte_s, "memory.read", nbytes)


def _rate(name: str, expression: str, dtype: str, each: int) -> Quantity:
    """Arithmetic alone, with `each` operations for an element of the result."""

    def operation_s(target: Target, costs: Costs) -> float:
        work = replace(_work(expression, (_SIDE, _SIDE), dtype, target), traffic=())
        return kernel_time(work, costs, target.compute_units).busy_s / (each * _SIDE**2)

    return Quantity(name, "op/s", "compute", operation_s, float64=dtype == "float64")


_SHAPES = (
    *("compute.slots", "compute.window", "compute.softness", "compute.pipes", "compute.scalar"),
    *("compute.interrupted_onset", "memory.softness", "memory.streams"),
)
"""These say how costs combine, so doubling them would not double a time."""
_POLYNOMIAL = "(" * _DEGREE + "x" + " * x + 0.5)" * _DEGREE

QUANTITIES = (
    Quantity("launch in a burst", "s", "launch", _launch_s),
    Quantity("launch and wait", "s", "sync", _round_trip_s),
    *_copies("to_device", "to the device"),
    *_copies("to_host", "to the host"),
    _stream("memory bandwidth, in cache", 2 * MIB),
    _stream("memory bandwidth, out of cache", 256 * MIB),
    _rate("float32 arithmetic", _POLYNOMIAL, "float32", 2 * _DEGREE),
    _rate("float32 GELU", "gelu(x)", "float32", 1),
    *(
        _rate(f"{dtype} matrix product", "x @ y", dtype, 2 * _SIDE)
        for dtype in ("float32", "float64", "int32")
    ),
    Quantity("allocating 8 MiB", "s", "allocation", _allocation_s, "allocation.touch", 8 * MIB),
)
