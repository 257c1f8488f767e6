"""The terminal pages about a program: its replay, and its forecast at other sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfmodel.report.page import Page
from perfmodel.report.prediction import CAUSES, show_breakdown, spec_text
from perfmodel.report.units import change, counted, duration, percent, size, span

if TYPE_CHECKING:
    from perfmodel.programs.constants import Constant
    from perfmodel.workflows.replay import Replay

_CAUSES = CAUSES | {
    "compute": "kernels running",
    "allocation": "allocating and freeing memory",
    "compilation": "building and loading kernels",
}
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
    page.line(f" replayed with {costs} ({replay.source})", lead=f"{replay.name}: {duration(replay.seconds)}")
    show_breakdown(page, replay, _CAUSES)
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
    page.line()
    page.line(lead="Assumed:")
    for assumption in replay.assumptions:
        page.line(f"- {assumption}")


def _origin(constant: Constant) -> str:
    if constant.origin in ("model", "typical"):
        return "the model" if constant.origin == "model" else "a typical device"
    return f"{'the shortest of ' * (constant.origin == 'shortest')}{counted(constant.samples, 'sample')}"


if TYPE_CHECKING:
    from perfmodel.programs.scaling.forecast import ScalePart
    from perfmodel.workflows.scale import ScaleResult

_MOST_KERNELS = 12


def show_scale(result: ScaleResult) -> None:
    page, name = Page(), result.parameter
    for one in result.predictions:
        page.line(
            f" (90% interval: {span(*one.interval)}), {counted(one.launches, 'launch')}, "
            f"{size(one.peak_device_bytes)} of buffers",
            lead=f"{name}={one.at}: {duration(one.seconds)}",
        )
    page.line(f"On {', '.join(result.devices)}. Launches: {result.launches_formula}")

    kernels = [part for part in result.parts if part.kind == "kernel"]
    rows = [_row(part) for part in kernels[:_MOST_KERNELS]]
    if rest := kernels[_MOST_KERNELS:]:
        totals = [duration(sum(own)) for own in zip(*(part.seconds for part in rest), strict=True)]
        rows.append(["kernel", f"{len(rest):,} more", *totals, "", "see --json"])
    rows += [_row(part) for part in result.parts if part.kind != "kernel"]
    page.table(["", "part", *(f">{name}={one.at}" for one in result.predictions), "count", "seconds"], rows)

    page.table(
        [f">{name}", ">measured", ">range", ">recorded", ">launches", ">buffers"],
        (
            [
                str(one.at),
                duration(one.seconds),
                span(min(one.samples), max(one.samples)),
                change(sum(one.recorded_samples) / sum(one.samples)),
                f"{one.launches:,}",
                size(one.peak_device_bytes),
            ]
            for one in result.measured
        ),
    )
    page.line()
    page.line(lead="Assumed:")
    for assumption in result.assumptions:
        page.line(f"  {assumption}")


def _row(part: ScalePart) -> list[str]:
    times = map(duration, part.seconds)
    return [part.kind, part.name, *times, part.count_formula or "", part.formula]
