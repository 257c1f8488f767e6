"""The fusion pass: merges roots into kernels, and says why each remaining boundary is there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import starmap
from typing import Literal

from perfmodel.compiler.fuse.inlining import CROWDED, Root, Rules, domain_of, find_roots
from perfmodel.compiler.fuse.positions import accumulates, home, is_matrix_product, is_total
from perfmodel.pipeline.graph import Node, Shape, reachable

MAX_BUFFERS = 32
MAX_LEVELS = 4
"""Reductions in one kernel that each need the one before. Every further pass recomputes all earlier ones."""
SIBLINGS_TRIED = 4

GroupKind = Literal["map", "total", "reduce", "matmul"]


@dataclass(frozen=True, slots=True)
class Group:
    """The nodes of one kernel. It visits `domain`; a "reduce" group reduces along `axis`."""

    kind: GroupKind
    domain: Shape
    axis: int | None
    members: tuple[int, ...]
    stores: tuple[int, ...]
    loads: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Boundary:
    """Why the tensor of node `producer` goes through memory on its way to node `consumer`."""

    producer: int
    consumer: int
    reason: str


@dataclass(eq=False, slots=True)
class _Draft:
    kind: GroupKind
    domain: Shape
    axis: int | None
    label: str
    roots: list[Root]
    reduced_shapes: set[Shape]
    buffers: set[int]
    consumers: set[_Draft] = field(default_factory=set)
    producers: set[_Draft] = field(default_factory=set)


def fuse(
    nodes: Sequence[Node], phase: Sequence[int], kept: Set[int], rules: Rules
) -> tuple[list[Group], list[Boundary]]:
    """Group the nodes of `phase` into kernels, in order of creation. Those in `kept` are always stored."""
    roots = find_roots(nodes, phase, kept, rules)
    merger = _Merger(nodes, roots, kept, rules)
    for root in roots:
        merger.add(root)
    drafts = list(dict.fromkeys(merger.owner[root.node] for root in roots))

    members = {draft: {member for root in draft.roots for member in root.members} for draft in drafts}
    loads = {
        draft: {tensor for root in draft.roots for tensor in root.reads} - members[draft] for draft in drafts
    }
    stored = set(kept).union(*loads.values())
    groups = [
        Group(
            draft.kind,
            draft.domain,
            draft.axis,
            tuple(sorted(members[draft])),
            tuple(sorted(root.node for root in draft.roots if root.node in stored)),
            tuple(sorted(loads[draft])),
        )
        for draft in drafts
    ]
    reasons = {
        (tensor, reader): merger.refusals[tensor, root.node]
        for root in roots
        for reader in root.members
        for tensor in nodes[reader].inputs
        if tensor in merger.owner and tensor in loads[merger.owner[root.node]]
    }
    boundaries = [Boundary(*edge, reasons[edge]) for edge in sorted(reasons)]
    return [group for group in groups if group.stores], boundaries


class _Merger:
    """Joins each root to the kernels that it reads from, then to those that read what it reads."""

    def __init__(self, nodes: Sequence[Node], roots: Sequence[Root], kept: Set[int], rules: Rules) -> None:
        self.nodes = nodes
        self.kept = kept
        self.rules = rules
        self.levels = {root.node: int(accumulates(nodes[root.node])) for root in roots}
        self.roots = {root.node: root for root in roots}
        self.owner: dict[int, _Draft] = {}
        self.refusals: dict[tuple[int, int], str] = {}
        self.earlier: dict[int | str, list[int]] = defaultdict(list)
        self.readers: dict[int, list[Root]] = defaultdict(list)
        for root in roots:
            for tensor in root.reads:
                self.readers[tensor].append(root)

    def add(self, root: Root) -> None:
        draft = self.owner[root.node] = self._draft(root)
        producers = sorted(root.reads.keys() & self.owner.keys(), reverse=True)
        for producer in producers:
            draft.producers.add(self.owner[producer])
            self.owner[producer].consumers.add(draft)
        # A merge can remove the cycle that blocked another, so refusals get a second try.
        for producer in producers * 2:
            self.refusals[producer, root.node] = self._merge(producer, root.node)

        shared: list[int | str] = [tensor for tensor in sorted(root.reads) if self.nodes[tensor].size > 1]
        if draft.label in self.rules.forced:
            shared.append(draft.label)
        for key in shared:
            for sibling in reversed(self.earlier[key][-SIBLINGS_TRIED:]):
                first, second = self.owner[sibling], self.owner[root.node]
                alike = first.domain == second.domain and "matmul" not in (first.kind, second.kind)
                if alike or key == draft.label:
                    self._merge(sibling, root.node)
            self.earlier[key].append(root.node)

    def _draft(self, root: Root) -> _Draft:
        node = self.nodes[root.node]
        kind: GroupKind = "map"
        axis = None
        if is_matrix_product(node):
            kind = "matmul"
        elif is_total(node):
            kind = "total"
        elif accumulates(node):
            kind, axis = "reduce", 1 if node.op == "matmul" else node.axis
        reduced = {node.shape} if kind == "reduce" else set()
        domain = domain_of(self.nodes, node)
        return _Draft(kind, domain, axis, self.rules.label(node), [root], reduced, {root.node, *root.reads})

    def _merge(self, earlier: int, later: int) -> str:
        """Merge the kernels of two roots, or return the reason not to."""
        big, small = self.owner[earlier], self.owner[later]
        if big is small:
            return ""
        if len(big.roots) < len(small.roots):
            big, small = small, big
        if big.label != small.label:
            return "the schedule puts them in different kernels"
        crossings = list(self._crossings(big, small))
        if reason := next(filter(None, starmap(self._cannot_pass, crossings)), "") or _mismatch(big, small):
            return reason
        levels = self._raised_levels(crossings, (big, small))
        if max(levels.values(), default=0) > MAX_LEVELS and big.label not in self.rules.forced:
            return f"one kernel would recompute its values for over {MAX_LEVELS} reductions in a row"
        buffers = {tensor for tensor in big.buffers | small.buffers if self._in_memory(tensor, (big, small))}
        if len(buffers) > MAX_BUFFERS:
            return CROWDED
        if _reaches_indirectly(big, small) or _reaches_indirectly(small, big):
            return "fusing them would make a cycle through another kernel"

        if big.kind == "map":
            big.kind, big.domain, big.axis = small.kind, small.domain, small.axis
        big.roots += small.roots
        big.reduced_shapes |= small.reduced_shapes
        big.buffers = buffers
        self.levels |= levels
        for root in small.roots:
            self.owner[root.node] = big
        for producer in small.producers:
            producer.consumers = (producer.consumers - {small}) | {big}
        for consumer in small.consumers:
            consumer.producers = (consumer.producers - {small}) | {big}
        big.producers = (big.producers | small.producers) - {big, small}
        big.consumers = (big.consumers | small.consumers) - {big, small}
        return ""

    def _in_memory(self, tensor: int, pair: tuple[_Draft, _Draft]) -> bool:
        if tensor in self.kept or self.owner.get(tensor) not in pair:
            return True
        return any(self.owner.get(reader.node) not in pair for reader in self.readers[tensor])

    def _crossings(self, big: _Draft, small: _Draft) -> Iterator[tuple[int, int]]:
        """Each root of either kernel, with a root of the other that reads it."""
        for root in small.roots:
            yield from ((tensor, root.node) for tensor in root.reads if self.owner.get(tensor) is big)
            readers = (reader.node for reader in self.readers[root.node])
            yield from ((root.node, reader) for reader in readers if self.owner.get(reader) is big)

    def _raised_levels(
        self, crossings: Sequence[tuple[int, int]], pair: tuple[_Draft, _Draft]
    ) -> dict[int, int]:
        """The roots that would have a longer chain of reductions behind them in one kernel."""
        raised: dict[int, int] = {}
        pending = list(crossings)
        while pending:
            tensor, reader = pending.pop()
            level = raised.get(tensor, self.levels[tensor]) + accumulates(self.nodes[reader])
            if level > raised.get(reader, self.levels[reader]):
                raised[reader] = level
                pending += [(reader, r.node) for r in self.readers[reader] if self.owner.get(r.node) in pair]
        return raised

    def _cannot_pass(self, tensor: int, reader: int) -> str:
        """Why a value cannot go from one root to another in a register."""
        if is_total(self.nodes[tensor]):
            return "a full reduction must finish before its result is read"
        if is_matrix_product(self.nodes[reader]):
            return "a matrix product reads whole rows and columns of its operands"
        if self.roots[reader].reads[tensor] != {home(self.nodes[tensor].shape)}:
            return self.roots[tensor].reason or "it is needed at other positions than where it is computed"
        return ""


def _mismatch(first: _Draft, second: _Draft) -> str:
    if first.kind == "map":
        first, second = second, first
    if second.kind == "map":
        fits = second.domain == first.domain or second.domain in first.reduced_shapes
        return "" if fits else "their shapes differ"
    if "matmul" in (first.kind, second.kind):
        return "a matrix product shares its kernel with elementwise operations only"
    if (first.kind, first.domain, first.axis) != (second.kind, second.domain, second.axis):
        return "they reduce different shapes or axes"
    return ""


def _reaches_indirectly(start: _Draft, goal: _Draft) -> bool:
    return goal in reachable(start.consumers - {goal}, lambda draft: draft.consumers)
