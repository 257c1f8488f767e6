"""`explain`: what a launch costs on a device, what changes that, and at what size it stops mattering."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from perfmodel.model.costs import Costs
from perfmodel.model.estimate import unmeasured
from perfmodel.model.formula import BreakEven, Formula, break_evens, formula
from perfmodel.model.model import Effect, Findings, Model, PartName
from perfmodel.model.prices.launch import price_launch
from perfmodel.model.specs import EMPTY, launch_s, wait_s
from perfmodel.workflows.arguments import ModelLike, as_model

MEANINGS: dict[PartName, str] = {
    "steady": "a launch in a batch",
    "round_trip": "one launch and a wait for it",
    "enqueue": "the whole enqueue call",
    "binding": "Python binding, within the call",
    "driver": "driver, within the call",
    "queued_to_start": "queued to start",
    "queued_to_submit": "queued to submit",
    "submit_to_start": "submit to start",
    "execution": "execution of an empty kernel",
    "wake_up": "the host's wake-up",
}
_GET_THE_REST = (
    "The model has no factor experiment, which splits the launch further and finds what affects it. On the "
    "device, run `perfmodel sweep --only factors -o factors.jsonl`, and give that file to `perfmodel fit` "
    "with the other samples."
)


@dataclass(frozen=True, slots=True)
class LaunchPart:
    """One figure of a launch: "measured" by the factor experiment, or else as the cost "model" has it."""

    meaning: str
    seconds: float
    interval: tuple[float, float] | None
    source: Literal["measured", "model"]


@dataclass(frozen=True, slots=True)
class Explanation:
    """`launch` has those of MEANINGS that are known, in that order, and always "steady" and "round_trip".

    "binding" and "driver" make up "enqueue"; "queued_to_submit" and "submit_to_start" make up
    "queued_to_start". `factors` is ranked. Without the factor experiment it is empty, and `processes` is 0.
    """

    device: str
    launch: dict[PartName, LaunchPart]
    factors: tuple[Effect, ...]
    processes: int
    formula: Formula
    break_even: tuple[BreakEven, ...]
    coarse: bool
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def explain(model: ModelLike) -> Explanation:
    """Needs no device: everything comes from the model."""
    model = as_model(model)
    costs = model.table.fresh()
    findings = model.findings or Findings(0, {}, (), (_GET_THE_REST,))
    parts = {name: LaunchPart(MEANINGS[name], s, None, "model") for name, s in _modelled_s(costs).items()}
    parts |= {
        name: LaunchPart(MEANINGS[name], timing.seconds, timing.interval, "measured")
        for name, timing in findings.launch.items()
    }
    return Explanation(
        device=model.fingerprint.device.name,
        launch={name: parts[name] for name in MEANINGS if name in parts},
        factors=findings.factors,
        processes=findings.processes,
        formula=formula(costs),
        break_even=break_evens(costs),
        coarse=model.coarse,
        notes=(*model.assumptions, *findings.notes),
        warnings=_warnings(model, costs),
    )


def _modelled_s(costs: Costs) -> dict[PartName, float]:
    launch, round_trip_s = next(price_launch(EMPTY, costs)), launch_s(costs) + wait_s(costs)
    started_s = launch.host_s + launch.latency_s + sum(part_s for _, part_s in launch.parts)
    return {
        "steady": launch_s(costs),
        "round_trip": round_trip_s,
        "enqueue": launch.host_s,
        "queued_to_start": launch.latency_s,
        "wake_up": round_trip_s - started_s,
    }


def _warnings(model: Model, costs: Costs) -> tuple[str, ...]:
    if model.coarse:
        return ("The model is coarse, so these figures are rough. For better ones, sweep the device.",)
    if not (assumed := unmeasured(model, costs)):
        return ()
    return (
        f"The model has no measurement of {assumed}, so typical values stand in for them "
        "in the formula and the break-even points. Fit it to a full `perfmodel sweep` too.",
    )
