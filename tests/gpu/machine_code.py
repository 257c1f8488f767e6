"""The instructions that a GPU would run for each op, in the order that its compiler would give them."""

import re
from collections import Counter
from functools import cache

import numpy as np

MOVE, FLOAT, INTEGER, DOUBLE, SPECIAL, BRANCH, BARRIER, LOCAL, LOAD, STORE, ATOMIC = range(11)
"""What runs an instruction. unit.c has the same list."""

# Guesses at the length of a GPU's accurate routines: special-function instructions, then ordinary ones.
ROUTINES = {
    "fdiv|sqrt": (1, 7),
    "rsqrt|native_.*|half_.*": (1, 2),
    "exp.*": (1, 7),
    "log.*": (1, 18),
    "a?(sin|cos|tan)(pi|2)?|sincos|erfc?": (2, 22),
    "a?(sin|cos|tan)h|hypot|length|distance|normalize": (2, 14),
    "pow.?|cbrt": (3, 55),
    "fmod|frem|remainder": (2, 25),
    "[su](div|rem)": (3, 17),
    "[su]itofp|fpto[su]i|fpext|fptrunc|convert_.*|floor|ceil|rint|round": (1, 0),
}
FREE = (
    "phi|[sz]ext|trunc|bitcast|freeze|.*element|shufflevector|extractvalue|fneg|fabs|alloca|ptrto.*|inttoptr"
)


def pipe_of(access):
    if access.address[0][0] in ("p0", "p3"):
        return LOCAL
    return {"load": LOAD, "store": STORE}.get(access.name, ATOMIC)


def _instructions(op, fused):
    """As (pipe, how many, how many of them wait for one another)."""
    types = [op.type, *(type_ for type_, _ in op.args)]
    if op.width:
        return [(pipe_of(op), 1, 1)]
    if op.name in ("br", "switch", "ret", "barrier"):
        return [(BARRIER if op.name == "barrier" else BRANCH if op.args else MOVE, 1, 1)]
    # An access adds a constant to its address for nothing.
    if fused or re.fullmatch(FREE, op.name) or (op.address and op.inputs in ([], [op.args[0][1]])):
        return [(MOVE, 0, 0)]
    lanes, text = int(op.type.partition("*")[2] or 1), " ".join(types)
    pipe = DOUBLE if "double" in text else FLOAT if "float" in text else INTEGER
    # Integers of 64 bits take two registers.
    special, count = 0, (3 if op.name == "mul" else 2) if "i64" in op.type and "get_" not in op.name else 1
    for names, routine in ROUTINES.items():
        if re.fullmatch(names, op.name):
            special, count = routine[0], routine[1] * (2 if pipe == DOUBLE else 1)
            if pipe == INTEGER and op.args[-1][1][0] != "%":
                special, count = 0, 4
    steps = (SPECIAL, special), (pipe, count)
    return [(pipe, count * lanes, (count + 1) // 2) for pipe, count in steps if count]


def _scheduled(ops, restricted):
    """Loads go as early as they may, so that they are under way together."""
    after, floors, levels = {}, Counter(), []
    for op in ops:
        space = op.address[0][0] if op.width else None
        level = max((after.get(name, 0) for name in op.inputs if op.name != "phi"), default=0)
        if op.name == "barrier" or op is ops[-1]:
            level = max(levels, default=0)
            floors = Counter(dict.fromkeys(("p0", "p1", "p3", "p4"), level))
        elif space:
            level = max(level, floors[space])
            if op.name != "load" and not (restricted and space == "p1"):
                floors[space] = level
        after[op.result] = level + bool(space)
        levels.append(level)
    return [op for _, op in sorted(zip(levels, ops, strict=True), key=lambda pair: pair[0])]


@cache
def machine_code(program):
    """Rows of pipe, count, depth, the access's number in its block, a result's register and four inputs'.

    Also gives where each block's rows start and end.
    """
    every = [op for ops in program.blocks.values() for op in ops]
    registers = {op.result: number for number, op in enumerate(every, 1)}
    uses = Counter(name for op in every for name in op.inputs)
    rows, spans = [], {}
    for label, ops in program.blocks.items():
        # Clang has already fused the floats that the source allows it to.
        products = {op.result: op.name for op in ops if op.name == "mul" and uses[op.result] == 1}
        sums = (op for op in ops if op.name == "add")
        fused = {next((name for name in op.inputs if name in products), None) for op in sums}
        accesses = {op: number for number, op in enumerate(op for op in ops if op.width)}
        first = len(rows)
        for op in _scheduled(ops, program.restricted):
            inputs = [registers.get(name, 0) for name in dict.fromkeys(op.inputs)]
            for instruction in _instructions(op, op.result in fused):
                rows.append(
                    (*instruction, accesses.get(op, 0), registers[op.result], *[*inputs, 0, 0, 0, 0][:4])
                )
                inputs = [registers[op.result]]
        spans[label] = first, len(rows)
    return np.array(rows, np.int32), spans
