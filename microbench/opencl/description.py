"""Makes a DeviceInfo of what a driver says of a device. It needs no OpenCL, so recordings use it too."""

from __future__ import annotations

import sys
from collections.abc import Callable
from math import ceil
from typing import Any

from microbench.device import DeviceInfo, DeviceKind

EUS_PER_SUB_SLICE = 0x4254
_CPU, _GPU = 2, 4


def described(device: Any, eus: Callable[[], bytes], shares_host_memory: Callable[[], bool]) -> DeviceInfo:
    """`device` has pyopencl's attributes. `eus` gives its answer to EUS_PER_SUB_SLICE, if it has one."""
    # A simulator such as Oclgrind claims every type, and runs on the CPU.
    kind: DeviceKind = "cpu" if device.type & _CPU else "gpu" if device.type & _GPU else "other"
    # Intel's GPUs report EUs, but a work-group runs on a subslice, or Xe-core. Some EUs may be fused off.
    eus_each = int.from_bytes(eus(), sys.byteorder) if kind == "gpu" else 0
    return DeviceInfo(
        name=device.name.strip(),
        vendor=device.vendor.strip(),
        platform=device.platform.name.strip(),
        platform_version=device.platform.version.strip(),
        driver_version=device.driver_version.strip(),
        kind=kind,
        compute_units=ceil(device.max_compute_units / (eus_each or 1)),
        clock_mhz=device.max_clock_frequency,
        vector_width=device.native_vector_width_float,
        max_group_size=device.max_work_group_size,
        local_memory_bytes=device.local_mem_size,
        memory_bytes=device.global_mem_size,
        max_buffer_bytes=device.max_mem_alloc_size,
        cache_bytes=device.global_mem_cache_size,
        unified_memory=kind == "cpu" or bool(shares_host_memory()),
        float64="cl_khr_fp64" in device.extensions.split(),
        images=bool(device.image_support),
    )
