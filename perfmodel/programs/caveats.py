"""What a replay took for granted, and why it may miss the trace that it came from, in sentences."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from perfmodel.model.model import Model
from perfmodel.model.what_if import KERNEL_SPECS
from perfmodel.programs.constants import Constant
from perfmodel.programs.lift import Lifted
from perfmodel.timeline.analysis.split import LONGEST_LATENCY_S, delays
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
    lifted: Lifted, constants: Sequence[Constant], asked: Collection[str], model: Model | None
) -> Iterator[str]:
    is_known = any(call.known for call in lifted.calls())
    if is_known:
        yield "The trace was simulated from a pipeline, so the model prices all that it does, kernels too."
    else:
        yield (
            "The host's time between the calls that enqueue or wait is as traced, with allocations, builds "
            "and the profiler's own cost. So is a first launch's compiling. Every enqueue costs the same."
        )
    if not model:
        yield "Kernels and copies take as long as traced, and the driver never holds the host back."
    elif not is_known:
        yield (
            "Launches and waits cost what the model gives. Copies of a known size take the model's time for "
            "pageable memory. Kernels take as long as traced."
        )
    yield "Each queue runs in order, and waits for another only where the trace records that."
    if len(lifted.plans) > 1:
        yield f"{len(lifted.plans):,} threads or processes with their own queues do not affect each other."
    for constant in constants:
        if constant.origin == "typical":
            yield f"The trace has too few samples of {constant.name}, so a typical value stands in."
        elif constant.origin == "shortest":
            yield "Almost every enqueue follows a wait, so one in a batch costs as much as the shortest did."
    yield from (f"{_GUESSES[guess]} ({count:,})." for guess, count in lifted.guesses.items())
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
            f"Commands that were held up for over {LONGEST_LATENCY_S * 1e3:g} ms, and were not a kernel's "
            f"first launch: {count:,}, for {stalled_s * 1e3:,.1f} ms. A replay leaves that out."
        )
    elif model:
        cause = "The model may be of another machine. Without -m, the trace's own costs are used."
    else:
        cause = "Its overheads vary too much for five constants, so take any what-if as rough."
    direction = "shorter" if error < 0 else "longer"
    yield f"Replayed unchanged, the device span is {abs(error):.0%} {direction} than in the trace. {cause}"


def stalls(timeline: Timeline) -> tuple[int, float]:
    """The commands that left the device idle for long, and not for compiling, and the time lost."""
    late_s, compiling = delays(timeline)
    held_s = late_s[1:][(late_s[1:] > LONGEST_LATENCY_S) & ~compiling[1:]]
    return len(held_s), float(held_s.sum())
