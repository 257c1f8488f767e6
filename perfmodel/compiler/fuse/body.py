"""A kernel's body: each value that it computes at one point, with movement resolved into positions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

from perfmodel.compiler.dialect import Cost, cost, specialised
from perfmodel.compiler.weights import weight
from perfmodel.pipeline.graph import ITEM_BYTES, REDUCTIONS, Shape, reachable
from perfmodel.pipeline.indices import Guard, Index, Position, axes_in, flattened, home, stride, undecided
from perfmodel.pipeline.ops import OPS

FOLDS = {"sum": "add", "mean": "add", "matmul": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
"""The elementwise op by which each reduction takes in a term."""
LINE_BYTES = 64
_ANY_LENGTH = 1 << 40

Form = Literal["map", "row", "column", "matmul", "opencl"]
"""How a kernel walks its domain: point by point, reducing the last axis, reducing another, or in blocks.
A stage in OpenCL C goes its own way, and its body only lists the tensors that it reads and writes, whole."""


@dataclass(frozen=True, slots=True)
class Value:
    """`op` is "load" (of `tensor`, at `at`), "const", "arange" (the one index in `at`), "pick", an
    elementwise op, a reduction or "matmul".

    A pick is its first arg where its `guards` hold, which is at the share `constant` of the points, and else
    its second. The loaded parts of a load's position are numbered as its args.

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
    guards: tuple[Guard, ...] = ()

    def args_at(self, point: tuple[Index | None, ...]) -> tuple[int, ...]:
        """Of a pick's two, only one may be left."""
        if self.op != "pick" or (left := undecided(self.guards, point)):
            return self.args
        return self.args[1:] if left is None else self.args[:1]


class Store(NamedTuple):
    tensor: int
    value: int
    at: Position


class Level(NamedTuple):
    """What one pass along the reduced axis stores, and the values that it accumulates."""

    stores: tuple[Store, ...]
    running: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Body:
    """`totals` store full reductions. `nodes` gives the graph nodes that each value stands for, with
    `~node` for the accumulator of a reduction that is written out.

    `inner` is the length that a matrix product sums over, or the count that a full mean divides by.
    `shapes` are those of the tensors, unless they are walked as one row.
    """

    form: Form
    domain: Shape
    axis: int | None
    inner: int
    values: tuple[Value, ...]
    stores: tuple[Store, ...]
    totals: tuple[Store, ...]
    nodes: dict[int, list[int]]
    shapes: Mapping[int, Shape]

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
        return len(self.domain) if self.axis is None else self.axis

    @cached_property
    def batch_axes(self) -> int:
        """The leading axes that choose a matrix product's right operand."""
        if self.form != "matmul":
            return 0
        right = self.values[self.values[self.accumulated[0]].args[1]]
        return max((axis + 1 for axis in right.axes if axis < len(self.domain) - 2), default=0)

    @cached_property
    def shares(self) -> list[float]:
        """For each value, the share of the points that need it."""
        sides: list[dict[object, float]] = [{} for _ in self.values]
        for store in self.stores + self.totals:
            sides[store.value][None] = 1
        for number, value in reversed([*enumerate(self.values)]):
            share = min(1, sum(sides[number].values()))
            for side, arg in enumerate(value.args):
                own = (
                    {(number, side): share * abs(side - value.constant)}
                    if value.op == "pick"
                    else sides[number]
                )
                sides[arg] = {None: 1} if None in own or None in sides[arg] else sides[arg] | own
        return [min(1, sum(own.values())) for own in sides]

    @cached_property
    def narrow(self) -> tuple[Store, ...]:
        """The stores that do not span the reduced axis."""
        return tuple(one for one in self.stores if self.axis not in axes_in(one.at))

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

    def crosses(self, access: Value | Store, along: int) -> bool:
        """Whether each step along the axis takes a load or a store to another cache line, while steps along
        another axis would stay in it."""
        shape, size = self.shapes[access.tensor], ITEM_BYTES[self.dtypes[access.tensor]]
        steps = {axis: size * stride(access.at, shape, axis) for axis in axes_in(access.at)}
        return steps.get(along, 0) >= LINE_BYTES > min(steps.values(), default=0)

    def is_random(self, load: Value, along: int | None) -> bool:
        """Whether neighbours along the axis gather from anywhere. They are taken to stay close if they share
        an index, or make theirs from their own places, as in a warp."""
        if not load.args or any(along not in self.values[arg].axes for arg in load.args):
            return False
        behind = (self.values[own] for own in reachable(load.args, lambda own: self.values[own].args))
        return not any(value.op == "arange" and along in value.axes for value in behind)

    @cached_property
    def transposes(self) -> bool:
        accesses: list[Value | Store] = [*(own for own in self.values if own.op == "load"), *self.stores]
        last = len(self.domain) - 1
        return self.form == "map" and bool(self.shapes) and any(self.crosses(own, last) for own in accesses)

    def op_of(self, value: Value) -> str:
        last = self.values[value.args[-1]]
        return specialised(value.op, value.dtype, last.constant if last.op == "const" else None)

    def cost(self, value: Value) -> Cost:
        if value.op not in OPS:
            return ()
        return cost(self.op_of(value), [self.values[arg].dtype for arg in value.args], value.dtype)

    @cached_property
    def weight(self) -> float:
        """The rough cost of one point of the domain, in simple operations."""
        moving = 2 * max(len(self.dtypes), len(self.stores)) + (
            self.inner / 2 if self.form == "matmul" else 0
        )
        gathers = 8 * sum(value.op == "load" and bool(value.args) for value in self.values)
        return moving + gathers + sum(weight(self.cost(value)) for value in self.values)

    @cached_property
    def flat(self) -> Body | None:
        """The same body over one long axis, if every tensor is read point for point or is one number."""
        placed: list[Value | Store] = [*(value for value in self.values if value.op == "load"), *self.stores]
        shapes = (self.shapes[one.tensor] for one in placed)
        places = ((flattened(one.at, shape), prod(shape)) for one, shape in zip(placed, shapes, strict=True))
        plain = (flattened(home(self.domain), self.domain), prod(self.domain)), (Index(), 1)
        if (
            self.form != "map"
            or len(self.domain) < 2
            or any(value.op in ("pick", "arange") for value in self.values)
            or any(place not in plain for place in places)
        ):
            return None
        domain = (prod(self.domain),)

        def flatten(at: Position) -> Position:
            return home(domain) if axes_in(at) else ()

        values = tuple(
            replace(value, at=flatten(value.at), axes=frozenset({0} if value.axes else ()))
            for value in self.values
        )
        stores = tuple(store._replace(at=flatten(store.at)) for store in self.stores)
        return replace(self, domain=domain, values=values, stores=stores, shapes={})

    @cached_property
    def finish(self) -> Body:
        """The kernel that folds each total's partial results, which the tensor `~total` holds."""
        values: list[Value] = []
        totals = []
        nodes = {}
        for total in self.totals:
            value = self.values[total.value]
            values.append(
                Value("load", value.dtype, (), frozenset({0}), 0, ~total.tensor, home((_ANY_LENGTH,)))
            )
            values.append(replace(value, args=(len(values) - 1,)))
            totals.append(Store(total.tensor, len(values) - 1, ()))
            nodes[len(values) - 1] = self.nodes[total.value]
        # The number of parts depends on the device and the tile; like every length, it is an argument.
        return Body("map", (_ANY_LENGTH,), None, self.inner, tuple(values), (), tuple(totals), nodes, {})
