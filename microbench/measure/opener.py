"""Turns a listed OpenCL device into one that a worker process can open."""

from __future__ import annotations

from functools import partial

from microbench.job import Device, DeviceSession
from microbench.opencl.devices import Listed
from microbench.opencl.environment import prepare_environment


def openable(device: Listed | Device) -> Device:
    if isinstance(device, Device):
        return device
    # Here too, so that with a read-only home the workers inherit one kernel cache, which we remove.
    prepare_environment()
    return Device(device.info, partial(_open_opencl, device.index))


def _open_opencl(index: int) -> DeviceSession:
    from microbench.opencl.executor import Session  # loads the driver, so only a worker may

    return Session(index)
