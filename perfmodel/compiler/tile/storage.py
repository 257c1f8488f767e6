"""Where each tensor lives: in a whole buffer, in a tile's scratch space, in pages, or on the host."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Generic, Literal, TypeVar

from microbench.plan import Buffer, Fill, HostArray, Ring
from perfmodel.compiler.fuse.kernels import Phases
from perfmodel.compiler.tile.grid import allocated
from perfmodel.compiler.tile.sections import Extent, Section, Span, Window, moves
from perfmodel.pipeline.graph import INTEGERS, ITEM_BYTES, Graph, Schedule, Shape

BufferOrArray = TypeVar("BufferOrArray", Buffer, HostArray)


@dataclass(frozen=True, slots=True)
class Place(Generic[BufferOrArray]):
    """Memory laid out as `layout`. Where there are several `items`, the iteration or the pass picks one."""

    items: tuple[BufferOrArray, ...]
    layout: Window
    rotates: Literal["iteration", "pass"] = "iteration"
    lead: int = 0

    def at(self, index: int) -> BufferOrArray:
        return Ring(self.items, lead=self.lead).pick(index)


def tensor_name(graph: Graph, tensor: int) -> str:
    """A stage's or an input's name; what lies inside a stage is numbered."""
    stage = graph.nodes[tensor].stage
    return stage if graph.names[stage] == tensor else f"{stage}#{tensor}"


@lru_cache(maxsize=256)
def _uncut(shape: Shape) -> Window:
    return tuple(Extent(Span(length)) for length in shape)


class Storage:
    def __init__(
        self,
        graph: Graph,
        schedule: Schedule,
        phases: Phases,
        setup: Sequence[Section],
        body: Sequence[Section],
        finish: Sequence[Section],
    ) -> None:
        self.graph = graph
        self.schedule = schedule
        self.phases = phases
        self.setup, self.body, self.finish = setup, body, finish
        self.count = graph.iterations
        self._in_loop = set(phases.body)
        self._pages = self._carried_pages()
        self._scratch: dict[int, Place[Buffer]] = {}
        self._whole: dict[tuple[int, bool], Place[Buffer]] = {}
        self._on_host: dict[tuple[int, bool], Place[HostArray]] = {}
        sections = [*setup, *body, *finish]
        self.crossing = phases.kept.union(
            *(section.windows.keys() - section.producers.keys() for section in sections)
        )
        """Tensors that are needed beyond the section that computes them."""
        self._homes: dict[int, int] = {}
        self.seeded: dict[int, int] = {}
        """Carried tensors whose first values are copied, before the loop, to the stage that they start."""
        if schedule.transfer != "tile":
            self._work_in_place(sections)
        self._share_scratch(setup, "setup")
        self._share_scratch(body, "loop")
        self._share_scratch(finish, "finish")

    def streams(self, tensor: int) -> bool:
        """Whether the tensor's home is on the host. One number is always kept on the device."""
        is_large = self.graph.nodes[tensor].size > 1 and tensor in self.crossing
        return self.schedule.transfer == "tile" and is_large and not self.is_resident(tensor)

    def is_resident(self, tensor: int) -> bool:
        """Whether it is an input that is on the device before the call."""
        node = self.graph.nodes[tensor]
        return node.op == "input" and (
            self.schedule.transfer == "none" or node.stage in self.schedule.resident
        )

    def varies(self, tensor: int, in_loop: bool) -> bool:
        """Whether the tensor changes during the phase."""
        if in_loop:
            return tensor in self._in_loop or tensor in self.phases.carry or self.graph.runs_last(tensor)
        return self.graph.nodes[tensor].op != "input"

    def on_device(self, tensor: int, section: Section, number: int, in_loop: bool) -> Place[Buffer]:
        """Where the kernels of `section`, the `number`th, find the tensor."""
        window = section.windows[tensor]
        if not self.streams(tensor) or not (moves(window) or self.varies(tensor, in_loop)):
            return self.whole(tensor, in_loop)
        pages = min(self.schedule.pages, section.passes) if moves(window) else 1
        name, nbytes = tensor_name(self.graph, tensor), self._nbytes(tensor, window)
        items = tuple(Buffer(f"{name}, section {number}, page {page}", nbytes) for page in range(pages))
        return Place(items, window, "pass")

    def whole(self, tensor: int, in_loop: bool) -> Place[Buffer]:
        if tensor in self._homes and (in_loop or tensor not in self.seeded):
            return self.whole(self._homes[tensor], in_loop)
        if tensor in self._scratch:
            return self._scratch[tensor]
        if (tensor, in_loop) not in self._whole:
            copies, lead = self._copies(tensor, in_loop)
            items = tuple(self._buffer(*copy) for copy in copies)
            self._whole[tensor, in_loop] = Place(items, self._all_of(tensor), lead=lead)
        return self._whole[tensor, in_loop]

    def on_host(self, tensor: int, in_loop: bool) -> Place[HostArray]:
        if (tensor, in_loop) not in self._on_host:
            copies, lead = self._copies(tensor, in_loop)
            pinned, nbytes = self.schedule.host_memory == "pinned", self.graph.nodes[tensor].nbytes
            items = tuple(HostArray(self._name(*copy), nbytes, pinned) for copy in copies)
            self._on_host[tensor, in_loop] = Place(items, self._all_of(tensor), lead=lead)
        return self._on_host[tensor, in_loop]

    def landing(self, tensor: int) -> Place[HostArray]:
        """Where the host reads one number to."""
        array = HostArray(f"{tensor_name(self.graph, tensor)}, read", self.graph.nodes[tensor].nbytes)
        return Place((array,), self._all_of(tensor))

    def parts(self, total: int, groups: int) -> Place[Buffer]:
        """A total's partial results, and after them their compensations."""
        name = f"{tensor_name(self.graph, total)}, parts"
        return Place((Buffer(name, 2 * groups * self.graph.nodes[total].nbytes),), (Extent(Span(groups)),))

    def leg_parts(self, words: int) -> Place[Buffer]:
        """The partial results that pass from one leg of a kernel to the next. Kernels share them."""
        return Place((Buffer(f"parts, {words} words", 4 * words),), (Extent(Span(words)),))

    def _all_of(self, tensor: int) -> Window:
        return _uncut(self.graph.nodes[tensor].shape)

    def _nbytes(self, tensor: int, window: Window) -> int:
        return prod(allocated(window)) * ITEM_BYTES[self.graph.nodes[tensor].dtype]

    def _name(self, tensor: int, page: int) -> str:
        return tensor_name(self.graph, tensor) + (f", copy {page}" if page else "")

    def _buffer(self, tensor: int, page: int) -> Buffer:
        node = self.graph.nodes[tensor]
        if node.op != "input":
            return Buffer(self._name(tensor, page), node.nbytes)
        if not self.is_resident(tensor):
            # Under another name than the input's, it gets its data from the upload alone.
            return Buffer(f"{node.stage}, on the device", node.nbytes)
        if node.dtype == "mask":
            return Buffer(node.stage, node.nbytes, Fill("uint8", 0, 2))
        fill = self.graph.fills.get(node.stage)
        bounds = fill if isinstance(fill, tuple) else (1, 100) if node.dtype in INTEGERS else (0.5, 1.5)
        return Buffer(node.stage, node.nbytes, Fill(node.dtype, *bounds))

    def _chain(self, key: int) -> tuple[list[int], int]:
        """The keys that a value passes through on its way to `key`, nearest first, and its source."""
        keys: dict[int, None] = {}
        while key in self.phases.carry and key not in keys:
            keys[key] = None
            key = self.phases.carry[key]
        return list(keys), key

    def _carried_pages(self) -> dict[int, int]:
        """A carried stage is written to a new copy while each key down its chain still reads an older one."""
        pages: dict[int, int] = {}
        for key in self.phases.carry:
            keys, source = self._chain(key)
            if source in self._in_loop:
                pages[source] = min(self.count, max(pages.get(source, 1), len(keys) + 1))
        return pages

    def _copies(self, tensor: int, in_loop: bool) -> tuple[list[tuple[int, int]], int]:
        """The tensor and copy that hold the value in each iteration, and how many of them do not recur.

        Nothing is ever moved: a carry only changes which memory a name stands for.
        """
        keys, source = self._chain(tensor) if in_loop else ([], tensor)
        copies = [(key, 0) for key in keys]
        lead = keys.index(source) if source in keys else len(keys)
        if source not in keys:
            copies += [(source, page) for page in range(self._pages.get(source, 1))]
        copies = copies[: self.count]
        return copies, min(lead, len(copies) - 1)

    def _work_in_place(self, sections: Sequence[Section]) -> None:
        """A tensor that starts an output of OpenCL C lives in its buffer, if nothing needs it later."""
        graph, carry = self.graph, self.phases.carry
        kernels = [kernel for section in sections for kernel in section.kernels]
        last_reader = {tensor: kernel for kernel in kernels for tensor in kernel.body.reads}
        watched = graph.loop.watch if graph.loop else None
        results = {graph.names[name] for name in (*graph.outputs, watched) if name}
        for kernel in reversed([kernel for kernel in kernels if kernel.body.form == "opencl"]):
            stage = graph.nodes[kernel.body.stores[0].tensor].opencl
            assert stage
            named = [*stage.args, *(output.start for output in stage.outputs)]
            for name, _, _, start in stage.outputs:
                if not isinstance(start, str) or named.count(start) > 1:
                    continue
                first, output = graph.names[start], graph.names[name]
                if last_reader[first] is not kernel or first in results or first in carry.values():
                    continue
                home = self._homes.get(output, output)
                is_resident = self.is_resident(first)
                if first not in carry:
                    recurs = graph.loop and output in self._in_loop and first not in self._in_loop
                    if not (is_resident or recurs):
                        self._homes[first] = home
                elif carry[first] == home and [*carry.values()].count(home) == 1 and output in self._in_loop:
                    self._homes[first], self._pages[home] = home, 1
                    self.seeded |= {first: home} if is_resident else {}

    def _share_scratch(self, sections: Sequence[Section], phase: str) -> None:
        """Tensors that die within the phase share buffers of their size. All kernels run in order."""
        last_use = {
            tensor: (number, kernel)
            for number, section in enumerate(sections)
            for kernel in section.kernels
            for tensor in kernel.body.reads
        }
        free: dict[int, list[Buffer]] = defaultdict(list)
        made = 0
        for number, section in enumerate(sections):
            # With other tiles still to come, a whole tensor's buffer is held until the section ends.
            held: list[Buffer] = []
            local = free if section.passes == 1 else defaultdict(list)
            for kernel in section.kernels:
                for tensor in [store.tensor for store in kernel.body.stores]:
                    if tensor in self.phases.kept or self.streams(tensor) or tensor in self._homes:
                        continue
                    crosses = tensor in self.crossing
                    layout = self._all_of(tensor) if crosses else section.windows[tensor]
                    nbytes = self._nbytes(tensor, layout)
                    spare = (free if crosses else local)[nbytes]
                    made += not spare
                    buffer = spare.pop() if spare else Buffer(f"{phase} scratch {made}", nbytes)
                    self._scratch[tensor] = Place((buffer,), layout)
                for tensor in kernel.body.reads:
                    if tensor in self._scratch and last_use[tensor] == (number, kernel):
                        buffer = self._scratch[tensor].items[0]
                        (
                            held if tensor in self.crossing and local is not free else local[buffer.nbytes]
                        ).append(buffer)
            for buffer in held:
                free[buffer.nbytes].append(buffer)
