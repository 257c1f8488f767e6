"""Predict when a list of priced commands ends, and what its critical path is made of."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from perfmodel.simulate.closed_form.machine import solve
from perfmodel.simulate.closed_form.program import ClockProgram
from perfmodel.simulate.closed_form.ticks import CountingTicks, Ticks
from perfmodel.simulate.priced import Priced, PricedLoop, Simulated, check_depth
from perfmodel.simulate.walk import Timed, unroll, walk

__all__ = ["Simulated", "Timed", "simulate", "slopes", "unroll"]


def simulate(commands: Sequence[Priced], queue_depth: int | None, *, breakdown: bool = True) -> Simulated:
    """Run the recurrence of `priced`. The driver pushes back at `queue_depth` commands, or never if None.

    With `breakdown=False` only `seconds` is found, which is quicker.
    """
    check_depth(queue_depth)
    if not any(isinstance(command, PricedLoop) for command in commands):
        return walk(commands, queue_depth, breakdown)
    program = ClockProgram(commands, partial(Ticks, breakdown=breakdown))
    return program.ticks.read(solve(program, queue_depth))


def slopes(commands: Sequence[Priced], queue_depth: int | None) -> list[int]:
    """How often the critical path takes each time, in the order of `leaves` and then of `times_of`.

    The end is the sum of these counts times the times, so they are its exact slopes. An object that
    is listed twice has all its counts at its last place.
    """
    check_depth(queue_depth)
    program = ClockProgram(commands, lambda _, bound_s: CountingTicks(commands, bound_s))
    return program.ticks.counts(solve(program, queue_depth))
