"""Where a command's words go: its result to standard output, and all else to standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from microbench.base.errors import InputError
from perfmodel.cli.signals import INTERRUPTED
from perfmodel.report.document import to_json
from perfmodel.report.status import Status, discard

if TYPE_CHECKING:
    from microbench.samples.records import Failure
    from perfmodel.workflows.arguments import OnProgress, OnWarning


def status() -> Status:
    return Status()


def emit(result: object, as_json: bool, show: Callable[[], None], warnings: Iterable[str] = ()) -> None:
    """Print `result` as JSON, or else call `show`. `warnings` are those that have not been printed yet."""
    try:
        if as_json:
            print(to_json(result), flush=True)
        else:
            show()
    except BrokenPipeError:
        raise
    except OSError as error:
        discard(sys.stdout)
        raise InputError(f"Cannot write to standard output ({error.strerror}). Send it elsewhere.") from None
    for warning in warnings:
        status().warn(warning)


@contextmanager
def measuring(if_interrupted: str = "") -> Iterator[tuple[OnProgress, OnWarning]]:
    """The callbacks of a measurement. `if_interrupted` says where any samples are after Ctrl-C."""
    from microbench.measure.sweep import Interrupted

    shown = status()
    try:
        with shown.progress() as on_progress:
            yield on_progress, shown.warn
    except KeyboardInterrupt as stop:
        kept = isinstance(stop, Interrupted) and stop.measurements.sweep.probes
        shown.say(f"Interrupted. {if_interrupted if kept else ''}".strip())
        raise typer.Exit(INTERRUPTED) from None


def fail_for(failures: Sequence[Failure], consequence: str) -> None:
    """End with the failures' exit status, once the rest of the result is out."""
    from perfmodel.workflows.sweep import error_for

    if failures:
        more = f" (and {len(failures) - 1} more)" if len(failures) > 1 else ""
        raise error_for(failures)(f"{str(failures[0]).rstrip('.')}{more}. {consequence}")
