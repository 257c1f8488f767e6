"""Turns sections into steps: what is uploaded, launched and downloaded for each tile, and around them.

A step gives its command for any tile and iteration.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest
from math import prod
from typing import TYPE_CHECKING, NamedTuple, Protocol

from microbench.plan import (
    ZERO,
    Affine,
    Argument,
    Buffer,
    Copy,
    Direction,
    HostArray,
    HostScalar,
    Launch,
    Ring,
    Scalar,
    Side,
    Slot,
)
from microbench.work import Access, Work
from perfmodel.compiler.codegen.count import count_work
from perfmodel.compiler.codegen.count_gpu import count_gpu_work
from perfmodel.compiler.codegen.render import NUMBERS_PER_ARGUMENT, Rendered, render
from perfmodel.compiler.codegen.writer import Frame
from perfmodel.compiler.fuse.body import Body, start_body
from perfmodel.compiler.fuse.kernels import Fused, Namer
from perfmodel.compiler.fuse.legs import PARTS, Leg, legs_of
from perfmodel.compiler.fuse.positions import is_total
from perfmodel.compiler.tile.grid import (
    Grid,
    allocated,
    finish_grid,
    geometry,
    group_size,
    make_grid,
    part_words,
    placement,
    plane,
)
from perfmodel.compiler.tile.sections import Extent, Section, Span, Window, moves
from perfmodel.compiler.tile.storage import BufferOrArray, Place, Storage
from perfmodel.pipeline.graph import ITEM_BYTES
from perfmodel.target import Target

if TYPE_CHECKING:
    from perfmodel.compiler.opencl.steps import OpenCLStep
    from perfmodel.pipeline.ops import Array

ONE = Affine(1)
CACHED = 4096
"""Schedules that a search lowers one after another have most of their geometry in common."""


UPLOAD_QUEUE = 1
DOWNLOAD_QUEUE = 2


class Cursor(NamedTuple):
    """Where in the loops a command stands. `tile` is the first of the like tiles that it stands for."""

    iteration: Affine = ZERO
    tiles: tuple[Affine, Affine] = (ZERO, ZERO)
    passes: Affine = ZERO
    tile: tuple[int, int] = (0, 0)

    def pick(self, place: Place[BufferOrArray]) -> BufferOrArray | Ring[BufferOrArray]:
        if len(place.items) == 1:
            return place.items[0]
        return Ring(place.items, self.passes if place.rotates == "pass" else self.iteration, place.lead)


def combine(base: int, terms: Iterable[tuple[int, Affine]]) -> Affine:
    """`base + sum(factor * affine)`."""
    steps: tuple[int, ...] = ()
    for factor, affine in terms:
        base += factor * affine.base
        steps = tuple(old + factor * new for old, new in zip_longest(steps, affine.steps, fillvalue=0))
    return Affine(base, steps)


@lru_cache(maxsize=CACHED)
def _lengths(window: Window, tile: tuple[int, int]) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in (extent.region(tile) for extent in window))


@dataclass(slots=True)
class TensorUse:
    """A kernel's use of `window` of a buffer."""

    place: Place[Buffer]
    window: Window
    item_bytes: int
    writes: bool
    diagonal: bool = False

    def access(self, argument: int, tile: tuple[int, int]) -> Access:
        lengths = _lengths(self.window, tile)
        if self.diagonal:
            return Access(argument, False, self.item_bytes, min(lengths), allocated(self.place.layout)[1] + 1)
        return Access(argument, self.writes, prod(lengths[1:]) * self.item_bytes, prod(lengths[:1]))

    def side(self, cursor: Cursor) -> Side:
        layout = self.place.layout
        return (
            _side(self.window, layout, self.item_bytes, cursor.tile, cursor.tiles) if self.window else Side()
        )


class Shaped(NamedTuple):
    """A body with the region that it covers and the work-groups that share it."""

    body: Body
    spans: tuple[Span, ...]
    grid: Grid
    flattened: bool = False
    leg: Leg | None = None


@lru_cache(maxsize=CACHED)
def shape_kernel(body: Body, spans: tuple[Span, ...], target: Target) -> Shaped:
    """A body that is contiguous in memory is walked as one long row, however short its own rows are."""
    if body.flat and not any(span.tile for span in spans[1:]):
        flat = (_flattened(spans),)
        return Shaped(body.flat, flat, make_grid(body.flat, flat, target), flattened=True)
    return Shaped(body, spans, make_grid(body, spans, target))


@lru_cache(maxsize=CACHED)
def _shape_legs(whole: Shaped, target: Target) -> tuple[Shaped, ...]:
    finish = finish_grid(whole.body, whole.spans, whole.grid, target)
    return tuple(
        whole._replace(grid=whole.grid if leg.levels else finish, leg=leg)
        for leg in legs_of(whole.body, whole.grid.slabs > 1)
    )


def _flattened(spans: Iterable[Span]) -> Span:
    first, *others = spans
    row = prod(span.length for span in others)
    return Span(*(number * row for number in first))


@lru_cache(maxsize=CACHED)
def _framed(
    name: str,
    shaped: Shaped,
    tensors: tuple[tuple[int, Window], ...],
    by_value: tuple[int, ...],
    target: Target,
    trace: bool,
) -> tuple[Rendered, tuple[Scalar, ...]]:
    """The kernel for tensors laid out so, and the arguments that give it its geometry."""
    body, spans, grid, flattened, leg = shaped
    layouts = dict(tensors)
    if flattened:
        layouts = {
            tensor: (Extent(_flattened(span for span, _ in layout)),) if layout else ()
            for tensor, layout in tensors
        }
    windows = {layout: number for number, layout in enumerate(dict.fromkeys(layouts.values()))}
    numbers = geometry(body, spans, grid, windows)
    frame = Frame(
        name,
        target,
        tuple((tensor, windows[layout]) for tensor, layout in layouts.items()),
        by_value,
        tuple(numbers),
        any(total.tensor not in layouts for total in body.totals),
        trace,
        leg,
        grid.blocks,
        grid.sharers > 1,
    )
    packed = [*numbers.values(), *[0] * (-len(numbers) % NUMBERS_PER_ARGUMENT)]
    return render(body, frame), tuple(
        Scalar("int64", tuple(packed[at : at + NUMBERS_PER_ARGUMENT]))
        for at in range(0, len(packed), NUMBERS_PER_ARGUMENT)
    )


class Launching(Protocol):
    """A step that launches the kernel `name`, which computes `stages`."""

    name: str
    stages: tuple[str, ...]

    @property
    def places(self) -> list[Place[Buffer]]: ...

    def command(self, cursor: Cursor, after: tuple[Slot, ...] = (), signal: Slot | None = None) -> Launch: ...


class KernelStep:
    """`accesses` are the kernel's buffers by tensor; `by_value` are the numbers that the host passes."""

    def __init__(
        self,
        name: str,
        stages: tuple[str, ...],
        shaped: Shaped,
        accesses: Mapping[int, TensorUse],
        by_value: Mapping[int, HostArray],
        target: Target,
        trace: Buffer | None,
    ) -> None:
        self.name, self.stages = name, stages
        self.body, self.spans, self.grid, _, self.leg = shaped
        self.target = target
        self.tensors, self.uses = list(accesses), list(accesses.values())
        self.places = [use.place for use in self.uses]
        layouts = tuple((tensor, access.place.layout) for tensor, access in accesses.items())
        self.rendered, numbers = _framed(name, shaped, layouts, tuple(by_value), target, trace is not None)
        self._fixed: tuple[Argument, ...] = (
            *(HostScalar(self.body.dtypes[tensor], host) for tensor, host in by_value.items()),
            *numbers,
            *([trace] if trace else []),
        )
        self._works: dict[tuple[int, int], Work] = {}

    def command(self, cursor: Cursor, after: tuple[Slot, ...] = (), signal: Slot | None = None) -> Launch:
        size = group_size(self.grid, self.target)
        buffers = [cursor.pick(place) for place in self.places]
        return Launch(
            self.rendered.kernel,
            (*buffers, *self._fixed),
            (self.grid.groups * size, 1, 1),
            (size, 1, 1),
            # PoCL compiles a kernel again for an offset of all zeros.
            (ONE, *cursor.tiles),
            self._work(cursor.tile),
            after=after,
            signal=signal,
            places=tuple(use.side(cursor) for use in self.uses),
        )

    def _work(self, tile: tuple[int, int]) -> Work:
        if tile not in self._works:
            region = [span.region(number) for span, number in zip(self.spans, (*tile, 0), strict=False)]
            accesses = [use.access(argument, tile) for argument, use in enumerate(self.uses)]
            counted = self.body, self.rendered, self.grid, region
            self._works[tile] = (
                count_gpu_work(
                    *counted, dict(zip(self.tensors, accesses, strict=True)), self.target, self.leg
                )
                if self.target.flavour == "gpu"
                else count_work(*counted, accesses, self.target)
            )
        return self._works[tile]


class CopyStep(NamedTuple):
    """Copies `window` of a tensor between its place on the host and one on the device."""

    direction: Direction
    device: Place[Buffer]
    host: Place[HostArray]
    window: Window
    dtype: str
    queue: int = 0
    blocking: bool = False

    @property
    def places(self) -> list[Place[Buffer]]:
        return [self.device]

    def command(self, cursor: Cursor, after: tuple[Slot, ...] = (), signal: Slot | None = None) -> Copy:
        lengths, item_bytes = _lengths(self.window, cursor.tile), ITEM_BYTES[self.dtype]
        rows, row_bytes = prod(lengths[:1]), prod(lengths[1:]) * item_bytes
        in_buffer = _side(self.window, self.device.layout, item_bytes, cursor.tile, cursor.tiles)
        in_host = _side(self.window, self.host.layout, item_bytes, cursor.tile, cursor.tiles)
        if rows == 1 or in_buffer.pitch == in_host.pitch == row_bytes:
            rows, row_bytes = 1, rows * row_bytes
        return Copy(
            self.direction,
            cursor.pick(self.device),
            cursor.pick(self.host),
            row_bytes,
            rows,
            in_buffer,
            in_host,
            self.blocking,
            self.queue,
            after,
            signal,
        )


@lru_cache(maxsize=CACHED)
def _side(
    window: Window, layout: Window, item_bytes: int, first: tuple[int, int], tiles: tuple[Affine, Affine]
) -> Side:
    """The window starts as far from its tile's start as it does in the `first` of the like tiles."""
    pitches, base, steps = placement(layout)
    moving = {axis: -step for axis, step in steps.items()}
    for extent, pitch in zip(window, pitches, strict=True):
        tile, follows = extent.span.tile, extent.follows
        base += (extent.region(first)[0] - tile * first[follows]) * pitch
        moving[follows] = moving.get(follows, 0) + tile * pitch
    terms = ((step * item_bytes, tiles[axis]) for axis, step in moving.items() if step)
    return Side(combine(base * item_bytes, terms), prod(pitches[:1]) * item_bytes)


SectionStep = Launching | CopyStep


def launching(steps: Iterable[SectionStep]) -> list[Launching]:
    return [step for step in steps if not isinstance(step, CopyStep)]


@dataclass(slots=True)
class SectionSteps:
    """`uploads`, `kernels` and `downloads` run for each tile. `pages` holds the streamed tensors' places."""

    section: Section
    number: int
    before: list[CopyStep] = field(default_factory=list)
    uploads: list[CopyStep] = field(default_factory=list)
    kernels: list[Launching] = field(default_factory=list)
    downloads: list[CopyStep] = field(default_factory=list)
    after: list[SectionStep] = field(default_factory=list)
    pages: dict[int, Place[Buffer]] = field(default_factory=dict)

    @property
    def each_tile(self) -> list[SectionStep]:
        return [*self.uploads, *self.kernels, *self.downloads]

    @property
    def most_pages(self) -> int:
        return max((len(place.items) for place in self.pages.values()), default=1)


class Program:
    """One call: `uploads`, `setup`, `resident`, `body` with its `watch`, and `downloads`, in that order.

    `resident` uploads what the setup computed and the loop keeps on the device, and copies what the loop
    changes in place. `opencl` are the steps of stages in OpenCL C, which are counted on any `given` inputs,
    and `starts` fill their outputs first.
    """

    def __init__(
        self, storage: Storage, target: Target, trace: Buffer | None, given: Mapping[str, Array]
    ) -> None:
        graph, copies = storage.graph, storage.schedule.transfer != "none"
        self.storage = storage
        self.nodes = graph.nodes
        self.target = target
        self.trace = trace
        self.uploads: list[CopyStep] = []
        self.given = given
        self.opencl: list[OpenCLStep] = []
        self.starts: dict[str, list[KernelStep]] = {}
        self.resident: list[SectionStep] = [
            self._start(home, storage.whole(home, True), first, storage.whole(first, False))
            for first, home in storage.seeded.items()
        ]
        self._on_device: set[int] = set()
        for tensor in storage.phases.inputs:
            if copies and not storage.streams(tensor):
                self._keep_on_device(tensor)
        self.setup = [self._section(one, number, False) for number, one in enumerate(storage.setup)]
        self.body = [self._section(one, n, True) for n, one in enumerate(storage.body, len(self.setup))]
        self.sections = self.setup + self.body
        self.watch = None
        if graph.loop and graph.loop.watch:
            watched = graph.names[graph.loop.watch]
            if not (self._read_by_host(watched) and storage.varies(watched, True)):
                self.watch = self._read_number(watched, True)
        outputs = [graph.names[name] for name in graph.outputs if copies]
        self.downloads = [self._copy_whole("to_host", t, True) for t in outputs if not storage.streams(t)]

    def buffers(self) -> tuple[Buffer, ...]:
        whole = [*self.uploads, *self.resident, *self.downloads, *([self.watch] if self.watch else [])]
        steps = [*whole, *(step for one in self.sections for step in (*one.each_tile, *one.after))]
        return tuple(dict.fromkeys(item for step in steps for place in step.places for item in place.items))

    def launching(self) -> list[Launching]:
        return launching(
            [*self.resident, *(step for one in self.sections for step in (*one.kernels, *one.after))]
        )

    def _copy_whole(self, direction: Direction, tensor: int, in_loop: bool) -> CopyStep:
        device, host = self.storage.whole(tensor, in_loop), self.storage.on_host(tensor, in_loop)
        return CopyStep(direction, device, host, host.layout, self.nodes[tensor].dtype)

    def _keep_on_device(self, tensor: int) -> None:
        if tensor not in self._on_device:
            self._on_device.add(tensor)
            step = self._copy_whole("to_device", tensor, False)
            (self.uploads if self.nodes[tensor].op == "input" else self.resident).append(step)

    def _read_by_host(self, tensor: int) -> bool:
        return self.storage.schedule.scalars == "host" and is_total(self.nodes[tensor])

    def _read_number(self, tensor: int, in_loop: bool) -> CopyStep:
        device, host = self.storage.whole(tensor, in_loop), self.storage.landing(tensor)
        return CopyStep("to_host", device, host, host.layout, self.nodes[tensor].dtype, blocking=True)

    def _section(self, section: Section, number: int, in_loop: bool) -> SectionSteps:
        storage = self.storage
        steps = SectionSteps(section, number)
        places = {tensor: storage.on_device(tensor, section, number, in_loop) for tensor in section.windows}
        own_queues = storage.schedule.pages > 1 and section.passes > 1
        for tensor, place in sorted(places.items()):
            if not storage.streams(tensor):
                continue
            if place.rotates != "pass":
                self._keep_on_device(tensor)
                continue
            steps.pages[tensor] = place
            host, window = storage.on_host(tensor, in_loop), section.windows[tensor]
            dtype = self.nodes[tensor].dtype
            if tensor in section.producers:
                core = tuple(Extent(Span(span.length, span.tile), follows) for span, follows in window)
                steps.downloads.append(
                    CopyStep("to_host", place, host, core, dtype, queue=DOWNLOAD_QUEUE * own_queues)
                )
            elif moves(window):
                steps.uploads.append(
                    CopyStep("to_device", place, host, window, dtype, queue=UPLOAD_QUEUE * own_queues)
                )
            else:
                steps.before.append(CopyStep("to_device", place, host, window, dtype))
        for kernel in section.kernels:
            if kernel.body.form == "opencl":
                steps.kernels += self._opencl(kernel, places)
            else:
                self._kernel(steps, kernel, places, in_loop)
        for kernel in section.kernels:
            totals = [total.tensor for total in kernel.body.totals]
            steps.after += [
                self._read_number(total, in_loop) for total in totals if self._read_by_host(total)
            ]
        return steps

    def _opencl(self, kernel: Fused, places: dict[int, Place[Buffer]]) -> list[Launching]:
        # Only such a stage needs the counter.
        from perfmodel.compiler.opencl.stage import Stage
        from perfmodel.compiler.opencl.steps import stage_steps

        graph = self.storage.graph
        stage = Stage(graph, kernel.body.stores[0].tensor, self.given)
        starts = self.starts[kernel.name] = []
        for name, _, _, start in stage.opencl.outputs:
            tensor, first = graph.names[name], graph.names[start] if isinstance(start, str) else None
            if isinstance(start, int | float):
                starts.append(self._start(tensor, places[tensor], constant=start))
            elif first is not None and places[first] != places[tensor]:
                starts.append(self._start(tensor, places[tensor], first, places[first]))
        self.opencl += (own := stage_steps(kernel.name, stage, places))
        return [*starts, *own]

    def _start(
        self,
        tensor: int,
        place: Place[Buffer],
        first: int | None = None,
        source: Place[Buffer] | None = None,
        constant: float = 0,
    ) -> KernelStep:
        node = self.nodes[tensor]
        uses = {tensor: TensorUse(place, place.layout, ITEM_BYTES[node.dtype], True)}
        if first is not None and source:
            uses = {first: TensorUse(source, source.layout, ITEM_BYTES[node.dtype], False)} | uses
        body = start_body(node, tensor, first, constant)
        shaped = shape_kernel(body, tuple(map(Span, body.domain)), self.target)
        return KernelStep(
            Namer().claim(f"start_of_{node.stage}"), (node.stage,), shaped, uses, {}, self.target, None
        )

    def _kernel(
        self, steps: SectionSteps, kernel: Fused, places: dict[int, Place[Buffer]], in_loop: bool
    ) -> None:
        section, storage, body = steps.section, self.storage, kernel.body

        def access(tensor: int, place: Place[Buffer], window: Window, writes: bool) -> TensorUse:
            return TensorUse(place, window, ITEM_BYTES[self.nodes[tensor].dtype], writes)

        by_value = {
            tensor: storage.landing(tensor).items[0]
            for tensor in body.reads
            if self._read_by_host(tensor) and not (in_loop and tensor in storage.phases.carry)
        }
        accesses = {
            tensor: access(tensor, places[tensor], window, False)
            for tensor, window in section.reads[kernel].items()
            if tensor not in by_value
        }
        for tensor, read in accesses.items():
            read.diagonal = all(len(at) == 2 and at[0] and at[0] == at[1] for at in body.reads[tensor])
        for tensor in [store.tensor for store in body.stores]:
            accesses[tensor] = access(tensor, places[tensor], section.windows[tensor], True)

        shaped = shape_kernel(body, section.spans[kernel], self.target)
        if shaped.grid.slab:
            steps.kernels += self._legs(kernel, shaped, accesses, by_value)
            return
        groups = shaped.grid.groups
        results = {
            total.tensor: access(total.tensor, places[total.tensor], (), True) for total in body.totals
        }
        if not results or groups * section.passes == 1:
            accesses |= results
        else:
            parts = {total: storage.parts(total, groups) for total in results}
            accesses |= {~total: access(total, place, place.layout, True) for total, place in parts.items()}
            folded = {~total: access(total, place, place.layout, False) for total, place in parts.items()}
            # One work-group folds the parts.
            finish = Shaped(body.finish, (Span(groups),), Grid(1, groups, 1, self.target.group_size, 1))
            steps.after.append(
                KernelStep(
                    kernel.finish_name,
                    kernel.finish_stages,
                    finish,
                    folded | results,
                    {},
                    self.target,
                    self.trace,
                )
            )
        steps.kernels.append(
            KernelStep(kernel.name, kernel.stages, shaped, accesses, by_value, self.target, self.trace)
        )

    def _legs(
        self, kernel: Fused, whole: Shaped, uses: dict[int, TensorUse], by_value: dict[int, HostArray]
    ) -> Iterator[KernelStep]:
        words = part_words(kernel.body, kernel.body.accumulated) * plane(kernel.body, whole.spans, whole.grid)
        uses = uses | {PARTS: TensorUse(self.storage.leg_parts(words), (), 4, True)}
        for name, shaped in zip(
            (kernel.name, *kernel.leg_names), _shape_legs(whole, self.target), strict=False
        ):
            assert shaped.leg
            own = {tensor: use for tensor, use in uses.items() if tensor in shaped.leg.tensors}
            numbers = {tensor: host for tensor, host in by_value.items() if tensor in shaped.leg.tensors}
            yield KernelStep(name, kernel.stages, shaped, own, numbers, self.target, self.trace)
