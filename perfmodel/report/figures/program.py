"""The figure of a program model: for each param, the time at each size, and what it is made of."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from microbench.base.errors import InputError
from perfmodel.programs.scaling.forecast import Forecast
from perfmodel.report.figures.style import COLOURS, GREY, canvas, label, log_ticks, time_tick
from perfmodel.workflows.program import ProgramExplanation, Threshold

_POINTS = 40
_LONGER = 1000
"""The plot ends where a run is so many times longer than the largest, or else at so many times its size."""


def program_figure(result: ProgramExplanation) -> Figure:
    with canvas(3.8 * len(result.params)) as figure:
        for row, threshold in zip(
            figure.subplots(len(result.params), 2, squeeze=False), result.break_even, strict=True
        ):
            forecasts = _forecasts(result, threshold.param)
            _draw_times(row[0], result, threshold.param, forecasts)
            _draw_shares(row[1], threshold, forecasts)
            for axes in row:
                axes.set(xscale="log", xlabel=label(threshold.param), xlim=(min(forecasts), max(forecasts)))
                log_ticks(axes.xaxis, "{:,.8g}".format)
    return figure


def _forecasts(result: ProgramExplanation, name: str) -> dict[float, Forecast]:
    program = result.forecaster.program
    found = {}
    with suppress(InputError):
        for size in np.geomspace(program.smallest()[name], program.further(name, _LONGER), _POINTS).tolist():
            found[size] = result.forecaster.at(result.params | {name: size})
            if found[size].seconds > _LONGER * result.largest.seconds:
                break
    return found


def _draw_times(axes: Axes, result: ProgramExplanation, name: str, forecasts: dict[float, Forecast]) -> None:
    program = result.forecaster.program
    lows, highs = zip(*(own.interval for own in forecasts.values()), strict=True)
    axes.fill_between(list(forecasts), lows, highs, color=GREY, alpha=0.25, linewidth=0, label="90% interval")
    axes.plot(list(forecasts), [own.seconds for own in forecasts.values()], color="0.15", label="predicted")
    runs = [
        (own.params[name], seconds)
        for own in program.measured
        if own.params | {name: result.params[name]} == result.params
        for seconds in own.samples
    ]
    where = f" on {label(program.device.name)}" * result.forecaster.move.moved
    sizes, times_s = zip(*runs, strict=True)
    axes.scatter(sizes, times_s, s=14, color=COLOURS["launch"], zorder=3, label=f"measured{where}")
    axes.set(title="Wall time", yscale="log")
    log_ticks(axes.yaxis, lambda seconds: f"{seconds:,.8g} s" if seconds >= 1 else time_tick(seconds))
    axes.legend(frameon=False)


def _draw_shares(axes: Axes, threshold: Threshold, forecasts: dict[float, Forecast]) -> None:
    shares = {
        cause: own
        for cause in (*COLOURS, "compilation")
        if max(own := [one.breakdown[cause] / one.seconds for one in forecasts.values()]) > 0.002
    }
    colours = [COLOURS.get(cause, GREY) for cause in shares]
    axes.stackplot(list(forecasts), *shares.values(), labels=list(shares), colors=colours, linewidth=0)
    if threshold.negligible:
        axes.axvline(threshold.negligible, color="0.15", linestyle="--", label="overhead stops\nmattering")
    axes.set(title="Share of the time", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(False)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, reverse=True)
