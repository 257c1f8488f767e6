"""A GPU's pace, to within a factor of two, and how long work may take at that pace.

GPUs differ a thousandfold. Drivers reset one whose kernel runs for half a second, and a kernel of a few
microseconds is lost in its launch. So what a GPU is given is sized by its pace. No prediction uses it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import gcd, log
from typing import NamedTuple

from microbench.device import DeviceInfo, group_items
from microbench.plan import Buffer, Copy, Fill, Kernel, Launch, Plan, Repeat, Scalar, Wait
from microbench.probes.kernels import spin
from microbench.work import Access, OpCount, OpKind, OpType, Walk, Work

LONGEST_LAUNCH_S = 0.016
"""By `Pace.kernel_s`. That leaves a factor of six to the 100 ms that no launch should take."""
LONGEST_CALL_S = 0.05
"""Of a probe, by `Pace.call_s`, so that a slow device gets through several rounds in a minute."""

_WEIGHTS: dict[OpKind, int] = {
    "load": 4, "store": 4, "round": 4, "convert": 4, "product": 4, "mul": 2, "select": 2, "spin": 4,
    "const_div": 8, "sqrt": 16, "exp": 16, "div": 24, "log": 24, "tanh": 32, "trig": 32, "gather": 32,
    "image": 32, "pow": 100, "const_pow": 100, "mod": 100, "const_mod": 100, "atomic": 256,
}  # fmt: skip
"""In multiply-adds, at the dear end. Any other operation is one."""
_ITEM_OPS, _EVENT_OPS, _BARRIER_OPS = 48, 8, 32
_WARP, _BANKS, _LINE_BYTES, _LOCAL_BYTES = 64, 32, 64, 32 << 10


@dataclass(frozen=True, slots=True)
class Pace:
    """Seconds on the whole device: for an empty launch in a batch, an empty work-group, a byte of a stream,
    and a multiply-add in each precision. And in a lone work-group: for a spin, and for a turn of a copy."""

    launch_s: float
    group_s: float
    byte_s: float
    single_s: float
    double_s: float
    spin_s: float
    access_s: float

    @classmethod
    def assumed(cls, device: DeviceInfo) -> Pace:
        """That of a usual discrete card with so many compute units."""
        units = min(device.compute_units, 128)
        return cls(*map(coarse, (5e-6, 1e-9, 1e-10 / units, 1e-11 / units, 2e-11 / units, 8e-9, 4e-7)))

    @property
    def aim_s(self) -> float:
        """A length for kernels, beside which their launches are slight."""
        return min(LONGEST_LAUNCH_S / 2, max(5e-4, 64 * self.launch_s))

    def kernel_s(self, work: Work) -> float:
        """It errs on the long side: nothing overlaps, and no cache is quicker than memory."""
        items = work.groups * work.group_items
        issue_s = sum(count * self._op_s(kind, dtype) for kind, dtype, count in _all_ops(work))
        moved_s = _moved_bytes(work) * self.byte_s
        shared_s = issue_s * max(1, _WARP / work.group_items) + moved_s + work.groups * self.group_s

        # However wide the device is, a work-item takes its steps one after another.
        steps_s = issue_s / self.single_s / items * self.spin_s / 2
        reads = sum(op.count for op in work.ops if op.kind in ("load", "gather")) / items
        chased = sum(op.count for op in work.chain if op.kind == "load")
        waits_s = (reads + chased * self._rounds(work)) * self.access_s
        words = sum(access.row_bytes for access in work.accesses if access.writes) / 4
        contended = sum(op.count for op in work.ops if op.kind == "atomic") / max(1, words)
        return shared_s + steps_s + waits_s + contended * self.spin_s

    def longest_launch_s(self, plan: Plan) -> float:
        return max((self.kernel_s(launch.work) for launch, _ in launches(plan)), default=0)

    def call_s(self, plan: Plan) -> float:
        """Copies count as launches. Their bytes hold up no kernel, and are left out."""
        commands = sum(times for step, times in plan.steps() if isinstance(step, Launch | Copy | Wait))
        return commands * self.launch_s + sum(n * self.kernel_s(one.work) for one, n in launches(plan))

    def _op_s(self, kind: OpKind, dtype: OpType) -> float:
        weight = _WEIGHTS.get(kind, 1)
        if dtype != "float64" or kind in ("load", "store", "gather"):
            return weight * self.single_s
        # In double precision a function has no unit of its own, and needs more terms.
        return weight * (3 if weight > 8 else 1) * max(self.single_s, self.double_s)

    def _rounds(self, work: Work) -> float:
        """The device's width comes from its times, since drivers disagree on what a compute unit is."""
        units = max(1, self.spin_s / 1024 / self.single_s)
        local_bytes = sum(own.row_bytes for own in work.accesses if own.space == "local" and own.writes)
        return work.groups / units * max(work.group_items / 1024, _WARP / 1024, local_bytes / _LOCAL_BYTES)


def launches(plan: Plan) -> Iterator[tuple[Launch, int]]:
    return ((step, times) for step, times in plan.steps() if isinstance(step, Launch))


def _all_ops(work: Work) -> Iterator[OpCount]:
    items = work.groups * work.group_items
    yield from work.ops
    yield from (op._replace(count=op.count * items) for op in work.chain if op.kind == "spin")
    events = sum(count for _, count in work.detail)
    around = items * (_ITEM_OPS * bool(work.detail) + _BARRIER_OPS * work.barriers) + _EVENT_OPS * events
    yield OpCount("simple", "int32", around)
    for walk in _walks(work):
        if walk.argument is None and walk.across:  # the turns that its bank takes
            yield OpCount("store", "int32", walk.count * (gcd(walk.across // 4, _BANKS) - 1))


def _walks(work: Work) -> Iterator[Walk]:
    return (walk for own in (work.written.stretches if work.written else ()) for walk in own.walks)


def _moved_bytes(work: Work) -> float:
    """An access that is apart from its neighbour's brings a whole line."""
    walked = sum(
        walk.count * min(_LINE_BYTES, _LINE_BYTES if walk.across is None else abs(walk.across))
        for walk in _walks(work)
        if walk.argument is not None
    )
    distinct = sum(
        own.row_bytes * own.rows * own.passes * max(1 / own.density, min(own.stride, _LINE_BYTES / 4))
        for own in work.accesses
        if own.space == "global"
    )
    return max(walked, distinct)


def coarse(seconds: float) -> float:
    """The nearest power of four, so that two measurements of a device seldom differ."""
    return 4.0 ** round(log(seconds, 4))


class Ladder(NamedTuple):
    """`launch` takes a size from 1 to `most`, and does `each` of what is to be timed for each 1 of it."""

    launch: Callable[[int], Launch]
    each: int
    most: int


_COPY = Kernel(
    "probe_copy",
    """__kernel void probe_copy(__global const float *x, __global float *y, int n) {
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) y[i] = x[i];
}
""",
)
_TURNS, _PRODUCTS = 16, 64
_TYPES: dict[OpType, str] = {"float32": "float", "float64": "double"}


def _copy(groups: int, items: int, turns: int) -> Launch:
    n = groups * items * turns
    args = (Buffer("from", 4 * n, Fill()), Buffer("to", 4 * n), Scalar("int32", n))
    ops = (OpCount("load", "float32", n), OpCount("store", "float32", n))
    work = Work(groups, items, ops, accesses=(Access(0, False, 4 * n), Access(1, True, 4 * n)))
    return Launch(_COPY, args, (groups * items,), (items,), work=work)


def _products(groups: int, items: int, dtype: OpType) -> Launch:
    real = _TYPES[dtype]
    source = f"""__kernel void probe_{real}(__global float *y, int n) {{
    {real} v = 1 - get_local_id(0) / 1024.0f, a = v, b = v + 1, c = v + 2, d = v + 3;
    for (int k = 0; k < n; k++) {{
        {"a = a * v + v; b = b * v + v; c = c * v + v; d = d * v + v; " * (_PRODUCTS // 4)}
    }}
    if (a + b + c + d < 0) y[0] = a;
}}
"""
    needs = ("#pragma OPENCL EXTENSION cl_khr_fp64 : enable",) * (dtype == "float64")
    work = Work(groups, items, (OpCount("product", dtype, groups * items * _TURNS * _PRODUCTS),))
    args = (Buffer("small 0", 64), Scalar("int32", _TURNS))
    return Launch(Kernel(f"probe_{real}", source, needs), args, (groups * items,), (items,), work=work)


def ladders(device: DeviceInfo) -> dict[str, Ladder]:
    """For each figure of a Pace but the launch's. A first rung takes a few milliseconds on the slowest."""
    items = group_items(device)
    most_floats = min(128 << 20, device.max_buffer_bytes, device.memory_bytes // 8) // 4
    products = items * _TURNS * _PRODUCTS
    return {
        "group_s": Ladder(lambda size: spin(groups=size, items=items), 1, 1 << 18),
        "byte_s": Ladder(lambda size: _copy(size, items, 2), 16 * items, most_floats // (2 * items)),
        "single_s": Ladder(lambda size: _products(size, items, "float32"), products, 1 << 18),
        "spin_s": Ladder(lambda size: spin(16 * size, items=items), 16, 1 << 12),
        "access_s": Ladder(lambda size: _copy(1, items, size), 1, min(1 << 12, most_floats // items)),
    } | (
        {"double_s": Ladder(lambda size: _products(size, items, "float64"), products, 1 << 18)}
        if device.float64
        else {}
    )


def waking(device: DeviceInfo) -> Plan:
    """Work that fills a GPU and is brief on any, to bring its clocks up."""
    busy = spin(500, 4 * min(device.compute_units, 128), group_items(device))
    return Plan((Repeat(4, (busy,)), Wait()))
