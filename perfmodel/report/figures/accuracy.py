"""The figure of a validation: predicted against measured, and each case's error."""

from __future__ import annotations

import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from perfmodel.report.figures.style import COLOURS, GREY, canvas, label, log_ticks, time_tick
from perfmodel.report.units import percent
from perfmodel.workflows.validate import CaseResult, Validation

_BAND = 0.1
_MOST_ROWS = 40


def accuracy_figure(result: Validation) -> Figure:
    worst = sorted(result.cases, key=lambda case: -case.error)[:_MOST_ROWS]
    named = list(result.cases) if len(result.cases) <= _MOST_ROWS else worst
    with canvas(max(5.2, 1.2 + 0.16 * len(named))) as figure:
        times, errors = figure.subplots(1, 2, width_ratios=(1.35, 1))
        _draw_times(times, result)
        _draw_errors(errors, named)
        if len(named) < len(result.cases):
            errors.set_title(f"The {len(named)} largest errors")
        figure.suptitle(
            f"Median error {percent(result.median_error)}, against {percent(result.baseline_median_error)} "
            f"for the textbook baseline\n{label(result.device)}"
        )
    return figure


def _draw_times(axes: Axes, result: Validation) -> None:
    cases = result.cases
    measured, regimes = [case.measured for case in cases], [case.regime for case in cases]
    shown = [s for case in cases for s in (case.measured, case.predicted, case.baseline) if s > 0]
    ends = [min(shown) / 1.6, max(shown) * 1.6]
    axes.plot(ends, ends, color=GREY, linewidth=0.8)
    lows, highs = zip(*(case.interval for case in cases), strict=True)
    axes.vlines(measured, lows, highs, colors=[COLOURS[regime] for regime in regimes])
    seaborn.scatterplot(
        x=measured,
        y=[case.predicted for case in cases],
        hue=regimes,
        hue_order=list(result.regimes),
        palette=COLOURS,
        s=55,
        zorder=3,
        ax=axes,
    )
    axes.scatter(measured, [c.baseline for c in cases], 25, GREY, marker="x", label="textbook baseline")
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axes.set(xlabel="measured", ylabel="predicted, with its 90% interval")
    axes.legend(title="bound by", loc="upper left")
    for axis in (axes.xaxis, axes.yaxis):
        log_ticks(axis, time_tick)


def _draw_errors(axes: Axes, cases: list[CaseResult]) -> None:
    rows = range(len(cases))
    axes.axvspan(-_BAND, _BAND, color="0.94", zorder=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.scatter([case.baseline / case.measured - 1 for case in cases], rows, 25, GREY, marker="x")
    seaborn.scatterplot(
        x=[case.predicted / case.measured - 1 for case in cases],
        y=list(rows),
        hue=[case.regime for case in cases],
        palette=COLOURS,
        s=55,
        legend=False,
        ax=axes,
    )
    axes.set_yticks(rows, [label(case.name) for case in cases], fontsize="small")
    axes.set(xlabel=f"predicted / measured − 1 (shaded: ±{_BAND:.0%})", ylim=(len(cases) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=6)
    axes.xaxis.set_major_formatter(lambda error, _: f"{error:+.0%}" if error else "0")
