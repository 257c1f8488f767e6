"""What a device says of itself. Importing this needs no OpenCL."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

DeviceKind = Literal["cpu", "gpu", "other"]


@dataclass(frozen=True, slots=True)
class DeviceInfo:
    """`vector_width` is the native one for floats. `unified_memory` means that buffers use the host's RAM."""

    name: str
    vendor: str
    platform: str
    platform_version: str
    driver_version: str
    kind: DeviceKind
    compute_units: int
    clock_mhz: int
    vector_width: int
    max_group_size: int
    local_memory_bytes: int
    memory_bytes: int
    max_buffer_bytes: int
    cache_bytes: int
    unified_memory: bool
    float64: bool
    images: bool | None = field(default=None, kw_only=True)
    """None where a file does not say."""


def group_items(device: DeviceInfo) -> int:
    """Work-items in a probe's work-group."""
    return 1 if device.kind == "cpu" else min(256, device.max_group_size)
