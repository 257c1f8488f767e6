"""What launches and waits cost under each class of GPU driver. They depend little on the card."""

from __future__ import annotations

import re
from typing import NamedTuple


class Driver(NamedTuple):
    """`latency_us` runs from queueing a kernel to its start, and nine machines in ten lie from `low_us` to
    `high_us`. In a batch, each launch takes the share `enqueue` of it on the host and `gap` on the device,
    to within the factor `doubt`. `wake_us` is the host's return from a wait."""

    latency_us: float
    low_us: float
    high_us: float
    enqueue: float
    gap: float
    wake_us: float
    doubt: float = 3


# Latencies and their intervals are from the results that clpeak publishes (krrishnarraj/clpeak), as
# `benchmarks/gpu_accuracy.py` prints them. NVIDIA's shares and wake-up are from CUDA traces of an H100 and an
# RTX 3090 (calls of 3 to 4 µs, gaps of 1 µs) and from OpenDwarfs' round trips. ROCm's enqueue is from TAU
# traces of a gfx1035, and Apple's wake-up from clpeak's round trip on an M1 Pro. The rest are
# judgements.
DRIVERS = {
    "nvidia": Driver(5.72, 2.54, 12.9, 0.6, 0.25, 4, 1.7),
    "nvidia-windows": Driver(25.5, 8.47, 183, 0.2, 0.2, 20),
    "rocm": Driver(12.2, 5.33, 30.3, 0.25, 0.25, 8, 2),
    "amd-legacy": Driver(63.5, 18.8, 284, 0.15, 0.65, 8),
    "intel": Driver(34.9, 12.8, 156, 0.25, 0.15, 15),
    "mesa": Driver(188, 48.4, 487, 0.1, 0.25, 30),
    "apple": Driver(19.1, 1.56, 129, 0.3, 0.2, 150),
    "mobile": Driver(192, 86.3, 456, 0.1, 0.2, 100),
}
UNKNOWN = Driver(24, 2.5, 250, 0.25, 0.25, 15)
"""All drivers together."""
_CLASSES = {
    "nvidia": r"nvidia cuda",
    "mesa": r"clover|rusticl",
    "rocm": r"amd accelerated.*\(hsa",
    "amd-legacy": r"amd accelerated",
    "intel": r"intel",
    "apple": r"apple",
    "mobile": r"arm platform|qualcomm|powervr|vivante",
}


def driver_class(platform: str, version: str, system: str) -> str | None:
    """From what OpenCL calls a platform and its driver's version."""
    found = (
        name for name, words in _CLASSES.items() if re.match(words, f"{platform} {version}", re.IGNORECASE)
    )
    name = next(found, None)
    return "nvidia-windows" if (name, system) == ("nvidia", "windows") else name
