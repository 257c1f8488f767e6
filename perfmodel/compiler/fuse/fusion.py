"""The fusion pass: finds roots, merges them into kernels, and says why each remaining boundary is there.

A root is computed once, at its own position. Every other node is inlined into the roots that read it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import starmap
from math import prod
from typing import Literal

from perfmodel.compiler.fuse.positions import (
    Position,
    accumulates,
    home,
    is_matrix_product,
    is_opencl,
    is_total,
    operand_positions,
)
from perfmodel.compiler.weights import node_weight
from perfmodel.pipeline.graph import ITEM_BYTES, Node, Shape, reachable

MAX_RECOMPUTED = 24
"""Extra simple operations an element that are still cheaper than storing a tensor and loading it."""
MAX_BROADCAST = 3
"""Operations that may be repeated for every element that a small tensor is broadcast to."""
MAX_POSITIONS = 1024
MAX_LOADS = 24

RECOMPUTED = "it is read at several positions, and recomputing it would cost more than storing it"
BROADCAST = "it is broadcast, and recomputing it would cost more than storing it"
CROWDED = "one kernel would have too many buffers"


MAX_BUFFERS = 32
MAX_GPU_BUFFERS = 29
"""Apple's GPUs take 31, and a kernel may add its parts and its traced ranges."""
MAX_LEVELS = 4
"""Reductions in one kernel that each need the one before. Every further pass recomputes all earlier ones."""
SIBLINGS_TRIED = 4

GroupKind = Literal["map", "total", "reduce", "matmul", "opencl"]


@dataclass(slots=True)
class Root:
    """A node with all that is inlined into it, and where it reads other roots and outside tensors."""

    node: int
    members: list[int]
    reads: dict[int, set[Position]] = field(default_factory=dict)
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Rules:
    """Nodes fuse only under one label. Under a `forced` label they fuse whatever it costs.

    For a `gpu`, no kernel has over MAX_GPU_BUFFERS.
    """

    labels: Mapping[str, str] | None = None
    forced: Set[str] = frozenset()
    gpu: bool = False

    def label(self, node: Node) -> str:
        return "" if self.labels is None else self.labels.get(node.stage, node.stage)


def _find_roots(
    nodes: Sequence[Node], phase: Sequence[int], kept: Set[int], rules: Rules, cuts: Set[int] = frozenset()
) -> list[Root]:
    cones, stored = _cones(nodes, phase, kept, rules)
    stored |= dict.fromkeys(cuts, CROWDED)
    roots: dict[int, Root] = {}
    uses: dict[int, dict[int, set[Position]]] = defaultdict(lambda: defaultdict(set))
    inherited: dict[int, int] = defaultdict(lambda: 1)

    for index in reversed(phase):
        node = nodes[index]
        users = uses.pop(index, {})
        copies = max(map(len, users.values()), default=1)
        able = {user for user in users if _can_inline(nodes, node, nodes[user], rules)}
        reason = stored.get(index, "")
        if node.op == "const":
            able = set(users)
        elif index in stored or copies > MAX_POSITIONS:
            able = set()
        elif rules.label(node) not in rules.forced:
            multiplied = copies if copies > inherited[index] else 1
            reason = _too_costly(nodes, node, cones[index], multiplied, users.keys())
            shared = len(users) > 1 and not _is_trivial(nodes, node, cones[index])
            if reason or shared or index in kept or len(able) < len(users):
                able = set()

        computed = [(user, users[user]) for user in able]
        for user in able:
            roots[user].members.append(index)
        for user in users.keys() - able:
            roots[user].reads[index] = users[user]
        if index in kept or len(able) < len(users):
            roots[index] = Root(index, [index], reason=reason)
            computed.append((index, {home(node.shape)}))
        for root, positions in computed:
            for at in positions:
                for operand, there in zip(node.inputs, operand_positions(nodes, node, at), strict=True):
                    uses[operand][root].add(there)
                    inherited[operand] = max(inherited[operand], len(positions))

    for outside, users in uses.items():
        for user, positions in users.items():
            roots[user].reads[outside] = positions
    if rules.gpu and (more := {cut for root in roots.values() for cut in _cuts(nodes, root)}):
        return _find_roots(nodes, phase, kept, rules, {*cuts, *more})
    return sorted(roots.values(), key=lambda root: root.node)


def _cuts(nodes: Sequence[Node], root: Root) -> Iterator[int]:
    """The members to store, if the root reads too many tensors. `_cones` cannot know all that are stored."""
    reads = {tensor: {tensor} for tensor in root.reads}
    for member in sorted(root.members) if len(reads) > MAX_LOADS + 2 else ():
        operands = nodes[member].inputs
        if len(set().union(*(reads[operand] for operand in operands))) > MAX_LOADS:
            crowded = [operand for operand in operands if len(reads[operand]) > 1]
            reads |= {operand: {operand} for operand in crowded}
            yield from crowded
        reads[member] = set().union(*(reads[operand] for operand in operands))


def _cones(
    nodes: Sequence[Node], phase: Sequence[int], kept: Set[int], rules: Rules
) -> tuple[dict[int, float], dict[int, str]]:
    """The cost of computing each node from stored tensors, and the nodes that can never be inlined."""
    offsets: dict[int, set[tuple[int, ...]]] = defaultdict(set)
    stored: dict[int, str] = {}
    for index in phase:
        node = nodes[index]
        for operand in node.inputs:
            offsets[operand].add(node.settings)
        if accumulates(node) or is_opencl(node):
            stored[index] = ""
        if node.op == "diag":
            stored.setdefault(node.inputs[0], "diag reads a stored matrix")

    cones: dict[int, float] = {}
    loads: dict[int, frozenset[int]] = {}
    for index in phase:
        node = nodes[index]
        operands = set(node.inputs)
        if len(frozenset().union(*(loads.get(operand, {operand}) for operand in operands))) > MAX_LOADS:
            for operand in operands:
                if len(loads.get(operand, ())) > 1:
                    stored[operand] = CROWDED
                    del loads[operand]
        cone = node_weight(nodes, node) + sum(cones[item] if item in loads else 1 for item in operands)
        cones[index] = min(cone, 1e9)
        free = rules.label(node) not in rules.forced
        if free and node.size > 1 and (len(offsets[index]) - 1) * cone > MAX_RECOMPUTED:
            stored.setdefault(index, RECOMPUTED)
        if index not in stored and not (free and index in kept):
            loads[index] = frozenset().union(*(loads.get(operand, {operand}) for operand in operands))
    return cones, stored


def _widens(nodes: Sequence[Node], node: Node) -> bool:
    return node.op == "cast" and ITEM_BYTES[node.dtype] >= ITEM_BYTES[nodes[node.inputs[0]].dtype]


def _can_inline(nodes: Sequence[Node], node: Node, user: Node, rules: Rules) -> bool:
    if rules.label(node) != rules.label(user) or is_opencl(user):
        return False
    return _widens(nodes, node) or not is_matrix_product(user)


def _is_trivial(nodes: Sequence[Node], node: Node, cone: float) -> bool:
    """Whether it is better repeated in every kernel that reads it than stored."""
    return node.op in ("shift", "diag") or _widens(nodes, node) or (node.size == 1 and cone <= MAX_RECOMPUTED)


def _too_costly(nodes: Sequence[Node], node: Node, cone: float, copies: int, users: Set[int]) -> str:
    if node.size == 1 or _widens(nodes, node):
        return ""
    if (copies - 1) * cone > MAX_RECOMPUTED:
        return RECOMPUTED
    if cone > MAX_BROADCAST and any(prod(_domain_of(nodes, nodes[user])) > node.size for user in users):
        return BROADCAST
    return ""


def _domain_of(nodes: Sequence[Node], node: Node) -> tuple[int, ...]:
    """The points that a kernel visits to compute the node."""
    return nodes[node.inputs[0]].shape if accumulates(node) and not is_matrix_product(node) else node.shape


@dataclass(frozen=True, slots=True)
class Boundary:
    """Why the tensor of node `producer` goes through memory on its way to node `consumer`."""

    producer: int
    consumer: int
    reason: str


@dataclass(eq=False, slots=True)
class Group:
    """The nodes of one kernel. It visits `domain`; a "reduce" group reduces along `axis`.

    `members`, `loads` and `stores` are filled in once all merging is done.
    """

    kind: GroupKind
    domain: Shape
    axis: int | None
    label: str
    roots: list[Root]
    reduced_shapes: set[Shape]
    buffers: set[int]
    consumers: set[Group] = field(default_factory=set)
    producers: set[Group] = field(default_factory=set)
    members: tuple[int, ...] = ()
    loads: tuple[int, ...] = ()
    stores: tuple[int, ...] = ()


def fuse(
    nodes: Sequence[Node], phase: Sequence[int], kept: Set[int], rules: Rules
) -> tuple[list[Group], list[Boundary]]:
    """Group the nodes of `phase` into kernels, in order of creation. Those in `kept` are always stored."""
    roots = _find_roots(nodes, phase, kept, rules)
    merger = _Merger(nodes, roots, kept, rules)
    for root in roots:
        merger.add(root)
    groups = list(dict.fromkeys(merger.owner[root.node] for root in roots))
    for group in groups:
        members = {member for root in group.roots for member in root.members}
        group.members = tuple(sorted(members))
        group.loads = tuple(sorted({tensor for root in group.roots for tensor in root.reads} - members))
    stored = set(kept).union(*(group.loads for group in groups))
    for group in groups:
        group.stores = tuple(sorted(root.node for root in group.roots if root.node in stored))
    reasons = {
        (tensor, reader): merger.refusals[tensor, root.node]
        for root in roots
        for reader in root.members
        for tensor in nodes[reader].inputs
        if tensor in merger.owner and tensor in merger.owner[root.node].loads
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
        self.owner: dict[int, Group] = {}
        self.refusals: dict[tuple[int, int], str] = {}
        self.earlier: dict[int | str, list[int]] = defaultdict(list)
        self.readers: dict[int, list[Root]] = defaultdict(list)
        for root in roots:
            for tensor in root.reads:
                self.readers[tensor].append(root)

    def add(self, root: Root) -> None:
        if (node := self.nodes[root.node]).op == "also":
            self.owner[root.node] = self.owner[node.inputs[0]]
            self.owner[root.node].roots.append(root)
            return
        group = self.owner[root.node] = self._alone(root)
        producers = sorted(root.reads.keys() & self.owner.keys(), reverse=True)
        for producer in producers:
            group.producers.add(self.owner[producer])
            self.owner[producer].consumers.add(group)
        # A merge can remove the cycle that blocked another, so refusals get a second try.
        for producer in producers * 2:
            self.refusals[producer, root.node] = self._merge(producer, root.node)

        shared: list[int | str] = [tensor for tensor in sorted(root.reads) if self.nodes[tensor].size > 1]
        if group.label in self.rules.forced:
            shared.append(group.label)
        for key in shared:
            for sibling in reversed(self.earlier[key][-SIBLINGS_TRIED:]):
                first, second = self.owner[sibling], self.owner[root.node]
                alike = first.domain == second.domain and "matmul" not in (first.kind, second.kind)
                if alike or key == group.label:
                    self._merge(sibling, root.node)
            self.earlier[key].append(root.node)

    def _alone(self, root: Root) -> Group:
        node = self.nodes[root.node]
        kind: GroupKind = "map"
        axis = None
        if is_opencl(node):
            kind = "opencl"
        elif is_matrix_product(node):
            kind = "matmul"
        elif is_total(node):
            kind = "total"
        elif accumulates(node):
            kind, axis = "reduce", 1 if node.op == "matmul" else node.axis
        reduced = {node.shape} if kind == "reduce" else set()
        domain = _domain_of(self.nodes, node)
        return Group(kind, domain, axis, self.rules.label(node), [root], reduced, {root.node, *root.reads})

    def _merge(self, earlier: int, later: int) -> str:
        """Merge the kernels of two roots, or return the reason not to."""
        big, small = self.owner[earlier], self.owner[later]
        if big is small:
            return ""
        if "opencl" in (big.kind, small.kind):
            return "a stage in OpenCL C is a kernel of its own"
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
        totals = (root for root in big.roots + small.roots if is_total(self.nodes[root.node]))
        if len(buffers) > MAX_BUFFERS or (self.rules.gpu and crowds_a_gpu(len(buffers), len([*totals]))):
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

    def _in_memory(self, tensor: int, pair: tuple[Group, Group]) -> bool:
        if tensor in self.kept or self.owner.get(tensor) not in pair:
            return True
        return any(self.owner.get(reader.node) not in pair for reader in self.readers[tensor])

    def _crossings(self, big: Group, small: Group) -> Iterator[tuple[int, int]]:
        """Each root of either kernel, with a root of the other that reads it."""
        for root in small.roots:
            yield from ((tensor, root.node) for tensor in root.reads if self.owner.get(tensor) is big)
            readers = (reader.node for reader in self.readers[root.node])
            yield from ((root.node, reader) for reader in readers if self.owner.get(reader) is big)

    def _raised_levels(
        self, crossings: Sequence[tuple[int, int]], pair: tuple[Group, Group]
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


def crowds_a_gpu(buffers: int, totals: int) -> bool:
    """The kernel that finishes totals has two buffers for each."""
    return max(buffers, 2 * totals) > MAX_GPU_BUFFERS


def _mismatch(first: Group, second: Group) -> str:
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


def _reaches_indirectly(start: Group, goal: Group) -> bool:
    return goal in reachable(start.consumers - {goal}, lambda group: group.consumers)
