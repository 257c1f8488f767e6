"""Attaches a model's costs to a Plan's commands, for the simulator. The fit and predictions both use this."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import inf, lcm, prod

from microbench.plan import (
    Allocate,
    Bind,
    Buffer,
    Command,
    Copy,
    Direction,
    Flush,
    Free,
    Launch,
    Plan,
    Range,
    Repeat,
    Ring,
    Wait,
    buffers_of,
)
from perfmodel.model.costs import Costs
from perfmodel.model.durations import copy_curve, copy_time, kernel_time
from perfmodel.simulate.priced import WAIT_LABEL, Enqueue, HostWork, Priced, PricedLoop, Simulated, Sync
from perfmodel.simulate.simulator import simulate
from perfmodel.timeline.causes import Cause

COPY_LABELS: dict[Direction, str] = {"to_device": "copy to the device", "to_host": "copy to the host"}
SHORT_BURST = 32
"""Commands that the host queues, after a wait, before it is far enough ahead to leave the device awake."""
DEEP_BURST = 1024
"""Queued commands whose records no longer fit a core's cache."""
SUSTAINED = 2000
"""Commands in a call too long to slip between the spells in which the driver's threads contend."""
SHARED_ENGINES = _POOL, _LINK = 101, 102
"""Engines, and queues, that stand for what overlapping commands share: the device itself, and its link."""

Parts = tuple[tuple[Cause, float], ...]


class Costing:
    """Holds what depends on the Plan alone, so that the fit can try many costs on it."""

    def __init__(self, plan: Plan, compute_units: int) -> None:
        self.plan = plan
        self.compute_units = compute_units
        steps = list(plan.steps())
        queued = [(step, times) for step, times in steps if isinstance(step, Copy | Launch)]
        waits = sum(
            times for step, times in steps if isinstance(step, Wait) or getattr(step, "blocking", False)
        )
        self.burst = sum(times for _, times in queued) / max(1, waits)
        self.commands_queued = sum(times for _, times in queued)
        users = [
            (times, step.work.groups)
            for step, times in queued
            if isinstance(step, Launch) and step.work.traffic
        ]
        self.handover = "transfer.handover" + "_alone" * (max(users)[1] == 1) if users else ""
        """The curve for copied bytes that kernels use too, which move between the cores' caches."""
        self.launches: Counter[str] = Counter()
        for step, times in queued:
            if isinstance(step, Launch):
                self.launches[step.kernel.name] += times
        self.starts_device = bool(queued and waits)
        self.overlaps = any(step.queue for step, _ in queued)

        fresh = {step.buffer for step, _ in steps if isinstance(step, Allocate)}
        self.first_groups: dict[Buffer, int] = {}
        """The work-groups that first touch each new buffer. A copy counts as one."""
        bound: dict[object, int] = {}
        for step, _ in reversed(queued) if fresh else ():
            self.first_groups |= dict.fromkeys(
                buffers_of(step), step.work.groups if isinstance(step, Launch) else 1
            )
            if isinstance(step, Launch) and not step.sets_arguments and fresh.intersection(buffers_of(step)):
                bound[step.kernel.name, *buffers_of(step)] = len(step.args) * _page_combinations(step)
        self.bound_arguments = sum(bound.values())

    def commands(self, costs: Costs) -> list[Priced]:
        if self.starts_device:
            start = HostWork(WAIT_LABEL, "host", costs["sync.first"])
        else:
            start = HostWork("the call itself", "host", costs["sync.empty_call"])
        return [start, *_Walk(self, costs).block(self.plan.commands)]


def simulate_plan(plan: Plan, costs: Costs, compute_units: int, *, breakdown: bool = True) -> Simulated:
    return simulate(Costing(plan, compute_units).commands(costs), costs.queue_depth, breakdown=breakdown)


def _page_combinations(launch: Launch) -> int:
    rings = [arg for arg in launch.args if isinstance(arg, Ring)]
    return prod(
        lcm(*(len(r.items) for r in rings if r.index == index)) for index in {ring.index for ring in rings}
    )


class _Walk:
    def __init__(self, facts: Costing, costs: Costs) -> None:
        self.facts = facts
        self.costs = costs
        self.last: Launch | Copy | None = None
        self.kernel = ""
        self.out: list[Priced] = []

    def block(self, commands: Sequence[Command]) -> list[Priced]:
        outer, self.out = self.out, []
        for command in commands:
            self._command(command)
        block, self.out = self.out, outer
        return block

    def _command(self, command: Command) -> None:
        costs, facts = self.costs, self.facts
        match command:
            case Launch():
                self._launch(command)
            case Repeat():
                # Every turn of a loop but the first follows the loop's own last launch.
                launches = [step for step in command.body if isinstance(step, Launch)]
                self.kernel = launches[-1].kernel.name if launches else self.kernel
                body = tuple(self.block(command.body))
                self.out.append(PricedLoop(command.count, body))
            case Wait():
                self._wait(command.queues)
            case Copy():
                self._copy(command)
            case Range():
                for inner in command.body:
                    self._command(inner)
            case Flush():
                self.out.append(HostWork("flush a queue", "sync", costs["sync.flush"]))
            case Allocate():
                self.out.append(HostWork("allocate a buffer", "allocation", self._allocate_s(command.buffer)))
            case Free():
                curve = "allocation.free" if command.buffer in facts.first_groups else "allocation.release"
                self.out.append(
                    HostWork("free a buffer", "allocation", costs.seconds(curve, command.buffer.nbytes))
                )
            case Bind():
                self.out.append(
                    HostWork(
                        "allocate a buffer",
                        "allocation",
                        facts.bound_arguments * costs["launch.set_argument"],
                    )
                )

    def _launch(self, launch: Launch) -> None:
        costs, work, label = self.costs, launch.work, launch.kernel.name
        busy_s, memory_bound, share = kernel_time(
            work, costs, self.facts.compute_units, self.facts.launches[label]
        )
        buffers = sum(isinstance(arg, Buffer | Ring) for arg in launch.args)
        host_s = costs["launch.enqueue"] + len(launch.args) * costs["launch.enqueue_argument"]
        if launch.sets_arguments:
            host_s += len(launch.args) * costs["launch.set_argument"]
        # On a CPU, the thread of a kernel that ends during the next enqueue meets the host's in the driver.
        brief = costs["launch.brief"] / (costs["launch.brief"] + busy_s)
        host_s += brief * (self._rousing_s() + buffers * costs["launch.contention"])

        gap_s = costs["launch.gap"] + (1 - brief) * costs["launch.gap_busy"]
        gap_s += brief * costs["launch.sustained"] / (1 + SUSTAINED / self.facts.commands_queued)
        fixed_s = work.groups * costs["launch.group"] + (costs["launch.prologue"] if work.traffic else 0)
        fixed_s += (
            buffers * costs["launch.gap_buffer"] + (len(launch.args) - buffers) * costs["launch.gap_scalar"]
        )
        if label != self.kernel:
            fixed_s += costs["launch.switch"]
            self.kernel = label
        if work.groups > 1:
            # Threads fall asleep during a long kernel, and the next launch has to wake them.
            fixed_s += costs["launch.spread"] * busy_s / (busy_s + costs["launch.spread_onset"])
        parts: Parts = (("launch", fixed_s), ("memory" if memory_bound else "compute", busy_s))
        self._enqueue(launch, label, "launch", host_s, gap_s, parts)
        if self.facts.overlaps:
            used = share * costs["transfer.kernel_share"]
            self._claim(_POOL, label, tuple((cause, used * part_s) for cause, part_s in parts))

    def _copy(self, copy: Copy) -> None:
        costs, label = self.costs, COPY_LABELS[copy.direction]
        seconds = copy_time(copy, costs)
        if self.facts.handover:
            seconds += copy.nbytes * costs.rate(self.facts.handover, max(copy.nbytes, 1))
        self._enqueue(copy, label, "transfer", costs["transfer.enqueue"], 0, (("transfer", seconds),))
        if self.facts.overlaps:
            self._claim(_POOL, label, (("transfer", seconds * costs["transfer.device_share"]),))
            self._claim(_LINK, label, (("transfer", seconds * costs["transfer.link_share"]),))
        if copy.blocking or copy.nbytes >= costs.held_from_bytes.get(copy_curve(copy), inf):
            self._wait((copy.queue,))

    def _rousing_s(self) -> float:
        return self.costs["launch.rouse"] * SHORT_BURST / (SHORT_BURST + self.facts.burst)

    def _enqueue(
        self, step: Launch | Copy, label: str, cause: Cause, host_s: float, gap_s: float, parts: Parts
    ) -> None:
        costs, burst = self.costs, self.facts.burst
        if step.after:
            host_s += len(step.after) * costs["transfer.event"]
            gap_s += costs["transfer.handoff"]
        elif self.last and type(self.last) is not type(step):
            gap_s += costs["transfer.switch"]
        if burst > DEEP_BURST:
            gap_s += costs["launch.gap_deep"] * (1 - DEEP_BURST / burst)
        self.last = step
        latency_s, queue = costs[f"{cause}.latency"], step.queue
        self.out.append(
            Enqueue(label, cause, host_s, latency_s, gap_s, parts, queue, queue, step.after, step.signal)
        )

    def _claim(self, engine: int, label: str, parts: Parts) -> None:
        """A command's claim on what the queues share. However well they overlap, the claims add up."""
        gap_s = self.costs["transfer.pool_command"] if engine == _POOL else 0
        self.out.append(Enqueue(label, parts[0][0], 0, 0, gap_s, parts, engine, engine))

    def _wait(self, queues: tuple[int, ...]) -> None:
        costs, last, self.last = self.costs, self.last, None
        if last is None and not self.facts.overlaps:
            self.out.append(HostWork(WAIT_LABEL, "sync", costs["sync.idle"]))
            return
        call_s, wake_s = costs["sync.call"], costs["sync.wake"]
        if isinstance(last, Launch):
            call_s += len(last.args) * costs["sync.call_argument"]
        if isinstance(last, Copy):
            wake_s += costs["sync.wake_copy"]
        elif last and last.work.groups > 1:
            wake_s += costs["sync.wake_spread"]
        self.out.append(Sync((*queues, *SHARED_ENGINES) if len(queues) > 1 else queues, call_s, wake_s))

    def _allocate_s(self, buffer: Buffer) -> float:
        """Memory is mapped when it is first touched, but the cost belongs to the allocation."""
        seconds = self.costs.seconds("allocation.create", buffer.nbytes)
        if groups := self.facts.first_groups.get(buffer):
            seconds += self.costs.seconds("allocation.touch" + "_alone" * (groups == 1), buffer.nbytes)
        return seconds
