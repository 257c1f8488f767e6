"""The longest chain of dependent operations in a body, which a CPU cannot overlap with itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence, Set

from perfmodel.compiler.dialect import cost
from perfmodel.compiler.fuse.body import Body
from perfmodel.compiler.weights import weight


def longest_chain(body: Body, numbers: Sequence[int], given: Set[int]) -> Counter[str]:
    """The cost classes along the longest path through the values `numbers`, which are in order."""
    lengths: dict[int, float] = {}
    steps: dict[int, tuple[int | None, Sequence[tuple[str, float]]]] = {}
    for number in numbers:
        value = body.values[number]
        if value.args and number not in given:
            costs = cost(value.op, [body.values[arg].dtype for arg in value.args], value.dtype)
            before = max((arg for arg in value.args if arg in lengths), key=lengths.__getitem__, default=None)
            lengths[number] = weight(costs) + (0 if before is None else lengths[before])
            steps[number] = before, costs
    chain: Counter[str] = Counter()
    last = max(lengths, key=lengths.__getitem__, default=None)
    while last is not None:
        chain.update(dict(steps[last][1]))
        last = steps[last][0]
    return chain
