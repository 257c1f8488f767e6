"""What-ifs about a traced program itself, as edits of its Plan: fewer waits or calls, and fused launches."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from itertools import islice, pairwise
from math import floor
from statistics import median
from typing import TypeGuard

from microbench.plan import Command, HostTime, Measured, Plan, Ring, Slot, TracedCall
from perfmodel.programs.ordering import Ordering, orderings


def only_waits(step: TracedCall) -> bool:
    return step.waits and not step.enqueues and step.place is not None


def with_fewer_waits(plan: Plan, share: float) -> Plan:
    """Keeps `share` of the waits, evenly spread, as well as those that bring the host data, and the last."""
    seen = 0

    def goes(step: TracedCall) -> bool:
        nonlocal seen
        if share >= 1 or not only_waits(step) or step.brings_data:
            return False
        seen += _awaits(step)
        return not (_awaits(step) and floor(seen * share + 1e-9) > floor((seen - 1) * share + 1e-9))

    return _without_waits(plan, goes)


def without_calls(plan: Plan, places: Container[int | None]) -> Plan:
    """The calls at these places in the trace go, with their commands and their waiting."""
    steps: list[Command] = []
    for step in plan.commands:
        if not isinstance(step, Measured) or step.place not in places:
            steps.append(step)
        elif isinstance(step, TracedCall) and step.waits:
            steps.append(replace(step, commands=(), enqueues=False) if step.enqueues else step)
    return _without_waits(Plan(tuple(steps)), lambda step: step.place in places)


def without_delays(plan: Plan) -> Plan:
    """As if every kernel had been launched before."""

    def warm(step: Command) -> Command:
        if not (isinstance(step, TracedCall) and any(one.delay_s for one in step.commands)):
            return step
        return replace(step, commands=tuple(replace(one, delay_s=0) for one in step.commands))

    return Plan(tuple(map(warm, plan.commands)))


def _without_waits(plan: Plan, goes: Callable[[TracedCall], bool]) -> Plan:
    """Where a wait that goes kept one queue behind another, an event does. The last wait stays."""
    steps: list[Command | None] = list(plan.commands)
    calls = {at: step for at, step in enumerate(steps) if isinstance(step, TracedCall)}
    final = next((at for at in reversed(calls) if _awaits(calls[at])), None)
    gone = [at != final and step.waits and goes(step) for at, step in calls.items()]
    if not any(gone):
        return plan
    needed = [one for one in orderings(list(calls.values())) if gone[one.wait]]
    if needed:
        calls = dict(zip(calls, _with_events(list(calls.values()), needed), strict=True))
    queues, events = set[int](), list[Slot]()
    for (at, step), is_gone in zip(calls.items(), gone, strict=True):
        if is_gone:
            queues.update(step.queues)
            events += step.events
        elif at == final:
            # A wait on one queue leaves the others' work to the last wait.
            step = replace(
                step, queues=tuple(sorted({*queues, *step.queues})), events=(*events, *step.events)
            )
        steps[at] = None if is_gone else step
    return Plan(tuple(step for step in steps if step is not None))


def _with_events(calls: list[TracedCall], needed: list[Ordering]) -> Iterator[TracedCall]:
    commands = [command for call in calls for command in call.commands]
    for _, earlier, later in needed:
        event = commands[earlier].signal or Ring((f"command {earlier}",))
        commands[earlier] = replace(commands[earlier], signal=event)
        commands[later] = replace(commands[later], after=(*commands[later].after, event))
    rest = iter(commands)
    for call in calls:
        yield replace(call, commands=tuple(islice(rest, len(call.commands)))) if call.commands else call


def with_fused_launches(plan: Plan, most: int, only: Container[int | None] | None = None) -> Plan:
    """Up to `most` launches in a row on one queue become one, which is as long as they were together.

    A launch that is gone takes the usual work before it along. Longer work on the host remains. If
    `only` is given, it has the places of the launches that may join the one before them.
    """
    pairs = list(_with_work_before(plan))
    gaps_s = [
        sum(one.seconds for one in work)
        for (_, step), (work, later) in pairwise(pairs)
        if _is_launch(step) and _is_launch(later)
    ]
    usual_s = median(gaps_s) if gaps_s else 0.0
    steps: list[Command] = []
    run: list[TracedCall] = []
    for work, step in pairs:
        is_idle_wait = isinstance(step, TracedCall) and only_waits(step) and not _awaits(step)
        is_chosen = only is None or (_is_launch(step) and step.place in only)
        if run and not is_idle_wait and not (is_chosen and len(run) < most and _may_follow(run[-1], step)):
            steps.append(_as_one(run))
            run = []
        steps += _shortened(work, usual_s) if run and not is_idle_wait else work
        if _is_launch(step):
            run.append(step)
        elif step:
            steps.append(step)
    return Plan(tuple(steps))


def _awaits(step: Command | None) -> TypeGuard[TracedCall]:
    return isinstance(step, TracedCall) and step.place is not None and bool(step.queues or step.events)


def _with_work_before(plan: Plan) -> Iterator[tuple[list[HostTime], Command | None]]:
    """Each step, and then None for the end."""
    work: list[HostTime] = []
    for step in (*plan.commands, None):
        if isinstance(step, HostTime):
            work.append(step)
        else:
            yield work, step
            work = []


def _is_launch(step: Command | None) -> TypeGuard[TracedCall]:
    enqueues = isinstance(step, TracedCall) and step.enqueues and not step.waits and step.commands
    return bool(enqueues and len(enqueues) == 1 and enqueues[0].kind == "launch")


def _may_follow(last: TracedCall, step: Command | None) -> bool:
    before = last.commands[0]
    return (
        _is_launch(step)
        and step.commands[0].queue == before.queue
        and not (step.commands[0].after or before.signal)
    )


def _shortened(work: list[HostTime], by_s: float) -> Iterator[HostTime]:
    for one in work:
        saved_s = min(by_s, one.seconds) if one.cause in ("host", "launch") else 0
        by_s -= saved_s
        if saved_s < one.seconds:
            yield replace(one, seconds=one.seconds - saved_s)


def _as_one(run: list[TracedCall]) -> TracedCall:
    if len(run) == 1:
        return run[0]
    kernels = [step.commands[0] for step in run]
    kernel = replace(
        kernels[-1],
        name=f"{kernels[0].name} and {len(run) - 1} more",
        seconds=sum(one.seconds for one in kernels),
        after=kernels[0].after,
        delay_s=sum(one.delay_s for one in kernels),
        uses=None,
    )
    return TracedCall(run[0].place, (kernel,), enqueues=True, stall_s=sum(step.stall_s for step in run))
