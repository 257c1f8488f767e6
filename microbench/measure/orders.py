"""The messages between a measurement and its worker process. Each order gets one reply."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from microbench.base.errors import PerfmodelError
from microbench.job import DeviceSession, Job
from microbench.plan import Kernel

BATCH_S = 0.25
BATCH_VISITS = 64  # their notes wait unread in a pipe, which may hold as little as 16 KiB


@dataclass(frozen=True, slots=True)
class Open:
    opener: Callable[[], DeviceSession]


@dataclass(frozen=True, slots=True)
class Build:
    kernels: tuple[Kernel, ...]


@dataclass(frozen=True, slots=True)
class Prepare:
    """Make a job ready under `key`, and if `check` is set, run its check. The reply is a Ready."""

    key: int
    job: Job
    share: bool
    check: bool


@dataclass(frozen=True, slots=True)
class Release:
    key: int


@dataclass(frozen=True, slots=True)
class VisitEach:
    """Visit jobs in order until BATCH_S has passed.

    Each visit leaves a Note in a second pipe, on which the parent does not wait. So the parent sleeps
    through the batch, and after a crash it still has every finished visit and knows the job to blame.
    """

    keys: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class VisitOnce:
    """One visit with this many timed calls. The reply is their seconds."""

    key: int
    calls: int


Order = Open | Build | Prepare | Release | VisitEach | VisitOnce

Note = tuple[float, float, tuple[float, ...]]
"""A visit's start on the monotonic clock, its whole length, and the seconds of its timed calls."""


@dataclass(frozen=True, slots=True)
class Ready:
    """`check_s` covers the check and `first_call_s`, the call before it. Both are 0 without a check."""

    compile_s: float
    first_call_s: float = 0.0
    check_s: float = 0.0
    checked: object = None


@dataclass(frozen=True, slots=True)
class Raised:
    """The reply to an order that raised."""

    error: type[PerfmodelError]
    message: str
