"""What the compiler needs to know of a device. A model stores it, so predictions need no device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from microbench.device import DeviceInfo, group_items, power_of_two_within

GENERATOR_VERSION = 1
"""Raise this if an operation or an event that a model prices comes to cost something else."""


@dataclass(frozen=True, slots=True)
class Target:
    """The "cpu" flavour walks rows in explicit vectors; the "gpu" flavour uses coalesced work-items."""

    flavour: Literal["cpu", "gpu"] = "cpu"
    compute_units: int = 4
    vector_width: int = 16
    group_size: int = 1
    memory_bytes: int = 1 << 62
    max_buffer_bytes: int = 1 << 62
    float64: bool = True


def target_for(device: DeviceInfo) -> Target:
    limits = (device.memory_bytes, device.max_buffer_bytes, device.float64)
    if device.kind == "cpu":
        return Target("cpu", device.compute_units, 16, 1, *limits)
    return Target("gpu", device.compute_units, 1, power_of_two_within(group_items(device)), *limits)
