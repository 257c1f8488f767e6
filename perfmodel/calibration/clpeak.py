"""Makes a coarse model of a device that the user does not own, from the figures that clpeak gave for it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import cast

from microbench.base.errors import InputError
from microbench.base.files import StrPath
from microbench.device import DeviceInfo
from microbench.samples.records import Fingerprint
from microbench.work import OpType
from perfmodel.calibration.clpeak_log import WORDS, LoggedDevice, is_clpeak, plausible, read_clpeak
from perfmodel.model.costs import Costs, knot_name
from perfmodel.model.model import Coefficient, Model, Quality, costs_and_curves
from perfmodel.model.specs import LARGE_BYTES
from perfmodel.model.terms import MIB, assumed_costs, operation_cost, unit_of
from perfmodel.target import GENERATOR_VERSION, target_for

__all__ = ["coarse_model", "is_clpeak"]

LARGE = 256 * MIB
"""The size that clpeak's bandwidths stand for: it works on buffers too large for a cache."""
GIVEN, GUESSED = 1.8, 4.0
"""The factor, either way, of the interval of a cost that follows from a figure, and of any other."""
PRODUCT_SHARE = 0.5
GPU_LOOP_OPERATIONS = 4
_UNLIMITED = 1 << 62
_ERRORS = {
    "launch": (("latency",), 1.5),
    "sync": (("latency", "round_trip"), 1.1),
    "transfer": (("to_device", "to_host"), 1.1),
    "memory": (("memory",), 1.1),
    "compute": (("float32", "float64", "int32"), 1.5),
}
"""For each family, the figures that inform it and the relative error to allow when one of them is there."""
_CPU_NAME = re.compile(r"^(pthread|basic)\b|\bcpu\b|core\(tm\)|xeon|ryzen|epyc|processor", re.IGNORECASE)


def coarse_model(path: StrPath, device: str | None = None) -> Model:
    """`device` is an index among the file's OpenCL devices, or a part of a name."""
    logged = read_clpeak(path)
    opencl = [own for own in logged if own.backend.casefold() == "opencl"]
    others = ", ".join(dict.fromkeys(own.backend for own in logged if own.backend.casefold() != "opencl"))
    if not opencl:
        only = f", only results for {others}" if others else ""
        raise InputError(f"{path}: there is no OpenCL device in it{only}. Give clpeak's whole OpenCL output.")
    chosen = _choose(opencl, device, path)
    checked = [plausible(own) for own in chosen]
    doubts = list(dict.fromkeys(doubt for _, own in checked for doubt in own))
    merged = _merged([own for own, _ in checked])
    if not merged.figures:
        raise InputError(
            f"{path}: there is no usable figure for {merged.label}. {' '.join([*doubts, ''])}"
            "Give the output of a whole clpeak run."
        )
    notes = [f"The file's results for {others} are ignored: only OpenCL's apply."] if others else []
    if len(chosen) > 1:
        notes.append(
            f"Each figure is the median over the file's {len(chosen)} devices of this name and driver."
        )
    return _model(merged, notes, doubts)


def _choose(devices: Sequence[LoggedDevice], selector: str | None, path: StrPath) -> Sequence[LoggedDevice]:
    text = "" if selector is None else str(selector).strip().casefold()
    if re.fullmatch(r"\d{1,2}", text):
        matches = list(devices[int(text) : int(text) + 1])
    else:
        matches = [own for own in devices if text == own.name.casefold()]
        matches = matches or [own for own in devices if text in own.label.casefold()]
    if len({(own.label, own.compute_units) for own in matches}) == 1:
        return matches
    cause = "it holds different devices"
    if text:
        cause = f"{selector!r} matches {'different devices' if matches else 'no device'} in it"
    listing = "".join(f"\n  {index}: {own.label}" for index, own in enumerate(devices))
    raise InputError(
        f"{path}: {cause}. Choose one with --device, by index or by a part of its name:{listing}"
    )


def _merged(devices: Sequence[LoggedDevice]) -> LoggedDevice:
    given = {name: [own.figures[name] for own in devices if name in own.figures] for name in WORDS}
    return replace(devices[0], figures={name: median(values) for name, values in given.items() if values})


def _model(logged: LoggedDevice, notes: Sequence[str], doubts: Sequence[str]) -> Model:
    info, figures = _info(logged), logged.figures
    copies = [
        f"transfer.{way}.{memory}" for way in ("to_device", "to_host") for memory in ("pageable", "pinned")
    ]
    streams = dict.fromkeys(("memory.read", "memory.write"), (MIB // 16, MIB, 16 * MIB, LARGE_BYTES, LARGE))
    typical = assumed_costs(info, dict.fromkeys(copies, (4, LARGE)) | streams)
    given = dict(_given(figures, typical))
    costs = typical.fresh(typical.values | dict(_scaled(figures, typical, info.kind == "cpu")) | given)

    def coefficient(name: str) -> Coefficient:
        value, factor = costs[name], GIVEN if name in given else GUESSED
        interval = value / factor, value * factor
        return Coefficient(
            value=value, unit=unit_of(name), interval=interval, identified=name in given, fitted_range=None
        )

    return Model(
        fingerprint=Fingerprint(info, "unknown", 0, "unknown", {}, {"source": "clpeak"}),
        target=target_for(info),
        generator_version=GENERATOR_VERSION,
        **costs_and_curves({name: coefficient(name) for name in costs.values}),
        queue_depth=None,
        held_from_bytes={},
        most_launches=1,
        quality={
            family: Quality(probes=0, median_error=error / 2, p90_error=error, drift=0)
            for family, (names, error) in _ERRORS.items()
            if figures.keys() & names
        },
        sentinels={},
        warnings=(
            f"This is a coarse model, made from clpeak's figures for {info.name} and not from a sweep, so "
            "times may be off by a factor of two or more. Its `assumptions` say what was taken for granted.",
            *notes,
            *doubts,
        ),
        coarse=True,
        assumptions=tuple(_assumptions(logged, info)),
    )


def _info(logged: LoggedDevice) -> DeviceInfo:
    cpu = bool(_CPU_NAME.search(logged.name))
    return DeviceInfo(
        name=logged.name,
        vendor="",
        platform=logged.platform,
        platform_version="",
        driver_version=logged.driver,
        kind="cpu" if cpu else "gpu",
        compute_units=logged.compute_units or (8 if cpu else 32),
        clock_mhz=logged.clock_mhz,
        vector_width=8 if cpu else 1,
        max_group_size=256,
        local_memory_bytes=32 << 10,
        memory_bytes=_UNLIMITED,
        max_buffer_bytes=_UNLIMITED,
        cache_bytes=0,
        unified_memory=cpu,
        float64=logged.float64,
    )


def _given(figures: Mapping[str, float], typical: Costs) -> Iterator[tuple[str, float]]:
    """The costs that follow from a figure."""
    latency_s = figures.get("latency", typical["launch.latency"])
    if "latency" in figures:
        yield "launch.latency", latency_s
    if round_trip_s := figures.get("round_trip"):
        yield "sync.wake", max(round_trip_s - latency_s - typical["launch.enqueue"], round_trip_s / 20)
    for way in ("read", "write") if "memory" in figures else ():
        for size in (LARGE_BYTES, LARGE):
            yield knot_name(f"memory.{way}", size), 1 / figures["memory"]
    for way in figures.keys() & {"to_device", "to_host"}:
        yield knot_name(f"transfer.{way}.pageable", LARGE), LARGE / figures[way]
    for dtype in figures.keys() & {"float32", "float64", "int32"}:
        # clpeak counts a multiply-add, which is one instruction, as two operations.
        for kind in ("simple", "mul") if dtype == "int32" else ("add",):
            yield f"op.{kind}.{dtype}", 2 / figures[dtype]
        yield f"op.product.{dtype}", 2 / figures[dtype] / PRODUCT_SHARE


def _scaled(figures: Mapping[str, float], typical: Costs, cpu: bool) -> Iterator[tuple[str, float]]:
    """The costs that are taken to keep their typical proportion to a figure."""
    for name, value in typical.values.items():
        curve = name.partition("@")[0]
        if curve in ("memory.read", "memory.write") and "memory" in figures:
            yield name, value / typical.rate(curve, LARGE_BYTES) / figures["memory"]
        elif name.startswith(("op.", "loop.", "latency.") if cpu else "op.") and name != "latency.spin":
            dtype = name.rpartition(".")[2]
            typed = dtype in ("float32", "float64", "int32")
            basis = dtype if typed and dtype in figures else "float32"
            if basis in figures:
                operations = value / typical[operation_cost("mul", cast(OpType, basis))[0]]
                if not cpu and not typed:
                    operations = min(operations, GPU_LOOP_OPERATIONS)
                yield name, operations * 2 / figures[basis]
    for way, other in (("to_device", "to_host"), ("to_host", "to_device")):
        if bytes_per_s := figures.get(way, figures.get(other)):
            for memory in ("pageable", "pinned"):
                yield knot_name(f"transfer.{way}.{memory}", LARGE), LARGE / bytes_per_s


def _assumptions(logged: LoggedDevice, info: DeviceInfo) -> Iterator[str]:
    kind, figures = info.kind.upper(), logged.figures
    yield f"Going by its name the device is a {kind}, and it has enough memory for any pipeline."
    if not logged.compute_units:
        yield f"It has {info.compute_units} compute units."
    yield (
        "The host's calls, launches back to back, small copies, overlap and allocation cost what is typical "
        f"of a {kind}. clpeak's launch latency is only the time from queueing one kernel to its start."
    )
    if "memory" in figures:
        cache = "a cache helps as on a typical CPU" if info.kind == "cpu" else "no cache helps"
        yield f"Kernels read and write at the best bandwidth of any vector width, and {cache}."
    if "float32" in figures:
        yield (
            f"Additions and multiplications run at the best rate of any vector width, matrix products at "
            f"{PRODUCT_SHARE:.0%} of it, and other operations in typical proportion."
        )
    if figures.keys() & {"to_device", "to_host"}:
        yield (
            "Copies run at the rate of the blocking reads and writes, from pinned memory too. The figures "
            "for mapping are not used, since a map may copy nothing."
        )
    skipped = {"round_trip"} if logged.float64 else {"round_trip", "float64"}
    for name, words in WORDS.items():
        if name not in figures.keys() | skipped:
            yield f"With no usable figure for the {words}, a typical or a related value stands in."
