"""The figure of a prediction's kernels under the device's two peaks."""

from __future__ import annotations

import seaborn
from matplotlib.figure import Figure

from perfmodel.report.figures.style import COLOURS, GREY, PALETTE, canvas, label, log_ticks
from perfmodel.report.units import amount
from perfmodel.workflows.predict import Prediction

_NAMED = 8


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
