"""A kernel's body: each value that it computes at one point, with shifts resolved into positions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

from perfmodel.compiler.dialect import Cost, cost
from perfmodel.compiler.fuse.fusion import Group
from perfmodel.compiler.fuse.positions import (
    INNER_AXIS,
    Index,
    Position,
    accumulates,
    home,
    is_matrix_product,
    operand_positions,
)
from perfmodel.compiler.weights import weight
from perfmodel.pipeline.graph import REDUCTIONS, Node, Shape
from perfmodel.pipeline.ops import HALVES, OPS

Form = Literal["map", "row", "column", "matmul", "opencl"]
"""How a kernel walks its domain: point by point, reducing the last axis, reducing another, or in blocks.
A stage in OpenCL C goes its own way, and its body only lists the tensors that it reads and writes, whole."""


@dataclass(frozen=True, slots=True)
class Value:
    """`op` is "load" (of `tensor`, at `at`), "const", an elementwise op, a reduction or "matmul".

    It varies along `axes`, and needs `level` passes along the reduced axis before it is known.
    """

    op: str
    dtype: str
    args: tuple[int, ...] = ()
    axes: frozenset[int] = frozenset()
    level: int = 0
    tensor: int = 0
    at: Position = ()
    constant: float = 0


@dataclass(frozen=True, slots=True)
class Store:
    tensor: int
    value: int
    at: Position


class Level(NamedTuple):
    """What one pass along the reduced axis stores, and the values that it accumulates."""

    stores: tuple[Store, ...]
    running: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Body:
    """`totals` store full reductions. `nodes` gives the graph nodes that each value stands for.

    `inner` is the length that a matrix product sums over, or the count that a full mean divides by.
    """

    form: Form
    domain: Shape
    axis: int | None
    inner: int
    values: tuple[Value, ...]
    stores: tuple[Store, ...]
    totals: tuple[Store, ...]
    nodes: dict[int, list[int]]

    @cached_property
    def reads(self) -> dict[int, list[Position]]:
        found: dict[int, list[Position]] = {}
        for value in self.values:
            if value.op == "load":
                found.setdefault(value.tensor, []).append(value.at)
        return found

    @cached_property
    def dtypes(self) -> dict[int, str]:
        """The type of each tensor that is read or written."""
        loaded = {value.tensor: value.dtype for value in self.values if value.op == "load"}
        return loaded | {store.tensor: self.values[store.value].dtype for store in self.stores + self.totals}

    @cached_property
    def accumulated(self) -> tuple[int, ...]:
        return tuple(n for n, value in enumerate(self.values) if value.op in (*REDUCTIONS, "matmul"))

    @property
    def reduced_axis(self) -> int:
        return INNER_AXIS if self.axis is None else self.axis

    @cached_property
    def narrow(self) -> tuple[Store, ...]:
        """The stores that do not span the reduced axis."""
        return tuple(one for one in self.stores if not any(at and at.axis == self.axis for at in one.at))

    @cached_property
    def depth(self) -> int:
        """The longest run of reductions that each need the one before."""
        return max(value.level for value in self.values)

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        values, wide = self.values, [store for store in self.stores if store not in self.narrow]
        levels = (
            Level(
                tuple(store for store in wide if values[store.value].level == level),
                tuple(number for number in self.accumulated if values[number].level == level + 1),
            )
            for level in range(self.depth + 1)
        )
        return tuple(level for number, level in enumerate(levels) if any(level) or not number)

    def cost(self, value: Value) -> Cost:
        return cost(value.op, [self.values[arg].dtype for arg in value.args], value.dtype)

    @cached_property
    def weight(self) -> float:
        """The rough cost of one point of the domain, in simple operations."""
        moving = 2 * len(self.dtypes) + (self.inner / 2 if self.form == "matmul" else 0)
        return moving + sum(weight(self.cost(value)) for value in self.values if value.op in OPS)

    @cached_property
    def flat(self) -> Body | None:
        """The same body over one long axis, if every tensor is read point for point or is one number."""
        own = home(self.domain)
        positions = [at for found in self.reads.values() for at in found]
        if self.form != "map" or len(self.domain) < 2 or any(any(at) and at != own for at in positions):
            return None

        def flatten(at: Position) -> Position:
            return (Index(0),) if any(at) else ()

        values = tuple(
            replace(value, at=flatten(value.at), axes=frozenset({0} if value.axes else ()))
            for value in self.values
        )
        stores = tuple(replace(store, at=flatten(store.at)) for store in self.stores)
        return replace(self, domain=(prod(self.domain),), values=values, stores=stores)

    @cached_property
    def finish(self) -> Body:
        """The kernel that folds each total's partial results, which the tensor `~total` holds."""
        values: list[Value] = []
        totals = []
        nodes = {}
        for total in self.totals:
            value = self.values[total.value]
            values.append(Value("load", value.dtype, (), frozenset({0}), 0, ~total.tensor, (Index(0),)))
            values.append(replace(value, args=(len(values) - 1,)))
            totals.append(Store(total.tensor, len(values) - 1, ()))
            nodes[len(values) - 1] = self.nodes[total.value]
        # The number of parts depends on the device and the tile; like every length, it is an argument.
        return Body("map", (0,), None, self.inner, tuple(values), (), tuple(totals), nodes)


def start_body(node: Node, tensor: int, start: int | None, constant: float = 0) -> Body:
    """Fills `tensor`, which is like `node`, with the tensor `start` or else with the constant."""
    at = home(node.shape)
    values = [
        Value("const", "float32" if node.dtype in HALVES else node.dtype, tensor=tensor, constant=constant)
    ]
    if start is not None:
        values = [Value("load", node.dtype, (), frozenset(own.axis for own in at if own), 0, start, at)]
    elif node.dtype in HALVES:
        values.append(Value("cast", node.dtype, (0,)))
    store = Store(tensor, len(values) - 1, at)
    return Body("map", node.shape or (1,), None, node.size, tuple(values), (store,), (), {})


def _opencl_body(nodes: Sequence[Node], group: Group) -> Body:
    whole = {tensor: (None,) * len(nodes[tensor].shape) for tensor in (*group.stores, *group.loads)}
    values = (
        Value("load" if tensor in group.loads else "opencl", nodes[tensor].dtype, tensor=tensor, at=at)
        for tensor, at in whole.items()
    )
    stores = (Store(tensor, number, whole[tensor]) for number, tensor in enumerate(group.stores))
    return Body("opencl", (1,), None, 1, tuple(values), tuple(stores), (), {})


def build_body(nodes: Sequence[Node], group: Group) -> Body:
    if group.kind == "opencl":
        return _opencl_body(nodes, group)
    wanted: dict[int, dict[Position, None]] = defaultdict(dict)
    for stored in group.stores:
        wanted[stored][home(nodes[stored].shape)] = None
    for member in reversed(group.members):
        node = nodes[member]
        for at in wanted[member]:
            for operand, there in zip(node.inputs, operand_positions(nodes, node, at), strict=True):
                wanted[operand][there] = None

    domain = group.domain or (1,)
    numbers: dict[Value, int] = {}
    values: list[Value] = []
    known: dict[tuple[int, Position], int] = {}
    stands_for: dict[int, list[int]] = defaultdict(list)

    def number(value: Value) -> int:
        if value not in numbers:
            numbers[value] = len(values)
            values.append(value)
        return numbers[value]

    def computed(op: str, dtype: str, args: tuple[int, ...]) -> int:
        axes = frozenset().union(*(values[arg].axes for arg in args))
        return number(Value(op, dtype, args, axes, max(values[arg].level for arg in args)))

    def value_of(index: int, at: Position) -> int:
        node = nodes[index]
        if index in group.loads:
            axes = frozenset(item.axis for item in at if item)
            return number(Value("load", node.dtype, (), axes, 0, index, at))
        if node.op == "const":
            # The node's index keeps 0.0 and -0.0 apart, which compare equal.
            return number(Value("const", node.dtype, tensor=index, constant=node.value))
        args = tuple(
            known[pair] for pair in zip(node.inputs, operand_positions(nodes, node, at), strict=True)
        )
        if node.op in ("shift", "diag", "copy"):
            return args[0]
        if not accumulates(node):
            return computed(node.op, node.dtype, args)
        op = node.op
        if op == "matmul" and not is_matrix_product(node):
            op, args = "sum", (computed("mul", node.dtype, args),)
        axes = frozenset() if group.kind == "total" else frozenset(range(len(domain))) - {group.axis}
        return number(Value(op, node.dtype, args, axes, 1 + max(values[arg].level for arg in args), index))

    for index in (*group.loads, *group.members):
        for at in wanted[index]:
            known[index, at] = value_of(index, at)
            stands_for[known[index, at]].append(index)

    stores: list[Store] = []
    totals: list[Store] = []
    for stored in group.stores:
        at = home(nodes[stored].shape)
        into = totals if group.kind == "total" and accumulates(nodes[stored]) else stores
        into.append(Store(stored, known[stored, at], at))

    form: Form = "map"
    inner = prod(domain)
    if group.kind == "reduce":
        form = "row" if group.axis == len(domain) - 1 else "column"
    elif group.kind == "matmul":
        product = next(nodes[member] for member in group.members if is_matrix_product(nodes[member]))
        form, inner = "matmul", nodes[product.inputs[0]].shape[1]
    return Body(form, domain, group.axis, inner, tuple(values), tuple(stores), tuple(totals), stands_for)
