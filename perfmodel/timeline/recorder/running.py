"""Runs the user's command as a shell's job would be run: same streams, same signals, same exit status."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from microbench.base.errors import InputError

_RELAYED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")


class Ended(NamedTuple):
    """Times are on the layer's clock. `relayed` is the last signal that this process got meanwhile."""

    start_ns: int
    end_ns: int
    returncode: int
    relayed: int | None

    @property
    def seconds(self) -> float:
        return (self.end_ns - self.start_ns) * 1e-9

    @property
    def exit_status(self) -> int:
        """As a shell reports it."""
        return self.returncode if self.returncode >= 0 else 128 - self.returncode

    @property
    def how(self) -> str:
        if self.returncode >= 0:
            return f"exited with status {self.returncode}"
        with suppress(ValueError):
            return f"was ended by {signal.Signals(-self.returncode).name}"
        return f"was ended by signal {-self.returncode}"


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
