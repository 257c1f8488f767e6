"""Where a node reads its operands, as a function of the point that a kernel is computing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from perfmodel.pipeline.graph import REDUCTIONS, Node, Shape
from perfmodel.pipeline.indices import Guard, Index, Position, axis, home, loaded_in, moved, undecided
from perfmodel.pipeline.movement import MOVES, broadcast, pieces_of

SHORT = 16
"""An axis below this length fills no vector, and can be written out."""
MANY = 256
"""Elements from which it repays the code to write out a short axis."""
WRITTEN_OUT = "short "
"""Before a reduction's name, it makes that an elementwise op on each of its terms."""


class Read(NamedTuple):
    """The node `operand` is needed `at` a position. That is so for `share` of the points: those for which
    the `guards` hold, and no earlier read's do."""

    operand: int
    at: Position
    guards: tuple[Guard, ...] = ()
    share: float = 1


def is_matrix_product(node: Node) -> bool:
    return node.op == "matmul" and len(node.shape) > 1


def is_opencl(node: Node) -> bool:
    return node.op in ("opencl", "also")


def accumulates(node: Node) -> bool:
    return node.op in REDUCTIONS or node.op == "matmul"


def is_total(node: Node) -> bool:
    """Whether the node reduces all of its operand to one number."""
    return node.op in REDUCTIONS and node.axis is None


def written_out(nodes: Sequence[Node], node: Node) -> Node:
    """A reduction of a few terms into many results needs no loop, and fuses as elementwise work does."""
    if node.op in REDUCTIONS and MANY <= node.size > nodes[node.inputs[0]].size / SHORT:
        return replace(node, op=WRITTEN_OUT + node.op)
    return node


def domain_of(nodes: Sequence[Node], node: Node) -> Shape:
    """The points that are visited to compute the node."""
    return nodes[node.inputs[0]].shape if accumulates(node) and not is_matrix_product(node) else node.shape


def result_at(node: Node, point: Position) -> Position:
    """The element of the node that a point of its domain goes into."""
    if not accumulates(node) or is_matrix_product(node):
        return point
    return tuple(index if length > 1 else Index() for index, length in zip(point, node.shape, strict=False))


def reads_of(nodes: Sequence[Node], node: Node, point: Position) -> list[Read]:
    """At a point of the node's domain. A product of matrices sums over the axis after its own."""
    shapes = tuple(nodes[operand].shape for operand in node.inputs)
    if node.op in MOVES:
        return _pieces(node, shapes, point)
    if node.op.startswith(WRITTEN_OUT):
        assert node.axis is not None
        before, after = point[: node.axis], point[node.axis + 1 :]
        terms = range(shapes[0][node.axis])
        return [Read(node.inputs[0], (*before, Index((), term), *after)) for term in terms]
    if is_opencl(node):
        return [*map(Read, node.inputs, map(home, shapes))]
    points = [point] * len(shapes)
    if is_matrix_product(node):
        inner = axis(len(point), shapes[0][-1])
        points = [(*point[:-1], inner), (*point[:-2], inner, point[-1])]
    return [*map(Read, node.inputs, map(broadcast, points, shapes))]


def _pieces(node: Node, shapes: tuple[Shape, ...], point: Position) -> list[Read]:
    """Those that can be chosen. After them come the indices that a gather loads."""
    pieces, reads = pieces_of(node, shapes), []
    for operand, at, guards, share in pieces:
        if (left := undecided(guards, point)) is not None:
            reads.append(Read(node.inputs[operand], moved(at, point), left, share))
            if not left:
                break
    whole = sum(read.share for read in reads)
    ids = [Read(term.source, moved(term.at, point)) for term in loaded_in(pieces[0].at)]
    return [*(read._replace(share=read.share / whole if whole else 1) for read in reads), *ids]
