"""The terminal page of a trace's replay."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from perfmodel.report import prediction
from perfmodel.report.page import Page
from perfmodel.report.prediction import show_breakdown, spec_text
from perfmodel.report.units import counted, duration, percent, span

if TYPE_CHECKING:
    from perfmodel.programs.constants import Constant
    from perfmodel.workflows.program import ProgramPrediction
    from perfmodel.workflows.replay import Replay

CAUSES = prediction.CAUSES | {
    "compute": "kernels running",
    "allocation": "allocating and freeing memory",
    "compilation": "building and loading kernels",
}
_LEAST_GAIN, _MOST_ADVICE = 0.01, 5
_MEANINGS = {
    "enqueue": "a call that enqueues",
    "latency": "from its return until an idle queue starts",
    "gap": "between commands that are already queued",
    "wake": "from a command's end until a wait returns",
    "wait_call": "a wait with nothing to wait for",
    "copy_latency": "the latency of a copy",
}


def show_replay(replay: Replay) -> None:
    page = Page()
    costs = f"the costs of {replay.device}" if replay.device else "its own constants"
    page.line(
        f" replayed with {costs} ({replay.source}; 90% interval: {span(*replay.interval)})"
        + not_carried(replay),
        lead=f"{replay.name}: {duration(replay.seconds)}",
    )
    show_breakdown(page, replay, CAUSES)
    page.table(
        ("", ">replayed", ">traced"),
        (
            ("whole trace", duration(replay.seconds), duration(replay.measured)),
            ("device span", duration(replay.device_span), duration(replay.measured_device_span)),
        ),
    )
    page.table(
        ("constant", ">time", "from", ""),
        ((c.name, spec_text(c.seconds, "s"), _origin(c), _MEANINGS[c.name]) for c in replay.constants),
    )
    page.line()
    copies = counted(replay.copies, "copy", "copies")
    page.line(f"{counted(replay.launches, 'launch')}, {copies}, {counted(replay.waits, 'wait')}.")
    if replay.held_out_error is not None:
        page.line(
            "Constants from the first quarter of the commands miss the span of the rest by "
            f"{percent(replay.held_out_error)}."
        )
    worthy = [own for own in replay.advice if own.share >= _LEAST_GAIN][:_MOST_ADVICE]
    page.table(
        ("advice", ">gain", ">share"),
        ((own.text, duration(own.seconds), percent(own.share)) for own in worthy),
    )
    show_assumptions(page, replay.assumptions)


def not_carried(result: Replay | ProgramPrediction) -> str:
    """For the end of a headline."""
    parts = [f"{own.what} ({percent(min(1, own.seconds / result.seconds))})" for own in result.not_carried]
    return f". Not carried from {result.recorded_on}: {', '.join(parts)}" if parts else ""


def show_assumptions(page: Page, assumptions: Iterable[str]) -> None:
    page.line()
    page.line(lead="Assumed:")
    for assumption in assumptions:
        page.line(f"- {assumption}")


def _origin(constant: Constant) -> str:
    if constant.origin in ("model", "typical"):
        return "the model" if constant.origin == "model" else "a typical device"
    return f"{'the shortest of ' * (constant.origin == 'shortest')}{counted(constant.samples, 'sample')}"
