"""Times a runtime's start and its builds, in fresh processes that do nothing else."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from pydantic import TypeAdapter, ValidationError

from microbench.base.errors import DeviceError
from microbench.opencl.devices import ask_child
from microbench.samples.records import StartupSample

_USUAL_S = 3.0
LEAST_BUDGET_S = 10 * _USUAL_S
"""A shorter measurement needs its time for the probes."""
_LIMIT_S = 8.0
_MOST_SAMPLES = 3


def time_startups(index: int, warn: Callable[[str], None]) -> tuple[StartupSample, ...]:
    """One sample, and more while they fit in the usual time. A failure only ends them."""
    start_s = monotonic()
    samples: list[StartupSample] = []

    def sample() -> StartupSample:
        answer = ask_child("microbench.opencl.startup", str(index), max(0, start_s + _LIMIT_S - monotonic()))
        return TypeAdapter(StartupSample).validate_python(answer)

    try:
        sample()  # fills the driver's disk cache
        while len(samples) < _MOST_SAMPLES:
            before_s = monotonic()
            samples.append(sample())
            if 2 * monotonic() - before_s > start_s + _USUAL_S:
                break
    except (ChildProcessError, DeviceError, ValidationError) as error:
        if not samples:
            reason = "its answer cannot be right" if isinstance(error, ValidationError) else str(error)
            warn(
                f"The runtime's start and builds could not be timed ({reason.rstrip('.')}). "
                "Only carrying a recorded program to or from this device needs them."
            )
    return tuple(samples)
