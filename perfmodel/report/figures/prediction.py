"""Figures of a prediction: its critical path by cause and by kernel, and its kernels under the two peaks.

For `predict --over`: the time at each value, and beside it what the time is made of, or for two keys
what bounds it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from matplotlib.typing import ColorType

from perfmodel.report.figures.style import COLOURS, GREY, PALETTE, canvas, label, log_ticks, time_tick
from perfmodel.report.prediction import axis_texts, spec_text
from perfmodel.report.units import amount, duration
from perfmodel.workflows.over import Axis, Grid, Point, Series
from perfmodel.workflows.predict import Prediction

_MOST_ROWS = 8
_SLATE = "#64748b"
_NAMED = 8
_INK = "0.15"
_WIDE = 20
"""The ratio of an axis's ends from which it is logarithmic."""
_MOST_LABELS = 12
_MOST_WRITTEN = 7
_LEVEL_CHARACTERS = 50


def breakdown_figure(prediction: Prediction) -> Figure:
    causes = sorted(prediction.breakdown.items(), key=lambda pair: -pair[1])
    causes = [(cause, part_s) for cause, part_s in causes if part_s > prediction.seconds / 2000]
    kernels = sorted(((k.name, k.seconds) for k in prediction.kernels), key=lambda pair: -pair[1])
    if len(kernels) > _MOST_ROWS:
        rest = kernels[_MOST_ROWS - 1 :]
        kernels[_MOST_ROWS - 1 :] = [(f"{len(rest):,} other kernels", sum(s for _, s in rest))]
    rows = max(len(causes), len(kernels), 1)
    with canvas(0.9 + 0.29 * rows) as figure:
        panels = figure.subplots(1, 1 + (len(kernels) > 1), squeeze=False)[0]
        _draw_bars(panels[0], causes, [COLOURS[cause] for cause, _ in causes], prediction.seconds)
        panels[0].set(title="By cause", ylim=(rows - 0.5, -0.5))
        for axes in panels[1:]:
            _draw_bars(axes, kernels, [_SLATE] * len(kernels), prediction.seconds)
            axes.set(title="By kernel, launching included", ylim=(rows - 0.5, -0.5))
    return figure


def _draw_bars(
    axes: Axes, parts: Sequence[tuple[str, float]], colours: Sequence[ColorType], total_s: float
) -> None:
    rows, shares = list(range(len(parts))), [part_s / (total_s or 1) for _, part_s in parts]
    if parts:
        seaborn.barplot(
            x=shares, y=rows, hue=rows, palette=list(colours), orient="y", saturation=1, legend=False, ax=axes
        )
    for row, (_, part_s) in enumerate(parts):
        axes.text(shares[row] + 0.015, row, duration(part_s), va="center", fontsize="small")
    axes.set_yticks(rows, [label(name) for name, _ in parts])
    axes.set(xlim=(0, 1.18), xticks=(0, 0.25, 0.5, 0.75, 1), xlabel="share of the critical path")
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def roofline_figure(prediction: Prediction) -> Figure | None:
    kernels = sorted((k for k in prediction.kernels if k.flops and k.bytes), key=lambda k: -k.seconds)
    if not kernels:
        return None
    peak, bandwidth = prediction.specs["compute_rate"], prediction.specs["memory_bandwidth"]
    intensities, rates = [k.flops / k.bytes for k in kernels], [k.flops_per_s for k in kernels]
    corners = [
        min(*intensities, peak / bandwidth) / 4,
        peak / bandwidth,
        max(*intensities, peak / bandwidth) * 4,
    ]
    with canvas(3.6) as figure:
        axes = figure.subplots()
        roof = f"{amount(bandwidth, 'B/s')}, {amount(peak, 'FLOP/s')}"
        axes.plot(corners, [min(peak, at * bandwidth) for at in corners], color=GREY, label=roof)
        bounds = [f"bound by {kernel.bound}" for kernel in kernels]
        palette = {
            f"bound by {cause}": colour for cause, colour in (COLOURS | {"latency": PALETTE[1]}).items()
        }
        seaborn.scatterplot(x=intensities, y=rates, hue=bounds, palette=palette, s=60, zorder=3, ax=axes)
        for kernel, *point in zip(kernels[:_NAMED], intensities, rates, strict=False):
            axes.annotate(label(kernel.name), (point[0], point[1]), (6, -3), textcoords="offset points")
        axes.set(title="Roofline", xscale="log", yscale="log", xlabel="flops for each byte")
        log_ticks(axes.xaxis, "{:g}".format)
        log_ticks(axes.yaxis, lambda rate: amount(rate, "FLOP/s"))
    return figure


def over_figure(result: Series | Grid) -> Figure:
    with canvas(4.6) as figure:
        times, causes = figure.subplots(1, 2)
        if isinstance(result, Series):
            values = tuple(point.value for point in result.predictions)
            figures = tuple(point.spec for point in result.predictions if point.spec)
            axis = Axis(result.table, result.key, values, figures)
            _draw_times(times, axis, result.predictions)
            _draw_shares(causes, axis, result.predictions)
        else:
            _draw_lines(times, result)
            _draw_bounds(causes, result)
        specs = ", ".join(f"{s.spec} = {spec_text(s.after, s.unit)}" for s in result.specs if s.asked)
        figure.suptitle(
            f"{label(result.name)} on {label(result.device)}" + f"\nwhat if {specs}" * bool(specs)
        )
    return figure


def _draw_times(axes: Axes, axis: Axis, points: Sequence[Point]) -> None:
    numbers = _numbers(axis)
    places = numbers or list(range(len(points)))
    line = {"x": places, "marker": "o", "linestyle": "-" if numbers else "", "estimator": None, "ax": axes}
    before_s = [point.before for point in points if point.before is not None]
    if before_s:
        seaborn.lineplot(y=before_s, color=GREY, label="before", **line)
    lows, highs = zip(*(point.interval for point in points), strict=True)
    axes.vlines(places, lows, highs, color=_INK, linewidth=1)
    seaborn.lineplot(y=[p.seconds for p in points], color=_INK, label="after" if before_s else None, **line)
    _cross_out(axes, zip(places, points, strict=True))
    _scale_times(axes, axis, [*lows, *highs, *before_s])
    axes.set_ylabel("predicted time, with its 90% interval")


def _draw_lines(axes: Axes, grid: Grid) -> None:
    """One for each value of the second key. A long legend names only some."""
    (down, across), columns = grid.axes, list(zip(*grid.rows(), strict=True))
    numbers, step = _numbers(down), -(-len(columns) // _MOST_LABELS)
    places = numbers or list(range(len(down.values)))
    colours = seaborn.color_palette("crest" if _numbers(across) else "husl", len(columns))
    for number, (text, column) in enumerate(zip(axis_texts(across), columns, strict=True)):
        xs, ys = zip(*sorted(zip(places, (point.seconds for point in column), strict=True)), strict=True)
        name = None if number % step else f"{label(across.key)}={label(text)}".lstrip("_")
        axes.plot(xs, ys, "o-" if numbers else "o:", color=colours[number], label=name)
    axes.legend(fontsize="small")
    _cross_out(axes, (pair for column in columns for pair in zip(places, column, strict=True)))
    _scale_times(axes, down, [point.seconds for point in grid.predictions])
    axes.set_ylabel("predicted time")


def _draw_bounds(axes: Axes, grid: Grid) -> None:
    down, across = grid.axes
    cells = [(x, y, point) for x, row in enumerate(grid.rows()) for y, point in enumerate(row)]
    for bound in dict.fromkeys(point.bound for point in grid.predictions):
        xs, ys = zip(*((x, y - 0.5) for x, y, point in cells if point.bound == bound), strict=True)
        axes.bar(xs, 1, 1, ys, color=COLOURS.get(bound, GREY), alpha=0.6, linewidth=0.5, label=bound)
    if len(down.values) <= _MOST_WRITTEN and len(across.values) <= _MOST_LABELS:
        for x, y, point in cells:
            axes.text(x, y, duration(point.seconds), ha="center", va="center", fontsize="x-small")
    _label_values(axes, down)
    rows = range(0, len(across.values), -(-len(across.values) // _MOST_LABELS))
    axes.set_yticks(rows, [label(text) for text in axis_texts(across)[:: rows.step]])
    axes.set(xlabel=label(down.key), ylabel=label(across.key))
    axes.margins(0)
    axes.grid(False)
    axes.legend(title="bound by", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _cross_out(axes: Axes, placed: Iterable[tuple[float, Point]]) -> None:
    if too_large := [(x, point.seconds) for x, point in placed if not point.fits]:
        xs, ys = zip(*too_large, strict=True)
        axes.scatter(xs, ys, 140, "red", marker="x", zorder=3, label="does not fit the device")
        axes.legend()


def _scale_times(axes: Axes, axis: Axis, times_s: Sequence[float]) -> None:
    numbers = _numbers(axis)
    if _is_wide(times_s):
        axes.set_yscale("log")
        log_ticks(axes.yaxis, time_tick)
    else:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(lambda seconds, _: time_tick(seconds))
    if not numbers:
        axes.set_xlim(-0.5, len(axis.values) - 0.5)
        _label_values(axes, axis)
    elif _is_wide(numbers):
        axes.set_xscale("log")
        log_ticks(axes.xaxis, "{:,.8g}".format)
    if axis.specs:
        marked = sorted(numbers)[:: -(-len(numbers) // _MOST_LABELS)]
        axes.set_xticks(marked, [spec_text(at, axis.specs[0].unit) for at in marked], rotation=30, ha="right")
        axes.set_xticks([], minor=True)
    axes.set_xlabel(label(axis.key))


def _draw_shares(axes: Axes, axis: Axis, points: Sequence[Point]) -> None:
    bottoms = [0.0] * len(points)
    for cause, colour in (COLOURS | {"compilation": GREY}).items():
        shares = [point.breakdown.get(cause, 0) / (point.seconds or 1.0) for point in points]
        if max(shares) > 0.002:
            axes.bar(range(len(points)), shares, bottom=bottoms, color=colour, linewidth=0, label=cause)
        bottoms = [bottom + share for bottom, share in zip(bottoms, shares, strict=True)]
    _label_values(axes, axis)
    axes.set(xlabel=label(axis.key), ylabel="share of the time", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(False)
    if axes.containers:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, reverse=True)


def _is_wide(values: Sequence[float]) -> bool:
    return 0 < _WIDE * min(values) < max(values)


def _numbers(axis: Axis) -> list[float]:
    """The values as places on an axis, if all are numbers or tiles of one extent."""
    values = [spec.after for spec in axis.specs] or axis.values
    plain = [value[0] if isinstance(value, list | tuple) and len(value) == 1 else value for value in values]
    numbers = [float(value) for value in plain if isinstance(value, int | float)]
    return numbers if len(numbers) == len(values) else []


def _label_values(axes: Axes, axis: Axis) -> None:
    places = range(0, len(axis.values), -(-len(axis.values) // _MOST_LABELS))
    labels = [label(text) for text in axis_texts(axis)[:: places.step]]
    crowded = len(labels) * max(map(len, labels)) > _LEVEL_CHARACTERS
    axes.set_xticks(places, labels, rotation=30 * crowded, ha="right" if crowded else "center")
