"""Where a tensor is read, as a function of the point that a kernel is computing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from perfmodel.pipeline.graph import REDUCTIONS, Node, Shape

INNER_AXIS = 2
"""The axis that a product of two matrices sums over. Its kernel's own axes are 0 and 1."""


class Index(NamedTuple):
    """`clamp(i + offset, first, n - 1 - margin)`, for the kernel's index i along `axis`, of length n.

    Any chain of clamped shifts has this form. `first` and `n - 1 - margin` are its values at the two
    ends, so it never looks more than `margin` back or `first` ahead: those are the halos.
    """

    axis: int
    offset: int = 0
    first: int = 0
    margin: int = 0

    def shifted(self, by: int, length: int) -> Index:
        def clamp(value: int) -> int:
            return min(max(value, 0), length - 1)

        return Index(self.axis, self.offset + by, clamp(self.first + by), clamp(self.margin - by))

    @property
    def clamped(self) -> tuple[int, int]:
        """How many indices at the start and at the end are not simply `i + offset`."""
        return max(0, self.first - self.offset), max(0, self.margin + self.offset)


Position = tuple[Index | None, ...]
"""An Index for each axis of a tensor, or None where the axis has length 1."""


@cache
def home(shape: Shape) -> Position:
    """The position of a tensor that is read or written at the very point being computed."""
    return tuple(Index(axis) if length > 1 else None for axis, length in enumerate(shape))


def is_matrix_product(node: Node) -> bool:
    return node.op == "matmul" and len(node.shape) == 2


def is_opencl(node: Node) -> bool:
    return node.op in ("opencl", "also")


def accumulates(node: Node) -> bool:
    return node.op in REDUCTIONS or node.op == "matmul"


def is_total(node: Node) -> bool:
    """Whether the node reduces all of its operand to one number."""
    return node.op in REDUCTIONS and node.axis is None


def operand_positions(nodes: Sequence[Node], node: Node, at: Position) -> list[Position]:
    """Where each operand is read to compute `node` at `at`. What accumulates is only computed at home."""
    shapes = [nodes[operand].shape for operand in node.inputs]
    if node.op in REDUCTIONS or is_opencl(node):
        return [home(shape) for shape in shapes]
    if is_matrix_product(node):
        return [(at[0], Index(INNER_AXIS)), (Index(INNER_AXIS), at[1])]
    if node.op == "matmul":
        return [home(shapes[0]), home(shapes[0])[1:]]
    if node.op == "diag":
        return [(at[0], at[0])]
    if node.op == "shift":
        moves = zip(at, node.settings, node.shape, strict=True)
        return [tuple(index and index.shifted(by, length) for index, by, length in moves)]
    return [_broadcast(at, shape) for shape in shapes]


def _broadcast(at: Position, shape: Shape) -> Position:
    trailing = at[len(at) - len(shape) :]
    return tuple(index if length > 1 else None for index, length in zip(trailing, shape, strict=True))
