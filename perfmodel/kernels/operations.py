"""The operations that an instruction counts as, and the chains in which they wait for one another."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from microbench.work import OpCount, OpKind, OpType
from perfmodel.kernels.builtins import builtin
from perfmodel.kernels.flow import Flow, uses
from perfmodel.kernels.ir import BARRIERS, NAME, Instruction, lanes_of, type_of

_KINDS: dict[str, OpKind] = {
    "fadd": "add", "fsub": "add", "fmul": "mul", "mul": "mul", "fdiv": "div", "frem": "mod",
    "sdiv": "div", "udiv": "div", "srem": "div", "urem": "div", "fcmp": "select", "select": "select",
    "load": "load", "store": "store", "llvm.fmuladd": "product", "llvm.fma": "product",
    **dict.fromkeys(("sitofp", "uitofp", "fptosi", "fptoui", "fpext", "fptrunc"), "convert"),
}  # fmt: skip
_FREE = re.compile(
    r"phi|alloca|bitcast|trunc|zext|freeze|ptrtoint|inttoptr|getelementptr|ret|unreachable|printf|"
    rf"llvm\.(lifetime|assume|experimental).*|{'|'.join(BARRIERS)}"
)
"""No instruction of their own, on most devices. An address is worked out by the access that uses it."""
_FLOPS = {"fadd": 1, "fsub": 1, "fmul": 1, "llvm.fmuladd": 2, "llvm.fma": 2}
_INTEGER_KINDS = ("mul", "div", "const_div", "select", "load", "store", "atomic", "image")
_CYCLES = {"simple": 1, "select": 1, "add": 4, "mul": 4, "product": 4, "convert": 4, "load": 5}
"""Rough, and only to pick the longest chain."""
_OTHER_CYCLES = 20


class Operations(NamedTuple):
    """Of one execution of an instruction."""

    ops: tuple[OpCount, ...] = ()
    flops: float = 0


def operations(one: Instruction) -> Operations:
    name = ".".join(one.callee.split(".")[:2]) or one.op
    if _FREE.fullmatch(name) or (name == "br" and not one.operands):
        return Operations()
    lanes, dtype = _widest(one)
    kinds: Sequence[OpKind] = [_KINDS.get(name, "simple")]
    flops: float = _FLOPS.get(name, 0) * lanes
    if name.startswith("llvm.mem"):
        length = one.parts[2].split()[-1]
        kinds = ["store", "load"] if uses(one)[1:] else ["store"]
        lanes = -(-int(length) // 4) if length.isdigit() else 1
    elif one.callee and not name.startswith("llvm."):
        _, kinds, each = builtin(one)
        flops = 9 if name == "cross" else each * lanes - (name == "dot")
    elif kinds == ["div"] and dtype == "int32" and not NAME.search(one.parts[1]):
        kinds = ["const_div"]

    def counted(kind: OpKind) -> OpCount:
        if kind == "simple" or (dtype == "int32" and kind not in _INTEGER_KINDS):
            return OpCount("simple", "int32", lanes)
        once = kind == "image" or (kind == "sqrt" and "product" in kinds)
        return OpCount(kind, dtype, 1 if once else lanes)

    return Operations(tuple(map(counted, kinds)), flops)


def _widest(one: Instruction) -> tuple[int, OpType]:
    """The lanes and the type, of its result or of its operands."""
    types = [one.type, *map(type_of, one.parts[: 2 if one.op == "select" else bool(one.callee)])]
    if _KINDS.get(one.op) == "convert":
        types.append(one.text.rpartition(" to ")[2])
    lanes, elements = zip(*map(lanes_of, types), strict=True)
    if "double" in elements:
        return max(lanes), "float64"
    return max(lanes), "float32" if {"float", "half"}.intersection(elements) else "int32"


class Chain(NamedTuple):
    """`factors` are its multiply-adds that wait for a factor, and not for the addend."""

    ops: Sequence[OpCount] = ()
    factors: float = 0


class Chains:
    """Among the instructions of one stretch, which `runs` gives with how often each is executed."""

    def __init__(self, flow: Flow, runs: Mapping[Instruction, float]) -> None:
        self.runs, self.ops = runs, {one: operations(one).ops for one in runs}
        made = {one.result: one for one in runs if one.result}
        self.needs = {one: [made[name] for name in one.operands if name in made] for one in runs}
        self.renewed: dict[Instruction, list[Instruction]] = {}
        """Values that a loop carries, with what they take for the next turn."""
        for phi in (one for one in runs if one.op == "phi"):
            self.renewed[phi] = [own for own in self.needs[phi] if not flow.precedes(own, phi)]
            self.needs[phi] = [own for own in self.needs[phi] if flow.precedes(own, phi)]
        # A sum that is kept in memory goes from a store to the next turn's load.
        stores = {one.parts[1]: one for one in runs if one.op == "store" and one.parts[1][4:] not in made}
        loads = (one for one in runs if one.op == "load" and one.parts[1] in stores)
        self.renewed |= {load: [stores[load.parts[1]]] for load in loads}
        self.order = list(TopologicalSorter(self.needs).static_order())

    def within_a_turn(self) -> Chain:
        return self._along(self._longest(None, self.order)[1])

    def carried(self) -> Chain:
        """The longest from a value to its own next one."""
        found = (self._longest(start, ends) for start, ends in self.renewed.items() if ends)
        return self._along(max(found, key=lambda pair: pair[0], default=(0, []))[1])

    def _longest(self, start: Instruction | None, ends: list[Instruction]) -> tuple[float, list[Instruction]]:
        """Its cycles, and its instructions from the last to the first. It may start anywhere, or at one."""
        cycles: dict[Instruction, float] = {}
        came_from: dict[Instruction, Instruction | None] = {}

        def latest(some: list[Instruction]) -> Instruction | None:
            return max((one for one in some if one in cycles), key=cycles.__getitem__, default=None)

        for one in self.order:
            if (earlier := latest(self.needs[one])) or start in (None, one):
                own = self.runs[one] * sum(_CYCLES.get(op.kind, _OTHER_CYCLES) for op in self.ops[one])
                cycles[one], came_from[one] = own + (cycles[earlier] if earlier else 0), earlier
        path, last = [], latest(ends)
        while last:
            path.append(last)
            last = came_from[last]
        return cycles[path[0]] if path else 0, path

    def _along(self, path: Sequence[Instruction]) -> Chain:
        factors = (
            self.runs[one]
            for one, earlier in pairwise(path)
            if any(op.kind == "product" for op in self.ops[one])
            and earlier.result in NAME.findall(" ".join(one.parts[:2]))
        )
        return Chain(
            [op._replace(count=self.runs[one]) for one in path for op in self.ops[one]], sum(factors)
        )
