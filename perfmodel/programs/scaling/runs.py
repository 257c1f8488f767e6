"""Runs a command at each size in shuffled rounds, with the recorder and without it."""

from __future__ import annotations

import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import IO

from microbench.base.errors import InputError
from microbench.base.processes import log_tail
from perfmodel.programs.scaling.observe import Observation, observe
from perfmodel.timeline.recorder.running import Ended, run_command
from perfmodel.timeline.recorder.session import Recorder, recorder, why_no_launches
from perfmodel.timeline.recording import timeline_of

_TAIL_BYTES = 2000
_TAIL_LINES = 8


@dataclass(slots=True)
class Runs:
    """By size. `plain` has the wall times of the runs without the recorder."""

    recorded: dict[float, list[Observation]] = field(default_factory=dict)
    plain: dict[float, list[float]] = field(default_factory=dict)
    devices: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ProgramCommand:
    command: Sequence[str]
    parameter: str
    environment: Mapping[str, str]

    def words(self, size: float) -> list[str]:
        return [word.replace(f"{{{self.parameter}}}", str(size)) for word in self.command]

    def place(self, size: float) -> str:
        return f"At {self.parameter}={size}, {self.words(size)[0]}"


def run_rounds(
    program: ProgramCommand,
    sizes: Sequence[float],
    repeat: int,
    seed: int,
    on_progress: Callable[[int, int], None],
    warn: Callable[[str], None],
) -> Runs:
    """Each size is run once beforehand, since a driver compiles a kernel again for some new geometries."""
    runs, random = Runs(), Random(seed)
    order: list[tuple[float, bool]] = []
    for _ in range(repeat):
        order += random.sample([(size, way) for size in sizes for way in (True, False)], 2 * len(sizes))
    total = len(sizes) + len(order)
    with recorder() as active:
        for done, size in enumerate(sizes, 1):
            _recorded(active, program, size, runs, warn)
            on_progress(done, total)
        for done, (size, recording) in enumerate(order, len(sizes) + 1):
            if recording:
                runs.recorded.setdefault(size, []).append(_recorded(active, program, size, runs, warn))
            else:
                with tempfile.TemporaryFile(dir=active.scratch) as log:
                    ended = run_command(program.words(size), program.environment, log)
                    _check(ended, program.place(size), log)
                runs.plain.setdefault(size, []).append(ended.seconds)
            on_progress(done, total)
    return runs


def _recorded(
    active: Recorder, program: ProgramCommand, size: float, runs: Runs, warn: Callable[[str], None]
) -> Observation:
    with tempfile.TemporaryFile(dir=active.scratch) as log:
        ended, assembly = active.run(program.words(size), program.environment, log)
        _check(ended, program.place(size), log)
    if not assembly.launches:
        raise InputError(f"{program.place(size)} launched no kernel: {why_no_launches(ended, assembly)}")
    header = assembly.header()
    timeline = timeline_of(header, assembly.lines())
    if not any(command.kind == "launch" for command in timeline.commands):
        raise InputError(
            f"{program.place(size)} gave no device times for its launches. Check that it waits for them "
            "before it exits, and that the device supports profiling."
        )
    for note in header.notes:
        warn(note)
    if 100 * (timeline.unmatched + timeline.bad_stamps) > assembly.commands:
        warn("Over 1% of the commands have no device times. Their time is taken for the host's.")
    runs.devices.update(assembly.devices)
    return observe(timeline)


def _check(ended: Ended, place: str, log: IO[bytes]) -> None:
    if ended.relayed == signal.SIGINT:
        raise KeyboardInterrupt
    if ended.relayed in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        error = InputError(f"Stopped by {signal.Signals(ended.relayed).name}. Nothing was predicted.")
        error.exit_status = 128 + ended.relayed
        raise error
    if ended.returncode:
        lines = log_tail(log, _TAIL_BYTES).strip().splitlines()[-_TAIL_LINES:]
        said = "".join(f"\n  {line}" for line in lines)
        raise InputError(
            f"{place} {ended.how}. It must succeed at every size, with nothing on its standard input."
            + f" Its output ended:{said}" * bool(said)
        )
