"""Joins generated probes' kernels into a few, since a CPU runtime's cost of compiling is mostly for each one.

A bundle has the parameters of its members, and the launch's first offset says which of them is to run. So a
launch costs what it did. A GPU would give every member the registers of the largest, and gets no bundles.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from microbench.job import Job
from microbench.plan import Affine, Kernel, Launch, rewritten

_MOST_MEMBERS = 12
_HEAD = re.compile(r"__kernel void \w+\((.*)\) \{")
_POINTER = re.compile(r"__global [^,]*\*restrict ")


def bundled(jobs: Sequence[Job]) -> list[Job]:
    """The same jobs, in the same order."""
    alike: dict[str, dict[Kernel, None]] = defaultdict(dict)
    steps = (step for job in jobs if job.generated for step, _ in job.plan.steps())
    for kernel in (step.kernel for step in steps if isinstance(step, Launch) and step.offset):
        if head := _HEAD.match(kernel.source):
            alike[_POINTER.sub("__global void *", head[1])][_nameless(kernel)] = None
    places: dict[Kernel, tuple[Kernel, int]] = {}
    for parameters, kernels in alike.items():
        parts = -(-len(kernels) // _MOST_MEMBERS)
        for members in (
            list(kernels)[n * len(kernels) // parts : (n + 1) * len(kernels) // parts] for n in range(parts)
        ):
            name = f"bundle{len(places)}"
            needs = dict.fromkeys(text for member in members for text in member.needs)
            bundle = Kernel(name, "".join(_source(name, parameters, members)), tuple(needs))
            places |= {member: (bundle, number) for number, member in enumerate(members, 1)}

    def moved(part: object) -> Launch | None:
        if not isinstance(part, Launch) or _nameless(part.kernel) not in places:
            return None
        bundle, number = places[_nameless(part.kernel)]
        return replace(part, kernel=bundle, offset=(Affine(number), *part.offset[1:]))

    return [replace(job, plan=rewritten(job.plan, moved)) if job.generated else job for job in jobs]


@cache
def _nameless(kernel: Kernel) -> Kernel:
    return replace(kernel, name="", source=kernel.source.replace(f"void {kernel.name}(", "void member(", 1))


def _source(name: str, parameters: str, members: Sequence[Kernel]) -> Iterator[str]:
    arguments = ", ".join(re.findall(r"(\w+)(?:,|$)", parameters))
    for number, member in enumerate(members, 1):
        yield _HEAD.sub(rf"static void {name}_{number}(\1) {{", member.source, count=1)
    yield f"__kernel void {name}({parameters}) {{\n    switch (get_global_offset(0)) {{\n"
    for number in range(1, len(members) + 1):
        yield f"        case {number}: {name}_{number}({arguments}); break;\n"
    yield "    }\n}\n"
