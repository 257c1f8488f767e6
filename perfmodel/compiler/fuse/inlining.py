"""The first half of fusion: which nodes are recomputed where they are read, and which are roots.

A root is computed once, at its own position. Every other node is inlined into the roots that read it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from math import prod

from perfmodel.compiler.fuse.positions import (
    Position,
    accumulates,
    home,
    is_matrix_product,
    operand_positions,
)
from perfmodel.compiler.weights import node_weight
from perfmodel.pipeline.graph import ITEM_BYTES, Node

MAX_RECOMPUTED = 24
"""Extra simple operations an element that are still cheaper than storing a tensor and loading it."""
MAX_BROADCAST = 3
"""Operations that may be repeated for every element that a small tensor is broadcast to."""
MAX_POSITIONS = 1024
MAX_LOADS = 24

RECOMPUTED = "it is read at several positions, and recomputing it would cost more than storing it"
BROADCAST = "it is broadcast, and recomputing it would cost more than storing it"
CROWDED = "one kernel would have too many buffers"


@dataclass(slots=True)
class Root:
    """A node with all that is inlined into it, and where it reads other roots and outside tensors."""

    node: int
    members: list[int]
    reads: dict[int, set[Position]] = field(default_factory=dict)
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Rules:
    """Nodes fuse only under one label. Under a `forced` label they fuse whatever it costs."""

    labels: Mapping[str, str] | None = None
    forced: Set[str] = frozenset()

    def label(self, node: Node) -> str:
        return "" if self.labels is None else self.labels.get(node.stage, node.stage)


def find_roots(nodes: Sequence[Node], phase: Sequence[int], kept: Set[int], rules: Rules) -> list[Root]:
    cones, stored = _cones(nodes, phase, kept, rules)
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
    return sorted(roots.values(), key=lambda root: root.node)


def _cones(
    nodes: Sequence[Node], phase: Sequence[int], kept: Set[int], rules: Rules
) -> tuple[dict[int, float], dict[int, str]]:
    """The cost of computing each node from stored tensors, and the nodes that can never be inlined."""
    offsets: dict[int, set[tuple[int, ...]]] = defaultdict(set)
    stored: dict[int, str] = {}
    for index in phase:
        node = nodes[index]
        for operand in node.inputs:
            offsets[operand].add(node.offsets)
        if accumulates(node):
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
    if rules.label(node) != rules.label(user):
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
    if cone > MAX_BROADCAST and any(prod(domain_of(nodes, nodes[user])) > node.size for user in users):
        return BROADCAST
    return ""


def domain_of(nodes: Sequence[Node], node: Node) -> tuple[int, ...]:
    """The points that a kernel visits to compute the node."""
    return nodes[node.inputs[0]].shape if accumulates(node) and not is_matrix_product(node) else node.shape
