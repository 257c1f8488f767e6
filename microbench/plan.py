"""The Plan: a frozen list of commands that the executor times and the simulator predicts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Generic, Literal, TypeVar

from microbench.work import Work

T = TypeVar("T")
Direction = Literal["to_device", "to_host"]


@dataclass(frozen=True, slots=True)
class Affine:
    """`base + sum(step * index)` over the enclosing Repeats, outermost first; missing steps are 0."""

    base: int = 0
    steps: tuple[int, ...] = ()

    def at(self, indices: Sequence[int]) -> int:
        return self.base + sum(step * index for step, index in zip(self.steps, indices, strict=False))


ZERO = Affine()


@dataclass(frozen=True, slots=True)
class Ring(Generic[T]):
    """One of `items`, chosen by `index`: the first `lead` are used once, the others rotate."""

    items: tuple[T, ...]
    index: Affine = ZERO
    lead: int = 0

    def pick(self, index: int) -> T:
        if index < self.lead:
            return self.items[index]
        return self.items[self.lead + (index - self.lead) % (len(self.items) - self.lead)]


@dataclass(frozen=True, slots=True)
class Fill:
    """Uniform values in [low, high) for memory that is given no data. Speed depends on the values."""

    dtype: str = "float32"
    low: float = 0.5
    high: float = 1.5


@dataclass(frozen=True, slots=True)
class Image:
    """`extent` starts with the width. "unorm8" is a byte that a kernel sees as a float from 0 to 1."""

    extent: tuple[int, ...]
    channels: int
    dtype: str


@dataclass(frozen=True, slots=True)
class Buffer:
    """Device memory. Unless an Allocate names it, it exists and is filled before the timed call."""

    name: str
    nbytes: int
    fill: Fill | None = None
    image: Image | None = None


@dataclass(frozen=True, slots=True)
class HostArray:
    """The host side of a copy. It exists and is filled before the timed call."""

    name: str
    nbytes: int
    pinned: bool = False


@dataclass(frozen=True, slots=True)
class Varying(Generic[T]):
    """What `at` gives for `index`. It is pickled, and asked for every value before the timed call."""

    at: Callable[[int], T]
    index: Affine


@dataclass(frozen=True, slots=True)
class Scalar:
    """An argument passed by value. A tuple is an OpenCL vector, such as `long8` for eight int64."""

    dtype: str
    value: float | tuple[int, ...] | Affine | bytes | Varying[bytes]


@dataclass(frozen=True, slots=True)
class HostScalar:
    """An argument whose value an earlier blocking Copy left at the start of `host`."""

    dtype: str
    host: HostArray


@dataclass(frozen=True, slots=True)
class Setting:
    """An argument with no data: so many bytes of local memory, a sampler with these flags, or no buffer."""

    kind: Literal["local", "sampler", "null"]
    value: int = 0


Argument = Buffer | Ring[Buffer] | Scalar | HostScalar | Setting


@dataclass(frozen=True, slots=True)
class Kernel:
    """A kernel's name and OpenCL C. Its program holds each of `needs` once, in order, before it.

    With an `entry`, the source is a whole program, built alone with `options`, and `name` is only a label.
    """

    name: str
    source: str
    needs: tuple[str, ...] = ()
    entry: str = ""
    options: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Side:
    """Where some rows lie in one memory: their first byte, and the bytes from row to row."""

    offset: Affine = ZERO
    pitch: int = 0


Slot = Ring[str]
"""Names a place for an event. A command leaves its event in its `signal` slot, and starts only after
the events now in its `after` slots. A slot that nothing has signalled in this call holds nothing up."""


@dataclass(frozen=True, slots=True)
class Launch:
    """Enqueue a kernel. Queues are in order, and numbered from 0.

    `places` say where the work's accesses lie in each of the first arguments; without them, at the start.
    `grids` replace the global size. With no local size, the driver chooses one.
    """

    kernel: Kernel
    args: tuple[Argument, ...] = ()
    global_size: tuple[int, ...] = (1,)
    local_size: tuple[int, ...] = (1,)
    offset: tuple[Affine, ...] = ()
    work: Work = Work()
    queue: int = 0
    after: tuple[Slot, ...] = ()
    signal: Slot | None = None
    places: tuple[Side, ...] = ()
    grids: Varying[tuple[int, ...]] | None = None

    @property
    def sets_arguments(self) -> bool:
        """Whether the arguments are set before every launch. Otherwise they are set once, ahead of time."""
        return any(
            isinstance(arg, HostScalar)
            or (isinstance(arg, Scalar) and isinstance(arg.value, Affine | Varying))
            for arg in self.args
        )


@dataclass(frozen=True, slots=True)
class Copy:
    """Copy `rows` runs of `row_bytes`. One row is a flat copy; more make a rectangular one."""

    direction: Direction
    buffer: Buffer | Ring[Buffer]
    host: HostArray | Ring[HostArray]
    row_bytes: int
    rows: int = 1
    in_buffer: Side = Side()
    in_host: Side = Side()
    blocking: bool = False
    queue: int = 0
    after: tuple[Slot, ...] = ()
    signal: Slot | None = None

    @property
    def nbytes(self) -> int:
        return self.row_bytes * self.rows


@dataclass(frozen=True, slots=True)
class Allocate:
    """Create a buffer inside the timed call. If no Free follows, it is released after the clock stops."""

    buffer: Buffer


@dataclass(frozen=True, slots=True)
class Free:
    buffer: Buffer


@dataclass(frozen=True, slots=True)
class Bind:
    """Set the arguments of each launch that uses a buffer allocated in this call, once for each page."""


@dataclass(frozen=True, slots=True)
class Flush:
    queue: int = 0


@dataclass(frozen=True, slots=True)
class Wait:
    """The host waits until the queues are empty."""

    queues: tuple[int, ...] = (0,)


@dataclass(frozen=True, slots=True)
class HostTime:
    """Host work of a measured length: the program's own, or calls like the one at `place` in its trace."""

    cause: Literal["host", "launch", "allocation", "compilation"]
    seconds: float
    place: int | None = None
    kind: Literal["host_time"] = "host_time"


@dataclass(frozen=True, slots=True)
class DeviceTime:
    """A command of a measured length, at `place` in its trace. Only a copy between host and device has a
    `direction`. Compiling, or work from before the trace, holds it up for `delay_s` once it could start.
    `uses` are its command's in the trace, and None where its buffers are not known."""

    name: str
    kind: str
    seconds: float
    place: int
    queue: int = 0
    after: tuple[Slot, ...] = ()
    signal: Slot | None = None
    direction: Direction | None = None
    nbytes: int | None = None
    delay_s: float = 0
    bound: Literal["compute", "memory"] | None = None
    """Known of a kernel that has been priced already, whose length a what-if then leaves alone."""
    uses: tuple[tuple[int, int, int, bool, bool, tuple[int, ...]], ...] | None = None


@dataclass(frozen=True, slots=True)
class TracedCall:
    """The call at `place` in a trace: it compiles for `stall_s`, enqueues, and waits for queues and events.

    One with no place stands for no call, and is free. A simulated call has `known` features.
    """

    place: int | None
    commands: tuple[DeviceTime, ...] = ()
    enqueues: bool = False
    stall_s: float = 0
    known: object = None
    waits: bool = False
    queues: tuple[int, ...] = ()
    events: tuple[Slot, ...] = ()
    brings_data: bool = False
    kind: Literal["traced_call"] = "traced_call"


@dataclass(frozen=True, slots=True)
class Range:
    """A named stretch of commands. It costs nothing unless the run is instrumented."""

    name: str
    body: tuple[Command, ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    count: int
    body: tuple[Command, ...]


Measured = HostTime | TracedCall
"""Steps that are lifted from a trace. They can be predicted but not run, and are their own features."""
Step = Launch | Copy | Allocate | Free | Bind | Flush | Wait | Measured
Command = Step | Range | Repeat


@dataclass(frozen=True, slots=True)
class Counts:
    """What one timed call issues."""

    launches: int = 0
    copies: int = 0
    bytes_to_device: int = 0
    bytes_to_host: int = 0
    blocking_reads: int = 0
    waits: int = 0


@dataclass(frozen=True, slots=True)
class Plan:
    """One timed call. It ends with every queue empty."""

    commands: tuple[Command, ...]

    def steps(self) -> Iterator[tuple[Step, int]]:
        """Each command as written, with the number of times that it runs."""
        return ((step, prod(counts)) for step, counts in walk(self.commands) if all(counts))

    def counts(self) -> Counts:
        launches = copies = blocking_reads = waits = 0
        copied = {"to_device": 0, "to_host": 0}
        for step, times in self.steps():
            match step:
                case Launch():
                    launches += times
                case Copy():
                    copies += times
                    copied[step.direction] += times * step.nbytes
                    blocking_reads += times * (step.blocking and step.direction == "to_host")
                case Wait():
                    waits += times
        return Counts(launches, copies, copied["to_device"], copied["to_host"], blocking_reads, waits)

    def buffers(self) -> tuple[Buffer, ...]:
        found: dict[Buffer, None] = {}
        for step, _ in self.steps():
            found.update(dict.fromkeys(buffers_of(step)))
        return tuple(found)

    def host_arrays(self) -> tuple[HostArray, ...]:
        found: dict[HostArray, None] = {}
        for step, _ in self.steps():
            if isinstance(step, Copy):
                found.update(dict.fromkeys(choices(step.host)))
        return tuple(found)

    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(dict.fromkeys(step.kernel for step, _ in self.steps() if isinstance(step, Launch)))


def walk(commands: Sequence[Command], counts: tuple[int, ...] = ()) -> Iterator[tuple[Step, tuple[int, ...]]]:
    """Each command as written, with the counts of the Repeats around it."""
    for command in commands:
        match command:
            case Repeat():
                yield from walk(command.body, (*counts, command.count))
            case Range():
                yield from walk(command.body, counts)
            case _:
                yield command, counts


def choices(item: T | Ring[T]) -> tuple[T, ...]:
    return item.items if isinstance(item, Ring) else (item,)


def buffers_of(step: Step) -> Iterator[Buffer]:
    match step:
        case Launch():
            for arg in step.args:
                if isinstance(arg, Buffer | Ring):
                    yield from choices(arg)
        case Copy() | Allocate() | Free():
            yield from choices(step.buffer)


def program_source(kernels: Sequence[Kernel]) -> str:
    """One program for all of `kernels`, since every program costs a compiler start."""
    needs = dict.fromkeys(need for kernel in kernels for need in kernel.needs)
    return "\n".join([*needs, *(kernel.source for kernel in kernels)])


def rewritten(part: Any, change: Callable[[object], object | None]) -> Any:
    """A Plan, or a part of one, with whatever `change` gives in place of the parts that it answers for."""
    if (changed := change(part)) is not None:
        return changed
    if isinstance(part, tuple):
        return tuple(rewritten(item, change) for item in part)
    if isinstance(part, Plan | Range | Repeat | Launch | Copy | Ring | Allocate | Free):
        inner = {"commands", "body", "args", "items", "buffer", "host"}.intersection(part.__slots__)
        return replace(part, **{name: rewritten(getattr(part, name), change) for name in inner})
    return part
