"""Finds each access's working set: the bytes touched since the same bytes were last used.

That distance, and not a buffer's size, decides which cache serves it. Calls are taken to follow one
another, as they do when they are timed.
"""

from __future__ import annotations

from collections.abc import Sequence

from perfmodel.compiler.program import Program, SectionSteps
from perfmodel.compiler.steps import SectionStep, TensorUse

LOOK_BACK = 64
ITERATIONS = 4
"""Enough for every copy of a carried tensor to have come round again, as a rule."""

Touched = dict[str, float]
"""Bytes by the name of their memory."""


def fill_working_sets(program: Program, count: int) -> None:
    """First over the whole call, with each tiled section as one step; then over each section's own pass."""
    calls: list[tuple[list[TensorUse], int]] = [(step.accesses, 0) for step in program.uploads]
    for steps in program.setup:
        calls += [(accesses, 0) for accesses in _outer(steps)]
    calls += [(step.accesses, 0) for step in program.resident]
    iterations = min(count, ITERATIONS)
    for iteration in range(iterations):
        calls += [(accesses, iteration) for steps in program.body for accesses in _outer(steps)]
    calls += [(step.accesses, iterations - 1) for step in program.downloads]

    touched = [_touched(accesses, at) for accesses, at in calls]
    everything = sum({name: size for one in touched for name, size in one.items()}.values())
    distances = _Distances(touched, everything)
    # The last iteration stands for them all.
    latest = {id(access): (access, at) for at, (accesses, _) in enumerate(calls) for access in accesses}
    for access, position in latest.values():
        name = access.place.at(calls[position][1]).name
        access.working_set_bytes = distances.of(name, position)[0]

    for steps in (*program.setup, *program.body):
        if steps.section.passes > 1:
            _fill_pass(steps)


def _outer(steps: SectionSteps) -> list[list[TensorUse]]:
    inside: Sequence[SectionStep] = steps.each_tile
    middle = [step.accesses for step in inside]
    if steps.section.passes > 1:
        middle = [[access for accesses in middle for access in accesses]]
    return [*(step.accesses for step in steps.before), *middle, *(step.accesses for step in steps.after)]


def _touched(accesses: Sequence[TensorUse], iteration: int) -> Touched:
    touched: Touched = {}
    for access in accesses:
        place = access.place
        # A diagonal leaves most of its matrix alone, but it is rare and its step is short.
        for item in place.items if place.rotates == "pass" else (place.at(iteration),):
            touched[item.name] = item.nbytes
    return touched


def _fill_pass(steps: SectionSteps) -> None:
    section, inside = steps.section, steps.each_tile
    touched: list[Touched] = [{a.place.items[0].name: a.nbytes for a in step.accesses} for step in inside]
    one_pass = sum({name: size for one in touched for name, size in one.items()}.values())
    one_row = one_pass * section.tiles(1)
    distances = _Distances(touched, one_pass)
    for position, step in enumerate(inside):
        for access in step.accesses:
            place = access.place
            distance, wrapped = distances.of(place.items[0].name, position)
            follows = {extent.follows for extent in access.window if extent.span.tile}
            if not wrapped:
                access.working_set_bytes = distance
            elif place.rotates == "pass" or any(extent.span.tile for extent in place.layout):
                access.working_set_bytes = distance + one_pass * (len(place.items) - 1)
            elif not follows or (1 not in follows and section.tiles(1) > 1):
                access.working_set_bytes = distance
            elif 0 not in follows and section.tiles(0) > 1:
                access.working_set_bytes = min(one_row, access.working_set_bytes)
            elif any(extent.span.before or extent.span.after for extent in access.window):
                access.halo_working_set_bytes = min(one_row, access.working_set_bytes)


class _Distances:
    """Over steps that come round again. One step may touch thousands of tensors, so they share the sums."""

    def __init__(self, touched: Sequence[Touched], everything: float) -> None:
        self._touched, self._everything = touched, everything
        self._spans: dict[tuple[int, int], float] = {}

    def of(self, name: str, position: int) -> tuple[float, bool]:
        """The distance, and whether it reaches back into the round before.

        On average an element is half-way through the step that last used it, and half-way through this one.
        """
        now = self._touched[position]
        for back in range(1, min(len(self._touched), LOOK_BACK) + 1):
            then = self._touched[position - back]
            if name in then:
                return self._span(position, back) + (now[name] - then[name]) / 2, back > position
        return self._everything, True

    def _span(self, position: int, back: int) -> float:
        if (position, back) not in self._spans:
            between: Touched = {}
            for nearer in range(1, back):
                between |= self._touched[position - nearer]
            ends = self._touched[position], self._touched[position - back]
            at_ends = sum(size for step in ends for name, size in step.items() if name not in between)
            self._spans[position, back] = sum(between.values()) + at_ends / 2
        return self._spans[position, back]
