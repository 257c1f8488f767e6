"""`devices`: every OpenCL device, whether it works, and which one is used by default."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass

from microbench.base.errors import InputError
from microbench.device import DeviceInfo
from microbench.opencl.devices import (
    DEVICE_VARIABLE,
    Listed,
    by_preference,
    choose_device,
    list_devices,
    select,
)
from microbench.opencl.drivers import gpu_makers, unlisted
from perfmodel.result import Result
from perfmodel.workflows.arguments import OnWarning, Warnings


@dataclass(frozen=True, slots=True)
class DeviceReport(DeviceInfo, Result, shown="index name kind platform usable"):
    """`problem` says why a device that is not `usable` failed its self-test, and what to do."""

    index: int
    embedded: bool
    usable: bool
    default: bool
    problem: str | None


class Devices(Result, tuple[DeviceReport, ...], table="devices"):
    """A tuple that shows as a table."""

    __repr__ = tuple.__repr__


def devices(*, on_warning: OnWarning = None) -> Devices:
    """Each device builds and runs a kernel in a process of its own. Finding none raises DeviceError.

    `on_warning` hears of any GPU that the system has and OpenCL does not list.
    """
    listed = list_devices() or (choose_device(),)
    Warnings(on_warning)(*unlisted(gpu_makers(), [device.info for device in listed]))
    default = _default(listed)
    return Devices(
        DeviceReport(
            **asdict(device.info),
            index=device.index,
            embedded=device.embedded,
            usable=device.problem is None,
            default=device is default,
            problem=device.problem,
        )
        for device in listed
    )


def _default(listed: tuple[Listed, ...]) -> Listed | None:
    if selector := os.environ.get(DEVICE_VARIABLE):
        try:
            return select(listed, selector)
        except InputError:  # the list is what helps to mend the variable
            return None
    return next((device for device in by_preference(listed) if device.problem is None), None)
