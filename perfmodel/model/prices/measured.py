"""What the steps of a lifted trace cost. Their lengths are measured, and their overheads are priced."""

from __future__ import annotations

from collections.abc import Iterator

from microbench.features import CopyFeatures
from microbench.plan import DeviceTime, HostTime, TracedCall
from perfmodel.model.costs import Costs
from perfmodel.model.prices.copy import copy_time
from perfmodel.model.prices.host import Parts
from perfmodel.simulate.priced import WAIT_LABEL, Enqueue, HostWork, Leaf, Sync
from perfmodel.timeline.causes import Cause

HOST_SCALE, KERNEL_SCALE, COPY_SCALE = "measured.host_scale", "measured.kernel_scale", "measured.copy_scale"
"""What a measured second takes after a what-if."""
COMPUTE_SCALE = "compute.scale"
"""Stands for the cost of arithmetic where a trace is replayed without a model."""
COPY_FIXED = "measured.copy_fixed"
"""The seconds of a measured copy that more bandwidth does not shorten."""
EARLY_SHARE = "measured.early_share"
"""The share of an enqueue call that is still to come when its command can start."""
COPY_START = "measured.copy_start"
"""How many times as long as a kernel a copy takes from its call's start to its own, on an idle queue."""

_EVENTS = -1
"""A queue of empty commands, each of which stands for the events that one wait is for."""


def price_host_time(work: HostTime, costs: Costs) -> HostWork:
    return HostWork("the host's own work", work.cause, work.seconds * costs.values.get(HOST_SCALE, 1))


def price_call(call: TracedCall, costs: Costs) -> Iterator[Leaf]:
    """Its commands come first, in their order."""
    is_copy = bool(call.commands) and _has_curve(call.commands[0], costs)
    call_s = costs["transfer.enqueue" if is_copy else "launch.enqueue"] if call.enqueues else 0
    rest_s = call_s * costs.values.get(EARLY_SHARE, 0) if call.commands else call_s
    host_s = call.stall_s + call_s - rest_s
    for command in call.commands:
        yield _price_command(command, host_s, costs)
        host_s = 0
    if rest_s or not (call.commands or call.waits):
        yield HostWork("enqueue a command", "launch", rest_s)
    if call.events:
        yield Enqueue(WAIT_LABEL, "sync", 0, 0, 0, (), _EVENTS, _EVENTS, call.events)
    queues = (*call.queues, _EVENTS) if call.events else call.queues
    if call.waits and call.place is None:
        yield Sync(queues, 0, 0)
    elif call.waits:
        yield Sync(queues, costs["sync.call" if queues else "sync.nothing_queued"], costs["sync.wake"])


def copy_latency(costs: Costs) -> float:
    """A measured copy's `launch.latency`. It follows that through a what-if."""
    call_s = costs["launch.enqueue"] * (1 - costs.values.get(EARLY_SHARE, 0))
    ratio = costs.values.get(COPY_START, 1)
    return max(0.0, ratio * costs["launch.latency"] + (ratio - 1) * call_s)


def _has_curve(command: DeviceTime, costs: Costs) -> bool:
    """Only a model times a copy by its size. Any other command has a launch's overheads."""
    return command.nbytes is not None and f"transfer.{command.direction}.pageable" in costs.knots


def _price_command(command: DeviceTime, host_s: float, costs: Costs) -> Enqueue:
    """What a model adds to a kernel's own time is left out, since a measured length already holds it."""
    cause: Cause = "transfer" if command.kind in ("copy", "map") else "launch"
    seconds, latency_s, gap_s = command.seconds, costs["launch.latency"], costs["launch.gap"]
    if cause == "transfer":
        latency_s = copy_latency(costs)
    if command.direction and _has_curve(command, costs):
        seconds = copy_time(CopyFeatures(command.direction, command.nbytes or 0), costs)
        latency_s, gap_s = costs["transfer.latency"], 0
    elif command.direction:
        fixed_s = min(seconds, costs.values.get(COPY_FIXED, 0))
        seconds = fixed_s + (seconds - fixed_s) * costs.values.get(COPY_SCALE, 1)
    elif cause == "launch" and command.kind != "allocation" and not command.bound:
        seconds *= costs.values.get(KERNEL_SCALE, 1)
    if command.delay_s:
        latency_s = gap_s = command.delay_s
    parts: Parts = (((command.bound or "compute") if cause == "launch" else cause, seconds),)
    order = command.queue, command.queue, command.after, command.signal
    return Enqueue(command.name, cause, host_s, latency_s, gap_s, parts, *order)
