"""Stops a program and all that it has started, wherever those have gone."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from math import inf

import psutil

from perfmodel.timeline.marks import SPOOL_VARIABLE

GRACE_S = 1.0
_COLLECTING_S = 0.02
"""For the layer's thread to collect the last stamps."""
_DYING_S = 10.0
_POLL_S = 0.01
_CLOCK_TICK_S = 1.0


class Stopper:
    """A descendant that has lost its parent is still known by the `spool` in its environment."""

    def __init__(self, pid: int, spool: str | None) -> None:
        self.stopped_ns: int | None = None
        self._spool = spool
        self._family, self._born_s = set[psutil.Process](), inf
        with suppress(psutil.Error):
            self._family.add(root := psutil.Process(pid))
            self._born_s = root.create_time() - _CLOCK_TICK_S

    def stop(self) -> None:
        """First by SIGTERM, and after a grace by SIGKILL. Any that start meanwhile are stopped too."""
        stopped_ns, family = time.monotonic_ns(), self._family
        if not _running(family):
            return
        self.stopped_ns = stopped_ns
        time.sleep(_COLLECTING_S)
        asked, kill_s = set[psutil.Process](), time.monotonic() + GRACE_S
        while (family := self._with_descendants(family)) and time.monotonic() < kill_s + _DYING_S:
            for process in family:
                with suppress(psutil.Error):
                    if time.monotonic() > kill_s:
                        process.kill()
                    elif process not in asked:
                        process.terminate()
            asked |= family
            time.sleep(_POLL_S)

    def _with_descendants(self, family: set[psutil.Process]) -> set[psutil.Process]:
        found = set(family)
        for process in family:
            with suppress(psutil.Error):
                found.update(process.children(recursive=True))
        for process in psutil.process_iter() if self._spool else ():
            with suppress(psutil.Error):
                if (
                    process.create_time() >= self._born_s
                    and process.environ().get(SPOOL_VARIABLE) == self._spool
                ):
                    found.add(process)
        return _running(found)


def _running(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    running = set()
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and (
                process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
            ):
                running.add(process)
    return running
