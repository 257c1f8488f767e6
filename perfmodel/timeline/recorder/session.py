"""Runs commands under the layer, in a private folder that is removed afterwards."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from microbench.base.errors import InputError
from perfmodel.timeline.recorder.assemble import Assembly
from perfmodel.timeline.recorder.build import layer_library
from perfmodel.timeline.recorder.running import Ended, run_command, with_layer
from perfmodel.timeline.recorder.spool import spools_in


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
    try:
        scratch = tempfile.TemporaryDirectory(prefix="perfmodel-record-", ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(
            f"Cannot make a temporary folder ({error.strerror}). Set TMPDIR to one that you may write to."
        ) from None
    with scratch as name:
        folder = Path(name).absolute()
        yield Recorder(folder, layer_library(folder))


def why_no_launches(ended: Ended, assembly: Assembly) -> str:
    """The cause and the remedy."""
    if refused := assembly.refused_launches():
        code, count = refused.most_common(1)[0]
        return f"the driver refused its launches ({count:,} with error {code}). Correct the program."
    if ended.returncode:
        return f"it {ended.how} before the first. Check that it runs by itself."
    if notes := assembly.header().notes:
        return f"none was recorded, at least. {' '.join(notes)}"
    if not assembly.processes:
        return (
            "it never loaded the recorder. Either it does not use OpenCL, or it clears OPENCL_LAYERS from "
            "the environment, or it calls a driver without a loader that takes layers (ocl-icd 2.3 or later, "
            "or Khronos's from 2021; `ldd PROGRAM` shows which libOpenCL it uses)."
        )
    if not assembly.devices:
        return "it loaded OpenCL but made no queue. Check that it finds a device, and is set to use it."
    return (
        f"it made {assembly.calls:,} other OpenCL calls. Check that these arguments make it run a kernel; "
        "those in command buffers are not seen."
    )
