"""What CUDA's and HIP's calls mean, for the readers of every tool that traces them."""

from __future__ import annotations

import re
from collections.abc import Container, Hashable
from functools import lru_cache

from perfmodel.timeline.readers.draft import Draft, DraftCall, held_the_host
from perfmodel.timeline.timeline import CopyDirection, Kind

_KINDS: tuple[tuple[Kind, str], ...] = (
    ("launch", r"Launch(?!HostFunc)"),
    ("copy", r"^(?:cuda|cu|hip|hipDrv)Mem(?:cpy|set)"),
    ("wait", r"Synchronize"),
    ("allocation", r"Malloc|Mem(?:Host)?Alloc|HostAlloc|Free|Host(?:Unr|R)egister|Mem(?:Create|Release)"),
    ("build", r"(?:Module|Library)Load|GraphInstantiate|^cuLink|rtcCompile"),
)


@lru_cache(maxsize=4096)
def call_kind(name: str) -> Kind:
    return next((kind for kind, pattern in _KINDS if re.search(pattern, name)), "other")


@lru_cache(maxsize=4096)
def copy_direction(name: str) -> CopyDirection:
    """From a name such as "Memcpy HtoD" or "MemcpyD2H". A is an array on the device."""
    if re.search(r"H(?:to|2)[DA]", name):
        return "to_device"
    return "to_host" if re.search(r"[DA](?:to|2)H", name) else "on_device"


def settle_calls(draft: Draft, pinned: Container[Hashable]) -> None:
    """Find the copies that block, and the calls that enqueue nothing. `pinned` has the links of such copies.

    Whether a copy blocks follows from the call for pinned memory. For pageable memory the driver decides by
    the size, so the stamps have to tell.
    """
    commands = {command.link: command for command in draft.commands}
    commands.pop(None, None)
    capturing: set[int] = set()
    outer: dict[int, DraftCall] = {}
    for call in sorted(draft.calls, key=lambda call: (call.start or 0, -(call.end or 0))):
        if "BeginCapture" in call.name:
            capturing.add(call.track)
        elif "EndCapture" in call.name:
            capturing.discard(call.track)
        if call.kind not in ("launch", "copy"):
            continue
        command, around = commands.get(call.link), outer.get(call.track)
        if around and (call.end or 0) <= (around.end or 0) and (call.start or 0) < (around.end or 0):
            # The runtime's call went on to the driver's: one command, and two records of its launch.
            if command and around.link not in commands:
                around.link = call.link
            call.kind = call.kind if command and around.link != call.link else "other"
            call, command = around, commands.get(around.link)
        outer[call.track] = call
        if command is None:
            call.kind = "other" if call.track in capturing else call.kind
        elif call.kind == "copy" and command.direction != "on_device":
            synchronous = "Async" not in call.name
            if call.link in pinned:
                call.blocking = synchronous
            else:
                call.blocking = (synchronous and command.direction == "to_host") or held_the_host(
                    call, command
                )
