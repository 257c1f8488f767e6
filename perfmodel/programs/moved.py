"""A lifted trace on another device: its kernels, its builds and its runtime's start, as far as they carry."""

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
from perfmodel.programs import sampled
from perfmodel.programs.carry import Carried, Move, Uncarried, uncarried
from perfmodel.programs.lift import Lifted
from perfmodel.programs.sampled import Launches
from perfmodel.timeline.timeline import DeviceCommand, Timeline


class _Kernel(NamedTuple):
    commands: list[DeviceCommand]
    seconds: float
    launches: Launches
    is_counted: bool


class Moved:
    """Kernels are counted once, and then carried to any costs."""

    def __init__(self, timeline: Timeline, lifted: Lifted, move: Move) -> None:
        self.move, self._kernels = move, dict(_kernels(timeline, move))
        steps = [step for plan in lifted.plans for step in plan.commands]
        builds_s = sum(map(_compiling_s, steps))
        after_s = move.builds_s(builds_s, timeline.built, len(self._kernels)) if builds_s else 0
        self._builds = after_s / builds_s if after_s is not None and builds_s else 1.0
        start_s = next((call.start_s for call in timeline.calls if call.kind in ("build", "launch")), 0.0)
        # A range holds no start of the runtime.
        has_start = any(call.name.startswith("clCreateContext") for call in timeline.calls)
        started_s = move.start_s(start_s) if has_start else start_s
        self._start_s = 0.0 if started_s is None else started_s - start_s
        self.not_carried = [
            *[Uncarried("builds", builds_s)] * (after_s is None),
            *[Uncarried("start-up", start_s)] * (started_s is None),
        ]
        self._ways: list[tuple[Carried, float]] = [
            ("not carried", builds_s) if after_s is None else ("by guess", abs(after_s - builds_s)),
            ("by ratio", start_s if started_s is None else abs(self._start_s)),
        ]

    def has_uncarried_kernels(self) -> bool:
        return any(self.move.way(own.is_counted) == "not carried" for own in self._kernels.values())

    def carried(self, lifted: Lifted, changed: Costs) -> tuple[Lifted, list[Uncarried], list[Doubt]]:
        """With what was not carried, and the doubts about it all."""
        factors: dict[str, tuple[float, Literal["compute", "memory"]]] = {}
        ways = []
        for name, (commands, seconds, launches, is_counted) in self._kernels.items():
            way, after_s = self.move.way(is_counted), seconds
            if seconds and (is_counted or way == "by guess"):
                after_s = len(commands) * self.move.kernel_s(
                    seconds / len(commands), launches, is_counted, changed
                )
                factors[name] = (
                    after_s / seconds,
                    "memory" if launches.memory_share(changed) > 0.5 else "compute",
                )
            ways.append((name, way, after_s))

        def command(own: DeviceTime) -> DeviceTime:
            factor, bound = factors.get(own.name, (1, None)) if own.kind == "launch" else (1, None)
            return replace(own, seconds=own.seconds * factor, bound=bound, delay_s=own.delay_s * self._builds)

        def steps(plan: Plan) -> Iterator[Command]:
            shift_s = self._start_s
            for step in plan.commands:
                if isinstance(step, TracedCall):
                    yield replace(
                        step, commands=tuple(map(command, step.commands)), stall_s=step.stall_s * self._builds
                    )
                elif isinstance(step, HostTime) and step.cause == "compilation":
                    yield replace(step, seconds=step.seconds * self._builds)
                elif isinstance(step, HostTime) and step.cause == "host" and shift_s:
                    yield replace(step, seconds=max(0, step.seconds + shift_s))
                    shift_s = min(0, step.seconds + shift_s)
                else:
                    yield step

        plans = tuple(Plan(tuple(steps(plan))) for plan in lifted.plans)
        doubts = self.move.doubts([*(own[1:] for own in ways), *self._ways])
        return replace(lifted, plans=plans), [*uncarried(ways), *self.not_carried], doubts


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
    worthy, held = (
        sampled.worth_counting(seconds, sum(seconds.values())),
        sampled.working_set_bytes(timeline.commands),
    )
    for name, commands in named.items():
        launches = None
        with suppress(InputError):
            launches = sampled.counted(commands, held) if name in worthy else None
        if launches and not move.blind:
            launches = launches.timed(seconds[name] / len(commands), move.here)
        stand_in = launches or sampled.stand_in(commands, held, move.here)
        yield name, _Kernel(commands, seconds[name], stand_in, launches is not None)
