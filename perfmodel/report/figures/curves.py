"""The model's answers for a few series of probes, beside the measurements if the samples are at hand."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from microbench.features import Features, LaunchFeatures, features_of, flattened
from microbench.job import Axes
from microbench.samples.records import Sweep
from perfmodel.calibrate.probes import probe_jobs, recorded_features
from perfmodel.model.estimate import estimate
from perfmodel.model.model import Model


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
    axes: Axes
    features: tuple[Features, ...]
    measured_s: tuple[float, ...] = ()


_LAUNCHES = {"one wait at the end": "launch.burst", "a wait after each launch": "sync.launch"}
_COPIES: Mapping[str, Axes] = {
    f"{words}, {memory}": {"direction": direction, "memory": memory, "blocking": 0}
    for direction, words in (("to_device", "to the device"), ("to_host", "to the host"))
    for memory in ("pageable", "pinned")
}
_KERNELS = {"read and write": "copy", "write only": "write", "read only": "read"}
_DRAWN = (*_LAUNCHES.values(), "transfer.flat", "memory.stream")


def device_curves(model: Model, sweep: Sweep | None = None) -> DeviceCurves:
    probes = _probes(model, sweep)

    def matching(name: str, axes: Axes) -> list[_Probe]:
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
