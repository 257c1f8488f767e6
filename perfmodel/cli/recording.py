"""The `record` command."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import perfmodel
from perfmodel.cli.options import (
    Texts,
)
from perfmodel.report.page import Status
from perfmodel.report.units import counted, duration

if TYPE_CHECKING:
    pass


def record(
    output: Annotated[
        str,
        Option("-o", "--output", metavar="TRACE", help="The recording to write; gzipped if it ends in .gz."),
    ],
    command: Annotated[
        Texts,
        Argument(metavar="COMMAND", help="After --, the program and its arguments.", show_default=False),
    ] = None,
) -> None:
    """Record the OpenCL calls of an unmodified program."""
    result = perfmodel.record(command or (), output, env=users_environment())
    shown = Status()
    for warning in result.warnings:
        shown.warn(warning)
    shown.say(
        f"Recorded {counted(result.launches, 'launch')} among {counted(result.calls, 'call')} in "
        f"{duration(result.seconds)}. Next: perfmodel diagnose {shlex.quote(result.output)}"
    )
    raise Exit(result.exit_status)


def users_environment() -> dict[str, str]:
    """Without what Python and `main` have added for themselves, such as a limit on BLAS threads."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}
