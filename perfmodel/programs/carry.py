"""Carries measured times from the device that a program ran on to another.

A time is multiplied by its price there over its price here, so that the errors of counting cancel.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import sqrt
from typing import Literal, NamedTuple

from microbench.device import DeviceInfo
from microbench.features import CopyFeatures
from perfmodel.model.costs import Costs
from perfmodel.model.estimate import UNTIMED, Doubt
from perfmodel.model.machine import slowed
from perfmodel.model.model import Model
from perfmodel.model.prices import build
from perfmodel.model.prices.copy import copy_time
from perfmodel.model.prices.launch import kernel_time, price_launch
from perfmodel.model.specs import EMPTY, launch_s, stream, wait_s
from perfmodel.model.terms import assumed_costs
from perfmodel.programs.sampled import Launches
from perfmodel.timeline.timeline import Built

Carried = Literal["as measured", "by ratio", "by price", "by guess", "not carried"]
"""By the ratio of a counted kernel's two prices, by its price there alone, or by a stand-in's ratio."""

ERRORS: dict[Carried, float] = {
    "as measured": 0, "by ratio": 0.7, "by price": UNTIMED, "by guess": UNTIMED, "not carried": 9,
}  # fmt: skip
_SAME_RUNTIME_ERROR = 0.3
_RUNTIME = ("name", "platform", "driver_version")
_LEAST_FLOOR_S = 1e-6


@dataclass(frozen=True, slots=True)
class Uncarried:
    """A part of a time that stayed as it was measured, or was only guessed at."""

    what: str
    seconds: float

    def __str__(self) -> str:
        return f"Not carried to this device: {self.what}."


def uncarried(kernels: Iterable[tuple[str, Carried, float]]) -> list[Uncarried]:
    """Of kernels, each with its name, the way in which it was carried, and its time."""
    lost = sorted(
        ((seconds, name) for name, way, seconds in kernels if way in ("by guess", "not carried")),
        reverse=True,
    )
    more = f" and {len(lost) - 1:,} more" * (len(lost) > 1)
    return (
        [Uncarried(f"the uncounted kernel {lost[0][1]!r}{more}", sum(own for own, _ in lost))] if lost else []
    )


class Runtime(NamedTuple):
    """What another runtime adds to a program's start and to its builds, and how those times were carried."""

    start_s: float = 0
    builds_s: float = 0
    lost: tuple[Uncarried, ...] = ()
    ways: tuple[tuple[Carried, float], ...] = ()


@dataclass(frozen=True, slots=True)
class Move:
    """From `device`, whose model is `home`, to the device of `away`. Either model may be unknown.

    `here` are typical costs where there is no `home`. `there` are the same if the program is not `moved`.
    If the two differ only in their number of cores, `resized` has both from one model.
    """

    device: DeviceInfo
    home: Model | None
    away: Model | None
    here: Costs
    there: Costs
    moved: bool
    resized: tuple[Costs, Costs] | None = None

    @staticmethod
    def between(device: DeviceInfo, home: Model | None, away: Model | None) -> Move:
        """A model of the same runtime on the same hardware can stand for the home's."""
        if home is None and away and same_runtime(device, away.fingerprint.device):
            here, there = _with_units(away.table, device.compute_units), away.table.fresh()
            return Move(device, away, away, here, there, here.compute_units != there.compute_units)
        here, away = home.table.fresh() if home else assumed_costs(device), away or home
        there = away.table.fresh() if away else here
        is_home = home is away or (
            home and away and home.startup == away.startup and here.values == there.values
        )
        move = Move(device, home, away, here, there, not is_home)
        if here.on_cpu and move.keeps_runtime and here.compute_units != there.compute_units:
            # Two calibrations differ by their drift and noise too. The one with more cores has seen both.
            more = max(here, there, key=lambda costs: costs.compute_units)
            return replace(
                move, resized=(_with_units(more, here.compute_units), _with_units(more, there.compute_units))
            )
        return move

    @property
    def blind(self) -> bool:
        """Whether nothing is known of the costs that the times were measured at."""
        return self.moved and self.home is None

    @property
    def keeps_runtime(self) -> bool:
        return not self.away or same_runtime(self.device, self.away.fingerprint.device)

    def way(self, is_counted: bool) -> Carried:
        if not self.moved:
            return "as measured"
        if self.blind:
            return "by price" if is_counted else "not carried"
        return "by ratio" if is_counted else "by guess"

    def kernel_s(self, seconds: float, launches: Launches, is_counted: bool, changed: Costs) -> float:
        """A launch that took `seconds` here, on the device there with the `changed` costs of a what-if."""
        if self.way(is_counted) == "by price":
            return replace(launches, arithmetic=None).busy_s(changed)
        if self.blind:
            return seconds
        # A short kernel's stamps hold mostly the launch's fixed cost, which is carried with the overheads.
        floor_s = max(_LEAST_FLOOR_S, sum(part_s for _, part_s in next(price_launch(EMPTY, self.here)).parts))

        def ratio(own: Launches, costs: Costs) -> float:
            return (own.busy_s(costs) + floor_s) / (own.busy_s(self.here) + floor_s)

        if self.resized:
            before, after = (ratio(launches, costs) for costs in self.resized)
            seconds *= after / before / ratio(launches, self.there)
        elif is_counted and not self.keeps_runtime and self.here.on_cpu and self.there.on_cpu:
            # Whether a CPU's compiler puts a kernel in vectors is a guess, and two guesses do not cancel.
            seconds *= sqrt(ratio(launches.plain(), self.there) / ratio(launches, self.there))
        return seconds * ratio(launches, changed)

    def shifted(self, measured: float, here: float, there: float) -> float:
        """An overhead gains what the other device charges more, and shrinks in proportion if that is less."""
        if self.blind:
            return there
        return measured + there - here if there >= here else measured * there / here

    def overheads(self, own: Costs) -> Costs:
        """A trace's `own` costs, with a launch and a round trip moved. Single costs are too loosely known."""
        if not self.moved:
            return own
        each_s, round_s = (
            self.shifted(*map(figure, (own, self.here, self.there)))
            for figure in (launch_s, lambda costs: launch_s(costs) + wait_s(costs))
        )
        own = slowed(own, "launch_cost", each_s / launch_s(own))
        waiting_s = max(round_s - own["launch.enqueue"], round_s / 10)
        return slowed(own, "wait_cost", waiting_s / (own["launch.latency"] + own["sync.wake"]))

    def runtime(self, start_s: float, builds_s: float, built: Sequence[Built], launched: int) -> Runtime:
        """`start_s` is host time that holds the runtime's start, and `builds_s` that of what was `built`."""
        if not self.moved or self.home is self.away:
            return Runtime()
        models, lost, ways = (self.home, self.away), [], list[tuple[Carried, float]]()
        here_s, there_s = (build.start_s(model) if model else None for model in models)
        later_s = (
            0.0 if here_s is None or there_s is None else max(there_s - here_s, min(0, there_s - start_s))
        )
        if start_s and None in (here_s, there_s):
            lost.append(Uncarried("start-up", start_s))
        ways.append(("by ratio", start_s if lost else abs(later_s)))
        here_s, there_s = (build.builds_s(model, built, launched) if model else None for model in models)
        if there_s is None:
            lost += [Uncarried("builds", builds_s)] * bool(builds_s)
            ways.append(("not carried", builds_s))
        after_s = (
            builds_s
            if there_s is None
            else there_s
            if here_s is None
            else self.shifted(builds_s, here_s, there_s)
        )
        longer_s = (after_s - builds_s) * bool(builds_s)
        return Runtime(later_s * bool(start_s), longer_s, tuple(lost), (*ways, ("by guess", abs(longer_s))))

    def assumptions(self) -> Iterator[str]:
        if self.moved:
            yield "The host is as fast as it was, and the program chooses the same kernels and sizes there."
        if self.blind:
            yield (
                f"There is no model of {self.device.name}, so counted kernels take the other model's "
                "price alone, and others stay as measured. With its model, errors of counting would cancel."
            )

    def doubts(self, parts: Iterable[tuple[Carried, float]]) -> list[Doubt]:
        """Of times by the way in which they were carried. Those of one way err together."""
        errors = dict(ERRORS)
        if self.keeps_runtime:
            errors |= {"by ratio": _SAME_RUNTIME_ERROR, "by guess": ERRORS["by ratio"]}
        totals = dict.fromkeys(errors, 0.0)
        for way, seconds in parts:
            totals[way] += seconds
        return [Doubt.within(seconds, errors[way]) for way, seconds in totals.items()]


def same_runtime(one: DeviceInfo, other: DeviceInfo) -> bool:
    return all(getattr(one, key) == getattr(other, key) for key in _RUNTIME)


def _with_units(costs: Costs, units: int) -> Costs:
    factor = costs.compute_units / units
    return costs.fresh() if factor == 1 else slowed(costs.fresh(), "compute_units", factor)


def copy_s(kind: str, nbytes: float, costs: Costs) -> float:
    """A CPU maps memory without moving it."""
    if kind == "on_device":
        return kernel_time(stream(costs, 2 * max(1, nbytes)), costs).seconds
    if kind == "map" and costs.on_cpu:
        nbytes = 1
    return copy_time(
        CopyFeatures("to_host" if kind in ("to_host", "map") else "to_device", round(nbytes)), costs
    )
