"""Fits a Model to a sweep's samples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from math import exp, log

import numpy as np
from statsmodels.regression.linear_model import WLS

from microbench.base.errors import InputError
from microbench.samples.records import ProbeSamples, Sweep
from perfmodel.calibrate.back_pressure import held_from_bytes, may_block, probed_curve, queue_depth
from perfmodel.calibrate.probes import recorded_plan
from perfmodel.calibrate.regression import Solution, solve
from perfmodel.model.costing import Costing
from perfmodel.model.costs import Costs, knot_name
from perfmodel.model.model import Baseline, Coefficient, Curve, Model, Quality
from perfmodel.model.terms import KIB, MIB, assumed_costs, unit_of
from perfmodel.simulate.priced import Enqueue, HostWork, Priced, PricedLoop
from perfmodel.simulate.simulator import simulate
from perfmodel.target import GENERATOR_VERSION, target_for

HOST_ONLY = ("launch.enqueue", "launch.arguments", "transfer.issue")
SENTINELS_PER_FAMILY = 5
POOR_FIT = 0.15


def fit_model(sweep: Sweep) -> Model:
    device = sweep.fingerprint.device
    held = {} if device.unified_memory else held_from_bytes(sweep.probes)
    target = target_for(device)
    pairs = [(p, plan) for p in sweep.probes if not may_block(p, held) and (plan := recorded_plan(p, target))]
    if not pairs:
        raise InputError("The samples hold no probe to fit. Run `perfmodel sweep` with a longer --budget.")
    probes = [probe for probe, _ in pairs]
    assumed = assumed_costs(device, _knots(probes))
    assumed.queue_depth, assumed.held_from_bytes = queue_depth(sweep.probes), held
    solution = solve(
        probes,
        [partial(_predict_s, probe, Costing(plan, device.compute_units)) for probe, plan in pairs],
        assumed,
        device.unified_memory,
    )

    fitted = {name: _coefficient(name, solution, probes) for name in solution.costs.values}
    curves = {}
    for name, sizes in assumed.knots.items():
        points = {size: fitted.pop(knot_name(name, size)) for size in sizes}
        if measured := {size: point for size, point in points.items() if point.fitted_range}:
            curves[name] = Curve(at_bytes=tuple(measured), points=tuple(measured.values()))
    families: dict[str, list[int]] = defaultdict(list)
    for number, probe in enumerate(probes):
        families[probe.family].append(number)
    quality = {
        family: _quality([probes[n] for n in numbers], [solution.predicted_s[n] for n in numbers])
        for family, numbers in families.items()
    }
    return Model(
        fingerprint=sweep.fingerprint,
        target=target,
        generator_version=int(sweep.fingerprint.context.get("generator_version", GENERATOR_VERSION)),
        costs={name: coefficient for name, coefficient in fitted.items() if coefficient.fitted_range},
        curves=curves,
        queue_depth=assumed.queue_depth,
        held_from_bytes=held,
        most_launches=max(plan.counts().launches for _, plan in pairs),
        baseline=_baseline(probes, solution.costs),
        quality=quality,
        sentinels={
            probe.label: probe.median_s
            for numbers in families.values()
            for probe in _sentinels([probes[number] for number in numbers])
        },
        warnings=tuple(_warnings(probes, quality)),
    )


def _predict_s(probe: ProbeSamples, costing: Costing, costs: Costs) -> float:
    commands = costing.commands(costs)
    if probe.name in HOST_ONLY:
        return _host_s(commands)
    return simulate(commands, costs.queue_depth, breakdown=False).seconds


def _host_s(commands: Sequence[Priced]) -> float:
    """The host's own work, for the probes whose clock stops before the device is done."""
    total_s = 0.0
    for command in commands:
        match command:
            case PricedLoop():
                total_s += command.count * _host_s(command.body)
            case Enqueue():
                total_s += command.host_s
            case HostWork():
                total_s += command.seconds
    return total_s


def _knots(probes: Sequence[ProbeSamples]) -> dict[str, list[int]]:
    """A curve bends only where it was measured."""
    knots: dict[str, set[int]] = defaultdict(set)
    for probe in probes:
        axes = probe.axes
        if probe.name == "transfer.flat":
            knots[probed_curve(probe)].add(int(axes["nbytes"]))
        elif probe.name == "transfer.tiles":
            span = int(np.prod([int(axes[key]) for key in ("row_bytes", "rows", "across", "down")]))
            for name in ("cold_read", "cold_write") if axes["rows"] == 1 else ("cold_row",):
                knots[f"transfer.{name}"].add(span)
        elif probe.name == "allocation.cycle":
            for name in ("create", "release", "free", "touch", "touch_alone"):
                knots[f"allocation.{name}"].add(int(axes["nbytes"]))
        elif probe.work and probe.name in ("memory.stream", "memory.tiles"):
            working_set = max(32 * KIB, max(part.working_set_bytes for part in probe.work.traffic))
            for way in ("read", "write"):
                knots[f"memory.{way}{'_alone' * (probe.work.groups == 1)}"].add(
                    1 << round(log(working_set, 2))
                )
    knots["transfer.handover"] = {128 * KIB, MIB, 4 * MIB, 32 * MIB}
    knots["transfer.handover_alone"] = {32 * KIB, 256 * KIB}
    knots["memory.settled"] = {MIB, 4 * MIB, 16 * MIB, 64 * MIB}
    knots["memory.packed"] = {MIB, 8 * MIB, 32 * MIB}
    knots["memory.run"] = {MIB, 8 * MIB, 32 * MIB}
    return {name: sorted(sizes) for name, sizes in knots.items()}


def _coefficient(name: str, solution: Solution, probes: Sequence[ProbeSamples]) -> Coefficient:
    value, spread = solution.costs.values[name], min(solution.spreads[name], 20)
    times_s = [probes[user].median_s for user in solution.users[name]]
    return Coefficient(
        value=_rounded(value),
        unit=unit_of(name),
        interval=(_rounded(value * exp(-spread)), _rounded(value * exp(spread))),
        identified=spread < log(2),
        fitted_range=(_rounded(min(times_s)), _rounded(max(times_s))) if times_s else None,
    )


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def _quality(probes: Sequence[ProbeSamples], predicted_s: Sequence[float]) -> Quality:
    errors = [abs(seconds / probe.median_s - 1) for probe, seconds in zip(probes, predicted_s, strict=True)]
    ratios = defaultdict(list)
    for probe in probes:
        for process, own_s in probe.process_medians_s().items():
            ratios[process].append(own_s / probe.median_s)
    median, p90 = np.quantile(errors, [0.5, 0.9])
    return Quality(
        probes=len(probes),
        median_error=_rounded(median),
        p90_error=_rounded(p90),
        drift=_rounded(max(abs(np.median(own) - 1) for own in ratios.values())),
    )


def _sentinels(probes: Sequence[ProbeSamples]) -> list[ProbeSamples]:
    """Evenly spread over the probes that are neither too brief to time well nor slow to repeat."""
    usable = [probe for probe in probes if 2e-4 < probe.median_s < 2e-2] or list(probes)
    return usable[:: -(-len(usable) // SENTINELS_PER_FAMILY)]


def _baseline(probes: Sequence[ProbeSamples], costs: Costs) -> Baseline:
    """Three straight lines, each fitted on relative error; without the probes for one, the model's figure."""

    def slope(points: Sequence[tuple[float, float]], otherwise: float) -> float:
        if len({size for size, _ in points}) < 2:
            return otherwise
        sizes, seconds = np.array(points).T
        line = WLS(seconds, np.column_stack([np.ones(len(sizes)), sizes]), weights=seconds**-2).fit()
        return _rounded(line.params[1]) if line.params[1] > 0 else otherwise

    def each_s(probe: ProbeSamples) -> float:
        return probe.median_s / int(probe.axes["count"])

    bursts = [p for p in probes if p.name == "launch.burst" and p.axes.keys() <= {"count", "items"}]
    copies = [
        (float(p.axes["nbytes"]), each_s(p))
        for p in probes
        if p.name == "transfer.flat" and not p.axes["blocking"]
    ]
    streams = [(p.work.nbytes, each_s(p)) for p in probes if p.name == "memory.stream" and p.work]
    return Baseline(
        launch_s=slope([(float(p.axes["count"]), p.median_s) for p in bursts], costs["launch.enqueue"]),
        copy_bytes_per_s=1
        / slope(copies, costs.seconds("transfer.to_device.pageable", 16 * MIB) / (16 * MIB)),
        memory_bytes_per_s=1 / slope(streams, costs.rate("memory.read", 16 * MIB)),
    )


def _warnings(probes: Sequence[ProbeSamples], quality: dict[str, Quality]) -> list[str]:
    warnings = [
        f"The {family} probes are fitted poorly, with a median error of {own.median_error:.0%}. "
        "Sweep again on a quieter machine, or with a longer --budget."
        for family, own in quality.items()
        if own.median_error > POOR_FIT
    ]
    if len({visit.process for probe in probes for visit in probe.visits}) < 2:
        warnings.append(
            "The samples come from one process, so the intervals miss drift. Use a longer --budget."
        )
    return warnings
