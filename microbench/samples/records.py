"""Timings in memory, and where they came from. `microbench.samples.reading` reads and writes them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Annotated, Literal

from pydantic import Field

from microbench.base.json_text import Misfit
from microbench.device import DeviceInfo
from microbench.features import Features
from microbench.job import Axes, label

FailureKind = Literal["skipped", "wrong", "failed", "crashed", "hung"]

LARGEST = 2**63
"""No count or size in a file reaches this."""
MOST_UNITS = 2**20


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """What the timings depend on. `context` is the caller's, such as its code generator's version."""

    device: DeviceInfo
    host_cpu: str
    host_cores: int
    os: str
    libraries: Mapping[str, str]
    context: Mapping[str, int | float | str] = field(default_factory=dict)


def check_device(device: DeviceInfo, steps: tuple[str, ...]) -> None:
    """One from a file may hold what no device would say, and what costs and kernels cannot be made from."""
    for key, most in (
        ("compute_units", MOST_UNITS),
        ("max_group_size", LARGEST),
        ("memory_bytes", LARGEST),
        ("max_buffer_bytes", LARGEST),
    ):
        if not 1 <= getattr(device, key) <= most:
            raise Misfit((*steps, key), f"must be from 1 to {most:,}.")
    if not 1 <= device.safe_group_size <= device.max_group_size:
        raise Misfit((*steps, "kernel_group_size"), "must be from 1 to max_group_size.")


def check_fingerprint(fingerprint: Fingerprint) -> None:
    check_device(fingerprint.device, ("fingerprint", "device"))
    version = fingerprint.context.get("generator_version", 0)
    if isinstance(version, str) or version != int(version):
        raise Misfit(("fingerprint", "context", "generator_version"), "must be a whole number.")


@dataclass(frozen=True, slots=True)
class Visit:
    """One sample: the timed calls that followed the untimed ones, `at_s` into the sweep."""

    process: int
    round: int
    at_s: float
    seconds: tuple[float, ...]

    @property
    def median_s(self) -> float:
        return median(self.seconds)


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a job was dropped: too big (skipped), a failed check (wrong), an error, a crash or a hang."""

    name: str
    axes: Axes
    kind: FailureKind
    reason: str

    @property
    def label(self) -> str:
        return label(self.name, self.axes)

    def __str__(self) -> str:
        verb = {"skipped": "was skipped", "wrong": "gave a wrong result"}.get(self.kind, self.kind)
        return f"{self.label} {verb}: {self.reason}"


class Visited:
    """Summaries of a job's visits. Each visit counts once, however many calls it timed."""

    __slots__ = ()
    visits: tuple[Visit, ...]

    @property
    def median_s(self) -> float:
        return median(visit.median_s for visit in self.visits)

    def process_medians_s(self) -> dict[int, float]:
        return self._medians_s(lambda visit: visit.process)

    def odd_even_medians_s(self) -> tuple[float, float] | None:
        """The medians of the odd and of the even rounds, or None if either has no visit."""
        halves = self._medians_s(lambda visit: visit.round % 2)
        return (halves[1], halves[0]) if len(halves) == 2 else None

    def _medians_s(self, key: Callable[[Visit], int]) -> dict[int, float]:
        groups = defaultdict(list)
        for visit in self.visits:
            groups[key(visit)].append(visit.median_s)
        return {group: median(times_s) for group, times_s in sorted(groups.items())}


@dataclass(frozen=True, slots=True)
class ProbeSamples(Visited):
    """A probe and its visits. `kernels_hash` stands for the sources of its kernels.

    It has no `features` if its name and axes are enough to build its Plan again. One that is `migrated` from
    version 1 of the format has only rough ones.
    """

    name: str
    axes: Axes
    features: tuple[Features, ...] | None
    visits: tuple[Visit, ...]
    kernels_hash: str = ""
    migrated: bool = False

    @property
    def label(self) -> str:
        return label(self.name, self.axes)

    @property
    def family(self) -> str:
        return self.name.partition(".")[0]


_Seconds = Annotated[float, Field(ge=0, le=1e6)]
_Count = Annotated[int, Field(gt=0, lt=LARGEST)]


@dataclass(frozen=True, slots=True)
class TimedBuild:
    """A program of so many `kernels`, built from `nbytes` of source."""

    seconds: _Seconds
    nbytes: _Count
    kernels: _Count


@dataclass(frozen=True, slots=True)
class StartupSample:
    """One fresh process, with the driver's disk cache warm. It opens the device, and then builds programs.

    The first is like `small`, and `first_s` has its first launch too. `launch_s` is what the first launch of
    `small` takes beyond the second, and `binary_s` is building that program again from its binary.
    """

    open_s: _Seconds
    first_s: _Seconds
    small: TimedBuild
    large: TimedBuild
    binary_s: _Seconds
    launch_s: _Seconds


@dataclass(frozen=True, slots=True)
class Sweep:
    """All that a fit needs. Each of `probes` has a visit. `warnings` come from reading its files."""

    fingerprint: Fingerprint
    probes: tuple[ProbeSamples, ...]
    failures: tuple[Failure, ...] = ()
    warnings: tuple[str, ...] = ()
    startups: tuple[StartupSample, ...] = ()

    @property
    def sample_count(self) -> int:
        return sum(len(probe.visits) for probe in self.probes)


@dataclass(frozen=True, slots=True)
class CaseSamples(Visited):
    """A job that is not a probe. `checked` is what its check returned. If it failed, it may have no visit."""

    name: str
    axes: Axes
    visits: tuple[Visit, ...]
    compile_s: float = 0.0
    checked: object = None
    failure: Failure | None = None


@dataclass(frozen=True, slots=True)
class Measurements:
    """The probes' samples and, strictly apart, those of the other jobs in the order given."""

    sweep: Sweep
    cases: tuple[CaseSamples, ...] = ()
    rounds: int = 0
    processes: int = 0
    elapsed_s: float = 0.0
    warnings: tuple[str, ...] = ()
