"""Loads pyopencl into a prepared environment, finds its devices and translates its errors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from microbench.base.errors import DeviceError
from microbench.device import DeviceInfo, DeviceKind
from microbench.opencl.cpu_name import name_unknown_cpu
from microbench.opencl.environment import prepare_environment

prepare_environment()

import pyopencl as cl  # noqa: E402

__all__ = ["all_devices", "cl", "describe", "driver_errors"]

_SHORT_OF_MEMORY = ("OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY", "ALLOCATION_FAILURE")


@contextmanager
def driver_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        short = any(code in str(error) for code in _SHORT_OF_MEMORY)
        remedy = "Use smaller sizes or tiles." if short else "Try another device: see `perfmodel devices`."
        remedy = "Check the stage's `options`." if "BUILD_OPTIONS" in str(error) else remedy
        raise DeviceError(
            f"The OpenCL driver failed while {doing}: {str(error).strip()}\n{remedy}"
        ) from error


def all_devices() -> list[cl.Device]:
    """Every platform's devices, in the order that gives them their indices."""
    devices: list[cl.Device] = []
    # OpenCL reports "no platforms" and "no devices" as errors.
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    for device in devices:
        with suppress(cl.Error):
            name_unknown_cpu(device.driver_version, device.version, device.int_ptr)
    return devices


def describe(device: cl.Device) -> DeviceInfo:
    kind = _kind(device)
    return DeviceInfo(
        name=device.name.strip(),
        vendor=device.vendor.strip(),
        platform=device.platform.name.strip(),
        platform_version=device.platform.version.strip(),
        driver_version=device.driver_version.strip(),
        kind=kind,
        compute_units=device.max_compute_units,
        clock_mhz=device.max_clock_frequency,
        vector_width=device.native_vector_width_float,
        max_group_size=device.max_work_group_size,
        local_memory_bytes=device.local_mem_size,
        memory_bytes=device.global_mem_size,
        max_buffer_bytes=device.max_mem_alloc_size,
        cache_bytes=device.global_mem_cache_size,
        unified_memory=kind == "cpu" or _shares_host_memory(device),
        float64="cl_khr_fp64" in device.extensions.split(),
        images=bool(device.image_support),
    )


def _kind(device: cl.Device) -> DeviceKind:
    # A simulator such as Oclgrind claims every type, and runs on the CPU.
    if device.type & cl.device_type.CPU:
        return "cpu"
    return "gpu" if device.type & cl.device_type.GPU else "other"


def _shares_host_memory(device: cl.Device) -> bool:
    try:
        return bool(device.host_unified_memory)
    except cl.Error:  # The query is deprecated since OpenCL 2.0.
        return False
