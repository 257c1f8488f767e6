"""Turns the tallies of a run into Work."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import zip_longest
from math import prod
from typing import Any, NamedTuple

import numpy as np

from microbench.work import CALLED, Access, Form, LoopKind, OpCount, OpKind, OpType, Stretch, Walk, Work, Written
from perfmodel.kernels.builtins import WRITES, builtin
from perfmodel.kernels.execute import Array, Run
from perfmodel.kernels.flow import Flow, Loop, uses
from perfmodel.kernels.ir import BARRIERS, NAME, Instruction, lanes_of, type_of
from perfmodel.kernels.sampling import Sample, scattered

LINE, PAGE = 64, 4096
MOST_FIXED = 32
"""Turns of a loop that a compiler may write out in full."""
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
_WAITS: dict[OpKind, int] = {"simple": 1, "select": 1, "add": 4, "mul": 4, "product": 4, "convert": 4, "load": 5}
"""Rough cycles, only to pick the longest chain. Any other operation is slower than these."""


class Counted(NamedTuple):
    """One execution of an instruction."""

    ops: tuple[OpCount, ...] = ()
    flops: float = 0


def counted(one: Instruction) -> Counted:
    name = ".".join(one.callee.split(".")[:2]) or one.op
    if _FREE.fullmatch(name) or (name == "br" and not one.operands):
        return Counted()
    types = [one.type, *map(type_of, one.parts[:1] if one.callee else ())]
    if one.op == "select" or _KINDS.get(name) == "convert":
        types.append(type_of(one.parts[1]) if one.op == "select" else one.text.rpartition(" to ")[2])
    lanes, elements = max(lanes_of(own)[0] for own in types), {lanes_of(own)[1] for own in types}
    dtype: OpType = "float64" if "double" in elements else "float32" if elements & {"float", "half"} else "int32"
    kinds, flops = [_KINDS.get(name, "simple")], _FLOPS.get(name, 0) * lanes * 1.0
    if one.callee and not name.startswith("llvm."):
        kinds = list((known := builtin(one)).ops)
        flops = 9 if name == "cross" else known.flops * lanes - (name == "dot")
    elif name.startswith("llvm.mem"):
        length = one.parts[2].split()[-1]
        kinds, lanes = ["store", "load"][: len(uses(one))], -(-int(length) // 4) if length.isdigit() else 1  # type: ignore[assignment]
    if kinds == ["div"] and dtype == "int32" and not NAME.search(one.parts[1]):
        kinds = ["const_div"]
    ops = []
    for kind in kinds:
        is_simple = kind == "simple" or (dtype == "int32" and kind not in _INTEGER_KINDS)
        once = kind == "image" or (kind == "sqrt" and "product" in kinds)
        ops.append(OpCount("simple", "int32", lanes) if is_simple else OpCount(kind, dtype, 1 if once else lanes))
    return Counted(tuple(ops), flops)


def _summed(ops: Iterable[OpCount], scale: float = 1) -> tuple[OpCount, ...]:
    totals: dict[tuple[OpKind, OpType], float] = defaultdict(float)
    for kind, dtype, count in ops:
        totals[kind, dtype] += count * scale
    return tuple(OpCount(*key, _rounded(count)) for key, count in sorted(totals.items()) if count)


def _rounded(value: float) -> float:
    return float(f"{value:.9g}")


class Tally:
    """`fresh` is what `Run.sample` gave for the `sample`. An `exact` run had every group, and the real data."""

    def __init__(self, run: Run, fresh: Array, sample: Sample, exact: bool) -> None:
        self.run, self.flow, self.fresh, self.sample, self.exact = run, run.kernel.flow, fresh, sample, exact
        self.runs: list[float] = run.blocks["runs"].tolist()
        self.block_of = {one: n for n, block in enumerate(self.flow.blocks) for one in block.instructions}
        self.counted = {one: counted(one) for one, number in self.block_of.items() if self.runs[number]}
        self.walks: dict[int, list[Walk]] = defaultdict(list)
        for site, row in zip(run.kernel.instrumented.sites, run.sites, strict=True):
            if row["count"]:
                self.walks[site.block].append(self._walk(site.instruction, row))

    def work(self) -> Work:
        run, blocks = self.run, self.flow.blocks
        groups, items = prod(run.grid), prod(run.local_size)
        stretches = tuple(self._stretches())
        chain = (op for one in stretches for op in (one.carried or one.chain))
        return Work(
            groups,
            items,
            _summed(op for one in stretches for op in one.ops),
            (),
            _summed(chain, 1 / (groups * items)),
            sum(times for times, block in zip(self.runs, blocks, strict=True) if block.waits) / (groups * items),
            tuple(self._accesses()),
            round(sum(own.flops * self.runs[self.block_of[one]] for one, own in self.counted.items())),
            written=Written("", stretches, float(run.state["idle"]) / (groups * items), run.local_size[0]),
        )

    def _walk(self, one: Instruction, row: Any) -> Walk:
        region, memory = self.run.regions[row["region"]], self.run.table[row["region"]]
        steps = row["steps"].tolist()
        across, along = strides = [
            int(row["usual"][way]) if 4 * row["repeats"][way] >= own - 2 or 4 * row["votes"][way] >= own else None
            for way, own in enumerate(steps)
        ]
        reach = int(memory["size"] if region.argument is None else memory["high"].max() - memory["low"].min())
        in_a_row = row["seen"] / (row["seen"] - steps[1])
        way = int(in_a_row > 1.5)
        leaps, window = row["count"] * row["leaps"][way] / max(1, steps[way]), 0.0
        if (stride := strides[way]) is None:
            window = 3 * row["far"][way] / steps[way]
        elif abs(stride) > max(LINE - 1, row["bytes"]):
            # Lines that lie a power of two apart crowd into a few of a cache's sets.
            room, (width, *others) = min(PAGE, max(LINE, stride & -stride)), self.run.local_size
            if way:
                window = in_a_row * room if across is not None and abs(across) < LINE else reach
            else:
                window = room * (width if prod(others) > 1 else reach / abs(stride))
        window = min(window, reach) if stride is None else window
        counts = _rounded(row["count"]), int(row["bytes"]), across, along, self.flow.is_linear(one)
        return Walk(one.place, region.argument, bool(row["mode"] & WRITES), *counts, _rounded(leaps * bool(window)), round(window))

    def _accesses(self) -> Iterator[Access]:
        run = self.run
        for number, (region, memory) in list(enumerate(zip(run.regions, run.table, strict=True)))[1:]:
            for way in (0, 1):
                if region.argument is None:
                    yield Access(None, bool(way), int(memory["size"]), space="local")
                elif self.fresh[:, number, way].any():
                    yield self._access(number, way)

    def _access(self, number: int, way: int) -> Access:
        memory, sites = self.run.table[number], self.run.sites
        low, high = int(memory["low"][way]), int(memory["high"][way])
        spans = high - low, (high - 1) // LINE - low // LINE + 1
        nbytes, lines = (self.sample.distinct(self.fresh[:, number, way, n], spans[n]) for n in (0, 1))
        own = sites[(sites["region"] == number) & (sites["mode"] & (1 << way) > 0)]
        count, steps = own["count"].sum(), np.maximum(1, own["steps"][:, 0])
        at_random = own[(2 * own["repeats"][:, 0] < steps) & (8 * own["far"][:, 0] / steps > spans[0])]
        if not self.exact and 2 * at_random["count"].sum() > count:
            nbytes, lines = scattered(at_random["count"] @ at_random["bytes"], spans[0]), scattered(count, spans[1])
        apart = np.where(2 * own["votes"][:, 0] > steps, np.abs(own["usual"][:, 0]), own["near"][:, 0] / steps)
        stride = max(1, round(own["count"] @ (apart / own["bytes"]) / max(1, count)))
        density = min(1, round(max(1, nbytes) / max(1, lines) / LINE, 3))
        return Access(self.run.regions[number].argument, bool(way), max(1, round(nbytes)), 1, stride, density=density)

    def _stretches(self) -> Iterator[Stretch]:
        flow = self.flow
        for region in flow.between_barriers():
            inner = (own for own in flow.loops if own.blocks <= region and self.runs[own.header])
            kinds = {own: self._kind(own) for own in inner if not any(flow.blocks[n].waits for n in own.blocks)}
            numbers: dict[Loop | None, list[int]] = defaultdict(list)
            for number in (number for number in sorted(region) if self.runs[number]):
                numbers[next((loop for loop in kinds if number in loop.blocks), None)].append(number)
            ops = [op for n in region for one in flow.blocks[n].instructions for op in self.counted.get(one, Counted()).ops]
            form: Form = "wide" if any(op.count > 1 for op in ops) else "straight"
            form = "calling" if any(op.kind in CALLED for op in ops) else form
            form = "looping" if set(kinds.values()) - {"fixed"} else form
            for loop, own in numbers.items():
                if stretch := self._stretch(form, kinds[loop] if loop else "none", loop, own):
                    yield stretch

    def _entries(self, loop: Loop) -> float:
        """A block that only leads into the loop runs as often as that is entered, and any other no less."""
        outside = (n for n, block in enumerate(self.flow.blocks) if loop.header in block.successors)
        return min(self.runs[loop.header], sum(self.runs[n] for n in outside if n not in loop.blocks))

    def _kind(self, loop: Loop) -> LoopKind:
        if self.flow.is_constant(loop) and self.runs[loop.header] <= MOST_FIXED * self._entries(loop):
            return "fixed"
        return "even" if self.flow.is_even(loop) else "uneven"

    def _stretch(self, form: Form, kind: LoopKind, loop: Loop | None, numbers: list[int]) -> Stretch | None:
        members = [one for number in numbers for one in self.flow.blocks[number].instructions]
        lengths = Counter(self.block_of[one] for one in members if self.counted[one].ops)
        if not lengths:
            return None
        instructions, slots = (
            sum(float(self.run.blocks[key][number]) * length for number, length in lengths.items())
            for key in ("runs", "slots")
        )
        turns = _rounded(max(self.runs[number] for number in numbers))
        ops = (op._replace(count=op.count * self.runs[self.block_of[o]]) for o in members for op in self.counted[o].ops)
        chain, carried = self._chains(members, loop)
        return Stretch(
            self.flow.place_of(loop) if loop else members[0].place,
            form,
            kind,
            turns,
            _rounded(self._entries(loop)) if loop else turns,
            _rounded(instructions),
            _summed(ops),
            chain,
            carried,
            _rounded(float(self.run.blocks["misses"][numbers].sum())),
            round(instructions / slots, 4),
            tuple(_merged(walk for number in numbers for walk in self.walks.get(number, ()))),
        )

    def _chains(self, members: Sequence[Instruction], loop: Loop | None) -> Iterator[tuple[OpCount, ...]]:
        """The longest within a turn, and the longest from a value to its own next one."""
        headers = {own.header for own in self.flow.loops}
        inside = {one.result: one for one in members if one.result}
        before = {one: [inside[name] for name in one.operands if name in inside] for one in members}
        ends = {one: before[one] for one in members if one.op == "phi" and self.block_of[one] in headers}
        before |= {one: [] for one in ends}
        # A sum that is kept in memory goes from a store to the next turn's load.
        stores = {one.parts[1]: one for one in members if one.op == "store" and not before[one][1:]}
        ends |= {one: [stores[one.parts[1]]] for one in members if one.op == "load" and one.parts[1] in stores}
        for one in members:
            if one.op == "phi":
                before[one] = [o for o in before[one] if self.flow.precedes(self.block_of[o], self.block_of[one])]
        order = list(TopologicalSorter(before).static_order())
        waits = {
            one: self.runs[self.block_of[one]] * sum(_WAITS.get(op.kind, 20) for op in self.counted[one].ops)
            for one in members
        }

        def longest(start: Instruction | None) -> tuple[float, list[Instruction]]:
            best: dict[Instruction, tuple[float, Instruction | None]] = {}
            for one in order:
                reached = max((other for other in before[one] if other in best), key=lambda o: best[o][0], default=None)
                if reached or start in (None, one):
                    best[one] = waits[one] + (best[reached][0] if reached else 0), reached
            last = max((one for one in (ends[start] if start else best) if one in best), key=lambda o: best[o][0], default=None)
            length, path = best[last][0] if last else 0, []
            while last:
                path.append(last)
                last = best[last][1]
            return length, path

        for starts in ([None], ends if loop else ()):
            path = max(map(longest, starts), key=lambda found: found[0], default=(0, []))[1]
            yield _summed(self._along(path))

    def _along(self, path: Sequence[Instruction]) -> Iterator[OpCount]:
        """`path` runs backwards. A multiply-add that is entered by a factor may be two operations in a row."""
        for one, earlier in zip_longest(path, path[1:]):
            for kind, dtype, _ in self.counted[one].ops:
                yield OpCount(kind, dtype, self.runs[self.block_of[one]])
                if kind == "product" and earlier and earlier.result in NAME.findall(" ".join(one.parts[:2])):
                    yield OpCount("mul", dtype, self.runs[self.block_of[one]])


def _merged(walks: Iterable[Walk]) -> Iterable[Walk]:
    like: dict[object, Walk] = {}
    for walk in walks:
        if known := like.get(key := (*walk[:3], *walk[4:8])):
            walk = known._replace(count=known.count + walk.count, leaps=known.leaps + walk.leaps)
        like[key] = walk
    return like.values()
