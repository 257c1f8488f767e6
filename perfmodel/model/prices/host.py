"""What the host and the driver charge: for queueing a command, for waits, and for memory."""

from __future__ import annotations

from microbench.features import HostFeatures, Queueing, TouchFeatures, WaitFeatures
from perfmodel.model.costs import Costs
from perfmodel.simulate.priced import WAIT_LABEL, Enqueue, HostWork, Sync
from perfmodel.timeline.causes import Cause

SHARED_ENGINES = DEVICE, LINK = 101, 102
"""Engines, and queues, that stand for what overlapping commands share: the device itself, and its link."""
ALLOCATE_LABEL = "allocate a buffer"

Parts = tuple[tuple[Cause, float], ...]


def queued(
    queueing: Queueing, label: str, cause: Cause, host_s: float, gap_s: float, parts: Parts, costs: Costs
) -> Enqueue:
    queue, after, signal, _ = queueing
    if after:
        host_s += len(after) * costs["transfer.per_event"]
        gap_s += costs["transfer.between_queues"]
    return Enqueue(label, cause, host_s, costs[f"{cause}.latency"], gap_s, parts, queue, queue, after, signal)


def claim(engine: int, label: str, parts: Parts, share: float) -> Enqueue:
    """A command's claim on what the queues share. However well they overlap, the claims add up."""
    claimed = tuple((cause, share * part_s) for cause, part_s in parts)
    return Enqueue(label, parts[0][0], 0, 0, 0, claimed, engine, engine)


def price_wait(wait: WaitFeatures, costs: Costs) -> Sync:
    if wait.idle:
        return Sync(wait.queues, costs["sync.nothing_queued"], 0)
    queues = (*wait.queues, *SHARED_ENGINES) if len(wait.queues) > 1 else wait.queues
    return Sync(queues, costs["sync.call"], costs["sync.wake"])


def price_touch(touch: TouchFeatures, costs: Costs) -> Enqueue:
    """The device takes the time, but it belongs to the allocation."""
    seconds = costs.seconds("allocation.touch" + "_alone" * (touch.groups == 1), touch.nbytes)
    return Enqueue(
        ALLOCATE_LABEL, "allocation", 0, 0, 0, (("allocation", seconds),), touch.queue, touch.queue
    )


def price_host(work: HostFeatures, costs: Costs) -> HostWork:
    match work.action:
        case "start":
            return HostWork("the call itself", "host", costs["sync.empty_call"])
        case "wake":
            return HostWork(WAIT_LABEL, "host", costs["sync.first_command"])
        case "flush":
            return HostWork("flush a queue", "sync", costs["sync.flush"])
        case "bind":
            return HostWork(ALLOCATE_LABEL, "allocation", work.amount * costs["launch.set_argument"])
        case action:
            label = ALLOCATE_LABEL if action == "create" else "free a buffer"
            return HostWork(label, "allocation", costs.seconds(f"allocation.{action}", work.amount))
