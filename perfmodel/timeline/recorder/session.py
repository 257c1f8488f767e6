"""Runs the user's command, with the layer or without, as a shell's job would be run.

It has the same streams, the same signals and the same exit status.
"""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from microbench.base.errors import InputError
from perfmodel.timeline.recorder.assemble import Assembly, Ended, spools_in
from perfmodel.timeline.recorder.build import layer_library

_RELAYED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")


@dataclass(frozen=True, slots=True)
class Recorder:
    scratch: Path
    library: Path

    def run(
        self, command: Sequence[str], environment: Mapping[str, str], log: IO[bytes] | None = None
    ) -> tuple[Ended, Assembly]:
        spool = Path(tempfile.mkdtemp(dir=self.scratch))
        try:
            ended = run_command(command, with_layer(environment, self.library, spool), log)
            return ended, Assembly(spools_in(spool), ended)
        finally:
            shutil.rmtree(spool, ignore_errors=True)


@contextmanager
def recorder() -> Iterator[Recorder]:
    """It works in a private folder, which is removed afterwards."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="perfmodel-record-", ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(
            f"Cannot make a temporary folder ({error.strerror}). Set TMPDIR to one that you may write to."
        ) from None
    with scratch as name:
        folder = Path(name).absolute()
        yield Recorder(folder, layer_library(folder))


def with_layer(environment: Mapping[str, str], library: Path, spool: Path) -> dict[str, str]:
    """The first layer is the nearest to the driver, so the user's own see the program's calls unchanged."""
    theirs = [path for path in environment.get("OPENCL_LAYERS", "").split(":") if path]
    # Under an outer recording, a second copy of the layer would log every call twice.
    layers = [str(library), *(path for path in theirs if Path(path).name != library.name)]
    return {**environment, "OPENCL_LAYERS": ":".join(layers), "PERFMODEL_SPOOL": str(spool)}


def run_command(
    command: Sequence[str], environment: Mapping[str, str], log: IO[bytes] | None = None
) -> Ended:
    """With a `log`, the command writes to that and reads nothing. Otherwise it has this process's streams."""
    with _relaying() as relay:
        start_ns = time.monotonic_ns()
        try:
            child = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL if log else None,
                stdout=log,
                stderr=log,
                close_fds=False,
            )
        except (OSError, ValueError) as error:
            raise InputError(_cannot_start(command[0], error)) from None
        try:
            relay.attach(child)
            returncode = child.wait()
        except BaseException:
            child.kill()
            child.wait()
            raise
        return Ended(start_ns, time.monotonic_ns(), returncode, relay.last)


def _cannot_start(program: str, error: OSError | ValueError) -> str:
    remedy = "Check that it is an executable file; a script needs a #! line, or its interpreter before it."
    if isinstance(error, FileNotFoundError):
        remedy = "Check its name, and write ./NAME for one in this folder."
        if " " in program:
            remedy = "No shell splits the command, so give its words apart, or use sh -c '...'."
    return f"Cannot run {program!r} ({getattr(error, 'strerror', None) or error}). {remedy}"


class _Relay:
    def __init__(self) -> None:
        self.last: int | None = None
        self._child: subprocess.Popen[bytes] | None = None

    def attach(self, child: subprocess.Popen[bytes]) -> None:
        early, self._child = self.last, child
        if early:
            child.send_signal(early)

    def __call__(self, number: int, _frame: object) -> None:
        self.last = number
        # The terminal sends its keys' signals to the child too, and a second might cut its clean-up short.
        if self._child and not (number in (signal.SIGINT, signal.SIGQUIT) and _in_foreground()):
            self._child.send_signal(number)


@contextmanager
def _relaying() -> Iterator[_Relay]:
    relay, before = _Relay(), {}
    if threading.current_thread() is threading.main_thread():
        for number in (getattr(signal, name) for name in _RELAYED):
            # The child inherits an ignored signal, as under nohup, only if it stays ignored here.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                before[number] = signal.signal(number, relay)
    try:
        yield relay
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    for stream in range(3):
        with suppress(OSError):
            return os.tcgetpgrp(stream) == os.getpgrp()
    return False
