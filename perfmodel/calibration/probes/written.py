"""Probes of what hand-written kernels do and generated ones do not.

Their Work is counted ahead of time, by scripts/count_probes.py, so that calibrating needs no counter.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from microbench.device import DeviceInfo
from microbench.job import BRIEF_WARMING_S, WARMING_S, Axes, Job
from microbench.plan import Argument, Buffer, Fill, Image, Kernel, Launch, Plan, Repeat, Scalar, Wait
from microbench.work import Work
from perfmodel.model.terms import KIB, MIB

COUNTS = Path(__file__).with_name("written.json")
WORKS = TypeAdapter(dict[str, Work])
SCALES = (1, 16)
"""Times the work: for a few cores, and for a GPU or very many."""


class Probe(NamedTuple):
    """It has `items`, or else `n`, along each axis. `floats` are the lengths of its input and its output."""

    kernel: str
    n: int
    m: int
    local: tuple[int, ...]
    floats: tuple[int, int]
    items: int = 0

    @property
    def label(self) -> str:
        return f"{self.kernel} {self.n} {self.m} {'x'.join(map(str, self.local))} {self.items}"

    def launch(self) -> Launch:
        buffers = [
            Buffer(f"{name} of {4 * n} bytes", 4 * n, Fill())
            for name, n in zip("xy", self.floats, strict=True)
        ]
        if self.kernel == "image":
            buffers[0] = replace(
                buffers[0], name=f"image {self.n}", image=Image((self.n, self.n), 4, "float32")
            )
        sizes = tuple(-(-(self.items or self.n) // part) * part for part in self.local)
        args: tuple[Argument, ...] = (*buffers, Scalar("int32", self.n), Scalar("int32", self.m))
        return Launch(_kernels()[f"w_{self.kernel}"], args, sizes, self.local)


@cache
def _kernels() -> dict[str, Kernel]:
    shared, *parts = Path(__file__).with_name("written.cl").read_text().split("\n\n")
    names = (re.findall(r"\bw_\w+", part)[0] for part in parts)
    return {name: Kernel(name, part, (shared,)) for name, part in zip(names, parts, strict=True)}


def probes(scale: int) -> Iterator[Probe]:
    side = int(scale**0.5)

    def line(kernel: str, n: int, m: int = 1, local: int = 128, x: int = 0, y: int = 0) -> Probe:
        n *= scale
        return Probe(kernel, n, m, (local,), (x or n, y or n))

    def plane(kernel: str, n: int, m: int = 1, local: tuple[int, int] = (16, 16)) -> Probe:
        return Probe(kernel, n * side, m, local, (n * n * scale,) * 2)

    for kernel in ("plain", "guarded"):
        yield from (
            line(kernel, 128 * KIB),
            line(kernel, 128 * KIB, local=16),
            line(kernel, 2 * MIB, local=256),
        )
    for kernel in ("arithmetic", "integers", "divide", "cheap_calls", "root", "exp", "log", "trig", "pow"):
        yield line(kernel, 32 * KIB if kernel in ("log", "trig", "pow") else 128 * KIB, 7)
    yield from (
        plane("stencil", n, local=local) for n, local in ((400, (16, 16)), (1200, (16, 16)), (1200, (64, 4)))
    )
    yield line("vectors", 64 * KIB, x=256 * KIB * scale, y=256 * KIB * scale)
    yield from (line("strided", 128 * KIB, m, x=128 * KIB * m * scale) for m in (2, 16))
    yield from (plane("transposed", n) for n in (400, 1024, 1200))
    for m in (16 * KIB, MIB, 8 * MIB):
        yield from (line("gather", 256 * KIB, m, x=m), line("scatter", 256 * KIB, m, y=m))
    yield line("branches", 128 * KIB, y=256 * KIB * scale)
    yield from (line("atomic", 32 * KIB, m, y=m) for m in (256, 256 * KIB))
    yield line("local_atomic", 8 * KIB, 16)
    for kernel in ("even_loop", "columns", "rows"):
        for n, m in ((32 * KIB, 6), (640, 400), (1024, 512), (1920, 1500))[kernel == "even_loop" :]:
            yield line(kernel, n, m, 64, x=n * m * scale)
    yield from (line("busy_loop", n, m) for n, m in ((2 * KIB, 200), (32 * KIB, 8)))
    yield from (line("uneven_loop", n, m) for n, m in ((32 * KIB, 8), (2 * KIB, 128)))
    yield from (plane("window", n, m) for n, m in ((256, 3), (128, 9)))
    for n, items in ((128 * KIB, 4 * KIB), (2 * MIB, 16 * KIB), (MIB, 15 * 128)):
        yield line("grid_stride", n)._replace(items=items * scale)
    yield from (line("tree", 64 * KIB, local=local) for local in (32, 256))
    yield line("exchange", 256 * KIB, x=512 * KIB * scale)
    yield from (line("tiles", KIB, 512, local) for local in (16, 128))
    yield plane("blocks", 128, 64, (8, 8))
    yield line("registers", KIB, 2 * KIB, 64, x=2 * KIB, y=16 * KIB * scale)
    yield from (line("butterflies", 8 * KIB, local=local, x=16 * KIB * scale) for local in (16, 64))
    yield line("chunks", 64, 2 * KIB, 1, x=128 * KIB * scale, y=128 * KIB * scale)
    yield line("records", 64 * KIB, x=256 * KIB * scale, y=192 * KIB * scale)
    yield line("partners", 128 * KIB, KIB)
    yield plane("image", 128)._replace(floats=(4 * 128 * 128 * scale,) * 2)
    yield line("long_divisions", 2 * KIB, 64)


def written_jobs(device: DeviceInfo) -> Iterator[Job]:
    works = WORKS.validate_json(COUNTS.read_bytes())
    for probe in probes(SCALES[device.kind != "cpu" or device.compute_units >= SCALES[1]]):
        launch = replace(probe.launch(), work=works[probe.label])
        if launch.work.group_items <= device.max_group_size and (device.images or probe.kernel != "image"):
            axes: Axes = {
                "kernel": probe.kernel,
                "n": probe.n,
                "m": probe.m,
                "local": "x".join(map(str, probe.local)),
            }
            small = launch.work.nbytes <= 2 * MIB
            plan = Plan((Repeat(1 + small, (launch,)), Wait()))
            yield Job(
                "written.kernel",
                plan,
                axes,
                generated=True,
                warming_s=BRIEF_WARMING_S if small else WARMING_S,
            )
