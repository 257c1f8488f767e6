"""A Job is a Plan to be timed. Also here: the little that timing needs from a device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from microbench.device import DeviceInfo
from microbench.plan import Kernel, Plan

if TYPE_CHECKING:
    from numpy.typing import NDArray

Axes = Mapping[str, int | float | str]

WARMING_S = 0.008
BRIEF_WARMING_S = 0.001
"""For a probe that has no last-level cache to fill, or that passes over its memory many times in a call."""


def label(name: str, axes: Axes) -> str:
    """What identifies a probe, as in "launch.burst[count=100]". The order of the axes does not matter."""
    points = ", ".join(f"{axis}={value}" for axis, value in sorted(axes.items()))
    return f"{name}[{points}]" if points else name


@dataclass(frozen=True, slots=True)
class Job:
    """A probe, named "family.kind", or with `probe=False` a case whose timings stay out of the samples.

    A `generated` probe's Plan does not follow from its name and axes, so the samples keep its features.

    `data` and `check` are pickled and run in the worker, so they must be importable. `data` gives the
    contents of buffers and host arrays by name. `check` gets the prepared Plan once, after a first call
    and before any timing; what it returns comes back, and a CheckError fails the job.

    A `routine`, also pickled, is for what no Plan can say. It gets the session and returns the thing to time,
    and `plan` then only names its kernels.

    `shrunk`, also pickled, makes the job again for a kernel that may have only so many work-items in a group.

    A visit's untimed calls end after `warming_s`; with 0, it is one timed call and no other. After
    `most_visits` a job is left alone. A `sentinel` is visited several times a second, whatever else is due.
    `weight` scales its share of the visits.
    """

    name: str
    plan: Plan
    axes: Axes = field(default_factory=dict)
    generated: bool = False
    data: Callable[[], Mapping[str, NDArray[Any]]] | None = None
    check: Callable[[Any], object] | None = None
    probe: bool = True
    routine: Callable[[Any], PreparedPlan] | None = None
    warming_s: float = WARMING_S
    most_visits: int | None = None
    sentinel: bool = False
    weight: float = 1.0
    shrunk: Callable[[int], Job] | None = None

    @property
    def label(self) -> str:
        return label(self.name, self.axes)


class PreparedPlan(Protocol):
    """A Plan that is ready to be called."""

    @property
    def compile_s(self) -> float: ...

    def call(self) -> float:
        """Run the Plan once, and return the seconds that it took."""

    def close(self) -> None: ...


class DeviceSession(Protocol):
    """An open device."""

    def build(self, kernels: Sequence[Kernel], /) -> object: ...

    def prepare(self, plan: Plan, data: Mapping[str, NDArray[Any]], /, *, share: bool) -> PreparedPlan: ...


@dataclass(frozen=True, slots=True)
class Device:
    """Something to measure. `open` is pickled, and called once in each worker process.

    `waking` is run between the timings of a device whose clocks fall when it idles.
    """

    info: DeviceInfo
    open: Callable[[], DeviceSession]
    waking: Plan | None = None
    identity: str | None = None
