"""What one launch does, in terms that hold for any kernel on any device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

WARP = 32
"""Work-items that a GPU runs in step."""
OpKind = Literal[
    "add", "mul", "select", "simple", "clamp", "round", "convert", "product",
    "div", "sqrt", "exp", "log", "trig", "tanh", "pow", "mod", "const_div", "const_pow", "const_mod",
    "load", "store", "gather", "spin", "atomic", "image",
]  # fmt: skip
"""A "product" is a multiply-add in a matrix product, and a "spin" one that waits for the last. "simple" is
any cheap integer operation. With "const_", the last operand is a constant."""
CALLED: tuple[OpKind, ...] = ("exp", "log", "trig", "tanh", "pow", "mod", "atomic", "image")
"""No processor has one plain instruction for these."""
OpType = Literal["int32", "float16", "bfloat16", "float32", "float64"]
"""As registers hold it, so narrower integers are int32."""
LoopEvent = Literal[
    "row_start", "vector_step", "scalar_step", "fold_lanes", "shared_row", "band_step", "running_result",
    "pack_left", "pack_right", "pack_edge", "product_panel", "divided_row", "row_again", "crowded_access",
    "strip_row", "random_read",
]  # fmt: skip
"""A "divided_row" finds its two outer indices by a division. A "row_again" is a vector's read of a row that
earlier rows read too. A "crowded_access" comes back to a cache line that other streams have pushed out.
A "strip_row" is a short run of a row in a transposition. A "random_read" is in the access of the longest
stride."""


class OpCount(NamedTuple):
    """`count` is in elements, so an operation on a vector counts once for each lane."""

    kind: OpKind
    dtype: OpType
    count: float  # type: ignore[assignment]


class Access(NamedTuple):
    """The distinct bytes that a launch reads or writes in one of its arguments, `passes` times over.

    Neighbouring work-items or lanes are `stride` elements apart. Local memory is one work-group's, and is no
    argument. `density` is the share that it uses of the 64-byte lines that it touches.
    """

    argument: int | None
    writes: bool
    row_bytes: int
    rows: int = 1
    stride: int = 1
    passes: int = 1
    space: Literal["global", "local"] = "global"
    density: float = 1


class Walk(NamedTuple):
    """The `count` accesses of `width` bytes that like instructions make, in an argument or local memory.

    Neighbouring work-items' addresses lie `across` bytes apart, and those of one work-item `along`; None
    follows no rule. A compiler can see that a `linear` address is a sum of multiples of the work-item's
    indices. When work-items run one after another, `leaps` of the accesses leave the last one's line, and a
    cache needs `window` bytes to still have the line that they want.
    """

    place: str
    argument: int | None
    writes: bool
    count: float  # type: ignore[assignment]
    width: int
    across: int | None
    along: int | None
    linear: bool
    leaps: float
    window: int


Form = Literal["straight", "wide", "calling", "looping"]
"""The last that holds of the code between two barriers: it has vector types; it calls a function such as
`exp`, an atomic or an image; it has a loop that is not fixed."""
LoopKind = Literal["none", "fixed", "even", "uneven"]
"""A "fixed" loop has a small, constant number of turns. A group's work-items all run an "even" one alike."""


class Stretch(NamedTuple):
    """An innermost loop of a hand-written kernel, or the code around loops, between two barriers.

    Counts are the launch's, but for the `accesses` in its code. Work-items enter it `entries` times, and make
    `turns` in all. One of its `instructions` may do several `ops`. `chain` is the longest run of operations
    that wait for one another within a turn, and `carried` from turn to turn. Of the multiply-adds in
    `carried`, or else in `chain`, `factors` wait for a factor. `surprises` are the branches that their last
    eight outcomes do not foretell. `active` is the share of 32 neighbours that run together.
    """

    place: str
    form: Form
    loop: LoopKind
    turns: float
    entries: float
    instructions: float
    accesses: int
    ops: tuple[OpCount, ...]
    chain: tuple[OpCount, ...]
    carried: tuple[OpCount, ...]
    factors: float
    surprises: float
    active: float
    walks: tuple[Walk, ...]


class Written(NamedTuple):
    """What is known of a hand-written kernel alone. `key` stands for its code at any size.

    `idle` is the share of work-items that touch no global memory, and `width` a group's first length. A
    kernel that is only declared has no stretches. `doubts` are the counter's warnings, and `options` the
    build options that are no folders.
    """

    key: str = ""
    stretches: tuple[Stretch, ...] = ()
    idle: float = 0
    width: int = 1
    doubts: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Work:
    """`ops` are all that the launch executes, and `unvectorised` those of them that a CPU does singly.

    `chain` and `barriers` are one work-item's. The chain is the operations that wait for one another in a
    trip through its innermost loop, summed over the trips. `flops` are the floating-point additions,
    subtractions and multiplications that the result needs. `detail` counts the events in a generated
    kernel's loops, and any other kernel is `written`.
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
    written: Written | None = None

    @property
    def nbytes(self) -> int:
        """Distinct bytes of global memory read, plus distinct bytes written."""
        return sum(access.row_bytes * access.rows for access in self.accesses if access.space == "global")
