"""Finds each access's working set in a Plan: the bytes touched since the same bytes were last used.

That distance, and not a buffer's size, decides which cache serves it. A loop's middle turn stands for all
of its turns, and calls are taken to follow one another, as they do when they are timed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from microbench.plan import Buffer, Command, Copy, HostArray, Launch, Range, Repeat, Ring, Side, Step

LOOK_BACK = 64
"""Bytes that were last used more commands ago than this count as used a whole turn ago."""
_MOST_USES = 16
_SLIGHT = 0.02

Box = tuple[float, float, float, float]
"""Part of a memory: the bytes at which its rows start and end, and its left and right as shares of a row."""
_Memory = Buffer | HostArray | Ring[Buffer] | Ring[HostArray]
_Name = tuple[bool, str]


@dataclass(slots=True)
class Reuse:
    """`parts` pair shares of an access's bytes with their working sets. A halo has its own, for one."""

    parts: list[tuple[float, float]] = field(default_factory=list)
    left: float = 1.0

    def settle(self, share: float, working_set_bytes: float) -> None:
        share = self.left if self.left - share < _SLIGHT else share
        self.left -= share
        if self.parts and working_set_bytes < 1.5 * self.parts[-1][1]:
            earlier, size = self.parts.pop()
            share, working_set_bytes = share + earlier, max(size, working_set_bytes)
        self.parts.append((share, working_set_bytes))


class _Use(NamedTuple):
    """`box` is for the middle turns of the loops around it, and moves by `steps` bytes with their indices."""

    memory: _Memory
    box: Box
    steps: tuple[int, ...]
    pitch: int


class _Item(NamedTuple):
    """A command, or a whole loop. `open` are the uses in it whose last use lies before it."""

    uses: list[_Use]
    open: list[tuple[_Use, Reuse]]


def working_sets(commands: Sequence[Command]) -> list[list[Reuse]]:
    """For each step that runs, as written: a launch's global accesses, or a copy's buffer and host array."""
    found: list[list[Reuse]] = []
    _Turn(list(_items(commands, (), found)), ()).look_back()
    return found


def _items(commands: Sequence[Command], at: tuple[int, ...], found: list[list[Reuse]]) -> Iterator[_Item]:
    for command in commands:
        if isinstance(command, Range):
            yield from _items(command.body, at, found)
        elif not isinstance(command, Repeat):
            opened = [(use, Reuse()) for use in _uses(command, at)]
            found.append([reuse for _, reuse in opened])
            if opened:
                yield _Item([use for use, _ in opened], opened)
        elif command.count == 1:
            yield from _items(command.body, (*at, 0), found)
        elif command.count:
            inside = (*at, command.count // 2)
            turn = _Turn(list(_items(command.body, inside, found)), inside)
            turn.look_back()
            yield turn.whole_loop(command.count)


def _uses(step: Step, at: tuple[int, ...]) -> Iterator[_Use]:
    def use(memory: _Memory, side: Side, row_bytes: int, rows: int) -> _Use:
        start, pitch = side.offset.at(at), side.pitch
        if pitch <= row_bytes:
            return _Use(memory, (start, start + rows * row_bytes, 0, 1), side.offset.steps, 0)
        top, left = start - start % pitch, start % pitch / pitch
        return _Use(
            memory, (top, top + rows * pitch, left, left + row_bytes / pitch), side.offset.steps, pitch
        )

    if isinstance(step, Copy):
        yield use(step.buffer, step.in_buffer, step.row_bytes, step.rows)
        yield use(step.host, step.in_host, step.row_bytes, step.rows)
    elif isinstance(step, Launch):
        for access in step.work.accesses:
            if access.argument is not None and isinstance(
                buffer := step.args[access.argument], Buffer | Ring
            ):
                side = step.places[access.argument] if step.places else Side()
                yield use(buffer, side, access.row_bytes, access.rows)


class _Turn:
    """The middle turn of the innermost loop in `at`, or the whole call."""

    def __init__(self, items: list[_Item], at: tuple[int, ...]) -> None:
        self.items, self.at, self.outermost = items, at, not at
        self.depth = len(at) - 1
        self._spans: dict[int, float] = {}

    def look_back(self) -> None:
        """Settles what was last used in this turn or the one before, or in a page that has come round."""
        now = [self._named(item.uses, 0, 0) for item in self.items]
        history = (now if self.outermost else [self._named(item.uses, -1, -1) for item in self.items]) + now
        positions: dict[_Name, list[int]] = defaultdict(list)
        for position, touched in enumerate(history):
            if position >= len(now):
                self._settle(self.items[position - len(now)], history, position, positions)
            for name in touched:
                positions[name].append(position)

    def _settle(
        self, item: _Item, history: list[dict[_Name, Box]], position: int, positions: dict[_Name, list[int]]
    ) -> None:
        # On average an element is half-way through the command that last used it, and through this one.
        between, distances = _Cover(), [0.0]

        def distance(back: int) -> float:
            if back > LOOK_BACK:
                return self._span(1)
            while len(distances) <= back:
                between.add(history[position - len(distances) + 1].items(), 0.5)
                distances.append(between.add(history[position - len(distances)].items(), 0.5))
            return distances[back]

        for use, reuse in item.open:
            name, seen, whole, settled = self._name(use.memory), _Cover(), reuse.left, 0.0
            for earlier in reversed(positions[name][-_MOST_USES:]):
                if not reuse.left or position - earlier > len(self.items):
                    break
                if overlap := _overlap(use.box, history[earlier][name]):
                    share = whole * seen.add([(name, overlap)], 1) / _area(use.box) - settled
                    if share >= min(_SLIGHT, reuse.left):
                        reuse.settle(share, distance(position - earlier))
                        settled += share
            if reuse.left and (self.outermost or self._rotates(use.memory)):
                reuse.settle(1, self._span(len(use.memory.items) if isinstance(use.memory, Ring) else 1))

    def _span(self, turns: int) -> float:
        """The bytes that so many turns touch."""
        if turns not in self._spans:
            uses = (use for item in self.items for use in item.uses)
            self._spans[turns] = sum(map(_area, self._named(uses, 1 - turns, 0).values()))
        return self._spans[turns]

    def whole_loop(self, count: int) -> _Item:
        first, last = -self.at[-1], count - 1 - self.at[-1]
        merged: dict[object, _Use] = {}
        for use in (use for item in self.items for use in item.uses):
            box, steps = self._swept(use, first, last), use.steps[: self.depth]
            for memory in self._pages(use.memory, first, last):
                key = (id(memory), steps, use.pitch)
                merged[key] = _Use(
                    memory, _hull(box, merged[key].box) if key in merged else box, steps, use.pitch
                )
        opened = [pair for item in self.items for pair in item.open if pair[1].left]
        return _Item(
            list(merged.values()),
            [(use._replace(box=self._swept(use, first, last)), reuse) for use, reuse in opened],
        )

    def _named(self, uses: Iterable[_Use], first: int, last: int) -> dict[_Name, Box]:
        """What the uses touch in some turns, which are counted from this one."""
        named: dict[_Name, Box] = {}
        for use in uses:
            box = self._swept(use, first, last)
            for memory in self._pages(use.memory, first, last):
                name = self._name(memory)
                named[name] = _hull(box, named[name]) if name in named else box
        return named

    def _swept(self, use: _Use, first: int, last: int) -> Box:
        if not 0 <= self.depth < len(use.steps) or not (step := use.steps[self.depth]):
            return use.box
        top, bottom, left, right = use.box
        first, last = (first, last) if step > 0 else (last, first)
        if abs(step) < use.pitch:
            return top, bottom, left + first * step / use.pitch, right + last * step / use.pitch
        return top + first * step, bottom + last * step, left, right

    def _rotates(self, memory: _Memory) -> int:
        """How far a ring's index moves in a turn."""
        steps = memory.index.steps if isinstance(memory, Ring) else ()
        return steps[self.depth] if 0 <= self.depth < len(steps) else 0

    def _pages(self, memory: _Memory, first: int, last: int) -> Iterable[_Memory]:
        if not isinstance(memory, Ring) or not (step := self._rotates(memory)):
            return (memory,)
        turns = range(first, last + 1)[-len(memory.items) :]
        return [memory.pick(max(0, memory.index.at(self.at) + step * turn)) for turn in turns]

    def _name(self, memory: _Memory) -> _Name:
        picked = memory.pick(memory.index.at(self.at)) if isinstance(memory, Ring) else memory
        return isinstance(picked, Buffer), picked.name


class _Cover:
    """The bytes in some boxes: for each memory, the sum of their areas or their hull's, whichever is less."""

    def __init__(self) -> None:
        self._memories: dict[_Name, tuple[Box, float]] = {}
        self._total = 0.0

    def add(self, boxes: Iterable[tuple[_Name, Box]], share: float) -> float:
        for name, box in boxes:
            hull, before = self._memories.get(name, (box, 0))
            hull = _hull(hull, box)
            covered = min(before + share * _area(box), _area(hull))
            self._memories[name] = hull, covered
            self._total += covered - before
        return self._total


def _area(box: Box) -> float:
    return (box[1] - box[0]) * (box[3] - box[2])


def _hull(one: Box, other: Box) -> Box:
    if one == other:
        return one
    return min(one[0], other[0]), max(one[1], other[1]), min(one[2], other[2]), max(one[3], other[3])


def _overlap(one: Box, other: Box) -> Box | None:
    box = max(one[0], other[0]), min(one[1], other[1]), max(one[2], other[2]), min(one[3], other[3])
    return box if box[0] < box[1] and box[2] < box[3] else None
