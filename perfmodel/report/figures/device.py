"""Figures of a device: time against launch count, bandwidth against size, and the factors' effects.

A curve is the model's answers for a series of probes, beside the measurements if the samples are at hand.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from microbench.features import Features, LaunchFeatures, features_of, flattened
from microbench.job import Axes as ProbeAxes
from microbench.samples.records import Sweep
from perfmodel.calibration.probes import probe_jobs, recorded_features
from perfmodel.model.estimate import estimate
from perfmodel.model.model import Effect, Model
from perfmodel.report.figures.style import GREY, PALETTE, canvas, label, log_ticks, time_tick
from perfmodel.report.units import duration, size

_VERDICT_COLOURS = {"slower": PALETTE[3], "faster": PALETTE[2]}
_LINEAR_US = 1.0
_LINEAR_UP_TO_US = 8.0


@dataclass(frozen=True, slots=True)
class FittedPoint:
    """`low` and `high` are the 90% interval of `fitted`. `measured` has a median for each worker process."""

    at: float
    fitted: float
    low: float
    high: float
    measured: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class FittedLine:
    name: str
    points: tuple[FittedPoint, ...]

    def per_unit(self) -> FittedLine:
        points = (
            FittedPoint(
                p.at, p.fitted / p.at, p.low / p.at, p.high / p.at, tuple(m / p.at for m in p.measured)
            )
            for p in self.points
        )
        return FittedLine(self.name, tuple(points))


@dataclass(frozen=True, slots=True)
class DeviceCurves:
    """Seconds against launches, and bytes a second against bytes."""

    launches: list[FittedLine]
    copies: list[FittedLine]
    kernels: list[FittedLine]


@dataclass(frozen=True, slots=True)
class _Probe:
    name: str
    axes: ProbeAxes
    features: tuple[Features, ...]
    measured_s: tuple[float, ...] = ()


_LAUNCHES = {"one wait at the end": "launch.burst", "a wait after each launch": "sync.launch"}
_COPIES: Mapping[str, ProbeAxes] = {
    f"{words}, {memory}": {"direction": direction, "memory": memory, "blocking": 0}
    for direction, words in (("to_device", "to the device"), ("to_host", "to the host"))
    for memory in ("pageable", "pinned")
}
_KERNELS = {"read and write": "copy", "write only": "write", "read only": "read"}
_DRAWN = (*_LAUNCHES.values(), "transfer.flat", "memory.stream")


def device_curves(model: Model, sweep: Sweep | None = None) -> DeviceCurves:
    probes = _probes(model, sweep)

    def matching(name: str, axes: ProbeAxes) -> list[_Probe]:
        return [probe for probe in probes if probe.name == name and axes.items() <= probe.axes.items()]

    launches = {
        words: [_time(p, model) for p in matching(name, {}) if p.axes.keys() <= {"count", "items"}]
        for words, name in _LAUNCHES.items()
    }
    copies = {
        words: [_rate(p, model, int(p.axes["nbytes"])) for p in matching("transfer.flat", axes)]
        for words, axes in _COPIES.items()
    }
    kernels = {
        words: [_rate(p, model, _launch_bytes(p)) for p in matching("memory.stream", {"kernel": kernel})]
        for words, kernel in _KERNELS.items()
    }
    return DeviceCurves(_curves(launches), _curves(copies), _curves(kernels))


def _probes(model: Model, sweep: Sweep | None) -> list[_Probe]:
    if sweep is None:
        jobs = probe_jobs(model.fingerprint.device, families=[name.partition(".")[0] for name in _DRAWN])
        return [_Probe(job.name, job.axes, features_of(job.plan)) for job in jobs if job.name in _DRAWN]
    return [
        _Probe(probe.name, probe.axes, features, tuple(probe.process_medians_s().values()))
        for probe in sweep.probes
        if probe.name in _DRAWN and (features := recorded_features(probe, model.target))
    ]


def _launch_bytes(probe: _Probe) -> int:
    return sum(one.work.nbytes for one, _ in flattened(probe.features) if isinstance(one, LaunchFeatures))


def _time(probe: _Probe, model: Model) -> FittedPoint:
    fitted = estimate(probe.features, model)
    return FittedPoint(int(probe.axes["count"]), fitted.seconds, *fitted.interval, probe.measured_s)


def _rate(probe: _Probe, model: Model, nbytes: float) -> FittedPoint:
    time = _time(probe, model)
    moved = nbytes * time.at
    measured = tuple(moved / seconds for seconds in time.measured)
    return FittedPoint(nbytes, moved / time.fitted, moved / time.high, moved / time.low, measured)


def _curves(series: Mapping[str, Iterable[FittedPoint]]) -> list[FittedLine]:
    curves = (FittedLine(name, tuple(sorted(points, key=lambda p: p.at))) for name, points in series.items())
    return [curve for curve in curves if curve.points]


def launch_figure(curves: Sequence[FittedLine]) -> Figure:
    """The whole time, and beside it the time of each launch, which shows what the slope hides."""
    with canvas(4.0) as figure:
        whole, each = figure.subplots(1, 2)
        _draw_curves(whole, curves)
        _draw_curves(each, [curve.per_unit() for curve in curves], legend=False)
        for axes, title in ((whole, "Time of the whole call"), (each, "Time for each launch")):
            axes.set(title=title, xlabel="launches of an empty kernel", xscale="log", yscale="log")
            log_ticks(axes.xaxis, "{:,.0f}".format)
            log_ticks(axes.yaxis, time_tick)
    return figure


def bandwidth_figure(copies: Sequence[FittedLine], kernels: Sequence[FittedLine]) -> Figure:
    with canvas(4.0) as figure:
        left, right = figure.subplots(1, 2)
        for axes, curves, title, xlabel in (
            (left, copies, "Copies in a batch", "bytes in a copy"),
            (right, kernels, "Kernels in a batch", "bytes that a kernel reads and writes"),
        ):
            _draw_curves(axes, curves)
            axes.set(
                title=title, xlabel=xlabel, ylabel="GB/s, overhead included", xscale="log", ylim=(0, None)
            )
            axes.xaxis.set_major_locator(LogLocator(32, numticks=12))
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter(lambda nbytes, _: size(nbytes))
            axes.yaxis.set_major_formatter(lambda rate, _: f"{rate / 1e9:g}")
    return figure


def _draw_curves(axes: Axes, curves: Sequence[FittedLine], *, legend: bool = True) -> None:
    for curve, colour in zip(curves, PALETTE, strict=False):
        at, fitted, lows, highs = zip(*((p.at, p.fitted, p.low, p.high) for p in curve.points), strict=True)
        axes.fill_between(at, lows, highs, color=colour, alpha=0.13, linewidth=0)
        seaborn.lineplot(x=at, y=fitted, color=colour, label=curve.name, errorbar=None, legend=False, ax=axes)
        if dots := [(point.at, value) for point in curve.points for value in point.measured]:
            x, y = zip(*dots, strict=True)
            seaborn.scatterplot(x=x, y=y, color=colour, s=22, alpha=0.75, zorder=3, legend=False, ax=axes)
    if legend and curves:
        axes.legend(loc="upper left", fontsize="small")


def factor_figure(effects: Sequence[Effect]) -> Figure:
    """For effects on every launch. One that is paid once is on quite another scale."""
    with canvas(1.0 + 0.3 * len(effects)) as figure:
        axes, rows = figure.subplots(), range(len(effects))
        axes.axvline(0, color=GREY, linewidth=0.8)
        colours = [_VERDICT_COLOURS.get(effect.verdict, GREY) for effect in effects]
        for row, effect in enumerate(effects):
            if effect.interval:
                axes.plot([1e6 * s for s in effect.interval], [row, row], color=colours[row], linewidth=2)
            words = f"{duration(abs(effect.seconds))} {effect.verdict}" if effect.detected else effect.verdict
            axes.text(
                1.015, row, words, color=colours[row], va="center", transform=axes.get_yaxis_transform()
            )
        seaborn.scatterplot(
            x=[1e6 * effect.seconds for effect in effects],
            y=list(rows),
            hue=[effect.verdict for effect in effects],
            palette={effect.verdict: colour for effect, colour in zip(effects, colours, strict=True)},
            s=55,
            zorder=3,
            legend=False,
            ax=axes,
        )
        axes.set_yticks(rows, [label(effect.change) for effect in effects])
        axes.set(ylim=(len(effects) - 0.5, -0.5), xlabel="µs added to each launch, with the 95% interval")
        if max(map(abs, axes.get_xlim())) > _LINEAR_UP_TO_US:
            axes.set_xscale("symlog", linthresh=_LINEAR_US)
            axes.autoscale(axis="x")
            axes.set_xlabel(f"{axes.get_xlabel()} (logarithmic beyond ±{_LINEAR_US:g})")
        axes.xaxis.set_major_formatter(lambda us, _: f"{us:+g}" if us else "0")
    return figure
