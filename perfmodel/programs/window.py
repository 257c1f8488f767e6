"""The Timeline that costs predict for a Plan: the first commands of a pipeline, or a whole lifted trace."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice, tee
from operator import attrgetter

from microbench.features import (
    CopyFeatures,
    Features,
    LaunchFeatures,
    LoopFeatures,
    StepFeatures,
    features_of,
)
from microbench.plan import Measured, Plan, Ring, TracedCall
from perfmodel.model.costs import Costs
from perfmodel.model.model import Model
from perfmodel.model.prices import price, price_one
from perfmodel.model.prices.host import SHARED_ENGINES
from perfmodel.simulate.priced import WAIT_LABEL, Enqueue, Sync, slot_name
from perfmodel.simulate.simulator import Timed, unroll
from perfmodel.timeline.causes import Cause
from perfmodel.timeline.timeline import Call, DeviceCommand, Kind, Timeline

MOST_COMMANDS = 10_000
QUEUE_FULL = "the queue is full"
_KINDS: dict[Cause, Kind] = {"launch": "launch", "transfer": "copy", "allocation": "allocation"}


def predicted_timeline(plan: Plan, model: Model, limit: int = MOST_COMMANDS) -> Timeline:
    """A longer Plan is cut where the host issues its `limit`th command, as nothing is known past that."""
    drawing, steps = _Drawing(Timeline((), (), 0)), _timed_steps(features_of(plan), model.table.fresh())
    drawing.add(islice(steps, limit))
    drawn = drawing.timeline()
    if next(steps, None) is None:
        return drawn
    end_s = drawn.calls[-1].end_s
    return Timeline(
        drawn.calls, tuple(c for c in drawn.commands if c.start_s <= end_s), end_s, complete=False
    )


def replayed_timeline(plans: Iterable[Plan], costs: Costs, trace: Timeline) -> Timeline:
    """The Plans that were lifted from `trace` run side by side."""
    drawing = _Drawing(trace)
    for plan in plans:
        drawing.add(_timed_steps(features_of(plan), costs))
    return drawing.timeline()


def _timed_steps(features: Sequence[Features], costs: Costs) -> Iterator[tuple[StepFeatures, list[Timed]]]:
    """Each step in the order that the host issues it, with the times of its priced commands."""
    again = lru_cache(maxsize=4096)(lambda step: price((step,), costs))
    steps, ahead = tee(
        (step, [*price_one(step, costs)] if isinstance(step, Measured) else again(step))
        for step in _unrolled(features, ())
    )
    timed = unroll(chain.from_iterable(priced for _, priced in ahead), costs.queue_depth, None)
    return ((step, list(islice(timed, len(priced)))) for step, priced in steps)


def _unrolled(features: Sequence[Features], indices: tuple[int, ...]) -> Iterator[StepFeatures]:
    """Each slot is narrowed to the one that the turn picks."""
    for one in features:
        if isinstance(one, LoopFeatures):
            for index in range(one.count):
                yield from _unrolled(one.body, (*indices, index))
        elif isinstance(one, LaunchFeatures | CopyFeatures) and (
            (order := one.queueing).after or order.signal
        ):
            after = tuple(Ring((slot_name(slot, indices),)) for slot in order.after)
            signal = order.signal and Ring((slot_name(order.signal, indices),))
            yield replace(one, queueing=order._replace(after=after, signal=signal))
        else:
            yield one


class _Drawing:
    def __init__(self, trace: Timeline) -> None:
        self.trace, self.end_s, self.delay_s = trace, 0.0, 0.0
        self.calls: list[Call] = []
        self.commands: list[DeviceCommand] = []

    def add(self, steps: Iterable[tuple[StepFeatures, list[Timed]]]) -> None:
        for step, timed in steps:
            first, start_s, end_s = timed[0], timed[0].host_start, timed[-1].host_end
            if isinstance(first.command, Enqueue) and first.host_end > start_s + first.command.host_s:
                start_s = first.host_end - first.command.host_s
                self.calls.append(Call(QUEUE_FULL, "wait", first.host_start, start_s))
            if not isinstance(step, Measured):
                self._planned(step, timed, start_s, end_s)
            elif isinstance(step, TracedCall):
                self._traced(step, timed, start_s, end_s)
            elif step.place is not None:
                like = self.trace.calls[step.place]
                self.calls.append(Call(like.name, like.kind, start_s, end_s, like.thread))
            self.end_s = max(self.end_s, end_s)

    def timeline(self) -> Timeline:
        order = sorted(range(len(self.calls)), key=lambda place: self.calls[place].start_s)
        moved: dict[int | None, int] = {old: new for new, old in enumerate(order) if old != new}
        commands = (replace(c, call=moved[c.call]) if c.call in moved else c for c in self.commands)
        return Timeline(
            tuple(self.calls[place] for place in order),
            tuple(sorted(commands, key=attrgetter("start_s"))),
            self.end_s,
        )

    def _traced(self, step: TracedCall, timed: list[Timed], start_s: float, end_s: float) -> None:
        call = None if step.place is None else len(self.calls)
        for command, one in zip(step.commands, timed, strict=False):
            was = self.trace.commands[command.place]
            facts = was.queue, call, was.size_bytes, was.direction, was.shape
            self.commands.append(DeviceCommand(command.name, was.kind, one.start, one.end, *facts))
            self.end_s = max(self.end_s, one.end)
        if step.place is not None:
            c = self.trace.calls[step.place]
            self.calls.append(
                Call(c.name, c.kind, start_s, end_s, c.thread, c.queue, c.blocking, c.status, c.size_bytes)
            )

    def _planned(self, step: StepFeatures, timed: list[Timed], start_s: float, end_s: float) -> None:
        """With several queues, a command is followed by its claims on the shared device and link.

        Where the claims fall behind, the command is drawn out to match, or the device would seem to finish
        early and then sit idle. The delay only grows between waits, which keeps every dependency in order.
        """
        first, last = timed[0].command, timed[-1].command
        if isinstance(first, Enqueue):
            ends_s = [one.end for one in timed[1:] if isinstance(one.command, Enqueue)]
            was_s, self.delay_s = (
                self.delay_s,
                max([self.delay_s, *(claim_s - timed[0].end for claim_s in ends_s)]),
            )
            # A launch's overhead on the device is drawn as a trace shows it: as a gap before its kernel.
            begun_s = timed[0].start + sum(part_s for cause, part_s in first.parts if cause == "launch")
            kind, done_s = _KINDS[first.cause], timed[0].end + self.delay_s
            self.end_s = max(self.end_s, timed[0].end, *ends_s)
            nbytes, way = (step.nbytes, step.direction) if isinstance(step, CopyFeatures) else (None, None)
            times = min(begun_s + was_s, done_s), done_s
            self.commands.append(
                DeviceCommand(first.label, kind, *times, first.queue, len(self.calls), nbytes, way)
            )
            self.calls.append(
                Call(first.label, kind, start_s, end_s, 0, first.queue, isinstance(last, Sync), features=step)
            )
        elif isinstance(first, Sync):
            self.calls.append(Call(WAIT_LABEL, "wait", start_s, end_s, features=step))
            self.delay_s = 0.0 if SHARED_ENGINES[0] in first.queues else self.delay_s
        else:
            self.calls.append(
                Call(first.label, _KINDS.get(first.cause, "other"), start_s, end_s, features=step)
            )
