"""The Timeline that a model predicts for the first commands of a Plan."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from microbench.features import features_of
from microbench.plan import Plan
from perfmodel.model.model import Model
from perfmodel.model.prices import price
from perfmodel.model.prices.host import SHARED_ENGINES
from perfmodel.simulate.priced import WAIT_LABEL, Enqueue, HostWork, Sync
from perfmodel.simulate.simulator import Timed, unroll
from perfmodel.timeline.causes import Cause
from perfmodel.timeline.timeline import Call, DeviceCommand, Kind, Timeline

MOST_COMMANDS = 10_000
_KINDS: dict[Cause, Kind] = {"launch": "launch", "transfer": "copy"}


def predicted_timeline(plan: Plan, model: Model, limit: int = MOST_COMMANDS) -> Timeline:
    """A longer Plan is cut where the host issues its `limit`th command, as nothing is known past that."""
    costs = model.table.fresh()
    timed = list(unroll(price(features_of(plan), costs), costs.queue_depth, limit + 1))
    complete, timed = len(timed) <= limit, timed[:limit]
    end_s = max((max(one.host_end, one.end) if complete else one.host_end for one in timed), default=0.0)
    calls: list[Call] = []
    commands: list[DeviceCommand] = []
    for one in _without_claims(timed):
        match one.command:
            case Enqueue(label, cause, host_s) as command:
                kind, begun_s = _KINDS.get(cause, "other"), one.host_end - host_s
                if one.host_end > one.host_start + host_s:
                    calls.append(Call("the queue is full", "wait", one.host_start, begun_s))
                if one.start <= end_s:
                    commands.append(DeviceCommand(label, kind, one.start, one.end, command.queue, len(calls)))
                calls.append(Call(label, kind, begun_s, one.host_end))
            case Sync():
                calls.append(Call(WAIT_LABEL, "wait", one.start, one.end))
            case HostWork(label):
                calls.append(Call(label, "wait" if label == WAIT_LABEL else "other", one.start, one.end))
    return Timeline(tuple(calls), tuple(commands), end_s, complete)


def _without_claims(timed: Iterable[Timed]) -> list[Timed]:
    """With several queues, each command is followed by its claims on the device and the link that they share.

    Where the claims fall behind, the commands are put off to match, or the device would seem to finish early
    and then sit idle. The delay only grows between waits, which keeps every dependency in order.
    """
    kept: list[Timed] = []
    delay_s = 0.0
    for one in timed:
        match one.command:
            case Enqueue(engine=engine) if engine in SHARED_ENGINES:
                late_s = max(0.0, one.end - kept[-1].end)
                kept[-1] = _later(kept[-1], late_s)
                delay_s += late_s
            case Enqueue():
                kept.append(_later(one, delay_s))
            case Sync(queues) if max(queues) in SHARED_ENGINES:
                kept.append(one)
                delay_s = 0.0
            case _:
                kept.append(one)
    return kept


def _later(one: Timed, delay_s: float) -> Timed:
    return replace(one, start=one.start + delay_s, end=one.end + delay_s)
