"""Writes a body's values as OpenCL C statements, and counts each operation as it is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from perfmodel.compiler.dialect import Dialect, access_cost, cost
from perfmodel.compiler.fuse.body import Body, Store, Value
from perfmodel.compiler.fuse.legs import Leg
from perfmodel.compiler.fuse.positions import Index, Position
from perfmodel.pipeline.graph import INTEGERS, reachable
from perfmodel.target import Target

_FOLDED = ("div.int32", "mod.", "pow.")
"""Classes that cost less when their last operand is a constant."""


@dataclass(frozen=True, slots=True)
class Frame:
    """All that a kernel's source depends on, beside its body.

    `windows` pairs each tensor in memory with the number of its layout, in the order of the arguments.
    `numbers` names the integers that follow. With `partial`, totals are left in one part for each group.
    A GPU's reduction or product does one `leg`, a product maybe in `blocks`. With `sharing`, several of a
    group's work-items have terms of the same result.
    """

    name: str
    target: Target
    windows: tuple[tuple[int, int], ...]
    by_value: tuple[int, ...]
    numbers: tuple[str, ...]
    partial: bool
    trace: bool
    leg: Leg | None = None
    blocks: bool = False
    sharing: bool = False


@dataclass(slots=True)
class Tally:
    """Operations in one trip through some statements, for one element, and those on its longest chain."""

    ops: Counter[str] = field(default_factory=Counter)
    chain: Counter[str] = field(default_factory=Counter)

    def add(self, costs: Iterable[tuple[str, float]], times: float = 1) -> None:
        self.ops.update({kind: count * times for kind, count in costs})


@dataclass(slots=True)
class Scope:
    """The values known at one point of the domain. `indices` names that point's index on each axis.

    Inside the `interior` of the last axis no index is clamped along it.
    """

    width: int
    indices: Mapping[int, str]
    tally: Tally
    outer: Scope | None = None
    interior: bool = False
    names: dict[int, str] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)


Bound = Callable[[Scope], str]
"""Gives an accumulated value, which no single expression computes."""


class Writer:
    def __init__(self, body: Body, frame: Frame) -> None:
        self.body = body
        self.frame = frame
        self.dialect = Dialect(inline_math=frame.target.flavour == "cpu")
        self.lines: list[str] = []
        self.bound: dict[int, Bound] = {}
        self.folds: list[int] = []
        """The values that are folded across work-items."""
        self.last_axis = len(body.domain) - 1
        self._depth = 0
        self._count = 0
        self._layouts = dict(frame.windows)
        self.arguments = {
            tensor: f"b{number}" for number, tensor in enumerate([*self._layouts, *frame.by_value])
        }

    def line(self, *texts: str) -> None:
        self.lines += ["    " * self._depth + text for text in texts]

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def declare(self, dtype: str, width: int, expression: str) -> str:
        self._count += 1
        self.line(f"const {self.dialect.ctype(dtype, width)} v{self._count} = {expression};")
        return f"v{self._count}"

    def needed(self, targets: Iterable[int]) -> list[int]:
        """The values behind `targets`, in order, as far back as loads and accumulated values."""
        values = self.body.values
        return sorted(reachable(targets, lambda number: () if number in self.bound else values[number].args))

    def compute(self, numbers: Sequence[int], *scopes: Scope) -> None:
        """Write the values in each scope in turn, so that independent chains lie side by side."""
        for number in numbers:
            for scope in scopes:
                if number in scope.names or (scope.outer and number in scope.outer.names):
                    continue
                value = self.body.values[number]
                if value.op == "const":
                    scope.names[number] = self.dialect.literal(value.constant, value.dtype, scope.width)
                else:
                    expression, costs = self._expression(number, scope)
                    if expression not in scope.written:
                        scope.written[expression] = self.declare(value.dtype, scope.width, expression)
                        scope.tally.add(costs)
                    scope.names[number] = scope.written[expression]
                for node in self.body.nodes.get(number, ()):
                    self.observe(2 * node, value.dtype, scope.names[number], scope.width)

    def name(self, number: int, scope: Scope) -> str:
        if number in scope.names or scope.outer is None:
            return scope.names[number]
        scalar = scope.outer.names[number]
        return self.dialect.splat(scalar, self.body.values[number].dtype, scope.width)

    def apply(self, op: str, dtype: str, width: int, *args: str) -> str:
        return self.dialect.apply(op, args, [dtype] * len(args), dtype, width)

    def store(self, store: Store, scope: Scope) -> None:
        dtype = self.body.values[store.value].dtype
        pointer = self.pointer(store.tensor, store.at, scope)
        self.line(self.dialect.store(dtype, pointer, self.name(store.value, scope), scope.width))
        scope.tally.add(access_cost("store", dtype))

    def observe(self, slot: int, dtype: str, name: str, width: int) -> None:
        """If tracing, widen an integer's recorded range: slot 2n is node n, 2n + 1 its accumulator."""
        if self.frame.trace and dtype in INTEGERS:
            ctype, function = self.dialect.ctype, self.dialect.observer(dtype)
            lanes = (
                f"union {{ {ctype(dtype, width)} all; {ctype(dtype)} each[{width}]; }} seen = {{ {name} }};"
            )
            # What follows an empty row is computed from the identity.
            working = "if (stop > start) " * (self.body.form == "row")
            self.line(f"{working}{{ {lanes} {function}(trace + {2 * slot}, seen.each, {width}); }}")

    def pointer(self, tensor: int, at: Position, scope: Scope, lane: int = 0) -> str:
        layout = f"w{self._layouts[tensor]}"
        terms = [f"{layout}_origin"] if f"{layout}_base" in self.frame.numbers else []
        for axis, index in enumerate(at):
            if index:
                pitch = f" * {layout}_pitch{axis}" if axis < len(at) - 1 else ""
                terms.append(self._index(index, scope, lane) + pitch)
        return self.arguments[tensor] + (f" + ({' + '.join(terms)})" if terms else "")

    def _index(self, index: Index, scope: Scope, lane: int) -> str:
        along = index.axis == self.last_axis
        offset = index.offset + lane * along
        text = scope.indices[index.axis]
        if offset:
            text = f"({text} {'+' if offset > 0 else '-'} {abs(offset)})"
        if along and scope.interior:
            return text
        at_start, at_end = index.clamped
        if at_start:
            text = f"PM_MAX({text}, {index.first})"
        return f"PM_MIN({text}, n{index.axis} - {index.margin + 1})" if at_end else text

    def _expression(self, number: int, scope: Scope) -> tuple[str, Sequence[tuple[str, float]]]:
        value = self.body.values[number]
        if number in self.bound:
            return self.bound[number](scope), ()
        if value.op == "load":
            return self._load(value, scope)
        dtypes = [self.body.values[arg].dtype for arg in value.args]
        args = [self.name(arg, scope) for arg in value.args]
        text = self.dialect.apply(value.op, args, dtypes, value.dtype, scope.width)
        costs = cost(value.op, dtypes, value.dtype)
        if self.body.values[value.args[-1]].op == "const":
            costs = tuple((f"const_{kind}" if kind.startswith(_FOLDED) else kind, n) for kind, n in costs)
        return text, costs

    def _load(self, value: Value, scope: Scope) -> tuple[str, Sequence[tuple[str, float]]]:
        dialect, width = self.dialect, scope.width
        if value.tensor in self.frame.by_value:
            return dialect.from_storage(value.dtype, self.arguments[value.tensor]), ()
        if width > 1 and any(index and index.axis == self.last_axis for index in value.at[:-1]):
            pointers = (self.pointer(value.tensor, value.at, scope, lane) for lane in range(width))
            lanes = ", ".join(dialect.load(value.dtype, pointer, 1) for pointer in pointers)
            return f"({dialect.ctype(value.dtype, width)})({lanes})", access_cost("gather", value.dtype)
        text = dialect.load(value.dtype, self.pointer(value.tensor, value.at, scope), width)
        along = [index for index in value.at if index and index.axis == self.last_axis and not scope.interior]
        clamps = sum(map(bool, along[0].clamped)) if along else 0
        return text, [("clamp.int32", clamps), *access_cost("load", value.dtype)]
