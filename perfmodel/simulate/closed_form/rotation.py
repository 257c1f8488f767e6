"""How the slots that a loop uses change from one iteration to the next."""

from __future__ import annotations

from collections.abc import Collection
from math import gcd, lcm

from microbench.plan import Slot

Indices = tuple[int, ...]
"""Of the loops around the loop in question."""


def position(slot: Slot, indices: Indices) -> int:
    """Equal for two sets of indices only if the slot goes on to pick the same names under both."""
    index = slot.index.at(indices)
    if _clear_of_lead(slot, indices) and len(slot.items) > slot.lead:
        return slot.lead + (index - slot.lead) % (len(slot.items) - slot.lead)
    return index


def regular_range(slots: Collection[Slot], indices: Indices, count: int) -> range:
    """The iterations in which no moving slot can pick an item of its lead."""
    first, stop = 0, count
    for slot in slots:
        step = _step(slot, indices)
        if step and not _clear_of_lead(slot, indices):
            if step > 0:
                first = max(first, min(count, slot.lead))
            else:
                stop = min(stop, count - slot.lead)
    return range(first, max(first, stop))


def renaming(slots: Collection[Slot], indices: Indices, turns: int) -> dict[str, str] | None:
    """What each name has become after `turns` regular iterations; None if the slots disagree."""
    successors: dict[str, str] = {}
    for items, lead, step in {(slot.items, slot.lead, _step(slot, indices)) for slot in slots}:
        names = items[lead:] if step else items
        by = step * turns % (len(names) or 1)
        for name, successor in zip(names, names[by:] + names[:by], strict=True):
            if successors.setdefault(name, successor) != successor:
                return None
    return {name: successor for name, successor in successors.items() if name != successor}


def period(slots: Collection[Slot], indices: Indices) -> int:
    """The regular iterations after which every slot picks the same name again."""
    sizes = ((len(slot.items) - slot.lead or 1, _step(slot, indices)) for slot in slots)
    return lcm(*(size // gcd(size, step) for size, step in sizes))


def _step(slot: Slot, indices: Indices) -> int:
    steps = slot.index.steps
    return steps[len(indices)] if len(indices) < len(steps) else 0


def _clear_of_lead(slot: Slot, indices: Indices) -> bool:
    if not slot.lead:
        return True
    return slot.index.at(indices) >= slot.lead and all(step >= 0 for step in slot.index.steps[len(indices) :])
