"""Changes a model's machine specs: each is read off the model, and its costs are scaled until it holds."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf, isclose

from microbench.base.errors import InputError, show
from microbench.base.files import did_you_mean
from microbench.base.units import read_value
from perfmodel.model.costs import Costs, knot_name
from perfmodel.model.model import Model
from perfmodel.model.prices.measured import COPY_SCALE, HOST_SCALE, KERNEL_SCALE
from perfmodel.model.specs import SPECS, STREAMS, Spec, least
from perfmodel.model.terms import CURVES, unit_of

WhatIfs = Mapping[str, str | float]
"""A spec's name and its new value: text with a unit, a factor such as "2x", or a number in the base unit."""

_LEAST_FACTOR = 1e-9
"""Stands for a factor of 0, since a model's costs are positive."""
_NOTABLE = 0.01

_COPIES = ("transfer.to_device.", "transfer.to_host.")
_PER_BYTE = tuple(n for n, term in CURVES.items() if n.startswith("transfer.") and term.unit == "s/B")
_HOST_SIDE = (
    *("launch.enqueue", "launch.set_argument", "sync."),
    *("transfer.enqueue", "transfer.per_event", "allocation.", HOST_SCALE),
)
_DRIVER_THREADS = ("launch.", "transfer.latency", "transfer.between_queues")
"""Host code too, where the device is the CPU."""
_UNSCALED = ("launch.threads_sleep_after", "latency.memory")
_KNEE = 1.25
_HOST = "host_speed"
_SCALED = {
    "launch_cost": ("2us", ("launch.",)),
    "wait_cost": ("10us", ("sync.", "launch.latency", "transfer.latency")),
    "transfer_bandwidth": ("25GB/s", (*_COPIES, *_PER_BYTE, COPY_SCALE)),
    "memory_bandwidth": ("900GB/s", ("memory.",)),
    "compute_rate": ("500GFLOP/s", ("op.", "loop.", "latency.", "compute.", "item.")),
}
"""For each spec, an example of a value and the prefixes of the costs that it scales."""
NAMES = (_HOST, *SPECS)
KERNEL_SPECS = ("memory_bandwidth", "compute_rate")
CHANGES = {"waits": "-s sync=end", "fuse": "-s fusion=auto"}
"""What-ifs about a traced program, with the schedule keys that do the same to a pipeline."""


@dataclass(frozen=True, slots=True)
class SpecChange:
    """`unit` is "s", "B/s", "flop/s", "x" or "count". A spec that was not `asked` for moved with another."""

    spec: str
    unit: str
    before: float
    after: float
    asked: bool


def with_specs(model: Model, what_if: WhatIfs) -> tuple[Model, tuple[SpecChange, ...]]:
    """The model of a machine that has these specs, and each spec that differs from `model`'s.

    A factor is relative to `model`. Assumed costs are scaled too, and so come to look measured: take the
    warnings about them from `model`.
    """
    was = model.table.values
    costs, changes = changed_costs(model.table, what_if)
    return model.with_values({name: costs[name] for name in was if costs[name] != was[name]}), changes


def changed_costs(
    costs: Costs, what_if: WhatIfs, specs: Mapping[str, Spec] = SPECS
) -> tuple[Costs, tuple[SpecChange, ...]]:
    """`specs` say how each figure is read off these costs."""
    asked, was = by_name(what_if), {HOST_SCALE: 1.0, COPY_SCALE: 1.0} | costs.values
    costs = costs.fresh(was)
    before_s, changes = {name: spec.time_s(costs) for name, spec in specs.items()}, []
    speed = read_value(_HOST, asked.get(_HOST, "1x"), "x", "", 1.0)
    if _HOST in asked:
        costs = _scaled(costs, _HOST_SIDE + _DRIVER_THREADS * costs.on_cpu, 1 / speed)
        changes.append(SpecChange(_HOST, "x", 1.0, speed, asked=True))
    wanted_s = {
        name: _read_s(name, spec, asked[name], before_s[name])
        for name, spec in specs.items()
        if name in asked
    }
    # Launches and waits share some costs, so setting one disturbs the other a little.
    for _ in range(3 if len(wanted_s) > 1 else 1):
        for name, time_s in wanted_s.items():
            costs = _solved(costs, specs[name], _SCALED[name][1], time_s)
    # No cost may rise to make up for another's fall, or some work would be slower on a faster machine.
    faster = speed >= 1 and all(time_s <= before_s[name] * (1 + 1e-9) for name, time_s in wanted_s.items())
    values = {name: min(value, was[name]) if faster else value for name, value in costs.values.items()}
    # A trace does not tell what bounds a kernel. Given both specs, the one that helps less decides.
    values[KERNEL_SCALE] = max((wanted_s[n] / before_s[n] for n in KERNEL_SPECS if n in asked), default=1.0)

    for name, spec in specs.items():
        before, after = spec.flipped(before_s[name]), spec.of(costs.fresh(values))
        if name in asked and not isclose(
            spec.time_s(costs), wanted_s[name], rel_tol=_NOTABLE, abs_tol=_NOTABLE * before_s[name]
        ):
            raise InputError(
                f"--what-if {name}: the model's other costs keep it from {show(asked[name])}. The nearest "
                f"is {after:.3g} {spec.unit}. Ask for that, or change the other specs too."
            )
        if name in asked or not isclose(after, before, rel_tol=_NOTABLE):
            changes.append(SpecChange(name, spec.unit, before, after, name in asked))
    return costs.fresh(values), tuple(changes)


def _read_s(name: str, spec: Spec, given: str | float, before_s: float) -> float:
    if spec.unit == "x" and str(given).strip().lower().endswith(("/s", "flops")):
        raise InputError(
            f"--what-if {name}: the trace does not show the present figure. "
            "Give a factor such as 2x, or add a model of its device with -m."
        )
    example = _SCALED[name][0] * (spec.unit != "x")
    return spec.flipped(read_value(name, given, spec.unit, example, spec.flipped(before_s)))


def by_name(what_if: WhatIfs, known: Sequence[str] = NAMES) -> dict[str, str | float]:
    """A spec also answers to its first word."""
    names = {alias: name for name in known for alias in (name, name.partition("_")[0])}
    asked: dict[str, str | float] = {}
    for given, value in what_if.items():
        name = names.get(re.sub(r"[\s-]", "_", given.strip().lower()))
        if name is None and given in CHANGES:
            raise InputError(f"--what-if {given} changes a trace. For a pipeline, use {CHANGES[given]}.")
        if name is None:
            raise InputError(
                f"--what-if: there is no spec named {show(given)}.{did_you_mean(given, names)} "
                f"The specs: {', '.join(known)}."
            )
        if name in asked:
            raise InputError(f"--what-if: {name} is given twice. Keep one value.")
        asked[name] = value
    return asked


def _solved(costs: Costs, spec: Spec, prefixes: tuple[str, ...], wanted_s: float) -> Costs:
    # Most specs are in proportion to their costs.
    scaled = _scaled(costs, prefixes, max(_LEAST_FACTOR, wanted_s / (spec.time_s(costs) or inf)))
    if isclose(spec.time_s(scaled), wanted_s, rel_tol=1e-6):
        return scaled
    factor = least(lambda by: spec.time_s(_scaled(costs, prefixes, by)) >= wanted_s, _LEAST_FACTOR, 1e9)
    return _scaled(costs, prefixes, factor)


def _scaled(costs: Costs, prefixes: tuple[str, ...], factor: float) -> Costs:
    """Every time whose name starts with one of `prefixes` is multiplied. Shares and thresholds stay."""
    values = dict(costs.values)
    if prefixes == ("memory.",) and costs.knots and not costs.on_cpu:
        for curve in STREAMS:
            values |= _beyond_cache(costs, curve, factor)
        return costs.fresh(values)
    for name, value in costs.values.items():
        if name.startswith(prefixes) and unit_of(name).startswith("s") and name not in _UNSCALED:
            fixed_s = min(value, _fixed_s(costs, name.partition("@")[0])) if name.startswith(_COPIES) else 0
            values[name] = fixed_s + (value - fixed_s) * factor
    return costs.fresh(values)


def _fixed_s(costs: Costs, curve: str) -> float:
    """What a copy takes whatever its size is latency, which more bandwidth does not shorten."""
    first, last = costs.knots[curve][0], costs.knots[curve][-1]
    return max(0.0, costs[knot_name(curve, first)] - costs[knot_name(curve, last)] * first / last)


def _beyond_cache(costs: Costs, curve: str, factor: float) -> dict[str, float]:
    """Each point is a blend of the cache's cost and the memory's. A cache is never slower than memory."""
    names = [knot_name(curve, size) for size in costs.knots[curve]]
    fastest = min(names, key=costs.__getitem__)
    cache_s, memory_s = costs[fastest], costs[names[-1]]
    if memory_s < _KNEE * cache_s:
        return {name: costs[name] * factor for name in names}
    values = {}
    for at, name in enumerate(names):
        missed = min(1, (costs[name] - cache_s) / (memory_s - cache_s)) * (at > names.index(fastest))
        blend = (1 - missed) * min(cache_s, memory_s * factor) + missed * memory_s * factor
        values[name] = costs[name] * blend / ((1 - missed) * cache_s + missed * memory_s)
    return values
