"""Faults in a Plan that a driver would answer with a crash or with wrong data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from microbench.base.errors import InputError
from microbench.plan import (
    Affine,
    Allocate,
    Bind,
    Buffer,
    Command,
    Copy,
    Free,
    HostArray,
    HostScalar,
    Launch,
    Measured,
    Plan,
    Range,
    Repeat,
    Ring,
    Side,
    Step,
    buffers_of,
    walk,
)


def check_plan(plan: Plan) -> None:
    if any(isinstance(step, Measured) for step, _ in plan.steps()):
        raise InputError("The plan has steps from a trace, which has no code or data. Predict it instead.")
    _check_names(plan.buffers())
    _check_names(plan.host_arrays())
    _check_lifetimes(plan)
    hosts = set(plan.host_arrays())
    for step, counts in walk(plan.commands):
        if isinstance(step, Copy) and all(counts):
            _check_side(step, step.buffer, step.in_buffer, counts)
            _check_side(step, step.host, step.in_host, counts)
        elif isinstance(step, Launch) and all(counts):
            _check_host_scalars(step, hosts)


def allocated_in_call(plan: Plan) -> dict[Buffer, int]:
    """Each buffer that the call allocates, with how many copies of it can exist at once."""
    freed = {step.buffer for step, _ in plan.steps() if isinstance(step, Free)}
    made: Counter[Buffer] = Counter()
    for step, times in plan.steps():
        if isinstance(step, Allocate):
            made[step.buffer] += times
    return {buffer: 1 if buffer in freed else times for buffer, times in made.items()}


def span(value: Affine, counts: Sequence[int]) -> tuple[int, int]:
    """The least and the greatest value inside Repeats of these counts."""
    reaches = [step * (count - 1) for step, count in zip(value.steps, counts, strict=False)]
    return value.base + sum(min(0, r) for r in reaches), value.base + sum(max(0, r) for r in reaches)


def _check_names(memories: Sequence[Buffer | HostArray]) -> None:
    for name, count in Counter(memory.name for memory in memories).items():
        if count > 1:
            kind = type(memories[0]).__name__
            raise InputError(
                f"The plan has {count} different {kind}s named {name!r}. Give each its own name."
            )


def _check_host_scalars(launch: Launch, hosts: set[HostArray]) -> None:
    for arg in launch.args:
        if isinstance(arg, HostScalar) and arg.host not in hosts:
            raise InputError(
                f"Kernel {launch.kernel.name!r} takes a value from {arg.host.name!r}, which no copy fills. "
                "Add a blocking copy to the host before the launch."
            )


def _check_side(
    copy: Copy, memory: Buffer | HostArray | Ring[Buffer] | Ring[HostArray], side: Side, counts: Sequence[int]
) -> None:
    first, last = span(side.offset, counts)
    end = last + (copy.rows - 1) * (side.pitch or copy.row_bytes) + copy.row_bytes
    for item in memory.items if isinstance(memory, Ring) else (memory,):
        if first < 0 or end > item.nbytes or copy.nbytes <= 0:
            raise InputError(
                f"A copy of {copy.nbytes} bytes covers bytes {first} to {end} of {item.name!r}, which has "
                f"{item.nbytes}. A copy must move something, and stay inside its memory."
            )


def _check_lifetimes(plan: Plan) -> None:
    in_call = allocated_in_call(plan)
    live: set[Buffer] = set()
    bound: set[Buffer] = set()
    for step in _two_passes(plan.commands):
        if isinstance(step, Allocate):
            live.add(step.buffer)
            bound.discard(step.buffer)
            continue
        if isinstance(step, Bind):
            bound = set(live)
        for buffer in buffers_of(step):
            if buffer not in live and (buffer in in_call or isinstance(step, Free)):
                raise InputError(
                    f"The plan uses {buffer.name!r} where it is not allocated. Allocate it first."
                )
            if (
                buffer in live
                and buffer not in bound
                and isinstance(step, Launch)
                and not step.sets_arguments
            ):
                raise InputError(
                    f"Kernel {step.kernel.name!r} uses the new buffer {buffer.name!r}. Add a Bind before it."
                )
        if isinstance(step, Free):
            live.remove(step.buffer)


def _two_passes(commands: Sequence[Command]) -> Iterator[Step]:
    """The steps in order. A loop that allocates or frees comes twice: its second pass starts differently."""
    for command in commands:
        match command:
            case Repeat():
                changes = any(isinstance(step, Allocate | Free) for step, _ in walk(command.body))
                for _ in range(min(command.count, 2 if changes else 1)):
                    yield from _two_passes(command.body)
            case Range():
                yield from _two_passes(command.body)
            case _:
                yield command
