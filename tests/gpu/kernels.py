"""The time of a launch on the simulated GPU, from nothing but what a driver is given."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from microbench.plan import Buffer, Setting
from tests.gpu.compiler import clang, parse
from tests.gpu.lanes import REGION_BITS, WARP, Lanes
from tests.gpu.machine_code import ATOMIC, LOAD, LOCAL, STORE, machine_code, pipe_of
from tests.gpu.store import call, remembered

SECTOR = 32
L1_SECTORS = 2048
SAMPLES = 8
MANY_GROUPS = 640
"""With so many, nearly every group finds a small buffer in its unit's L1, where earlier ones left it."""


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
    dram_bytes: list
    seconds: list


def _sampled(groups):
    """Groups from all over, of every remainder where there are enough. Then the first and the last."""
    middles = [(2 * k + 1) * groups // (2 * SAMPLES) for k in range(SAMPLES)]
    if groups > 2 * SAMPLES**2:
        middles = [at - at % SAMPLES + k for k, at in enumerate(middles)]
    return [*middles, 0, groups - 1] if groups > SAMPLES else list(range(groups))


class Trace:
    """What each warp did. The groups after the first `samples` only show how far the launch reaches."""

    def __init__(self, source, entry, options, args, sizes, local, offsets):
        program = parse(clang(source, options), entry)
        self.code, self._spans = machine_code(program)
        given = sum(arg.value for arg in args if isinstance(arg, Setting) and arg.kind == "local")
        self.local_bytes = program.local_bytes + given
        self.groups, self.group_warps = prod(sizes) // prod(local), -(-prod(local) // WARP)
        chosen, self.samples = _sampled(self.groups), min(self.groups, SAMPLES)
        self._warps, self.sampled = len(chosen) * self.group_warps, self.samples * self.group_warps
        self._l1s = np.full((len(chosen), L1_SECTORS), -1)
        buffers = ((number, arg) for number, arg in enumerate(args) if isinstance(arg, Buffer))
        self._small = {number for number, arg in buffers if arg.nbytes <= L1_SECTORS * SECTOR / 2}
        self.visits, self.active, self.accesses = [], [], []
        self.moved_bytes, self.reach = Counter(), defaultdict(list)
        """By argument: the launch's bytes for each pipe, and the ends of each group's addresses."""
        self.lanes = Lanes(program, args, sizes, local, offsets, chosen, self)
        with np.errstate(all="ignore"):
            self.lanes.run(program.order)

    def visit(self, label, mask, weight):
        self.visits.append((*self._spans[label], len(self.accesses), weight))
        self.active.append(mask.reshape(-1, WARP).any(axis=1))

    def access(self, op, addresses, mask, weight):
        self.accesses.append(found := np.zeros((self._warps, 2), np.int32))
        if op.address[0][0] == "p0":  # Private arrays lie so that a warp's lanes never collide.
            found[:, 0] = -(-op.width // 4)
            return
        pipe, addresses = pipe_of(op), np.broadcast_to(addresses, mask.shape).copy()
        lanes = addresses, mask, self._warps, self.group_warps
        call("coalesce", pipe, "atom" in op.name, op.width, *lanes, self._l1s, L1_SECTORS, found)
        if pipe != LOCAL:
            number = addresses[mask.argmax()] + (1 << REGION_BITS - 1) >> REGION_BITS
            if pipe == LOAD and self.groups >= MANY_GROUPS and number - 1 in self._small:
                found[:, 1] = 0
            sectors = weight * found[: self.sampled, 1].sum() * self.groups / self.samples
            self.moved_bytes[number - 1, pipe] += SECTOR * float(sectors)
            offsets = np.where(mask, addresses - (number << REGION_BITS), np.nan).reshape(len(self._l1s), -1)
            self.reach[number - 1].append((np.fmin.reduce(offsets, 1), np.fmax.reduce(offsets, 1) + op.width))


@remembered
def profile(given, chip):
    """`given` are the arguments of a Trace."""
    trace, args = Trace(*given), given[3]
    regions, again, scattered, atomics = [], 0, 0, 0
    for number, ends in trace.reach.items():
        if number >= 0 and isinstance(args[number], Buffer):
            lows, highs = np.array(ends).transpose(1, 0, 2).clip(0, args[number].nbytes)
            low, high = np.nanmin(lows), np.nanmax(highs)
            read, written, changed = (trace.moved_bytes[number, pipe] for pipe in (LOAD, STORE, ATOMIC))
            nbytes = max(1, min(high - low, max(read, written, changed)))
            ways = bool(read or changed) + bool(written or changed)
            regions.append(Region(int(number), int(low), int(max(high, low + 1)), float(nbytes), ways))
            # What is fetched again is still in the cache, unless single groups range over more than it holds.
            own = min(nbytes, np.nanmax(np.fmax.reduce(highs) - np.fmin.reduce(lows)))
            scattered += own
            again += own / nbytes * max(0, read + written + 2 * changed - ways * nbytes)
            atomics += changed / SECTOR * chip.atomic / min(chip.cache_slices, -(-nbytes // SECTOR))
    refetched = float(again * max(0, 1 - chip.cache_bytes / max(1, scattered)))
    hit, traffic = max(_cycles(trace, chip, 0), atomics), trace.moved_bytes.total()
    # The time bends where memory would take as long as all else. Atomics may fetch and write back.
    traffic += sum(count for (_, pipe), count in trace.moved_bytes.items() if pipe == ATOMIC)
    dram_bytes = sorted({0, min(hit / chip.clock_hz * chip.dram_rate, traffic), traffic})
    cycles = [own and _cycles(trace, chip, own / trace.moved_bytes.total()) for own in dram_bytes]
    return Profile(tuple(regions), refetched, dram_bytes, [max(hit, own) / chip.clock_hz for own in cycles])


def _cycles(trace, chip, misses):
    """Of the unit with the most groups, which gets its share of what the units have in common."""
    own = -(-trace.groups // chip.units)
    room = chip.warp_slots // trace.group_warps, chip.local_bytes // max(1, trace.local_bytes)
    resident, sharers, sector = min(chip.group_slots, *room), trace.groups / own, SECTOR * chip.clock_hz
    figures = [*chip.busy, *chip.latency, sector * max(sharers / chip.cache_rate, 1 / chip.unit_rate)]
    figures += [misses * sector * sharers / chip.dram_rate, chip.cache_latency + misses * chip.dram_latency]
    figures = np.array([*figures, chip.dispatch * sharers, chip.group_start])
    visits, active = np.array(trace.visits, float), np.array(trace.active)
    lengths = (visits[:, 1] - visits[:, 0]) * visits[:, 3]
    # The busiest group goes first: with one group to a unit, the launch is as long as that.
    work = (lengths @ active)[: trace.sampled].reshape(trace.samples, -1).sum(axis=1)
    order = np.roll(np.arange(trace.sampled), -work.argmax() * trace.group_warps)
    accesses = np.array(trace.accesses, np.int32).reshape(-1, active.shape[1], 2).take(order, 1)
    code = trace.code, int(trace.code[:, 4].max()) + 1
    warps = visits, len(visits), active.take(order, 1), accesses, trace.group_warps, trace.samples

    def run(groups):
        return groups and call("schedule", figures, *code, *warps, min(groups, resident), groups)

    # Long groups are taken a wave at a time. Short ones overlap, so a few waves give the pace of the rest.
    if own > resident and lengths.sum() > 1000:
        return own // resident * run(resident) + run(own % resident)
    if own <= 4 * resident:
        return run(own)
    few = resident + own % resident
    return (first := run(few)) + (run(few + 2 * resident) - first) * (own - few) / (2 * resident)
