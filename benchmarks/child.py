"""Runs a command in a process of its own, and measures that."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

PERFMODEL = (sys.executable, "-m", "perfmodel")
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Finished(NamedTuple):
    """`seconds` is wall time. `output` is empty unless it was kept."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str


def run(
    command: Sequence[object],
    *,
    keep_output: bool = False,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    tolerated: int = 0,
) -> Finished:
    """A command that fails, but for the `tolerated` status, ends the benchmark with its standard error."""
    words, stdout = list(map(str, command)), subprocess.PIPE if keep_output else subprocess.DEVNULL
    with tempfile.TemporaryFile("w+") as errors:
        start_s = perf_counter()
        with subprocess.Popen(words, stdout=stdout, stderr=errors, text=True, env=env, cwd=cwd) as process:
            output = process.stdout.read() if process.stdout else ""
            _, status, usage = os.wait4(process.pid, 0)
        seconds = perf_counter() - start_s
        if os.waitstatus_to_exitcode(status) not in (0, tolerated):
            errors.seek(0)
            sys.exit(f"{shlex.join(words)} failed.\n{errors.read()}")
    return Finished(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_UNIT_BYTES, output)
