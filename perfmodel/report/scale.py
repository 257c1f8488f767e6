"""The terminal page of a prediction at larger sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfmodel.report.page import Page
from perfmodel.report.units import change, counted, duration, size, span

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
