"""Finds the roots of a graph. A root is computed once, at its own position.

Every other node is inlined into the roots that read it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from math import prod

from perfmodel.compiler.fuse.positions import (
    MANY,
    SHORT,
    WRITTEN_OUT,
    accumulates,
    domain_of,
    is_matrix_product,
    is_opencl,
    reads_of,
    written_out,
)
from perfmodel.compiler.weights import node_weight
from perfmodel.pipeline.graph import ITEM_BYTES, Node, Shape
from perfmodel.pipeline.indices import Position, axes_in, home, loaded_in, moved, terms_in, within
from perfmodel.pipeline.movement import MOVES, is_view

MAX_RECOMPUTED = 24
"""Extra simple operations an element that are still cheaper than storing a tensor and loading it."""
MAX_BROADCAST = 3
"""Operations that may be repeated for every element that a small tensor is broadcast to."""
MAX_WRITTEN = 4000
"""Operations that may be added to a kernel's source for further positions, though none is done twice."""
MAX_POSITIONS = 1024
MAX_PARTS = 32
"""Parts of a tensor that one kernel computes side by side. Each halving of an image takes four times more."""
MAX_STEPPED_PARTS = 15
"""The same, if they are taken with steps, which make for long loads."""
MAX_TERMS = 64
"""In a position. Each reshape that does not undo the last one can double them."""
MAX_LOADS = 24
MAX_NESTING = 24
"""Of choices between the pieces of a tensor."""
_PACKED = ("slice", "transpose", "reshape", "broadcast_to", "diag")
"""The views that a matrix product reads through."""

RECOMPUTED = "it is read at several positions, and recomputing it would cost more than storing it"
BROADCAST = "it is broadcast, and recomputing it would cost more than storing it"
CROWDED = "one kernel would have too many buffers"
GATHERED = "a gather reads a stored tensor"
TANGLED = "it is rearranged so often that its indices would cost more than storing it"
NESTED = f"one kernel would choose among over {MAX_NESTING} updates in a row"

Visits = dict[Position, float]
"""How often a kernel needs a node at each position."""


@dataclass(slots=True)
class Root:
    """A node with all that is inlined into it, and where it reads other roots and outside tensors.

    Its kernel visits `domain`, where `point` gives the indices of the node's own domain.
    """

    node: int
    members: list[int]
    domain: Shape
    point: Position
    reason: str = ""
    reads: dict[int, set[Position]] = field(default_factory=dict)

    def relabel(self, domain: Shape, axes: Position) -> None:
        """Visit another domain, in which each present axis is the given index."""
        self.domain, self.point = domain, moved(self.point, axes)
        self.reads = {tensor: {moved(at, axes) for at in found} for tensor, found in self.reads.items()}


@dataclass(frozen=True, slots=True)
class Rules:
    """Nodes fuse only under one label. Under a `forced` label they fuse whatever it costs.

    For a `gpu`, no kernel has more buffers than every GPU takes. With `own_axes`, no elementwise work takes
    on the axes of a reduction or a product that it reads, nor on those of a diagonal.
    """

    labels: Mapping[str, str] | None = None
    forced: Set[str] = frozenset()
    gpu: bool = False
    own_axes: bool = False

    def label(self, node: Node) -> str:
        return "" if self.labels is None else self.labels.get(node.stage, node.stage)

    def prepared(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes to fuse. A forced group keeps its reductions, which can store results of two shapes."""
        return [node if self.label(node) in self.forced else written_out(nodes, node) for node in nodes]


def find_roots(
    nodes: Sequence[Node], phase: Sequence[int], kept: Set[int], rules: Rules, cuts: Mapping[int, str] = {}
) -> list[Root]:
    """`cuts` are stored in any case, for those reasons."""
    cones, stored = _cones(nodes, phase, kept, rules, cuts)
    roots: dict[int, Root] = {}
    uses: dict[int, dict[int, Visits]] = defaultdict(lambda: defaultdict(dict))
    inherited: dict[int, float] = defaultdict(lambda: 1)

    for index in reversed(phase):
        node = nodes[index]
        users = uses.pop(index, {})
        able = {user for user in users if _can_inline(nodes, node, nodes[user], rules)}
        reason = stored.get(index, "")
        if node.op == "const":
            able = set(users)
        elif index in stored or max(map(len, users.values()), default=1) > MAX_POSITIONS:
            able = set()
        elif any(len([*terms_in(at)]) > MAX_TERMS for visits in users.values() for at in visits):
            able, reason = set(), TANGLED
        elif not is_view(node) and any(loaded_in(at) for visits in users.values() for at in visits):
            able, reason = set(), GATHERED
        elif rules.label(node) not in rules.forced:
            costs = (
                _too_costly(nodes, node, cones[index], inherited[index], visits, roots[user].domain)
                for user, visits in users.items()
            )
            reason = max(costs, default="")
            shared = len(users) > 1 and not _is_trivial(nodes, node, cones[index])
            if reason or shared or index in kept or len(able) < len(users):
                able = set()

        computed = [(user, users[user]) for user in able]
        for user in able:
            roots[user].members.append(index)
        for user in users.keys() - able:
            roots[user].reads[index] = {within(at, node.shape) for at in users[user]}
        if index in kept or len(able) < len(users):
            domain = domain_of(nodes, node)
            roots[index] = Root(index, [index], domain, home(domain), reason)
            inner = nodes[node.inputs[0]].shape[-1] if is_matrix_product(node) else 1
            computed.append((index, {home(domain): prod(domain) * inner}))
        for root, visits in computed:
            # A view is never stored for its cost, so its operand answers for the positions that it adds.
            copies = inherited[index] if is_view(node) and root != index else _copies(node, visits)
            for at, times in visits.items():
                times = _spared(node, at, roots[root].domain, times)
                for operand, there, _, share in reads_of(nodes, node, at):
                    own = uses[operand][root]
                    own[there] = max(own.get(there, 0), times * share)
                    inherited[operand] = max(inherited[operand], copies)

    for outside, users in uses.items():
        for user, visits in users.items():
            roots[user].reads[outside] = {within(at, nodes[outside].shape) for at in visits}
    more = {cut: CROWDED for root in roots.values() if rules.gpu for cut in _cuts(nodes, root)}
    for made in roots.values():
        # Padding or joining seemed dear for operands that have turned out to be stored.
        if made.reason == RECOMPUTED and all(nodes[own].op in (*MOVES, "const") for own in made.members):
            more |= {tensor: roots[tensor].reason for tensor in made.reads.keys() & roots.keys()}
    if more.keys() - cuts.keys():
        return find_roots(nodes, phase, kept, rules, {**more, **cuts})
    return sorted(roots.values(), key=lambda root: root.node)


def _cuts(nodes: Sequence[Node], root: Root) -> Iterator[int]:
    """The members to store, if the root reads too many tensors. `_cones` cannot know all that are stored."""
    reads = defaultdict(set, {tensor: {tensor} for tensor in root.reads})
    for member in sorted(root.members) if len(reads) > MAX_LOADS + 2 else ():
        operands = nodes[member].inputs
        if len(set().union(*(reads[operand] for operand in operands))) > MAX_LOADS:
            crowded = [operand for operand in operands if len(reads[operand]) > 1]
            reads |= {operand: {operand} for operand in crowded}
            yield from crowded
        reads[member] = set().union(*(reads[operand] for operand in operands))


def _cones(
    nodes: Sequence[Node], phase: Sequence[int], kept: Set[int], rules: Rules, cuts: Mapping[int, str]
) -> tuple[dict[int, float], dict[int, str]]:
    """The cost of computing each node from stored tensors, and the nodes that can never be inlined."""
    views: dict[int, dict[object, float]] = defaultdict(dict)
    stored = dict(cuts)
    for index in phase:
        node = nodes[index]
        for operand in node.inputs:
            moves = is_view(node) and node.op not in ("reshape", "broadcast_to")
            key = moves and (node.op, node.settings, node.shape)
            views[operand][key] = min(1, node.size / nodes[operand].size) if moves else 1
        if accumulates(node) or is_opencl(node):
            stored[index] = ""
        if rules.own_axes and node.op == "diag":
            stored.setdefault(node.inputs[0], "diag reads a stored matrix")

    cones: dict[int, float] = {}
    depths: dict[int, int] = {}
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
        if node.op.startswith(WRITTEN_OUT):
            cone = (cone + 1) * nodes[node.inputs[0]].size / node.size
        cones[index] = min(cone, 1e9)
        depths[index] = max((depths[item] for item in operands if item in loads), default=0)
        depths[index] += node.op in MOVES and not is_view(node)
        free = rules.label(node) not in rules.forced
        if depths[index] > MAX_NESTING:
            stored.setdefault(index, NESTED)
        if (
            free
            and node.size > 1
            and not is_view(node)
            and (sum(views[index].values()) - 1) * cone > MAX_RECOMPUTED
        ):
            stored.setdefault(index, RECOMPUTED)
        if index not in stored and not (free and index in kept):
            loads[index] = frozenset().union(*(loads.get(operand, {operand}) for operand in operands))
    return cones, stored


def _widens(nodes: Sequence[Node], node: Node) -> bool:
    return node.op == "cast" and ITEM_BYTES[node.dtype] >= ITEM_BYTES[nodes[node.inputs[0]].dtype]


def _can_inline(nodes: Sequence[Node], node: Node, user: Node, rules: Rules) -> bool:
    if rules.label(node) != rules.label(user) or is_opencl(user):
        return False
    return _widens(nodes, node) or node.op in _PACKED or not is_matrix_product(user)


def _is_trivial(nodes: Sequence[Node], node: Node, cone: float) -> bool:
    """Whether it is better repeated in every kernel that reads it than stored."""
    is_free = is_view(node) or node.op == "arange" or _widens(nodes, node)
    return is_free or (node.size == 1 and cone <= MAX_RECOMPUTED)


def _copies(node: Node, visits: Visits) -> float:
    """How many times over the positions cover the node. Broadcasting does not count."""
    return sum(min(1, times / node.size) for times in visits.values())


def _too_costly(
    nodes: Sequence[Node], node: Node, cone: float, inherited: float, visits: Visits, domain: Shape
) -> str:
    """Its readers have `inherited` copies, and were cheap enough with this node in them."""
    if node.size == 1 or is_view(node) or _widens(nodes, node):
        return ""
    copies = _copies(node, visits)
    if (copies > inherited + 0.25 and (copies - 1) * cone > MAX_RECOMPUTED) or (
        len(visits) > copies + 0.5 and (len(visits) - 1) * cone > MAX_WRITTEN
    ):
        return RECOMPUTED
    is_stepped = all(any(abs(factor) > 1 for index in at for _, factor in index.terms) for at in visits)
    if len(visits) > (MAX_STEPPED_PARTS if is_stepped else MAX_PARTS) * max(1, copies):
        return RECOMPUTED
    repeats = (_spared(node, at, domain, times) / node.size for at, times in visits.items())
    return BROADCAST if cone > MAX_BROADCAST and max(repeats) > 1.25 else ""


def _spared(node: Node, at: Position, domain: Shape, times: float) -> float:
    """The `times` that are left. A kernel writes out a short axis, and shares what does not vary along it."""
    unused = prod(length for axis, length in enumerate(domain) if axis not in axes_in(at))
    return max(min(times, node.size), times / unused) if unused < SHORT and node.size >= MANY else times
