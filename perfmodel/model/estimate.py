"""Predicts a Plan's time from a model, with an interval and with warnings where the model is stretched."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import exp, hypot, log1p
from typing import Literal

from microbench.features import Features, LaunchFeatures, features_of, flattened
from microbench.plan import Launch, Plan
from perfmodel.model.costs import Costs
from perfmodel.model.model import Model
from perfmodel.model.prices import price
from perfmodel.simulate.simulator import simulate
from perfmodel.timeline.causes import Cause

Against = Literal["run", "model", "schedule"]
"""What the time is set against: a later measurement, another model of the device, or another schedule."""

UNSEEN = 1.1
"""Errors on new work, as a multiple of those on the probes that were fitted."""
LATER_RUN, LATER_SWEEP = 0.10, 0.06
"""How far a shared machine moves from one hour to the next, nine times in ten; no one sweep can show it."""
UNKNOWN_DRIFT = 0.3
"""For probes that ran in one process, and so perhaps in a bad moment throughout."""
ASSUMED = 3.0
"""The relative error to allow for a family of costs that was never measured."""


def spread(model: Model, breakdown: Mapping[str, float], against: Against = "run") -> float:
    """Each cause of the time has the error of the family of probes that explains it."""
    weighted_s = sum(
        part_s * log1p(_error(model, "sync" if cause == "host" else cause, against))
        for cause, part_s in breakdown.items()
    )
    return weighted_s / (sum(breakdown.values()) or 1)


def _error(model: Model, family: str, against: Against) -> float:
    if (quality := model.quality.get(family)) is None:
        return ASSUMED
    drift = quality.drift if quality.drift_known else UNKNOWN_DRIFT
    if against == "schedule":
        # Drift moves all schedules alike.
        return quality.p90_error
    if against == "model" and not model.coarse:
        # A fit's errors mostly repeat from sweep to sweep.
        return hypot(quality.median_error, drift, LATER_SWEEP)
    return hypot(UNSEEN * quality.p90_error, drift, LATER_RUN)


_NAMED = 4


@dataclass(frozen=True, slots=True)
class Estimate:
    """`interval` should hold nine measurements in ten. `breakdown` and `by_label` each sum to `seconds`."""

    seconds: float
    interval: tuple[float, float]
    breakdown: dict[Cause, float]
    by_label: dict[str, float]
    warnings: tuple[str, ...]


def estimate(plan: Plan | Sequence[Features], model: Model) -> Estimate:
    costs, features = model.table.fresh(), features_of(plan) if isinstance(plan, Plan) else plan
    result = simulate(price(features, costs), costs.queue_depth)
    factor = exp(spread(model, {str(cause): part_s for cause, part_s in result.breakdown.items()}))
    interval = result.seconds / factor, result.seconds * factor
    warnings = tuple(_warnings(count_launches(features), model, costs))
    return Estimate(result.seconds, interval, result.breakdown, result.by_label, warnings)


def count_launches(features: Sequence[Features]) -> int:
    return sum(times for one, times in flattened(features) if isinstance(one, LaunchFeatures))


def unmeasured(model: Model, costs: Costs) -> str:
    """Names a few of the costs that were read and that the model only assumes. Empty if there are none."""
    names = sorted({name.partition("@")[0] for name in costs.used - dict(model.coefficients()).keys()})
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def _warnings(launches: int, model: Model, costs: Costs) -> Iterator[str]:
    if assumed := unmeasured(model, costs):
        yield (
            f"The model has no measurement of {assumed}, so typical values stand in. "
            "Fit it to a full `perfmodel sweep`."
        )
    for name, curve in sorted(model.curves.items()):
        first, last, is_copy = curve.at_bytes[0], curve.at_bytes[-1], name.startswith("transfer.to_")
        if name in costs.beyond and (is_copy or name in ("memory.read", "memory.write")):
            yield (
                f"{name} is needed at {costs.beyond[name]:,.0f} bytes, outside its fitted range, "
                f"which ends at {last:,}. Sweep larger {'--volumes' if is_copy else '--sizes'} to cover it."
            )
        if name in costs.below and is_copy:
            yield (
                f"{name} is needed at {costs.below[name]:,.0f} bytes, outside its fitted range, "
                f"which starts at {first:,}. Sweep smaller --volumes to cover it."
            )
        if name.startswith("allocation.touch") and costs.beyond.get(name, 0) > 4 * last:
            yield (
                f"{name} is needed at {costs.beyond[name]:,.0f} bytes, far outside its fitted range, "
                f"which ends at {last:,}. The cost of each byte is taken to stay the same."
            )
    if launches > 10 * model.most_launches and not model.coarse:
        yield (
            f"{launches:,} launches are far outside the fitted range, which ends at {model.most_launches:,}. "
            "The cost of each is taken to stay the same."
        )


def baseline_seconds(plan: Plan, model: Model) -> float:
    """The textbook sum: launches, copied bytes and kernels' bytes, each at one rate."""
    counts, rates = plan.counts(), model.baseline
    kernel_bytes = sum(step.work.nbytes * times for step, times in plan.steps() if isinstance(step, Launch))
    return (
        counts.launches * rates.launch_s
        + (counts.bytes_to_device + counts.bytes_to_host) / rates.copy_bytes_per_s
        + kernel_bytes / rates.memory_bytes_per_s
    )
