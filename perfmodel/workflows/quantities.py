"""What `compare` sets side by side: a device's headline figures, and a few more that tell devices apart."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from math import log2

from microbench.features import CopyFeatures, LaunchFeatures, features_of, flattened
from microbench.plan import Direction
from microbench.probes import allocation
from perfmodel.compiler.lower import lower
from perfmodel.model import specs
from perfmodel.model.costs import Costs
from perfmodel.model.model import Model
from perfmodel.model.prices import simulate_plan
from perfmodel.model.prices.launch import kernel_time
from perfmodel.model.terms import MIB, unit_of
from perfmodel.pipeline.config import pipeline_from_dict
from perfmodel.target import Target

MOSTLY_ASSUMED = 0.8
_SIDE = 1024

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
    times = (name for name in costs.values if name not in measured and unit_of(name).startswith("s"))
    doubled = costs.values | {name: 2 * costs.values[name] for name in times}
    seconds, doubled_s = (quantity.timer(model.target, costs.fresh(own)) for own in (None, doubled))
    assumed = abs(log2(doubled_s / seconds))
    return Reading(seconds, assumed) if assumed < MOSTLY_ASSUMED else None


def _covers(model: Model, quantity: Quantity) -> bool:
    return not quantity.curve or any(
        name.startswith(quantity.curve) and own.at_bytes[0] / 4 <= quantity.at_bytes <= 2 * own.at_bytes[-1]
        for name, own in model.curves.items()
    )


def _allocation_s(target: Target, costs: Costs) -> float:
    return simulate_plan(allocation.cycle(8 * MIB, 1, 4 * target.compute_units, 1, 1), costs).seconds


@cache
def _arithmetic(expression: str, dtype: str, target: Target) -> LaunchFeatures:
    config = {
        "name": "quantity",
        "outputs": ["result"],
        "inputs": {name: {"shape": [_SIDE, _SIDE], "dtype": dtype, "fill": 1} for name in ("x", "y")},
        "stages": {"result": expression},
        "schedule": {"transfer": "none"},
    }
    features = flattened(features_of(lower(pipeline_from_dict(config), target).plan))
    return next(replace(one, traffic=()) for one, _ in features if isinstance(one, LaunchFeatures))


def _anywhere(time_s: Callable[[Costs], float]) -> Timer:
    return lambda _, costs: time_s(costs)


def _copies(direction: Direction, words: str) -> tuple[Quantity, Quantity]:
    curve = f"transfer.{direction}.pageable"
    latency_s = _anywhere(partial(specs.each_s, command=CopyFeatures(direction, 4, blocking=True)))
    byte_s = _anywhere(partial(specs.copied_byte_s, ways=(direction,)))
    return (
        Quantity(f"copy latency {words}", "s", "transfer", latency_s, curve, 4),
        Quantity(f"copy bandwidth {words}", "B/s", "transfer", byte_s, curve, specs.LARGE_BYTES),
    )


def _stream(name: str, nbytes: int) -> Quantity:
    byte_s = _anywhere(partial(specs.streamed_byte_s, nbytes=nbytes))
    return Quantity(name, "B/s", "memory", byte_s, "memory.read", nbytes)


def _rate(name: str, expression: str, dtype: str, each: int) -> Quantity:
    """Arithmetic alone, with `each` operations for an element of the result."""

    def operation_s(target: Target, costs: Costs) -> float:
        return kernel_time(_arithmetic(expression, dtype, target), costs).seconds / (each * _SIDE**2)

    return Quantity(name, "op/s", "compute", operation_s, float64=dtype == "float64")


QUANTITIES = (
    Quantity("launch in a burst", "s", "launch", _anywhere(specs.launch_s)),
    Quantity("launch and wait", "s", "sync", lambda _, costs: specs.launch_s(costs) + specs.wait_s(costs)),
    *_copies("to_device", "to the device"),
    *_copies("to_host", "to the host"),
    _stream("memory bandwidth, in cache", 2 * MIB),
    _stream("memory bandwidth, out of cache", specs.LARGE_BYTES),
    Quantity("float32 arithmetic", "op/s", "compute", _anywhere(specs.flop_s)),
    _rate("float32 GELU", "gelu(x)", "float32", 1),
    *(
        _rate(f"{dtype} matrix product", "x @ y", dtype, 2 * _SIDE)
        for dtype in ("float32", "float64", "int32")
    ),
    Quantity("allocating 8 MiB", "s", "allocation", _allocation_s, "allocation.touch", 8 * MIB),
)
