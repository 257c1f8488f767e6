"""Which of a model's costs follow each spec of the machine, and how."""

from __future__ import annotations

from dataclasses import replace

from perfmodel.model import caches
from perfmodel.model.costs import Costs, knot_name
from perfmodel.model.prices.measured import COMPUTE_SCALE, COPY_SCALE, HOST_SCALE
from perfmodel.model.specs import STREAMS
from perfmodel.model.terms import CURVES, unit_of

_COPIES = ("transfer.to_device.", "transfer.to_host.")
_PER_BYTE = tuple(n for n, term in CURVES.items() if n.startswith("transfer.") and term.unit == "s/B")
_HOST_SIDE = (
    *("launch.enqueue", "launch.set_argument", "sync."),
    *("transfer.enqueue", "transfer.per_event", "allocation.", HOST_SCALE),
)
_DRIVER_THREADS = ("launch.", "transfer.latency", "transfer.between_queues")
"""Host code too, where the device is the CPU."""
_WHOLE_DEVICE = ("op.", "loop.")
_WHOLE_CPU = ("launch.per_group", "memory.packing_wait")
"""Cores share these too. A GPU has one dispatcher, however many units it has."""
_ARITHMETIC = (*_WHOLE_DEVICE, "latency.", "compute.", "item.")
_CYCLES = (*_ARITHMETIC, "launch.per_group", "memory.unit", "memory.line", "memory.scatter")
_PREFIXES = {
    "launch_cost": ("launch.", "latency.group"),
    "wait_cost": ("sync.", "launch.latency", "transfer.latency"),
    "transfer_bandwidth": (*_COPIES, *_PER_BYTE, COPY_SCALE),
    "memory_bandwidth": ("memory.",),
}
_UNSCALED = ("launch.threads_sleep_after", "latency.memory")


def slowed(costs: Costs, spec: str, factor: float) -> Costs:
    """With the times behind a spec multiplied by `factor`. Compute units and the cache are divided by it."""
    host = _HOST_SIDE + _DRIVER_THREADS * costs.on_cpu
    match spec:
        case "host_speed":
            return _scaled(costs, host, factor)
        case "clock":
            return caches.with_cache_time(_scaled(costs, _CYCLES + host * costs.on_cpu, factor), factor)
        case "compute_units":
            return _with_units(costs, round(costs.compute_units / factor))
        case "cache":
            return caches.with_cache_size(costs, 1 / factor)
        case "memory_bandwidth" if costs.knots and not costs.on_cpu:
            return caches.with_memory_time(costs, factor)
        case "compute_rate":
            # More lanes do not shorten a GPU's waits, which follow its clock.
            return _scaled(costs, _ARITHMETIC if costs.on_cpu else (*_WHOLE_DEVICE, COMPUTE_SCALE), factor)
    return _scaled(costs, _PREFIXES[spec], factor)


def _with_units(costs: Costs, units: int) -> Costs:
    factor = costs.compute_units / units
    values = _scaled(costs, _WHOLE_DEVICE + _WHOLE_CPU * costs.on_cpu, factor).values
    # A GPU's price has its own limit for a unit. A core streams at least its present share.
    for curve in STREAMS if costs.on_cpu and factor > 1 else ():
        for size in costs.knots[curve]:
            was_s, alone_s = costs[knot_name(curve, size)], costs.fresh().rate(f"{curve}_alone", size)
            values[knot_name(curve, size)] = max(was_s, min(alone_s / units, was_s * factor))
    return replace(costs.fresh(values), compute_units=units)


def _scaled(costs: Costs, prefixes: tuple[str, ...], factor: float) -> Costs:
    """Every time whose name starts with one of `prefixes` is multiplied. Shares and thresholds stay."""
    values = dict(costs.values)
    for name, value in costs.values.items():
        if name.startswith(prefixes) and unit_of(name).startswith("s") and not name.startswith(_UNSCALED):
            fixed_s = min(value, _fixed_s(costs, name.partition("@")[0])) if name.startswith(_COPIES) else 0
            values[name] = fixed_s + (value - fixed_s) * factor
    return costs.fresh(values)


def _fixed_s(costs: Costs, curve: str) -> float:
    """What a copy takes whatever its size is latency, which more bandwidth does not shorten."""
    first, last = costs.knots[curve][0], costs.knots[curve][-1]
    return max(0.0, costs[knot_name(curve, first)] - costs[knot_name(curve, last)] * first / last)
