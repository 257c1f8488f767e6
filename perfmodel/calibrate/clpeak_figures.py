"""Weeds out the figures in clpeak's output that no real device could have given."""

from __future__ import annotations

from dataclasses import replace

from perfmodel.calibrate.clpeak_log import LoggedDevice

WORDS = {
    "memory": "memory bandwidth",
    "float32": "float32 rate",
    "float64": "float64 rate",
    "int32": "int32 rate",
    "to_device": "copy bandwidth to the device",
    "to_host": "copy bandwidth to the host",
    "latency": "launch latency",
    "round_trip": "launch round trip",
}
_BANDWIDTH, _RATE, _TIME = ("GB/s", 1e9), ("Gop/s", 1e9), ("µs", 1e-6)
_RANGES = {
    "memory": (0.05, 3e4, _BANDWIDTH),
    "float32": (0.01, 1e6, _RATE),
    "float64": (0.001, 1e6, _RATE),
    "int32": (0.01, 1e6, _RATE),
    "to_device": (0.01, 1e3, _BANDWIDTH),
    "to_host": (0.01, 1e3, _BANDWIDTH),
    "latency": (2, 1e4, _TIME),
    "round_trip": (2, 1e4, _TIME),
}
_MOST_OPERATIONS_A_BYTE = 500
_MOST_RATE_OF_A_UNIT = 3e12


def plausible(device: LoggedDevice) -> tuple[LoggedDevice, list[str]]:
    """The device without its implausible figures, and a sentence on each of those."""
    kept, doubts = dict(device.figures), []

    def drop(name: str, reason: str) -> None:
        unit, scale = _RANGES[name][2]
        doubts.append(
            f"clpeak's {WORDS[name]} of {kept.pop(name) / scale:,.6g} {unit} is implausible, as {reason}. "
            "It is not used."
        )

    for name, value in device.figures.items():
        low, high, (unit, scale) = _RANGES[name]
        if not low * scale <= value <= high * scale:
            drop(name, f"real ones lie between {low:g} and {high:,.0f} {unit}")
    rate = kept.get("float32", 0)
    if "memory" in kept and rate > _MOST_OPERATIONS_A_BYTE * kept["memory"]:
        drop("memory", "it is far too low for a device that computes so fast")
    for way in ("to_device", "to_host"):
        if "memory" in kept and kept.get(way, 0) > kept["memory"]:
            drop(way, "it is more than the device's memory delivers")
    if rate and kept.get("float64", 0) > 2 * rate:
        drop("float64", "it is far above the float32 rate")
    if "round_trip" in kept and kept["round_trip"] < kept.get("latency", 0):
        drop("round_trip", "it is shorter than the latency that it includes")
    units = device.compute_units
    if units and rate > units * _MOST_RATE_OF_A_UNIT:
        doubts.append(
            f"The count of {units} compute units is implausible for so fast a device. It is not used."
        )
        units = 0
    return replace(device, figures=kept, compute_units=units), doubts
