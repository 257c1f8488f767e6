"""A discrete GPU with planted costs. It times a Plan event by event, and runs its kernels with tests/gpu/."""

from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial
from random import Random

from microbench.device import DeviceInfo
from microbench.job import Device
from microbench.plan import Allocate, Bind, Copy, Flush, Free, Launch, Range, Repeat, Ring, Wait, buffers_of
from tests.gpu.device import Engine, pick
from tests.gpu.kernels import Chip

MIB, GIB = 1 << 20, 1 << 30

INFO = DeviceInfo(
    name="Simulated GPU",
    vendor="nobody",
    platform="simulation",
    platform_version="1",
    driver_version="1",
    kind="gpu",
    compute_units=Chip.units,
    clock_mhz=1500,
    vector_width=1,
    max_group_size=1024,
    local_memory_bytes=48 << 10,
    memory_bytes=16 * GIB,
    max_buffer_bytes=4 * GIB,
    cache_bytes=Chip.cache_bytes,
    unified_memory=False,
    float64=True,
)


@dataclass(frozen=True)
class Planted(Chip):
    """What the driver and the link cost. Rates are in bytes a second."""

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


def copy_s(copy, pinned, costs=PLANTED):
    link_rate = costs.upload_rate if copy.direction == "to_device" else costs.download_rate
    rate = link_rate if pinned else costs.pageable_rate
    return costs.copy_s + (copy.rows - 1) * costs.copy_row_s + copy.nbytes / rate


def true_seconds(plan, costs=PLANTED):
    """One call without noise, up to the return of the host's last command. An earlier one warms the cache."""
    engine = Engine(costs, plan)
    if engine.overflows:
        _Call(plan, costs, engine).run(plan.commands, ())
    call = _Call(plan, costs, engine)
    call.run(plan.commands, ())
    return call.host_s


class _Call:
    """The clocks of the host, of each queue and of three engines: kernels, uploads and downloads."""

    def __init__(self, plan, costs, engine):
        self.costs, self.engine = costs, engine
        self.launches = [step for step, _ in plan.steps() if isinstance(step, Launch)]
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
                    length_s = costs.kernel_s + self.engine.launch_s(command, indices)
                    self._submit(command, indices, "kernels", call_s, length_s)
                case Copy():
                    pinned = pick(command.host, indices).pinned
                    self.engine.copy(command, indices)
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
        after_s = (self.events_s.get(pick(slot, indices), 0.0) for slot in command.after)
        start_s = max(self.host_s + self.costs.latency_s, ends_s[-1], self.engines_s[engine], *after_s)
        end_s = self.engines_s[engine] = start_s + length_s
        ends_s.append(end_s)
        if command.signal is not None:
            self.events_s[pick(command.signal, indices)] = end_s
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
