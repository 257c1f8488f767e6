"""OpenCL C for values, loads, stores and ops at any vector width, and the cost classes of each.

In registers every integer is an int, already wrapped to its own type; a mask is an int, -1 or 0; and a
float16 or bfloat16 is a float, already rounded. Every name that is defined starts with `pm_` or `PM_`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from perfmodel.compiler.mathlib import Library, register_element, vector_type
from perfmodel.pipeline.constants import convert, fits, integer_limits
from perfmodel.pipeline.graph import INTEGERS, ITEM_BYTES
from perfmodel.pipeline.ops import BITS, FLOATS, HALVES, OPS, Code

Cost = tuple[tuple[str, float], ...]
TypedCode = tuple[str, Code]
"""Code, with the type that it works on."""

_STORAGE = {
    "float32": "float",
    "float64": "double",
    "float16": "ushort",
    "bfloat16": "ushort",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "int32": "int",
    "mask": "uchar",
}


class Dialect:
    """Writes the text for one kernel, and collects in `needs` what must come before it in the program.

    `inline_math` is for CPU devices, and replaces slow builtins. Without it the text is plain OpenCL C 1.2.
    """

    def __init__(self, inline_math: bool) -> None:
        self.inline_math = inline_math
        self._library = Library(inline_math)

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(self._library.snippets)

    def ctype(self, dtype: str, width: int = 1) -> str:
        return self._library.type_name(register_element(dtype), width)

    def storage(self, dtype: str) -> str:
        """The type of an element in memory, and of an argument that is passed by value."""
        return self._library.type_name(_STORAGE[dtype], 1)

    def literal(self, value: float, dtype: str, width: int = 1) -> str:
        return self.splat(_number(value, dtype), dtype, width)

    def splat(self, scalar: str, dtype: str, width: int) -> str:
        return f"({self.ctype(dtype, width)})({scalar})"

    def from_storage(self, dtype: str, stored: str, width: int = 1) -> str:
        """A value of the storage type as it is held in registers."""
        if dtype in HALVES:
            return self._library.expand("$unpack($to_U($a))", dtype, width, a=stored)
        if ITEM_BYTES[dtype] >= 4:
            return stored
        return self._library.expand(
            "(-$to_I($a))" if dtype == "mask" else "$to_I($a)", dtype, width, a=stored
        )

    def load(self, dtype: str, pointer: str, width: int, space: str = "__global") -> str:
        """An expression for `width` elements from `pointer` on, which needs only an element's alignment."""
        if width == 1:
            stored = f"(*({pointer}))"
        elif self.inline_math:
            stored = f"(*({space} const {self._unaligned(dtype, width)} *)({pointer}))"
        else:
            stored = f"vload{width}(0, {pointer})"
        return self.from_storage(dtype, stored, width)

    def store(self, dtype: str, pointer: str, value: str, width: int, space: str = "__global") -> str:
        """A statement, with its semicolon."""
        if dtype in HALVES:
            value = self._library.expand("$pack($a)", dtype, width, a=value)
        elif dtype == "mask":
            value = f"-({value})"
        if ITEM_BYTES[dtype] < 4:
            value = f"{self._library.conversion(_STORAGE[dtype], width)}{value})"
        if width == 1:
            return f"*({pointer}) = {value};"
        if self.inline_math:
            return f"*({space} {self._unaligned(dtype, width)} *)({pointer}) = {value};"
        return f"vstore{width}({value}, 0, {pointer});"

    def apply(
        self, op: str, args: Sequence[str], operand_dtypes: Sequence[str], result_dtype: str, width: int
    ) -> str:
        """An expression that stands alone. `args` are names or literals, all of this width."""
        operands = dict(zip("abc", args, strict=False))
        for dtype, code in _steps(op, operand_dtypes, result_dtype):
            operands["a"] = self._library.expand(code.opencl, dtype, width, **operands)
        return operands["a"]

    def multiply_add(self, a: str, b: str, c: str, dtype: str, width: int) -> str:
        """`a * b + c`, fused where the device can. Nothing else is contracted."""
        return self._library.expand("$multiply_add($a, $b, $c)", dtype, width, a=a, b=b, c=c)

    def _unaligned(self, dtype: str, width: int) -> str:
        vector = vector_type(self.storage(dtype), width)
        name = f"pm_unaligned_{vector}"
        self._library.require(f"typedef {vector} {name} __attribute__((aligned({ITEM_BYTES[dtype]})));")
        return name


def cost(op: str, operand_dtypes: Sequence[str], result_dtype: str) -> Cost:
    """One element of an op, as counts of classes such as "exp.float32"."""
    return _total(_steps(op, operand_dtypes, result_dtype))


def access_cost(kind: str, dtype: str) -> Cost:
    """A "load", "store" or "gather" of an element, with what it takes beyond moving it."""
    moving = (f"{kind}.{'int32' if dtype in BITS else dtype}", 1)
    if dtype == "mask":
        return moving, ("simple.int32", 1)
    return (moving, (f"convert.{dtype}", 1)) if dtype in HALVES else (moving,)


def _total(steps: Iterable[TypedCode]) -> Cost:
    counts: defaultdict[str, float] = defaultdict(float)
    for dtype, code in steps:
        for kind, count in code.cost.items():
            counts[f"{kind}.{'int32' if dtype in BITS else dtype}"] += count
    return tuple(counts.items())


def _steps(op: str, operand_dtypes: Sequence[str], result_dtype: str) -> Iterator[TypedCode]:
    """The code for an op. Each step after the first takes the one before as its operand."""
    dtype, row = operand_dtypes[-1], OPS[op]
    if op == "cast":
        yield from _cast_steps(dtype, result_dtype)
    else:
        yield dtype, row.on_integers if row.on_integers and dtype in BITS else row.code


def _cast_steps(source: str, target: str) -> Iterator[TypedCode]:
    if source == target:
        return
    if source == "mask":
        yield "int32", Code("($a & 1)", {"simple": 1})
    held = "float32" if source in HALVES else "int32" if source in BITS else source
    if target == "mask":
        yield held, Code("$mask($a != 0)", {"select": 0.5})
    elif target in INTEGERS:
        if held in FLOATS:
            low, high = integer_limits(target)
            bounds = f"{_number(low, target)}, {high}"
            yield held, Code(f"$saturate($a, {bounds})", {"convert": 1, "select": 2})
        elif source != "mask" and not all(fits(limit, target) for limit in integer_limits(source)):
            yield target, Code("$wrap($as_U($a))", {"simple": 1})
    elif target == "float64":
        yield target, Code("$to_D($a)", {"convert": 1})
    else:
        if target in HALVES and source == "float64":
            yield source, Code("$narrow($a)", {"convert": 4, "select": 1})
        elif (source, target) == ("int32", "bfloat16"):
            yield source, Code("$narrow($a)", {"simple": 6, "select": 1})
        elif held != "float32":
            yield "float64" if held == "float64" else "float32", Code("$to_F($a)", {"convert": 1})
        if target in HALVES:
            yield target, Code("$nearest($a)", {"convert": 1})


def _number(value: float, dtype: str) -> str:
    if dtype == "mask":
        return "-1" if value else "0"
    if dtype in INTEGERS:
        # C reads -2147483648 as a long, negated.
        return "INT_MIN" if value == -(2**31) else str(int(value))
    rounded = convert(value, dtype)
    if math.isnan(rounded):
        return "NAN"
    if math.isinf(rounded):
        return "INFINITY" if rounded > 0 else "-INFINITY"
    if dtype == "float64":
        return repr(rounded)
    shortened = (float(f"{rounded:.{digits}g}") for digits in range(1, 10))
    return f"{next(short for short in shortened if convert(short, 'float32') == rounded)!r}f"
