"""A discrete GPU with planted costs. It times a Plan event by event, and shares only its counts."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial
from random import Random

from microbench.device import DeviceInfo
from microbench.features import LaunchFeatures, features_of, flattened
from microbench.job import Device
from microbench.plan import Allocate, Bind, Copy, Flush, Free, Launch, Range, Repeat, Ring, Wait, buffers_of

MIB, GIB = 1 << 20, 1 << 30

INFO = DeviceInfo(
    name="Simulated GPU",
    vendor="nobody",
    platform="simulation",
    platform_version="1",
    driver_version="1",
    kind="gpu",
    compute_units=80,
    clock_mhz=1500,
    vector_width=1,
    max_group_size=1024,
    local_memory_bytes=48 << 10,
    memory_bytes=16 * GIB,
    max_buffer_bytes=4 * GIB,
    cache_bytes=6 * MIB,
    unified_memory=False,
    float64=True,
)

# In additions. Any other arithmetic costs one.
OP_WEIGHTS = {"div": 8, "sqrt": 8, "exp": 10, "log": 16, "trig": 24, "tanh": 20, "pow": 60, "mod": 30}


@dataclass(frozen=True)
class Planted:
    """What the device costs. Rates are in bytes, or additions, a second."""

    launch_call_s: float = 4e-6
    copy_call_s: float = 5e-6
    argument_s: float = 0.2e-6
    event_s: float = 0.4e-6
    flush_s: float = 0.5e-6
    wait_call_s: float = 1e-6
    latency_s: float = 6e-6
    wake_up_s: float = 5e-6
    queue_depth: int = 1024

    kernel_s: float = 2.5e-6
    group_s: float = 0.1e-6
    spin_s: float = 2.7e-9
    unit_additions_rate: float = 64 * 1.5e9
    float64_slowdown: float = 2.0
    unit_memory_rate: float = 30e9
    cache_rate: float = 2000e9
    dram_rate: float = 700e9

    copy_s: float = 3e-6
    copy_row_s: float = 10e-9
    upload_rate: float = 12e9
    download_rate: float = 13e9
    pageable_rate: float = 6e9

    allocate_s: float = 120e-6
    allocate_rate: float = 200e9
    free_s: float = 80e-6

    noise: float = 0.01


PLANTED = Planted()


def kernel_s(work, traffic, costs=PLANTED):
    """Work-groups run in waves, one to a compute unit, at the pace of arithmetic or of memory.

    Other work-items run while one waits for a result, unless they all do nothing but spin.
    """
    waves = math.ceil(work.groups / INFO.compute_units)
    spins = sum(count for kind, _, count in work.chain if kind == "spin")
    one_unit_s = sum(count * _op_s(kind, dtype, costs) for kind, dtype, count in work.ops)
    shared_s = sum(_fetched_bytes(part) * _byte_s(part.working_set_bytes, costs) for part in traffic)
    each_group_s = max(one_unit_s, work.nbytes / costs.unit_memory_rate) / max(1, work.groups)
    each_group_s += spins * costs.spin_s
    return costs.kernel_s + waves * costs.group_s + max(waves * each_group_s, shared_s)


def _fetched_bytes(part):
    """Memory comes in sectors of 32 bytes, of which a strided access uses four."""
    return part.nbytes * (min(4 * part.stride, 32) / 4 + part.passes - 1)


def _op_s(kind, dtype, costs):
    slowdown = costs.float64_slowdown if dtype == "float64" else 1
    return OP_WEIGHTS.get(kind, 1) * slowdown / costs.unit_additions_rate


def _byte_s(working_set_bytes, costs):
    """Everything hits the cache until it is full, and nothing does from twice that."""
    misses = min(1, max(0, working_set_bytes / INFO.cache_bytes - 1))
    return (1 - misses) / costs.cache_rate + misses / costs.dram_rate


def copy_s(copy, pinned, costs=PLANTED):
    link_rate = costs.upload_rate if copy.direction == "to_device" else costs.download_rate
    rate = link_rate if pinned else costs.pageable_rate
    return costs.copy_s + (copy.rows - 1) * costs.copy_row_s + copy.nbytes / rate


def true_seconds(plan, costs=PLANTED):
    """One call without noise, up to the return of the host's last command."""
    call = _Call(plan, costs)
    call.run(plan.commands, ())
    return call.host_s


def _pick(item, indices):
    return item.pick(item.index.at(indices)) if isinstance(item, Ring) else item


class _Call:
    """The clocks of the host, of each queue and of three engines: kernels, uploads and downloads."""

    def __init__(self, plan, costs):
        self.costs = costs
        self.launches = [step for step, _ in plan.steps() if isinstance(step, Launch)]
        traffic = [one.traffic for one, _ in flattened(features_of(plan)) if isinstance(one, LaunchFeatures)]
        self.kernels_s = {
            id(launch): kernel_s(launch.work, own, costs)
            for launch, own in zip(self.launches, traffic, strict=True)
        }
        self.host_s = 0.0
        self.engines_s = defaultdict(float)
        self.queues = defaultdict(lambda: deque([0.0], maxlen=costs.queue_depth))
        self.events_s = {}
        self.allocated = set()

    def run(self, commands, indices):
        costs = self.costs
        for command in commands:
            match command:
                case Repeat():
                    for index in range(command.count):
                        self.run(command.body, (*indices, index))
                case Range():
                    self.run(command.body, indices)
                case Launch():
                    arguments_s = command.sets_arguments * len(command.args) * costs.argument_s
                    call_s = costs.launch_call_s + arguments_s
                    self._submit(command, indices, "kernels", call_s, self.kernels_s[id(command)])
                case Copy():
                    pinned = _pick(command.host, indices).pinned
                    length_s = copy_s(command, pinned, costs)
                    end_s = self._submit(command, indices, command.direction, costs.copy_call_s, length_s)
                    if command.blocking or not pinned:
                        self._sleep_until(end_s)
                case Wait():
                    for queue in command.queues:
                        self.host_s += costs.wait_call_s
                        self._sleep_until(self.queues[queue][-1])
                case Flush():
                    self.host_s += costs.flush_s
                case Allocate():
                    self.allocated.add(command.buffer)
                    self.host_s += costs.allocate_s + command.buffer.nbytes / costs.allocate_rate
                case Free():
                    self.host_s += costs.free_s
                case Bind():
                    for launch in self.launches:
                        if not launch.sets_arguments and self.allocated.intersection(buffers_of(launch)):
                            pages = [len(arg.items) for arg in launch.args if isinstance(arg, Ring)]
                            self.host_s += max(pages, default=1) * len(launch.args) * costs.argument_s

    def _submit(self, command, indices, engine, call_s, length_s):
        ends_s = self.queues[command.queue]
        if len(ends_s) == self.costs.queue_depth:
            self.host_s = max(self.host_s, ends_s[0])
        self.host_s += call_s + self.costs.event_s * (len(command.after) + (command.signal is not None))
        after_s = (self.events_s.get(_pick(slot, indices), 0.0) for slot in command.after)
        start_s = max(self.host_s + self.costs.latency_s, ends_s[-1], self.engines_s[engine], *after_s)
        end_s = self.engines_s[engine] = start_s + length_s
        ends_s.append(end_s)
        if command.signal is not None:
            self.events_s[_pick(command.signal, indices)] = end_s
        return end_s

    def _sleep_until(self, end_s):
        if end_s > self.host_s:
            self.host_s = end_s + self.costs.wake_up_s


class _Prepared:
    compile_s = 0.0

    def __init__(self, seconds, noise, random):
        self._seconds, self._noise, self._random = seconds, noise, random

    def call(self):
        return self._seconds * self._random.lognormvariate(0, self._noise)

    def close(self):
        """Nothing is held."""


class SimulatedGpu:
    """A DeviceSession. It computes no values, so it suits jobs without a check."""

    def __init__(self, costs=PLANTED, seed=0):
        self._costs, self._random = costs, Random(seed)

    def build(self, kernels):
        """Nothing is compiled."""

    def prepare(self, plan, data, *, share):
        return _Prepared(true_seconds(plan, self._costs), self._costs.noise, self._random)


def simulated_device(costs=PLANTED, seed=0):
    return Device(INFO, partial(SimulatedGpu, costs, seed))
