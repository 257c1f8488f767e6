"""Turns sections into steps: what is uploaded, launched and downloaded for each tile, and around them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from microbench.plan import Buffer, Direction
from perfmodel.compiler.fuse.kernels import Fused
from perfmodel.compiler.fuse.positions import is_total
from perfmodel.compiler.steps import CopyStep, KernelStep, SectionStep, TensorUse, shape_finish, shape_kernel
from perfmodel.compiler.tile.sections import Extent, Section, Span, Window, moves
from perfmodel.compiler.tile.storage import Place, Storage
from perfmodel.pipeline.graph import ITEM_BYTES
from perfmodel.target import Target

UPLOAD_QUEUE = 1
DOWNLOAD_QUEUE = 2


@dataclass(slots=True)
class SectionSteps:
    """`uploads`, `kernels` and `downloads` run for each tile. `pages` holds the streamed tensors' places."""

    section: Section
    number: int
    before: list[CopyStep] = field(default_factory=list)
    uploads: list[CopyStep] = field(default_factory=list)
    kernels: list[KernelStep] = field(default_factory=list)
    downloads: list[CopyStep] = field(default_factory=list)
    after: list[SectionStep] = field(default_factory=list)
    pages: dict[int, Place[Buffer]] = field(default_factory=dict)

    @property
    def each_tile(self) -> list[SectionStep]:
        return [*self.uploads, *self.kernels, *self.downloads]

    @property
    def most_pages(self) -> int:
        return max((len(place.items) for place in self.pages.values()), default=1)


@dataclass(slots=True)
class Program:
    """One call, in order. `resident` uploads what the setup computed and the loop keeps on the device."""

    uploads: list[CopyStep] = field(default_factory=list)
    setup: list[SectionSteps] = field(default_factory=list)
    resident: list[CopyStep] = field(default_factory=list)
    body: list[SectionSteps] = field(default_factory=list)
    watch: CopyStep | None = None
    downloads: list[CopyStep] = field(default_factory=list)


def make_program(
    storage: Storage, setup: Sequence[Section], body: Sequence[Section], target: Target, trace: Buffer | None
) -> Program:
    builder = _Builder(storage, target, trace)
    graph, program = storage.graph, builder.program
    if storage.schedule.transfer != "none":
        for tensor in storage.phases.inputs:
            if not storage.streams(tensor):
                builder.keep_on_device(tensor)
    program.setup = [builder.section(section, number, False) for number, section in enumerate(setup)]
    program.body = [builder.section(section, number, True) for number, section in enumerate(body, len(setup))]
    if graph.loop and graph.loop.watch:
        watched = graph.names[graph.loop.watch]
        if not (builder.read_by_host(watched) and storage.varies(watched, True)):
            program.watch = builder.read_number(watched, True)
    if storage.schedule.transfer != "none":
        outputs = [graph.names[name] for name in graph.outputs]
        program.downloads = [
            builder.copy_whole("to_host", t, True) for t in outputs if not storage.streams(t)
        ]
    return program


class _Builder:
    def __init__(self, storage: Storage, target: Target, trace: Buffer | None) -> None:
        self.storage = storage
        self.nodes = storage.graph.nodes
        self.target = target
        self.trace = trace
        self.program = Program()
        self._on_device: set[int] = set()

    def copy_whole(self, direction: Direction, tensor: int, in_loop: bool) -> CopyStep:
        device, host = self.storage.whole(tensor, in_loop), self.storage.on_host(tensor, in_loop)
        return CopyStep(direction, device, host, host.layout, self.nodes[tensor].dtype)

    def keep_on_device(self, tensor: int) -> None:
        if tensor not in self._on_device:
            self._on_device.add(tensor)
            steps = self.program.uploads if self.nodes[tensor].op == "input" else self.program.resident
            steps.append(self.copy_whole("to_device", tensor, False))

    def read_by_host(self, tensor: int) -> bool:
        return self.storage.schedule.scalars == "host" and is_total(self.nodes[tensor])

    def read_number(self, tensor: int, in_loop: bool) -> CopyStep:
        device, host = self.storage.whole(tensor, in_loop), self.storage.landing(tensor)
        return CopyStep("to_host", device, host, host.layout, self.nodes[tensor].dtype, blocking=True)

    def section(self, section: Section, number: int, in_loop: bool) -> SectionSteps:
        storage = self.storage
        steps = SectionSteps(section, number)
        places = {tensor: storage.on_device(tensor, section, number, in_loop) for tensor in section.windows}
        own_queues = storage.schedule.pages > 1 and section.passes > 1
        for tensor, place in sorted(places.items()):
            if not storage.streams(tensor):
                continue
            if place.rotates != "pass":
                self.keep_on_device(tensor)
                continue
            steps.pages[tensor] = place
            host, window, dtype = (
                storage.on_host(tensor, in_loop),
                section.windows[tensor],
                self.nodes[tensor].dtype,
            )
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
            self._kernel(steps, kernel, places, in_loop)
        for kernel in section.kernels:
            totals = [total.tensor for total in kernel.body.totals]
            steps.after += [self.read_number(total, in_loop) for total in totals if self.read_by_host(total)]
        return steps

    def _kernel(
        self, steps: SectionSteps, kernel: Fused, places: dict[int, Place[Buffer]], in_loop: bool
    ) -> None:
        section, storage, body = steps.section, self.storage, kernel.body

        def access(tensor: int, place: Place[Buffer], window: Window, writes: bool) -> TensorUse:
            return TensorUse(place, window, ITEM_BYTES[self.nodes[tensor].dtype], writes)

        by_value = {
            tensor: storage.landing(tensor).items[0]
            for tensor in body.reads
            if self.read_by_host(tensor) and not (in_loop and tensor in storage.phases.carry)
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
            finish = shape_finish(body, groups, self.target)
            steps.after.append(
                KernelStep(kernel.finish_name, finish, folded | results, {}, self.target, self.trace)
            )
        steps.kernels.append(KernelStep(kernel.name, shaped, accesses, by_value, self.target, self.trace))
