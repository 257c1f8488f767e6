"""Who else is using the machine: another measurement of the device, or any other busy program."""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from microbench.device import DeviceInfo

_SHARED_FOLDER = "/tmp"
_BUSY_SHARE = 0.15
_SHORTEST_WINDOW_S = 0.5  # CPU time is counted in ticks of 10 ms


def usable_cores() -> list[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return sorted(affinity(0)) if affinity else list(range(os.cpu_count() or 1))


@contextmanager
def device_lock(
    device: DeviceInfo, warn: Callable[[str], None], identity: str | None = None
) -> Iterator[None]:
    """Hold the device, after waiting for any measurement that has it. The lock ends with its process."""
    from filelock import lock_descriptor

    # Every CPU runtime uses the same cores, whatever it calls them.
    key = (
        "cpu" if device.kind == "cpu" else hashlib.sha256((identity or device.name).encode()).hexdigest()[:12]
    )
    # TMPDIR may differ from job to job on one machine, so it is only the second choice.
    folder = _SHARED_FOLDER if os.access(_SHARED_FOLDER, os.W_OK) else tempfile.gettempdir()
    path = Path(folder, f"perfmodel-device-{key}.lock")
    with ExitStack() as stack:
        try:
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                path.chmod(0o666)
            # Every user locks this one file. FileLock would refuse another user's; nothing is written to it.
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            if not lock_descriptor(descriptor, blocking=False):
                warn(
                    f"Another measurement is using {device.name}, and two at once would spoil both. "
                    "Waiting for it to end; Ctrl-C gives up."
                )
                lock_descriptor(descriptor, poll_interval=0.5)
        except OSError as error:
            warn(
                f"Cannot lock the device ({error.strerror}), so a second measurement would go unnoticed. "
                "Point TMPDIR at a folder that you may write to."
            )
        yield


@dataclass(frozen=True, slots=True)
class Load:
    """A reading of the CPU time that the usable cores have spent on other programs."""

    at_s: float
    others_s: float

    @classmethod
    def now(cls) -> Load:
        """Take it only while no worker runs: a child's time becomes our own when it has been waited for."""
        cores = set(usable_cores())
        busy_s = sum(
            getattr(times, state, 0.0)
            for core, times in enumerate(psutil.cpu_times(percpu=True))
            if core in cores
            for state in ("user", "nice", "system", "steal")
        )
        return cls(time.monotonic(), busy_s - sum(os.times()[:4]))

    def warning(self) -> str | None:
        """Advice, if other programs have kept the cores busy since this reading."""
        now = Load.now()
        window_s = now.at_s - self.at_s
        if window_s < _SHORTEST_WINDOW_S:
            return None
        share = (now.others_s - self.others_s) / window_s / len(usable_cores())
        if share < _BUSY_SHARE:
            return None
        return (
            f"The machine is busy: other programs took {min(share, 1):.0%} of the usable cores, which makes "
            "times longer and less steady. Close them or wait for them to end, then measure again."
        )
