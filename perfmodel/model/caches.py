"""Tells a device's last cache from its memory, in the curves over the working set, to change each alone."""

from __future__ import annotations

from dataclasses import replace

from perfmodel.model.costs import Costs, knot_name
from perfmodel.model.specs import STREAMS

_KNEE = 1.25
"""A curve that rises by less shows only noise."""
_MAIN = STREAMS[0]


def cache_bytes(costs: Costs) -> float:
    """The working set at which a read's cost is half way from the last cache's to memory's. 0 if they tie."""
    held = _held_bytes(costs, _MAIN)
    return held and _half_way_bytes(costs, _MAIN, costs.rate(_MAIN, held))


def _held_bytes(costs: Costs, curve: str) -> int:
    """A working set that the last cache holds whole, past any faster level. 0 if the curve is level."""
    times_s = {size: costs.rate(curve, size) for size in costs.knots[curve]}
    if times_s[max(times_s)] < _KNEE * (least_s := min(times_s.values())):
        return 0
    knee = _half_way_bytes(costs, curve, least_s)
    start = max((size for size in times_s if size <= knee / 2), default=0)
    return min((size for size in times_s if size >= start), key=times_s.__getitem__)


def _half_way_bytes(costs: Costs, curve: str, from_s: float) -> float:
    """Where the curve last rises through half way from that cost to its end."""
    sizes = costs.knots[curve]
    times_s = [costs.rate(curve, size) for size in sizes]
    half_s = (from_s + times_s[-1]) / 2
    at = max(at for at, time_s in enumerate(times_s) if time_s < half_s)
    share = (half_s - times_s[at]) / (times_s[at + 1] - times_s[at])
    return float(sizes[at] * (sizes[at + 1] / sizes[at]) ** share)


def _curves(costs: Costs) -> list[str]:
    return [curve for curve in costs.knots if "memory" in curve.split(".")]


def with_cache_size(costs: Costs, factor: float) -> Costs:
    """A working set costs what one `factor` times smaller did. The faster levels stay."""
    if factor == 1 or not (held := _held_bytes(costs, _MAIN)):
        return costs
    costs, values, knots = costs.fresh(), dict(costs.values), dict(costs.knots)
    for curve in _curves(costs):
        sizes = costs.knots[curve]
        moved = (max(1, round(size * factor)) for size in (held, *sizes) if size >= held)
        knots[curve] = tuple(sorted({*sizes, *moved}))
        for size in knots[curve]:
            low, high = sorted((max(size, held), max(size / factor, held)))
            # A measured curve has dips, which must not make a larger cache slower.
            passed = (
                (size, low, high, *(own for own in sizes if low < own < high)) if high > held else (size,)
            )
            values[knot_name(curve, size)] = (min if factor > 1 else max)(
                costs.rate(curve, own) for own in passed
            )
    return replace(costs.fresh(values), knots=knots)


def with_cache_time(costs: Costs, factor: float) -> Costs:
    values = dict(costs.values)
    for curve in _curves(costs):
        values |= _levels(costs.fresh(), curve, factor, 1)
    return costs.fresh(values)


def with_memory_time(costs: Costs, factor: float) -> Costs:
    """A GPU's bandwidth beyond its cache. Its units' own paths widen only if they could not carry it."""
    values = dict(costs.values)
    for curve in STREAMS:
        values |= _levels(costs.fresh(), curve, 1, factor)
    share_s = costs.compute_units * min(costs[knot_name(own, costs.knots[own][-1])] for own in STREAMS)
    values["memory.unit"] = min(costs["memory.unit"], max(costs["memory.unit"], share_s) * factor)
    return costs.fresh(values)


def _levels(costs: Costs, curve: str, cache_by: float, memory_by: float) -> dict[str, float]:
    """Each point is a blend of the cache's cost and the memory's. The cache never streams more slowly."""
    shape = curve if curve in STREAMS else _MAIN
    held, memory_s = _held_bytes(costs, shape), costs.rate(shape, costs.knots[shape][-1])
    cache_s = costs.rate(shape, held) if held else 0
    values = {}
    for size in costs.knots[curve]:
        was, time_s = costs.rate(curve, size), costs.rate(shape, size)
        missed = max(0, time_s - cache_s) / (memory_s - cache_s) * (size > held)
        in_memory = min(1, missed * memory_s / time_s)
        value = was * ((1 - in_memory) * cache_by + in_memory * memory_by)
        values[knot_name(curve, size)] = (
            min(value, max(was, memory_s) * memory_by) if curve == shape else value
        )
    return values
