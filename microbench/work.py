"""What one launch does, in terms that hold for any kernel on any device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

OpKind = Literal[
    "add", "mul", "select", "simple", "clamp", "round", "convert", "product",
    "div", "sqrt", "exp", "log", "trig", "tanh", "pow", "mod", "const_div", "const_pow", "const_mod",
    "load", "store", "gather", "spin",
]  # fmt: skip
"""A "product" is a multiply-add in a matrix product, and a "spin" one that waits for the last. "simple" is
any cheap integer operation. With "const_", the last operand is a constant."""
OpType = Literal["int32", "float16", "bfloat16", "float32", "float64"]
"""As registers hold it, so narrower integers are int32."""
LoopEvent = Literal[
    "row_start", "vector_step", "scalar_step", "fold_lanes", "shared_row", "band_step", "running_result",
    "pack_left", "pack_right", "pack_edge", "product_panel", "divided_row", "row_again", "crowded_access",
]  # fmt: skip
"""A "divided_row" finds its two outer indices by a division. A "row_again" is a vector's read of a row that
earlier rows read too. A "crowded_access" comes back to a cache line that other streams have pushed out."""


class OpCount(NamedTuple):
    """`count` is in elements, so an operation on a vector counts once for each lane."""

    kind: OpKind
    dtype: OpType
    count: float  # type: ignore[assignment]


class Access(NamedTuple):
    """The distinct bytes that a launch reads or writes in one of its arguments, `passes` times over.

    Neighbouring work-items or lanes are `stride` elements apart. Local memory is one work-group's, and is no
    argument.
    """

    argument: int | None
    writes: bool
    row_bytes: int
    rows: int = 1
    stride: int = 1
    passes: int = 1
    space: Literal["global", "local"] = "global"


@dataclass(frozen=True, slots=True)
class Work:
    """`ops` are all that the launch executes, and `unvectorised` those of them that a CPU does singly.

    `chain` and `barriers` are one work-item's. The chain is the operations that wait for one another in a
    trip through its innermost loop, summed over the trips. `flops` are the floating-point additions,
    subtractions and multiplications that the result needs. `detail` counts the events in a generated
    kernel's loops.
    """

    groups: int = 1
    group_items: int = 1
    ops: tuple[OpCount, ...] = ()
    unvectorised: tuple[OpCount, ...] = ()
    chain: tuple[OpCount, ...] = ()
    barriers: float = 0
    accesses: tuple[Access, ...] = ()
    flops: float = 0
    detail: tuple[tuple[LoopEvent, float], ...] = ()

    @property
    def nbytes(self) -> int:
        """Distinct bytes of global memory read, plus distinct bytes written."""
        return sum(access.row_bytes * access.rows for access in self.accesses if access.space == "global")
