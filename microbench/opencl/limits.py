"""Refuses what cannot fit. Drivers allocate lazily, and some crash at first use when memory is short."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from microbench.base.errors import InputError
from microbench.device import DeviceInfo
from microbench.plan import Buffer

# For the kernel compiler and for queued commands.
HEADROOM_BYTES = 192 << 20

_STREAM = 'Use smaller sizes, or stream tiles (transfer = "tile").'


def check_device_fits(
    info: DeviceInfo, buffers: Sequence[Buffer], needed_bytes: int, held_bytes: int
) -> None:
    for buffer in buffers:
        if buffer.nbytes > info.max_buffer_bytes:
            raise InputError(
                f"Buffer {buffer.name!r} needs {_size(buffer.nbytes)}, but {info.name} allows "
                f"{_size(info.max_buffer_bytes)} in one buffer. {_STREAM}"
            )
    if needed_bytes + held_bytes > info.memory_bytes:
        raise InputError(
            f"The buffers need {_size(needed_bytes)}, but {info.name} has "
            f"{_size(info.memory_bytes - held_bytes)} left. {_STREAM}"
        )


def check_host_fits(needed_bytes: int) -> None:
    room_bytes, limit = host_room()
    if needed_bytes and needed_bytes + HEADROOM_BYTES > room_bytes:
        raise InputError(
            f"The data needs {_size(needed_bytes)} of host memory, but {limit} leaves "
            f"{_size(max(0, room_bytes - HEADROOM_BYTES))} for it. Use smaller sizes, or make more available."
        )


def host_room() -> tuple[int, str]:
    """The bytes that this process can still take, and the limit that decides it."""
    free = psutil.virtual_memory().available, "the machine's free memory"
    return min([free, *_rlimit_room(), *cgroup_room()])


def _rlimit_room() -> Iterator[tuple[int, str]]:
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for resource, used_bytes, flag in (
            (psutil.RLIMIT_AS, used.vms, "v"),
            (psutil.RLIMIT_DATA, used.data, "d"),
        ):
            limit_bytes = process.rlimit(resource)[0]
            if limit_bytes != psutil.RLIM_INFINITY:
                yield limit_bytes - used_bytes, f"`ulimit -{flag}`"


def cgroup_room(root: Path = Path("/")) -> Iterator[tuple[int, str]]:
    """The room under each memory cgroup, of version 1 or 2, that holds this process."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if not controllers:
            mount, files = "", ("memory.max", "memory.current", "")
        elif "memory" in controllers.split(","):
            mount, files = "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
        else:
            continue
        path = Path(group.lstrip("/"))
        for level in (path, *path.parents):
            # A level may be hidden from a container, or have "max" for its limit.
            with suppress(OSError, ValueError):
                yield _room_in(root / "sys/fs/cgroup" / mount / level, *files), "the container's memory limit"


def _room_in(folder: Path, limit_file: str, usage_file: str, stat_prefix: str) -> int:
    room_bytes = int((folder / limit_file).read_text()) - int((folder / usage_file).read_text())
    stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    # Cached files count as used, but give way.
    return room_bytes + sum(int(stat.get(f"{stat_prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.2f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:,.1f} MiB"
