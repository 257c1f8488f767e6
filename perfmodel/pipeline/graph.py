"""A pipeline as data: the graph of what to compute, and the schedule that says how."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Literal, TypeVar

T = TypeVar("T")
Shape = tuple[int, ...]

ITEM_BYTES = {
    "float32": 4,
    "float64": 8,
    "float16": 2,
    "bfloat16": 2,
    "int8": 1,
    "uint8": 1,
    "int16": 2,
    "int32": 4,
    "mask": 1,
}
INTEGERS = frozenset({"int8", "uint8", "int16", "int32"})
REDUCTIONS = frozenset({"sum", "max", "min", "mean"})


@dataclass(frozen=True, slots=True)
class Node:
    """One operation. `inputs` are indices of earlier nodes.

    `op` is an elementwise op's name in the op table, a reduction, or one of:
    "input"; "const" (rank 0, with `value`); "shift" (with `offsets`); "matmul"; "diag".
    A reduction's `axis` is non-negative, or None for all axes. `stage` is the stage (or input) whose
    expression holds the node.
    """

    op: str
    inputs: tuple[int, ...]
    shape: Shape
    dtype: str
    stage: str
    value: float = 0
    axis: int | None = None
    offsets: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * ITEM_BYTES[self.dtype]


InputFill = Literal["random", "spd"] | tuple[float, float] | float


@dataclass(frozen=True, slots=True)
class Loop:
    """The stages run `count` times. After each time, a key of `carry` takes the value that it names."""

    count: int
    carry: Mapping[str, str] = field(default_factory=dict)
    watch: str | None = None


@dataclass(frozen=True, slots=True)
class Graph:
    """Nodes in dependency order: inputs, then those of the setup stages, then those of the others.

    `names` gives the node of each input and stage, and no two names share a node. Nodes are shared
    within a stage, never between stages, except through a name.
    """

    nodes: tuple[Node, ...]
    names: Mapping[str, int]
    outputs: tuple[str, ...]
    fills: Mapping[str, InputFill] = field(default_factory=dict)
    setup: frozenset[str] = frozenset()
    loop: Loop | None = None

    def node(self, name: str) -> Node:
        return self.nodes[self.names[name]]

    @property
    def iterations(self) -> int:
        return self.loop.count if self.loop else 1

    @property
    def carry(self) -> dict[int, int]:
        """For each node that the loop replaces, the node whose value it takes next."""
        return {self.names[k]: self.names[v] for k, v in self.loop.carry.items()} if self.loop else {}

    def runs_once(self, index: int) -> bool:
        return self.nodes[index].op == "input" or self.nodes[index].stage in self.setup

    def ancestors(self, names: Iterable[str]) -> set[int]:
        """The named nodes and all that they depend on, in this iteration or an earlier one."""
        carry, named = self.carry, (self.names[name] for name in names)
        return reachable(named, lambda index: (*self.nodes[index].inputs, carry.get(index, index)))


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """`starts`, and all that any number of steps to a neighbour lead to."""
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


@dataclass(frozen=True, slots=True)
class Schedule:
    """Changes the time, never the result beyond rounding. An empty `tile` is the whole tensor."""

    fusion: Literal["auto", "none"] | tuple[tuple[str, ...], ...] = "auto"
    tile: tuple[int, ...] = ()
    transfer: Literal["whole", "tile", "none"] = "whole"
    pages: int = 1
    host_memory: Literal["pageable", "pinned"] = "pageable"
    sync: Literal["end", "tile", "launch"] = "end"
    scalars: Literal["device", "host"] = "device"
    watch_every: int = 1
    contract: Literal["prepared", "session", "fresh", "workspace"] = "prepared"


@dataclass(frozen=True, slots=True)
class Pipeline:
    """A config with its params filled in. `origin` is the file that messages name."""

    name: str
    graph: Graph
    schedule: Schedule = Schedule()
    params: Mapping[str, float] = field(default_factory=dict)
    origin: str = ""
