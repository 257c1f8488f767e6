"""A few counted launches that stand for all of a recorded kernel's, at their own size or at another."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import floor, log2, prod
from typing import NamedTuple

from microbench.features import LaunchFeatures, Traffic, traffic_of
from microbench.work import Access, OpCount, Stretch, Walk, Work
from perfmodel.model.costs import Costs
from perfmodel.model.specs import EMPTY, filling, flop_s, streamed_byte_s
from perfmodel.programs.counting import steering, work_of
from perfmodel.timeline.timeline import DeviceCommand, LaunchShape, Use

MOST_COUNTED = 12
"""Kernels of one run. Each takes a second or two."""
_LEAST_SHARE = 0.005
_MOST_SOURCES, _MOST_LAUNCHES = 4, 8
_ENOUGH = 0.85
_EFFORT = 0.05
_OFTEN = 0.005
"""Leaps for each operation, from which a walk counts towards a kernel's stride."""
_LINE, _PAGE = 64, 4096


class Traits(NamedTuple):
    """A launch's size in each way that its price depends on, or the factors by which those grow."""

    work: float = 1
    items: float = 1
    footprint: float = 1
    stride: float = 1
    window: float = 1
    working_set: float = 1


@dataclass(frozen=True, slots=True)
class Launches:
    """The mean launch does the sum of `works`, each times its weight, among so many bytes of buffers."""

    works: tuple[tuple[float, Work], ...]
    working_set_bytes: float

    def features(self) -> Iterator[tuple[float, LaunchFeatures]]:
        for weight, work in self.works:
            held = max(self.working_set_bytes, 1)
            traffic = tuple(traffic_of(work, held))
            yield weight, replace(EMPTY, work=work, traffic=traffic)

    def mean(self, figure: Iterable[float]) -> float:
        return sum(weight * own for (weight, _), own in zip(self.works, figure, strict=True))

    def traits(self) -> Traits:
        works = [work for _, work in self.works]
        leaping = [
            (weight * walk.leaps, walk)
            for weight, work in self.works
            for stretch in _stretches(work)
            for walk in stretch.walks
            if walk.leaps > _OFTEN * _operations(work) and walk.argument is not None
        ]
        leaps = sum(weight for weight, _ in leaping) or 1
        return Traits(
            self.mean(
                sum(own.instructions for own in _stretches(work)) or _operations(work) for work in works
            ),
            self.mean(work.groups * work.group_items for work in works),
            self.mean(work.nbytes for work in works),
            sum(weight * abs(_step(walk) or 0) for weight, walk in leaping) / leaps,
            sum(weight * walk.window / _room(_step(walk)) for weight, walk in leaping) / leaps,
            self.working_set_bytes,
        )

    def grown(self, by: Traits) -> Launches:
        held = self.working_set_bytes * by.working_set
        return Launches(tuple((weight, _grown(work, by)) for weight, work in self.works), held)


def worth_counting(seconds: Mapping[str, float], total_s: float) -> list[str]:
    longest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:MOST_COUNTED]
    return [name for name in longest if seconds[name] >= _LEAST_SHARE * total_s]


def working_set_bytes(commands: Iterable[DeviceCommand]) -> float:
    """The buffers that these commands come back to."""
    uses: Counter[Use] = Counter()
    most = 0
    for command in commands:
        uses.update(Use(use.buffer, 0, use.offset + use.nbytes) for use in command.uses or ())
        most = max(most, sum(command.shape.buffer_bytes) if command.shape else 0)
    return max(most, sum({use.buffer: use.nbytes for use in sorted(uses) if uses[use] > 1}.values()))


def counted(commands: Sequence[DeviceCommand], working_set: float) -> Launches:
    """Raises an InputError with the reason, if they cannot be counted.

    Kernels that are left out of a mixture are taken to work at the same rate as the others.
    """
    sources: dict[object, list[DeviceCommand]] = defaultdict(list)
    for command in commands:
        sources[command.name, command.shape and command.shape.code].append(command)
    total_s, seen_s = sum(command.seconds for command in commands), 0.0
    chosen: list[list[DeviceCommand]] = []
    for own in sorted(sources.values(), key=lambda own: -sum(c.seconds for c in own))[:_MOST_SOURCES]:
        if not chosen or seen_s < _ENOUGH * total_s:
            chosen.append(own)
            seen_s += sum(command.seconds for command in own)
    scale = (total_s / seen_s if seen_s else 1) / len(commands)
    works = (pair for own in chosen for pair in _strata(own, max(2, _MOST_LAUNCHES // len(chosen))))
    return Launches(tuple((times * scale, work) for times, work in works), working_set)


def _strata(commands: Sequence[DeviceCommand], most: int) -> Iterator[tuple[float, Work]]:
    """Every distinct launch if there are few, or else the middles of equal parts, in order of size."""
    name, shapes = commands[0].name, Counter(command.shape or LaunchShape() for command in commands)
    keys = {shape: steering(name, shape) for shape in shapes}
    ordered = sorted(keys[shape] for shape in shapes.elements())
    weights = Counter(ordered)
    if len(weights) > most:
        weights = Counter(ordered[(2 * part + 1) * len(ordered) // (2 * most)] for part in range(most))
    example = {key: shape for shape, key in keys.items()}
    for key, weight in weights.items():
        yield weight * len(commands) / weights.total(), work_of(name, example[key], _EFFORT)


def stand_in(commands: Sequence[DeviceCommand], working_set: float, costs: Costs) -> Launches:
    """For an uncounted kernel: it passes over its buffers if it had time to, and computes for the rest."""
    each_s = sum(command.seconds for command in commands) / len(commands)
    shape = max(commands, key=lambda command: command.seconds).shape or LaunchShape()
    byte_s = streamed_byte_s(costs, max(1, round(working_set)))
    nbytes = round(min(sum(shape.buffer_bytes), each_s / byte_s) / 2)
    flops = max(1, (each_s - nbytes * byte_s) / flop_s(costs))
    ops = OpCount("add", "float32", flops / 2), OpCount("mul", "float32", flops / 2)
    work = filling(costs, ops, (Traffic(False, 2 * nbytes, working_set),)).work
    if shape.local_size:
        items = prod(shape.local_size)
        work = replace(work, groups=max(1, prod(shape.global_size) // items), group_items=items)
    accesses = (Access(place, bool(place), nbytes) for place in range(2 * bool(nbytes)))
    return Launches(((1.0, replace(work, accesses=tuple(accesses))),), working_set)


def _stretches(work: Work) -> tuple[Stretch, ...]:
    return work.written.stretches if work.written else ()


def _operations(work: Work) -> float:
    return sum(op.count for op in work.ops)


def _step(walk: Walk) -> int | None:
    return walk.along or (walk.across if walk.along == 0 else None)


def _room(step: int | None) -> int:
    """The cache that one line of a walk takes up, since lines a power of two apart crowd into a few sets."""
    return min(_PAGE, max(_LINE, step & -step)) if step else _LINE


def _grown(work: Work, by: Traits) -> Work:
    longer = 2.0 ** floor(log2(by.stride) + 1e-6)

    def times(ops: Iterable[OpCount], factor: float = by.work) -> tuple[OpCount, ...]:
        return tuple(op._replace(count=op.count * factor) for op in ops)

    def apart(step: int | None) -> int | None:
        return round(step * longer) if step and abs(step) >= _LINE else step

    def walk(own: Walk) -> Walk:
        moved = own._replace(across=apart(own.across), along=apart(own.along))
        window = (
            own.window * by.window * _room(_step(moved)) / _room(_step(own))
            if own.argument is not None
            else own.window
        )
        return moved._replace(count=own.count * by.work, leaps=own.leaps * by.work, window=round(window))

    def stretch(own: Stretch) -> Stretch:
        # Work that grows faster than the grid makes loops longer, and leaves the code around them behind.
        is_long = own.loop in ("even", "uneven")
        return own._replace(
            turns=own.turns * by.work,
            entries=own.entries * (min(by.items, by.work) if is_long else by.work),
            instructions=own.instructions * by.work,
            ops=times(own.ops),
            chain=times(own.chain),
            carried=times(own.carried),
            factors=own.factors * by.work,
            surprises=own.surprises * by.work,
            walks=tuple(map(walk, own.walks)),
        )

    groups = max(1, round(work.groups * by.items))
    each = by.work * work.groups / groups
    accesses = (
        own._replace(row_bytes=max(1, round(own.row_bytes * by.footprint))) if own.space == "global" else own
        for own in work.accesses
    )
    return replace(
        work,
        groups=groups,
        ops=times(work.ops),
        chain=times(work.chain, each),
        barriers=work.barriers * each,
        accesses=tuple(accesses),
        flops=work.flops * by.work,
        written=work.written and work.written._replace(stretches=tuple(map(stretch, work.written.stretches))),
    )
