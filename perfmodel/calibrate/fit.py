"""Fits a Model to a sweep's samples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import exp, log

import numpy as np

from microbench.base.errors import InputError
from microbench.features import LaunchFeatures, flattened
from microbench.samples.records import ProbeSamples, Sweep
from perfmodel.calibrate.back_pressure import held_from_bytes, may_block, probed_curve, queue_depth
from perfmodel.calibrate.probes import recorded_features
from perfmodel.calibrate.regression import Problem, Solution, solve
from perfmodel.model.estimate import count_launches
from perfmodel.model.model import Coefficient, Model, Quality, costs_and_curves
from perfmodel.model.specs import EMPTY
from perfmodel.model.terms import KIB, MIB, assumed_costs, unit_of
from perfmodel.target import GENERATOR_VERSION, target_for

SENTINELS_PER_FAMILY = 5
POOR_FIT = 0.15


def pose(sweep: Sweep) -> Problem:
    device = sweep.fingerprint.device
    held = {} if device.unified_memory else held_from_bytes(sweep.probes)
    usable = (probe for probe in sweep.probes if not may_block(probe, held))
    pairs = [(probe, own) for probe in usable if (own := recorded_features(probe, target_for(device)))]
    if not pairs:
        raise InputError("The samples hold no probe to fit. Run `perfmodel sweep` with a longer --budget.")
    probes, features = zip(*pairs, strict=True)
    assumed = assumed_costs(device, _knots(probes))
    assumed.queue_depth, assumed.held_from_bytes = queue_depth(sweep.probes), held
    return Problem(probes, features, assumed, device.unified_memory)


def fit_model(sweep: Sweep) -> Model:
    problem = pose(sweep)
    probes, assumed, solution = problem.probes, problem.assumed, solve(problem)
    fitted = {name: _coefficient(name, solution, probes) for name, users in solution.users.items() if users}
    families: dict[str, list[int]] = defaultdict(list)
    for number, probe in enumerate(probes):
        families[probe.family].append(number)
    quality = {
        family: _quality([probes[n] for n in numbers], [solution.predicted_s[n] for n in numbers])
        for family, numbers in families.items()
    }
    return Model(
        fingerprint=sweep.fingerprint,
        target=target_for(sweep.fingerprint.device),
        generator_version=int(sweep.fingerprint.context.get("generator_version", GENERATOR_VERSION)),
        **costs_and_curves(fitted),
        queue_depth=assumed.queue_depth,
        held_from_bytes=assumed.held_from_bytes,
        most_launches=max(map(count_launches, problem.features)),
        quality=quality,
        sentinels={
            probe.label: probe.median_s
            for numbers in families.values()
            for probe in _sentinels([probes[number] for number in numbers])
        },
        warnings=tuple(_warnings(probes, quality, solution)),
    )


def _knots(probes: Sequence[ProbeSamples]) -> dict[str, list[int]]:
    """A curve bends only where it was measured."""
    knots: dict[str, set[int]] = defaultdict(set)
    for probe in probes:
        axes = probe.axes
        if probe.name == "transfer.flat":
            knots[probed_curve(probe)].add(int(axes["nbytes"]))
        elif probe.name == "transfer.tiles":
            span = int(np.prod([int(axes[key]) for key in ("row_bytes", "rows", "across", "down")]))
            for name in ("cold_read", "cold_write") if axes["rows"] == 1 else ("per_row",):
                knots[f"transfer.{name}"].add(span)
        elif probe.name == "allocation.cycle":
            for name in ("create", "release", "free", "touch", "touch_alone"):
                knots[f"allocation.{name}"].add(int(axes["nbytes"]))
        elif probe.name in ("memory.stream", "memory.tiles"):
            launch = next(
                (one for one, _ in flattened(probe.features or ()) if isinstance(one, LaunchFeatures)), EMPTY
            )
            working_set = max([32 * KIB, *(part.working_set_bytes for part in launch.traffic)])
            for way in ("read", "write"):
                knots[f"memory.{way}{'_alone' * (launch.work.groups == 1)}"].add(
                    1 << round(log(working_set, 2))
                )
    knots["transfer.after_kernel"] = {128 * KIB, MIB, 4 * MIB, 32 * MIB}
    knots["memory.packing_wait"] = {MIB, 8 * MIB, 32 * MIB}
    knots["memory.per_row"] = {MIB, 8 * MIB, 32 * MIB}
    return {name: sorted(sizes) for name, sizes in knots.items()}


def _coefficient(name: str, solution: Solution, probes: Sequence[ProbeSamples]) -> Coefficient:
    value, spread = solution.costs.values[name], min(solution.spreads[name], 20)
    times_s = [probes[user].median_s for user in solution.users[name]]
    return Coefficient(
        value=_rounded(value),
        unit=unit_of(name),
        interval=(_rounded(value * exp(-spread)), _rounded(value * exp(spread))),
        identified=spread < log(2),
        fitted_range=(_rounded(min(times_s)), _rounded(max(times_s))),
    )


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def _quality(probes: Sequence[ProbeSamples], predicted_s: Sequence[float]) -> Quality:
    errors = [abs(seconds / probe.median_s - 1) for probe, seconds in zip(probes, predicted_s, strict=True)]
    ratios = defaultdict(list)
    for probe in probes:
        medians_s = probe.process_medians_s()
        for process, own_s in medians_s.items() if len(medians_s) > 1 else ():
            ratios[process].append(own_s / probe.median_s)
    median, p90 = np.quantile(errors, [0.5, 0.9])
    return Quality(
        probes=len(probes),
        median_error=_rounded(median),
        p90_error=_rounded(p90),
        drift=_rounded(max(abs(np.median(own) - 1) for own in ratios.values()) if ratios else 0),
        drift_known=bool(ratios),
    )


def _sentinels(probes: Sequence[ProbeSamples]) -> list[ProbeSamples]:
    """Evenly spread over the probes that are neither too brief to time well nor slow to repeat."""
    usable = [probe for probe in probes if 2e-4 < probe.median_s < 2e-2] or list(probes)
    return usable[:: -(-len(usable) // SENTINELS_PER_FAMILY)]


def _warnings(probes: Sequence[ProbeSamples], quality: dict[str, Quality], solution: Solution) -> list[str]:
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
    if not solution.converged:
        warnings.append("The fit did not converge, so some costs may be far from the best. Sweep again.")
    return warnings
