"""What a replay took for granted, and why it may miss the trace that it came from, in sentences."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from math import inf

from perfmodel.model.model import Model
from perfmodel.programs.constants import Constant
from perfmodel.programs.machine import KERNEL_SPECS
from perfmodel.programs.script import STALL_S, Script
from perfmodel.timeline.timeline import Timeline

_NOTABLE = 0.1
_WHAT_IFS = {
    "waits": "The program is still right without the waits. Blocking copies, waits that bring the host data "
    "and the last wait stay. A kernel takes as long on a busy device as it did on an idle one.",
    "fuse": "Any launches in a row on one queue can be fused. Each that goes saves its call and the usual "
    "gap before it. The fused kernel takes as long as its parts, with no gain in memory traffic.",
    "host_speed": "All of the host's time between calls is computing, and follows its speed.",
}
_GUESSES = {
    "orphans": "Commands with no record of their call are enqueued as early as their order allows",
    "waits": "Waits that name no queue or event are for whatever ended while they waited",
    "overlaps": "Waits during which another thread enqueued count as the host's own time",
}


def assumptions(
    script: Script, constants: Sequence[Constant], asked: Collection[str], model: Model | None
) -> Iterator[str]:
    yield (
        "The host's time between the calls that enqueue or wait is as traced, with allocations, builds and "
        "the profiler's own cost. Every enqueue costs the same, as it does once all kernels are loaded."
    )
    if model:
        yield (
            "Launches and waits cost what the model gives for a loop of the trace's median kernel. Copies "
            "of a known size take the model's time for pageable memory. Kernels take as long as traced."
        )
    else:
        yield "Kernels and copies take as long as traced, and the driver never holds the host back."
    yield "Each queue runs in order, and waits for another only where the trace records that."
    if len(script.hosts) > 1:
        yield f"{len(script.hosts):,} threads or processes with their own queues do not affect each other."
    for constant in constants:
        if constant.origin == "typical":
            yield f"The trace has too few samples of {constant.name}, so a typical value stands in."
        elif constant.origin == "shortest":
            yield "Almost every enqueue follows a wait, so one in a batch costs as much as the shortest did."
    yield from (f"{_GUESSES[guess]} ({count:,})." for guess, count in script.guesses.items() if count)
    yield from (sentence for name, sentence in _WHAT_IFS.items() if name in asked)
    match [name for name in KERNEL_SPECS if name in asked]:
        case [only]:
            yield f"Every kernel is bound by {only}, which a trace cannot show. This is the most it can do."
        case [_, _]:
            yield "Every kernel follows whichever of memory_bandwidth and compute_rate helps less."


def misfit(timeline: Timeline, span_s: float, measured_s: float, model: Model | None) -> Iterator[str]:
    """A warning if the unchanged replay misses the trace's own device span."""
    if not measured_s or abs(error := span_s / measured_s - 1) <= _NOTABLE:
        return
    count, stalled_s = stalls(timeline)
    if error < 0 and stalled_s > (measured_s - span_s) / 2:
        cause = (
            f"Commands that were held up for over {STALL_S * 1e3:g} ms, as when a kernel is loaded or "
            f"compiled: {count:,}, for {stalled_s * 1e3:,.1f} ms. A replay leaves that out, so it stands for "
            "a warm run."
        )
    elif model:
        cause = "The model may be of another machine. Without -m, the trace's own costs are used."
    else:
        cause = "Its overheads vary too much for five constants, so take any what-if as rough."
    direction = "shorter" if error < 0 else "longer"
    yield f"Replayed unchanged, the device span is {abs(error):.0%} {direction} than in the trace. {cause}"


def stalls(timeline: Timeline) -> tuple[int, float]:
    """The commands that began long after their call did although the device was idle, and the time lost."""
    count, total_s, busy_until_s = 0, 0.0, -inf
    for command in timeline.commands:
        if command.call is not None and busy_until_s > -inf:
            held_s = command.start_s - max(busy_until_s, timeline.calls[command.call].start_s)
            if held_s > STALL_S:
                count, total_s = count + 1, total_s + held_s
        busy_until_s = max(busy_until_s, command.end_s)
    return count, total_s
