"""Turns the samples of fresh processes into a runtime's costs of starting and of building."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median_low

from microbench.samples.records import StartupSample
from perfmodel.model.model import Startup
from perfmodel.model.prices.build import standard_kernels


def fit_startup(samples: Sequence[StartupSample]) -> Startup | None:
    """Differences are taken within a process, whose builds met the machine in much the same state."""
    if not samples:
        return None
    each = [_costs(sample) for sample in samples]
    return Startup(**{name: float(f"{median_low(own[name] for own in each):.5g}") for name in each[0]})


def _costs(sample: StartupSample) -> dict[str, float]:
    small, large = sample.small, sample.large
    few, many = (standard_kernels(own.kernels, own.nbytes) for own in (small, large))
    kernel_s = max(0.0, large.seconds - small.seconds) / (many - few) if many > few else 0.0
    return {
        "open_s": sample.open_s,
        "compiler_s": max(0.0, sample.first_s - small.seconds - sample.launch_s),
        "program_s": max(0.0, small.seconds - few * kernel_s),
        "kernel_s": kernel_s,
        "binary_s": sample.binary_s,
        "first_launch_s": sample.launch_s,
    }
