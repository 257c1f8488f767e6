"""Reads the log that the layer keeps for each process, and turns its handles and stamps into one recording.

The log's layout is in spool.h.
"""

from __future__ import annotations

import re
import signal
import struct
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np

from perfmodel.timeline.clocks import Stamps, align
from perfmodel.timeline.recording import BAD, FAILED, FORMAT, UNFINISHED, VERSION, Line, RecordingHeader
from perfmodel.timeline.timeline import ENQUEUES, CopyDirection, Kind

STAMPS, KERNEL_NAME, EVENTS = 1000, 1001, 1002
CUT_SHORT, SECOND_LOADER = 1, 2

_HEADER_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 18
_HEADER = struct.Struct("=3Q")
_RECORD = struct.Struct("=HHiII5q")

_ROW = re.compile(r"^(?:CUSTOM|CALL|CREATE|COMMAND)\((\d+), (\w+), (\w+),", re.MULTILINE)
_ROLES: dict[str, tuple[Kind, CopyDirection | None]] = {
    "launch": ("launch", None),
    "to_device": ("copy", "to_device"),
    "to_host": ("copy", "to_host"),
    "on_device": ("copy", "on_device"),
    "copy": ("copy", None),
    "map": ("map", None),
    "wait": ("wait", None),
    "build": ("build", None),
    "allocate": ("allocation", None),
    "release": ("allocation", None),
}

_SLOT, _THREAD, _QUEUE, _START, _END, _STATUS, _BYTES, _BLOCKING, _SHAPE = range(9)
_CALL_FIELDS, _STAMP_FIELDS = 9, 6
_NO_STAMPS = {-1: UNFINISHED, -2: FAILED, -3: BAD}
_POINTER = struct.Struct("P")
_BATCH = 1 << 14

RecordedArgument = tuple[int, int] | bytes | None
"""A buffer's handle and size, a scalar's bytes, or local memory."""


class Ended(NamedTuple):
    """Times are on the layer's clock. `relayed` is the last signal that this process got meanwhile."""

    start_ns: int
    end_ns: int
    returncode: int
    relayed: int | None

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) * 1e-9

    @property
    def exit_status(self) -> int:
        """As a shell reports it."""
        return self.returncode if self.returncode >= 0 else 128 - self.returncode

    @property
    def how(self) -> str:
        if self.returncode >= 0:
            return f"exited with status {self.returncode}"
        with suppress(ValueError):
            return f"was ended by {signal.Signals(-self.returncode).name}"
        return f"was ended by signal {-self.returncode}"


class Spool(NamedTuple):
    path: Path
    id: int
    parent: int
    flags: int

    def records(self) -> Iterator[tuple[tuple[int, ...], bytes]]:
        """Each record's fields and its payload. A process that is still running may add more meanwhile."""
        unpack, fixed = _RECORD.unpack_from, _RECORD.size
        with self.path.open("rb") as stream:
            stream.seek(_HEADER_BYTES)
            # A chunk's end is final only if there was already a later one when it was read.
            for _ in range((self.path.stat().st_size - _HEADER_BYTES) // _CHUNK_BYTES):
                chunk, place = stream.read(_CHUNK_BYTES), 0
                while place + fixed <= len(chunk) and (size := (fields := unpack(chunk, place))[0]):
                    yield fields, chunk[place + fixed : place + size]
                    place += (size + 7) & ~7


def spools_in(folder: Path) -> list[Spool]:
    """Oldest first, so a process comes before those that were forked from it."""
    spools = []
    for path in sorted(folder.glob("*.spool")):
        with path.open("rb") as stream:
            header = stream.read(_HEADER.size)
        fields = _HEADER.unpack(header) if len(header) == _HEADER.size else (0, 0, CUT_SHORT)
        spools.append(Spool(path, *fields))
    return spools


class Function(NamedTuple):
    name: str
    role: str
    kind: Kind
    direction: CopyDirection | None


@cache
def functions() -> dict[int, Function]:
    """By slot in the dispatch table. They are read from the table that the layer is compiled from."""
    table = files("perfmodel.timeline.recorder").joinpath("functions.h").read_text("utf-8")
    return {
        int(slot): Function(name, role, *_ROLES.get(role, ("other", None)))
        for slot, name, role in _ROW.findall(table)
    }


@dataclass(slots=True)
class _Kernel:
    name: str = "unknown kernel"
    arguments: dict[int, RecordedArgument] = field(default_factory=dict)


@dataclass(slots=True)
class _Process:
    """What a process's handles stand for, as far as its log has been read."""

    kernels: dict[int, _Kernel] = field(default_factory=dict)
    sizes: dict[int, int] = field(default_factory=dict)
    views: set[int] = field(default_factory=set)
    references: Counter[int] = field(default_factory=Counter)
    queues: dict[int, int] = field(default_factory=dict)
    threads: dict[int, int] = field(default_factory=dict)
    events: dict[int, int] = field(default_factory=dict)


class Assembly:
    """Calls are kept in flat arrays, since there may be tens of millions."""

    def __init__(self, spools: list[Spool], ended: Ended) -> None:
        self._ended = ended
        self._flags = 0
        self._rows, self._stamps = array("q"), array("q")
        self._shapes: dict[tuple[str, bytes, tuple[RecordedArgument, ...]], int] = {}
        self._clocks: list[tuple[int, int]] = []
        """The process and the device of each queue."""
        self._after: dict[int, tuple[int, ...]] = {}
        """For a call that was given events, the calls that made them."""
        self._threads = 0
        self.devices: dict[str, None] = {}
        self._processes = len(spools)
        known: dict[int, _Process] = {}
        for spool in spools:
            parent = known.get(spool.parent, _Process())
            kernels = {handle: _Kernel(kernel.name) for handle, kernel in parent.kernels.items()}
            known[spool.id] = _Process(kernels, dict(parent.sizes))
            self._read(spool, known[spool.id])
            self._flags |= spool.flags
        self._calls = np.frombuffer(self._rows, np.int64).reshape(-1, _CALL_FIELDS)
        self._ran = self._device_times()

        enqueuing = [slot for slot, function in functions().items() if function.kind in ENQUEUES]
        commands = np.isin(self._calls[:, _SLOT], enqueuing) & (self._calls[:, _STATUS] == 0)
        self.calls = len(self._calls)
        self.commands = int(commands.sum())
        self.launches = int((self._calls[:, _SHAPE] >= 0).sum())
        self.bad_stamps = int((self._ran[commands, 0] == -3).sum())
        self.unmatched = int((self._ran[commands, 0] < 0).sum()) - self.bad_stamps

    def why_no_launches(self) -> str:
        """The cause and the remedy."""
        launching = [slot for slot, function in functions().items() if function.role == "launch"]
        statuses = self._calls[np.isin(self._calls[:, _SLOT], launching), _STATUS]
        if refused := Counter(statuses[statuses != 0].tolist()):
            code, count = refused.most_common(1)[0]
            return f"the driver refused its launches ({count:,} with error {code}). Correct the program."
        if self._ended.returncode:
            return f"it {self._ended.how} before the first. Check that it runs by itself."
        if notes := self.header().notes:
            return f"none was recorded, at least. {' '.join(notes)}"
        if not self._processes:
            return (
                "it never loaded the recorder. Either it does not use OpenCL, or it clears OPENCL_LAYERS "
                "from the environment, or it calls a driver without a loader that takes layers (ocl-icd 2.3 "
                "or later, or Khronos's from 2021; `ldd PROGRAM` shows which libOpenCL it uses)."
            )
        if not self.devices:
            return "it loaded OpenCL but made no queue. Check that it finds a device, and is set to use it."
        return (
            f"it made {self.calls:,} other OpenCL calls. Check that these arguments make it run a kernel; "
            "those in command buffers are not seen."
        )

    def header(self) -> RecordingHeader:
        notes = []
        if self._ended.returncode:
            notes.append(f"The program {self._ended.how}.")
        if self._flags & CUT_SHORT:
            notes.append(
                "Recording stopped early in a process that could not write to the temporary folder. "
                "Set TMPDIR to a folder with space."
            )
        if self._flags & SECOND_LOADER:
            notes.append("A process used two OpenCL loaders. Only the calls through the first were recorded.")
        if (self._calls[:, _END] > self._ended.end_ns).any():
            notes.append("A process was still calling OpenCL after the program had ended.")
        used = [functions()[slot] for slot in np.unique(self._calls[:, _SLOT]).tolist()]
        return RecordingHeader(
            format=FORMAT,
            version=VERSION,
            calls=self.calls,
            wall_ns=self._ended.end_ns - self._ended.start_ns,
            exit_status=self._ended.exit_status,
            devices=tuple(self.devices),
            functions={function.name: (function.kind, function.direction) for function in used},
            notes=tuple(notes),
        )

    def lines(self) -> Iterator[Line]:
        """Calls in order of their start, each after the shape that it is the first to use."""
        table, zero, shapes = functions(), self._ended.start_ns, list(self._shapes)
        numbers: dict[int, int] = {}
        order = np.argsort(self._calls[:, _START], kind="stable")
        places = np.argsort(order)
        for first in range(0, len(order), _BATCH):
            batch = order[first : first + _BATCH]
            rows = batch.tolist(), self._calls[batch].tolist(), self._ran[batch].tolist()
            for index, row, (ran, ended) in zip(*rows, strict=True):
                slot, thread, queue, start, end, status, nbytes, blocking, shape = row
                function, queue = table[slot], queue if queue >= 0 else None
                call = [function.name, thread, queue, start - zero, end - start, status, nbytes or None]
                given = self._after.get(index)
                after = [sorted({int(places[own]) for own in given})] if given else []
                if status or function.kind not in ENQUEUES:
                    yield "call", call + after
                    continue
                if shape >= 0 and shape not in numbers:
                    numbers[shape] = len(numbers)
                    yield "shape", [numbers[shape], *_described(*shapes[shape])]
                times = [ran - zero, ended - ran] if ran >= 0 else _NO_STAMPS[ran]
                yield "command", [*call, bool(blocking), numbers.get(shape), times, *after]

    def _read(self, spool: Spool, process: _Process) -> None:
        table, first_call = functions(), len(self._rows) // _CALL_FIELDS
        for (_, slot, status, thread, detail, start, end, queue, handle, nbytes), payload in spool.records():
            if slot == STAMPS:
                self._stamps.extend((first_call + start, status, end, queue, handle, nbytes))
                continue
            if slot == EVENTS:
                self._link(process, handle, payload)
                continue
            if slot == KERNEL_NAME:
                arguments = process.kernels.get(queue, _Kernel()).arguments
                process.kernels[handle] = _Kernel(payload.decode(errors="replace"), dict(arguments))
                continue
            role, shape = table[slot].role, -1
            if status:
                pass
            elif role == "launch":
                kernel = process.kernels.get(handle) or _Kernel()
                key = kernel.name, payload, tuple(value for _, value in sorted(kernel.arguments.items()))
                shape = self._shapes.setdefault(key, len(self._shapes))
            elif role in ("argument", "pointer"):
                if handle in process.kernels:
                    process.kernels[handle].arguments[detail] = _argument(process, payload, role == "pointer")
            elif role in ("allocate", "view", "retain", "release"):
                nbytes = _count_memory(process, role, handle, nbytes)
            elif role == "user_event":
                process.events.pop(handle, None)
            elif role == "new_queue":
                self.devices[payload.decode(errors="replace").strip()] = None
                process.queues[queue] = len(self._clocks)
                self._clocks.append((spool.id, handle))
            if queue and not status and queue not in process.queues:  # made by an extension, or inherited
                process.queues[queue] = len(self._clocks)
                self._clocks.append((spool.id, queue))
            if thread not in process.threads:
                process.threads[thread] = self._threads
                self._threads += 1
            thread, queue = process.threads[thread], process.queues.get(queue, -1)
            self._rows.extend((slot, thread, queue, start, end, status, nbytes, detail, shape))

    def _link(self, process: _Process, made: int, given: bytes) -> None:
        call, events = len(self._rows) // _CALL_FIELDS - 1, process.events
        if after := tuple(events[handle] for (handle,) in _POINTER.iter_unpack(given) if handle in events):
            self._after[call] = after
        if made:
            events[made] = call

    def _device_times(self) -> np.ndarray:
        """The start and end of each call's command, or a key of `_NO_STAMPS`."""
        ran = np.full((len(self._calls), 2), -1, np.int64)
        stamps = np.frombuffer(self._stamps, np.int64).reshape(-1, _STAMP_FIELDS)
        ran[stamps[stamps[:, 1] < 0, 0]] = -2
        stamps = stamps[stamps[:, 1] == 0]
        stamps = stamps[np.argsort(self._calls[stamps[:, 0], _START], kind="stable")]
        numbers = {clock: number for number, clock in enumerate(self._clocks)}
        clocks = np.array([numbers[clock] for clock in self._clocks], int)[self._calls[stamps[:, 0], _QUEUE]]
        for clock in np.unique(clocks):
            call, _, *device = stamps[clocks == clock].T
            start, end, sound = align(Stamps(self._calls[call, _START], self._calls[call, _END], *device))
            ran[call, 0], ran[call, 1] = np.where(sound, start, -3), end
        return ran


def _argument(process: _Process, value: bytes, is_pointer: bool) -> RecordedArgument:
    """A pointer into the middle of shared memory is a buffer of unknown size."""
    if len(value) == _POINTER.size:
        (handle,) = _POINTER.unpack(value)
        if is_pointer or handle in process.sizes:
            return handle, process.sizes.get(handle, 0)
    return value or None


def _count_memory(process: _Process, role: str, handle: int, nbytes: int) -> int:
    """The bytes that the call allocates or frees.

    References are summed and never reset, since one thread may log a handle's reuse before another logs its
    release.
    """
    if role in ("allocate", "view") and handle:
        process.sizes[handle] = nbytes
        (process.views.add if role == "view" else process.views.discard)(handle)
    if handle not in process.sizes:
        return 0
    process.references[handle] += -1 if role == "release" else 1
    if process.references[handle] <= 0:
        del process.references[handle]
        nbytes = process.sizes.pop(handle)
    return 0 if handle in process.views else nbytes


def _described(name: str, geometry: bytes, arguments: tuple[RecordedArgument, ...]) -> list[object]:
    sizes = array("Q", geometry).tolist()
    buffers = dict.fromkeys(value for value in arguments if isinstance(value, tuple))
    scalars = [value.hex() for value in arguments if isinstance(value, bytes)]
    return [name, sizes[::2], sizes[1::2] if any(sizes[1::2]) else [], [size for _, size in buffers], scalars]
