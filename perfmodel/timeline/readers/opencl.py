"""What OpenCL's calls mean, for the readers of every tool that traces them."""

from __future__ import annotations

import re
from functools import lru_cache

from perfmodel.timeline.timeline import CopyDirection, Kind

_KINDS: tuple[tuple[Kind, str], ...] = (
    ("launch", r"^clEnqueue(?:NDRange|Task|NativeKernel|CommandBuffer)"),
    ("map", r"^clEnqueue(?:SVM)?(?:Map|Unmap)"),
    ("copy", r"^clEnqueue(?:SVM)?(?:Read|Write|Copy|Fill|Migrate|Mem(?:cpy|Fill|set))"),
    ("wait", r"^cl(?:Finish|WaitForEvents)"),
    (
        "allocation",
        r"^clCreate(?:Buffer|SubBuffer|Image|Pipe)|^clReleaseMemObject|Alloc|^cl(?:SVM|Mem\w*)Free",
    ),
    ("build", r"^cl(?:Build|Compile|Link)Program|^clCreateProgram"),
)


@lru_cache(maxsize=4096)
def call_kind(name: str) -> Kind:
    return next((kind for kind, pattern in _KINDS if re.search(pattern, name)), "other")


def copy_direction(name: str) -> CopyDirection | None:
    """From the name of a copy's call. Shared virtual memory may be on either side."""
    if name.startswith("clEnqueueRead"):
        return "to_host"
    if name.startswith("clEnqueueWrite"):
        return "to_device"
    return "on_device" if name.startswith("clEnqueueCopy") or "Fill" in name else None
