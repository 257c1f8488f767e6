"""Times the launches of a Plan one after another, with the cache as the earlier commands left it."""

from dataclasses import fields, replace
from functools import cache
from math import gcd

import numpy as np

from microbench.plan import Affine, Buffer, HostScalar, Launch, Ring, Scalar, Varying, walk
from tests.gpu.kernels import Chip, profile
from tests.gpu.store import call

STRETCHES = 5
"""A launch whose arguments or sizes change in a loop is run once for each of so many stretches of it."""


def pick(item, indices):
    return item.pick(item.index.at(indices)) if isinstance(item, Ring) else item


def _given(arg, indices):
    match arg := pick(arg, indices):
        case Buffer():
            return replace(arg, name="")
        case HostScalar():
            return Scalar(arg.dtype, 1)
        case Scalar(value=Affine()):
            return Scalar(arg.dtype, arg.value.at(indices))
        case Scalar(value=Varying()):
            return Scalar(arg.dtype, arg.value.at(arg.value.index.at(indices)))
    return arg


def given_at(launch, indices):
    """All that a driver gets of a launch, and all that the kernel's time may depend on."""
    kernel, grids = launch.kernel, launch.grids
    sizes = grids.at(grids.index.at(indices)) if grids else launch.global_size
    local = launch.local_size or (gcd(sizes[0], 256),)
    offsets = (*(own.at(indices) for own in launch.offset), 0, 0, 0)[:3]
    source = "\n".join([*kernel.needs, kernel.source])
    args = tuple(_given(arg, indices) for arg in launch.args)
    geometry = (*sizes, 1, 1)[:3], (*local, 1, 1)[:3], offsets
    return source, kernel.entry or kernel.name, kernel.options, args, *geometry


def _loops(affines):
    return {loop for affine in affines for loop, step in enumerate(affine.steps) if step}


class _Launches:
    """One launch in all the turns of its loops. A new offset only moves the regions that it uses."""

    def __init__(self, launch, counts, chip):
        values = [launch.grids, *(arg.value for arg in launch.args if isinstance(arg, Scalar))]
        changing = [own.index if isinstance(own, Varying) else own for own in values]
        self._changing = _loops(own for own in changing if isinstance(own, Affine))
        self._moving = [loop for loop in _loops(launch.offset) - self._changing if counts[loop] > 1]
        self._launch, self._counts, self._chip = launch, counts, chip
        self._middle = tuple((count - 1) // 2 for count in counts)
        self._near = cache(self._run)

    def _run(self, indices):
        here, moves = profile(given_at(self._launch, indices), self._chip), {}
        for loop in self._moving:
            further = tuple(index + (own == loop) for own, index in enumerate(indices))
            there = profile(given_at(self._launch, further), self._chip)
            highs = {own.argument: own.high for own in there.regions}
            moves[loop] = [highs.get(own.argument, own.high) - own.high for own in here.regions]
        return here, moves

    def at(self, indices):
        """Its profile, and how far each region has moved for a turn of each loop, with the turns."""
        near = list(self._middle)
        for loop in self._changing:
            count = self._counts[loop]
            parts = min(count, STRETCHES)
            near[loop] = (2 * (indices[loop] * parts // count) + 1) * count // (2 * parts)
        here, moves = self._near(tuple(near))
        return here, [(indices[loop] - near[loop], own) for loop, own in moves.items()]


class Engine:
    def __init__(self, costs, plan):
        chip = Chip(**{own.name: getattr(costs, own.name) for own in fields(Chip)})
        steps = walk(plan.commands)
        self._launches = {
            (id(step), len(counts)): _Launches(step, counts, chip)
            for step, counts in steps
            if isinstance(step, Launch)
        }
        self._cache_bytes, self._held, self._length = chip.cache_bytes, np.empty((1 << 14, 6)), 0
        self._numbers = {buffer.name: number for number, buffer in enumerate(plan.buffers())}
        self.overflows = sum(buffer.nbytes for buffer in plan.buffers()) > chip.cache_bytes / 3
        """Otherwise everything stays in the cache."""

    def launch_s(self, launch, indices):
        here, moves = self._launches[id(launch), len(indices)].at(indices)
        if not (self.overflows and here.regions):
            return here.seconds[0]
        regions = []
        for number, (argument, low, high, nbytes, _) in enumerate(here.regions):
            moved = sum(turns * own[number] for turns, own in moves)
            regions.append((pick(launch.args[argument], indices).name, low + moved, high + moved, nbytes))
        misses = zip(self._misses(regions), here.regions, strict=True)
        dram_bytes = here.refetched_bytes + sum(share * own.nbytes * own.ways for share, own in misses)
        return float(np.interp(dram_bytes, here.dram_bytes, here.seconds))

    def copy(self, copy, indices):
        """A copy goes through the cache too."""
        if self.overflows:
            low = copy.in_buffer.offset.at(indices)
            high = low + max(copy.nbytes, (copy.rows - 1) * copy.in_buffer.pitch + copy.row_bytes)
            self._misses([(pick(copy.buffer, indices).name, low, high, copy.nbytes)])

    def _misses(self, regions):
        rows = np.array([(self._numbers[name], *rest) for name, *rest in regions], float)
        held, hits = (self._held, self._length, len(self._held)), np.zeros(len(rows))
        self._length = call("use", self._cache_bytes, *held, rows, len(rows), hits)
        return (1 - hits).tolist()
