"""A lifted trace on a model's device: its kernels, builds and start, as far as they can be carried."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

from microbench.base.errors import InputError
from microbench.plan import Command, DeviceTime, HostTime, Plan, TracedCall
from perfmodel.model.costs import Costs
from perfmodel.model.estimate import Doubt
from perfmodel.model.model import Model
from perfmodel.model.prices.measured import KERNEL_SCALE
from perfmodel.model.what_if import WhatIfs, is_factor, kernel_specs
from perfmodel.programs import sampled
from perfmodel.programs.carry import ERRORS, Move, Uncarried, same_runtime, uncarried
from perfmodel.programs.lift import Lifted
from perfmodel.programs.sampled import Launches
from perfmodel.timeline.timeline import DeviceCommand, Timeline

UNKNOWN_DEVICE = "the traced device"


class Arrived(NamedTuple):
    """The Plans on the other device, what was `lost` on the way, and the doubts about it all."""

    lifted: Lifted
    lost: tuple[Uncarried, ...] = ()
    doubts: tuple[Doubt, ...] = ()


class _Kernel(NamedTuple):
    times: int
    seconds: float
    launches: Launches
    is_counted: bool


class Moved:
    """From the device of `home` or of the trace to that of `model`. Kernels are counted only if they move or
    a what-if is `asked` of them. `move` is None without a model, or if the first device is unknown."""

    def __init__(
        self, timeline: Timeline, lifted: Lifted, model: Model | None, home: Model | None, asked: WhatIfs
    ) -> None:
        devices = (*timeline.devices, *([home.fingerprint.device] if home else ()))
        if home and not same_runtime(devices[0], devices[-1]):
            raise InputError(
                f"--from: that is a model of {devices[-1].name} ({devices[-1].driver_version}), and the "
                f"trace is from {devices[0].name} ({devices[0].driver_version}). Give its model, or none."
            )
        self._timeline, self._lifted, self._asked = timeline, lifted, asked
        self._has_model = bool(model) and not any(call.features for call in timeline.calls)
        self.origin = devices[0].name if devices else UNKNOWN_DEVICE
        self.move = move = Move.between(devices[0], home, model) if self._has_model and devices else None
        self._kernels = dict(_kernels(timeline, move)) if move and (move.moved or kernel_specs(asked)) else {}

    @property
    def is_elsewhere(self) -> bool:
        return bool(self.move and self.move.moved)

    @property
    def has_counted(self) -> bool:
        return any(own.is_counted for own in self._kernels.values())

    def checked(self, changed: Costs) -> tuple[Costs, list[str]]:
        """A what-if's costs, with no figure set against that of a device which the trace is not from."""
        figures = [spec for spec in kernel_specs(self._asked) if not is_factor(self._asked[spec])]
        if figures and self._has_model and not self.move:
            return changed, [
                f"The trace does not name its device, so its {figures[0]} is taken to be the model's."
            ]
        if (
            figures
            and self.move
            and self.move.blind
            and not all(own.is_counted for own in self._kernels.values())
        ):
            return changed.fresh(changed.values | {KERNEL_SCALE: 1.0}), [
                f"The {figures[0]} of {self.origin} is not known, so uncounted kernels do not follow the "
                "what-if. Record with --kernels, give its model with --from, or give a factor."
            ]
        return changed, []

    def to(self, changed: Costs) -> Arrived:
        """On the other device, with these costs."""
        if self._has_model and not self.move:
            seconds = sum(own.seconds for own in self._timeline.commands if own.kind == "launch")
            return Arrived(
                self._lifted,
                (Uncarried("its kernels", seconds),),
                (Doubt.within(seconds, ERRORS["not carried"]),),
            )
        if not (self.move and self._kernels):
            return Arrived(self._lifted)
        move, factors, ways = self.move, dict[str, tuple[float, Literal["compute", "memory"]]](), []
        for name, (times, seconds, launches, is_counted) in self._kernels.items():
            way, after_s = move.way(is_counted), seconds
            if seconds and (is_counted or way == "by guess"):
                after_s = times * move.kernel_s(seconds / times, launches, is_counted, changed)
                factors[name] = (
                    after_s / seconds,
                    "memory" if launches.memory_share(changed) > 0.5 else "compute",
                )
            ways.append((name, way, after_s))
        calls = self._timeline.calls
        builds_s = sum(_compiling_s(step) for plan in self._lifted.plans for step in plan.commands)
        # A range may hold no start of the runtime.
        has_start = any(call.name.startswith("clCreateContext") for call in calls)
        start_s = next(call.start_s for call in calls if call.kind in ("build", "launch")) * has_start
        runtime = move.runtime(start_s, builds_s, self._timeline.built, len(self._kernels))
        longer = 1 + runtime.builds_s / builds_s if builds_s else 1
        plans = tuple(
            Plan(tuple(_steps(own, factors, longer, runtime.start_s))) for own in self._lifted.plans
        )
        doubts = move.doubts([*(own[1:] for own in ways), *runtime.ways])
        return Arrived(replace(self._lifted, plans=plans), (*uncarried(ways), *runtime.lost), tuple(doubts))


def _steps(
    plan: Plan, factors: dict[str, tuple[float, Literal["compute", "memory"]]], builds: float, shift_s: float
) -> Iterator[Command]:
    """Kernels and `builds` take so many times as long, and the host's first work `shift_s` longer."""

    def command(own: DeviceTime) -> DeviceTime:
        factor, bound = factors.get(own.name, (1, None)) if own.kind == "launch" else (1, None)
        return replace(own, seconds=own.seconds * factor, bound=bound, delay_s=own.delay_s * builds)

    for step in plan.commands:
        if isinstance(step, TracedCall):
            yield replace(step, commands=tuple(map(command, step.commands)), stall_s=step.stall_s * builds)
        elif isinstance(step, HostTime) and step.cause == "compilation":
            yield replace(step, seconds=step.seconds * builds)
        elif isinstance(step, HostTime) and step.cause == "host" and shift_s:
            yield replace(step, seconds=max(0, step.seconds + shift_s))
            shift_s = min(0, step.seconds + shift_s)
        else:
            yield step


def _compiling_s(step: Command) -> float:
    if isinstance(step, TracedCall):
        return step.stall_s + sum(command.delay_s for command in step.commands)
    return step.seconds if isinstance(step, HostTime) and step.cause == "compilation" else 0


def _kernels(timeline: Timeline, move: Move) -> Iterator[tuple[str, _Kernel]]:
    named: dict[str, list[DeviceCommand]] = defaultdict(list)
    for command in timeline.commands:
        if command.kind == "launch":
            named[command.name].append(command)
    seconds = {name: sum(command.seconds for command in own) for name, own in named.items()}
    worthy = sampled.worth_counting(seconds, sum(seconds.values()))
    held = sampled.working_set_bytes(timeline.commands)
    for name, commands in named.items():
        launches = None
        with suppress(InputError):
            launches = sampled.counted(commands, held) if name in worthy else None
        if launches and not move.blind:
            launches = launches.timed(seconds[name] / len(commands), move.here)
        stand_in = launches or sampled.stand_in(commands, held, move.here)
        yield name, _Kernel(len(commands), seconds[name], stand_in, launches is not None)
