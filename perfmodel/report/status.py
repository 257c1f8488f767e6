"""Progress, warnings and errors, on standard error."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from perfmodel.report.page import Page
from perfmodel.report.units import counted

if TYPE_CHECKING:
    from microbench.measure.sweep import Progress
    from perfmodel.workflows.arguments import OnProgress

_LOG_EVERY_S = 15.0


class Status:
    def __init__(self) -> None:
        self._page = Page(stderr=True)
        self._logged_s = 0.0

    def warn(self, message: str) -> None:
        self._line(message, "warning: ", "bold yellow")

    def error(self, message: str) -> None:
        self._line(message, "error: ", "bold red")

    def say(self, message: str) -> None:
        self._line(message)

    @contextmanager
    def progress(self) -> Iterator[OnProgress]:
        """A bar on a terminal, or else occasional lines. A thread that drew it would disturb the timings."""
        if not self._page.console.is_interactive:
            yield self._log
            return
        from rich import progress

        columns = (progress.BarColumn(), progress.TextColumn("{task.description}"))
        with progress.Progress(
            *columns, console=self._page.console, auto_refresh=False, transient=True
        ) as bar:
            task = bar.add_task("preparing", total=1)

            def draw(now: Progress) -> None:
                done = min(
                    now.elapsed_s / max(now.budget_s, 1e-9),
                    1 if _under_way(now) else now.jobs_done / now.jobs,
                )
                bar.update(task, completed=done, description=_described(now), refresh=True)

            yield draw

    def _line(self, message: str, lead: str = "", lead_style: str = "") -> None:
        """A log that is full, or a terminal that has gone, is no reason to end a measurement."""
        try:
            self._page.line(message, lead=lead, lead_style=lead_style)
        except OSError:
            discard(sys.stderr)

    def _log(self, now: Progress) -> None:
        if now.elapsed_s - self._logged_s >= _LOG_EVERY_S:
            self._logged_s = now.elapsed_s
            self.say(_described(now))


def discard(stream: TextIO) -> None:
    """Give up on a stream. Python would otherwise fail to flush it at exit, and change the exit status."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _under_way(now: Progress) -> bool:
    return now.jobs_done == now.jobs


def _described(now: Progress) -> str:
    doing = f"round {now.rounds}, {counted(now.samples, 'sample')}"
    if not _under_way(now):
        doing = f"compiling and checking, {now.jobs_done} of {now.jobs}"
    return f"{now.elapsed_s:.0f} of {now.budget_s:.0f} s: {doing}"
