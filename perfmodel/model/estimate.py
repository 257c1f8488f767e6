"""Predicts a Plan's time from a model, with an interval and with warnings where the model is stretched."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import exp

from microbench.features import Features, LaunchFeatures, features_of, flattened
from microbench.plan import Launch, Plan
from perfmodel.model.costs import Costs
from perfmodel.model.interval import spread
from perfmodel.model.model import Model
from perfmodel.model.prices import price
from perfmodel.simulate.simulator import simulate
from perfmodel.timeline.causes import Cause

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
    for curve, option in (
        ("memory.read", "--sizes"),
        ("memory.write", "--sizes"),
        ("transfer.to_device", "--volumes"),
        ("transfer.to_host", "--volumes"),
    ):
        names = [name for name in costs.beyond if name in (curve, f"{curve}.pageable", f"{curve}.pinned")]
        for name in sorted(model.curves.keys() & names):
            yield (
                f"{name} is needed at {costs.beyond[name]:,.0f} bytes, outside its fitted range, "
                f"which ends at {model.curves[name].at_bytes[-1]:,}. Sweep larger {option} to cover it."
            )
    for name in sorted(name for name in model.curves.keys() & costs.below if name.startswith("transfer.to_")):
        yield (
            f"{name} is needed at {costs.below[name]:,.0f} bytes, outside its fitted range, "
            f"which starts at {model.curves[name].at_bytes[0]:,}. Sweep smaller --volumes to cover it."
        )
    for name in sorted(model.curves.keys() & costs.beyond & {"allocation.touch", "allocation.touch_alone"}):
        if costs.beyond[name] > 4 * (last := model.curves[name].at_bytes[-1]):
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
