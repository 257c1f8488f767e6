"""The time of a launch on the simulated GPU, from nothing but what a driver is given."""

import ctypes
import os
import pickle
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cache, partial, wraps
from hashlib import sha256
from importlib.metadata import version
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from microbench.plan import Buffer, Setting
from tests.gpu import compiler
from tests.gpu.lanes import REGION_BITS, WARP, Lanes
from tests.gpu.machine_code import ATOMIC, LOAD, LOCAL, STORE, machine_code

SECTOR = 32
SAMPLES = 8
HERE = Path(__file__).parent


@dataclass(frozen=True)
class Chip:
    """Rates are in bytes a second, and the other times in cycles. A unit has four schedulers."""

    units: int = 80
    clock_hz: float = 1.5e9
    warp_slots: int = 64
    group_slots: int = 32
    local_bytes: int = 96 << 10
    cache_bytes: int = 6 << 20
    dispatch: float = 1.5
    group_start: float = 150
    # By pipe: moves, floats, integers, doubles, special functions, branches, barriers, local memory, loads,
    # stores and atomics. A warp holds a scheduler's pipe, or the unit's L1 for each pass, for `busy`.
    busy: tuple = (0, 2, 2, 4, 8, 2, 2, 1, 1, 1, 2)
    latency: tuple = (0, 4, 4, 8, 18, 8, 24, 22, 28, 0, 28)
    cache_latency: float = 170
    dram_latency: float = 220
    """What a miss adds."""
    cache_slices: int = 64
    atomic: float = 2
    """For each warp's turn at a sector, in its slice of the cache."""
    unit_rate: float = 64e9
    cache_rate: float = 2000e9
    dram_rate: float = 700e9


class Region(NamedTuple):
    """`nbytes` of an argument, between `low` and `high`. One that is read and written has two `ways`."""

    argument: int
    low: int
    high: int
    nbytes: float
    ways: int


class Profile(NamedTuple):
    """`seconds` are for so many `dram_bytes`. `refetched_bytes` miss whatever the cache held before."""

    regions: tuple
    refetched_bytes: float
    dram_bytes: tuple
    seconds: tuple
    guessed: bool
    reason: str


@cache
def _folder():
    files = (HERE / name for name in ("compiler.py", "machine_code.py", "lanes.py", "kernels.py", "unit.c"))
    digest = sha256(b"".join(map(Path.read_bytes, files)) + version("ziglang").encode()).hexdigest()[:16]
    folder = Path(tempfile.gettempdir(), f"simulated-gpu-{os.getuid()}-{digest}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _kept(name, write):
    """A file that tests which run side by side share."""
    if not (path := _folder() / name).exists():
        write(own := path.with_suffix(f".{os.getpid()}"))
        own.replace(path)
    return path


def _remembered(function):
    @cache
    @wraps(function)
    def remembering(*args):
        name = sha256(repr((function.__name__, args)).encode()).hexdigest()
        return pickle.loads(
            _kept(name, lambda path: path.write_bytes(pickle.dumps(function(*args)))).read_bytes()
        )

    return remembering


_clang = _remembered(compiler.clang)


@cache
def _unit():
    command = ["cc", "-O3", "-shared", "-fPIC", HERE / "unit.c", "-lm", "-o"]
    unit = ctypes.CDLL(_kept("unit.so", lambda path: subprocess.run([*command, path], check=True)))
    unit.schedule.restype = ctypes.c_double
    return unit


def _call(function, *args):
    return function(*(ctypes.c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else a for a in args))


class _Trace:
    """What each warp did. The groups after the first `samples` only show how far the launch reaches."""

    def __init__(self, spans, groups, samples, group_warps):
        self.spans, self.group_warps, self.warps = spans, group_warps, groups * group_warps
        self.sampled = samples * group_warps
        self.visits, self.active, self.accesses = [], [], []
        self.l1s = np.full((groups, 2048), -1)
        self.sectors, self.reach = Counter(), {}

    def visit(self, label, mask, weight):
        self.visits.append((*self.spans[label], len(self.accesses), weight))
        self.active.append(mask.reshape(-1, WARP).any(axis=1))

    def access(self, op, addresses, mask, weight):
        self.accesses.append(found := np.zeros((self.warps, 2), np.int32))
        if (space := op.address[0][0]) == "p0":
            found[:, 0] = -(-op.width // 4)
            return
        pipe = LOCAL if space == "p3" else {"load": LOAD, "store": STORE}.get(op.name, ATOMIC)
        addresses = addresses if addresses.shape == mask.shape else np.repeat(addresses, len(mask))
        lanes = addresses, mask, self.warps, self.group_warps
        _call(_unit().coalesce, pipe, "atom" in op.name, op.width, *lanes, self.l1s, found)
        if pipe != LOCAL:
            low, high = (used := addresses[mask]).min(), used.max()
            argument = int(low + high >> REGION_BITS + 1)
            self.sectors[argument, pipe] += weight * int(found[: self.sampled, 1].sum())
            own = addresses[: self.group_warps * WARP][mask[: self.group_warps * WARP]]
            ends = [
                -low,
                high + op.width,
                *((-own.min(), own.max() + op.width) if len(own) else [-(1 << 60)] * 2),
            ]
            self.reach[argument] = np.maximum(self.reach.get(argument, ends), ends)


def _sampled(groups):
    """Groups from all over, of every remainder by eight, and then the first and the last."""
    if groups <= SAMPLES:
        return list(range(groups))
    middles = ((2 * k + 1) * groups // (2 * SAMPLES) for k in range(SAMPLES))
    return [
        *(min(at - at % SAMPLES + k, groups - 1) if groups > 64 else at for k, at in enumerate(middles)),
        0,
        groups - 1,
    ]


@_remembered
def profile(source, entry, options, args, sizes, local, offsets, chip):
    program = compiler.parse(_clang(source, options), entry)
    code, spans = machine_code(program)
    groups, group_warps = prod(sizes) // prod(local), -(-prod(local) // WARP)
    chosen, samples = _sampled(groups), min(groups, SAMPLES)
    trace = _Trace(spans, len(chosen), samples, group_warps)
    lanes = Lanes(program, args, sizes, local, offsets, chosen, trace)
    with np.errstate(all="ignore"):
        lanes.run(program.order)

    moved = {key: count * SECTOR * groups / samples for key, count in trace.sectors.items()}
    regions, again, scattered, atomics = [], 0, 0, 0
    for number, (low, high, own_low, own_high) in trace.reach.items():
        if 0 < number <= len(args) and isinstance(buffer := args[number - 1], Buffer):
            low, high = (
                max(0, -low - (number << REGION_BITS)),
                min(buffer.nbytes, high - (number << REGION_BITS)),
            )
            read, written, changed = (moved.get((number, pipe), 0) for pipe in (LOAD, STORE, ATOMIC))
            nbytes = max(SECTOR, min(high - low, max(read, written, changed)))
            ways = bool(read or changed) + bool(written or changed)
            regions.append(Region(number - 1, int(low), int(high), float(nbytes), ways))
            # What is fetched again is still in the cache, unless single groups range over more than that holds.
            own = min(nbytes, max(0, own_low + own_high))
            scattered += own
            again += own / nbytes * max(0, read + written + 2 * changed - ways * nbytes)
            atomics += changed / SECTOR * chip.atomic / min(chip.cache_slices, nbytes / SECTOR)
    refetched = again * max(0, 1 - chip.cache_bytes / max(1, scattered))

    local_bytes = program.local_bytes + sum(
        a.value for a in args if isinstance(a, Setting) and a.kind == "local"
    )
    resident = min(chip.group_slots, chip.warp_slots // group_warps, chip.local_bytes // max(1, local_bytes))
    cycles = partial(_cycles, chip, code, trace, samples, groups, resident)
    traffic = sum(moved.values())
    hit = max(cycles(0), atomics)
    # The time bends where memory would take as long as all else.
    bend = hit / chip.clock_hz * chip.dram_rate
    dram_bytes = sorted({0, min(bend, traffic), traffic})
    seconds = [max(hit, cycles(own / traffic) if own else 0) / chip.clock_hz for own in dram_bytes]
    reason = _reason(chip, code, trace, groups, resident, traffic, atomics, hit)
    return Profile(tuple(regions), refetched, tuple(dram_bytes), tuple(seconds), lanes.guessed, reason)


def _cycles(chip, code, trace, samples, groups, resident, misses):
    """Of the unit with the most groups, which gets its share of what the units have in common."""
    own = -(-groups // chip.units)
    sector = SECTOR * chip.clock_hz * groups / own
    figures = [
        *chip.busy,
        *chip.latency,
        max(sector / chip.cache_rate, SECTOR * chip.clock_hz / chip.unit_rate),
    ]
    figures += [misses * sector / chip.dram_rate, chip.cache_latency + misses * chip.dram_latency]
    figures += [chip.dispatch * groups / own, chip.group_start]
    visits, active, accesses = np.array(trace.visits, float), np.array(trace.active), np.array(trace.accesses)
    lengths = (visits[:, 1] - visits[:, 0]) * visits[:, 3]
    # With one group to a unit, the launch is as long as the busiest.
    work = (lengths @ active)[: trace.sampled].reshape(samples, -1).sum(axis=1)
    order = np.roll(np.arange(trace.sampled), -work.argmax() * trace.group_warps)
    active, accesses = active.take(order, 1), accesses.take(order, 1) if len(accesses) else accesses
    traced = code, int(code[:, 4].max()) + 1, visits, len(visits), active, accesses, trace.sampled

    def run(count):
        return count and _call(
            _unit().schedule,
            np.array(figures),
            *traced,
            trace.group_warps,
            samples,
            min(count, resident),
            count,
        )

    if own > resident and lengths.sum() > 1000:
        return own // resident * run(resident) + run(own % resident)
    if own <= 4 * resident:
        return run(own)
    few = resident + own % resident
    return (first := run(few)) + (run(few + 2 * resident) - first) * (own - few) / (2 * resident)


def _reason(chip, code, trace, groups, resident, traffic, atomics, cycles):
    """For whoever studies a miss: how busy each part is while everything hits the cache."""
    own, issued, passes = -(-groups // chip.units), np.zeros(len(chip.busy)), 0
    each = own * trace.group_warps / trace.sampled
    for (first, end, start, weight), active in zip(trace.visits, trace.active, strict=True):
        counts = np.bincount(code[first:end, 0], code[first:end, 1], len(issued))
        issued += counts * weight * active[: trace.sampled].sum() * each
        for found in trace.accesses[start : start + int(counts[LOCAL:].sum())]:
            passes += weight * (found[:, 0] * active)[: trace.sampled].sum() * each
    busy = dict(zip(("floats", "integers", "doubles", "special"), (issued * chip.busy / 4)[1:], strict=False))
    busy |= {"issue": issued[1:].sum() / 4, "L1 and local": passes, "dispatch": groups * chip.dispatch}
    busy |= {"cache": traffic / chip.cache_rate * chip.clock_hz, "atomics": atomics}
    shares = ", ".join(f"{name} {own / cycles:.0%}" for name, own in Counter(busy).most_common(3))
    return f"{groups} groups of {trace.group_warps} warps, {resident} to a unit: {shares}"
