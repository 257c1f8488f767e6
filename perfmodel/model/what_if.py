"""Changes a model's machine specs: each is read off the model, and its costs are scaled until it holds."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isclose
from typing import NamedTuple

from microbench.base.errors import InputError, show
from microbench.base.files import did_you_mean
from microbench.base.units import read_value
from microbench.probes.kernels import spin
from microbench.probes.launch import burst
from perfmodel.model.costing import simulate_plan
from perfmodel.model.costs import knot_name
from perfmodel.model.formula import Prices
from perfmodel.model.model import Baseline, Coefficient, Curve, Model
from perfmodel.model.terms import CURVES, MIB, unit_of

WhatIfs = Mapping[str, str | float]
"""A spec's name and its new value: text with a unit, a factor such as "2x", or a number in the base unit."""

LARGE_BYTES = 64 * MIB
_NEGLIGIBLE = 1e-9
"""Stands for a factor of 0, since a model's costs are positive."""
_TOLERANCE = 1e-4
_NOTABLE = 0.01
_STEPS = 12
_BATCH = 512

_COPIES = ("transfer.to_device.", "transfer.to_host.")
_PER_BYTE = tuple(n for n, term in CURVES.items() if n.startswith("transfer.") and term.unit == "s/B")
_THRESHOLDS = ("launch.brief", "launch.spread_onset", "compute.interrupted_onset")
"""Kernel lengths at which a behaviour sets in. They are in seconds, but are not costs."""
_HOST_SIDE = (
    *("launch.enqueue", "launch.set_argument", "launch.rouse", "launch.contention"),
    *("sync.", "transfer.enqueue", "transfer.event", "allocation."),
)
_DRIVER_THREADS = ("launch.", "transfer.latency", "transfer.handoff", "transfer.switch", "transfer.pool")
"""Host code too, where the device is the CPU."""


@dataclass(frozen=True, slots=True)
class SpecChange:
    """`unit` is "s", "B/s", "flop/s", "x" or "count". A spec that was not `asked` for moved with another."""

    spec: str
    unit: str
    before: float
    after: float
    asked: bool


class _Spec(NamedTuple):
    """`time_s` reads a cost, or a rate's reciprocal. `costs` are the prefixes of the names to scale."""

    unit: str
    example: str
    costs: tuple[str, ...]
    time_s: Callable[[Model], float]

    def flipped(self, value: float) -> float:
        """From the spec's own unit to seconds, or back."""
        return value if self.unit == "s" else 1 / value


def _launch_s(model: Model) -> float:
    """The slope is taken late in a batch, where the wait at its end no longer hides any of it."""
    costs, units = model.table.fresh(), model.target.compute_units
    short_s, long_s = (simulate_plan(burst(count), costs, units).seconds for count in (_BATCH, 2 * _BATCH))
    return (long_s - short_s) / _BATCH


def _wait_s(model: Model) -> float:
    return Prices(model).launch_s(spin(), wait=True) - _launch_s(model)


def _copied_byte_s(model: Model) -> float:
    costs = model.table.fresh()
    return sum(costs.seconds(f"{way}pageable", LARGE_BYTES) for way in _COPIES) / (2 * LARGE_BYTES)


def _streamed_byte_s(model: Model) -> float:
    prices = Prices(model)
    return prices.busy_s(prices.stream(LARGE_BYTES).work) / LARGE_BYTES


_HOST = "host_speed"
_SPECS = {
    "launch_cost": _Spec("s", "2us", ("launch.",), _launch_s),
    "wait_cost": _Spec("s", "10us", ("sync.", "launch.latency", "launch.rouse", "transfer.latency"), _wait_s),
    "transfer_bandwidth": _Spec("B/s", "25GB/s", (*_COPIES, *_PER_BYTE), _copied_byte_s),
    "memory_bandwidth": _Spec("B/s", "900GB/s", ("memory.",), _streamed_byte_s),
    "compute_rate": _Spec(
        "flop/s", "500GFLOP/s", ("op.", "latency.", "compute."), lambda model: 1 / Prices(model).flops_per_s()
    ),
}
SPECS = (_HOST, *_SPECS)
CHANGES = {"waits": "-s sync=end", "fuse": "-s fusion=auto"}
"""What-ifs about a traced program, with the schedule keys that do the same to a pipeline."""


def with_specs(model: Model, what_if: WhatIfs) -> tuple[Model, tuple[SpecChange, ...]]:
    """The model of a machine that has these specs, and each spec that differs from `model`'s.

    A factor is relative to `model`. Assumed costs are scaled too, and so come to look measured: take the
    warnings about them from `model`.
    """
    asked = by_name(what_if)
    before_s, changed, changes = _times_s(model), model, []
    if _HOST in asked:
        speed = read_value(_HOST, asked[_HOST], "x", "", 1.0)
        on_cpu = model.fingerprint.device.kind == "cpu"
        changed = _scaled(model, _HOST_SIDE + _DRIVER_THREADS * on_cpu, 1 / speed)
        changes.append(SpecChange(_HOST, "x", 1.0, speed, asked=True))
    wanted_s = {
        name: spec.flipped(
            read_value(name, asked[name], spec.unit, spec.example, spec.flipped(before_s[name]))
        )
        for name, spec in _SPECS.items()
        if name in asked
    }
    # Launches and waits share some costs, so setting one disturbs the other a little.
    for _ in range(3 if len(wanted_s) > 1 else 1):
        for name, time_s in wanted_s.items():
            changed = _solved(changed, _SPECS[name], time_s)

    after_s = _times_s(changed)
    for name, spec in _SPECS.items():
        before, after = spec.flipped(before_s[name]), spec.flipped(after_s[name])
        if name in asked and not isclose(
            after_s[name], wanted_s[name], rel_tol=_NOTABLE, abs_tol=_NOTABLE * before_s[name]
        ):
            raise InputError(
                f"--what-if {name}: the model's other costs keep it from {show(asked[name])}. The nearest "
                f"is {after:.3g} {spec.unit}. Ask for that, or change the other specs too."
            )
        if name in asked or not isclose(after, before, rel_tol=_NOTABLE):
            changes.append(SpecChange(name, spec.unit, before, after, name in asked))
    slower = {name: after_s[name] / before_s[name] for name in _SPECS}
    baseline = Baseline.model_construct(
        launch_s=model.baseline.launch_s * slower["launch_cost"],
        copy_bytes_per_s=model.baseline.copy_bytes_per_s / slower["transfer_bandwidth"],
        memory_bytes_per_s=model.baseline.memory_bytes_per_s / slower["memory_bandwidth"],
    )
    return changed.model_copy(update={"baseline": baseline}), tuple(changes)


def by_name(what_if: WhatIfs, known: Sequence[str] = SPECS) -> dict[str, str | float]:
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


def _times_s(model: Model) -> dict[str, float]:
    return {name: spec.time_s(model) for name, spec in _SPECS.items()}


def _solved(model: Model, spec: _Spec, wanted_s: float) -> Model:
    """A spec's time is piecewise linear in the factor on its costs, so a few secants find the factor."""
    changed, last_factor, last_s = model, 0.0, 0.0
    factor, time_s = 1.0, spec.time_s(model)
    for _ in range(_STEPS):
        if isclose(time_s, wanted_s, rel_tol=_TOLERANCE, abs_tol=1e-18) or time_s == last_s:
            break
        step = (wanted_s - time_s) * (factor - last_factor) / (time_s - last_s)
        last_factor, last_s, factor = factor, time_s, max(_NEGLIGIBLE, factor + step)
        changed = _scaled(model, spec.costs, factor)
        time_s = spec.time_s(changed)
    return changed


def _scaled(model: Model, prefixes: tuple[str, ...], factor: float) -> Model:
    """Every time whose name starts with one of `prefixes` is multiplied. Shares and exponents stay."""
    table, measured = model.table, dict(model.coefficients())
    costs, curves = dict(model.costs), dict(model.curves)

    def scaled(name: str, fixed_s: float = 0.0) -> Coefficient:
        old = table.values[name]
        value = min(old, fixed_s) + max(0.0, old - fixed_s) * factor
        known = measured.get(name)
        low, high = known.interval if known else (old, old)
        return Coefficient.model_construct(
            value=value,
            unit=unit_of(name),
            interval=(low * value / old, high * value / old),
            identified=bool(known and known.identified),
            fitted_range=known.fitted_range if known else None,
        )

    for name in table.values:
        if "@" not in name and name.startswith(prefixes) and name not in _THRESHOLDS and unit_of(name) == "s":
            costs[name] = scaled(name)
    for name, sizes in table.knots.items():
        if name.startswith(prefixes) and CURVES[name].unit != "1":
            points = [knot_name(name, size) for size in sizes]
            # What a copy takes whatever its size is latency, which more bandwidth does not shorten.
            first_s, last_s = table.values[points[0]], table.values[points[-1]]
            fixed_s = max(0.0, first_s - last_s * sizes[0] / sizes[-1]) * name.startswith(_COPIES)
            curves[name] = Curve.model_construct(
                at_bytes=sizes, points=tuple(scaled(point, fixed_s) for point in points)
            )
    # A copy of the model would keep its cached table.
    fields = {field: getattr(model, field) for field in Model.model_fields}
    return Model.model_construct(None, **fields | {"costs": costs, "curves": curves})
