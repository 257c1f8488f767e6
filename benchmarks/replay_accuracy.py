"""How well a replay predicts what it has not seen.

    python benchmarks/replay_accuracy.py traces TRACE...
    python benchmarks/replay_accuracy.py waits [--rounds N] [-m MODEL]

`traces` replays each trace as `perfmodel predict` does, and sets the device span beside the traced one. It
then fits the constants on the first quarter alone, by commands and by time, and predicts the span of the
rest. `stalls` is the part of that span in which a command was held up for over 1 ms on an idle device, other
than at a kernel's first launch. A replay leaves those out.

`waits` records two programs that wait after every launch, and replays them without the waits. Each round
also runs the real program without waits, unrecorded. The loop is from the first copy to the last, and the
whole is the process. It needs a C compiler, OpenCL's headers and a device.

Exits 1 if a trace is off by over 10% whole or by commands, or a loop by over 20%.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from bisect import bisect_left
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

from child import PERFMODEL, run

import perfmodel
from perfmodel.programs.lift import lift
from perfmodel.timeline.polls import with_polls
from perfmodel.timeline.readers import read_trace
from perfmodel.workflows.replay import held_out, stalls

PROGRAMS = Path(__file__).parent / "waiting"
CASES = (
    ("relax.c", 256, 10_000),
    ("relax.c", 16_384, 10_000),
    ("relax.c", 262_144, 3_000),
    ("relax.c", 1_048_576, 1_000),
    ("relax.c", 4_194_304, 300),
    ("axpy.py", 256, 5_000),
    ("axpy.py", 16_384, 5_000),
    ("axpy.py", 131_072, 1_000),
)


def traces(paths: list[str]) -> bool:
    missed = False
    print(
        f"{'trace':28} {'commands':>8} {'span':>14} {'replayed':>9} {'by commands':>12} {'by time':>8} "
        f"{'stalls':>7}"
    )
    for path in paths:
        timeline, whole = with_polls(read_trace(path)), perfmodel.replay(path)
        commands, lifted = timeline.commands, lift(timeline)
        quarter_s = (3 * commands[0].start_s + max(command.end_s for command in commands)) / 4
        first = bisect_left(commands, quarter_s, key=lambda command: command.start_s)
        by_commands, by_time = held_out(timeline, lifted), held_out(timeline, lifted, first)
        span_s = whole.measured_device_span
        error = whole.device_span / span_s - 1
        row = f"{whole.name:28} {len(commands):8,} {span_s * 1e3:11,.3f} ms {error:+9.1%}"
        if not by_commands or not by_time:
            print(f"{row} too short")
            continue
        _, stalled_s = stalls(replace(timeline, commands=commands[len(commands) // 4 :]))
        errors = [predicted_s / measured_s - 1 for predicted_s, measured_s in (by_commands, by_time)]
        missed |= max(abs(error), abs(errors[0])) > 0.1
        print(f"{row} {errors[0]:+12.1%} {errors[1]:+8.1%} {stalled_s / by_commands[1]:7.0%}")
    return missed


def loop_and_whole_s(command: list[str]) -> tuple[float, float]:
    finished = run(command, keep_output=True)
    return float(finished.output), finished.seconds


def record(command: list[str], trace: Path) -> float:
    """The mean duration of its kernels."""
    run([*PERFMODEL, "record", "-o", trace, "--", *command])
    kernels = [command.seconds for command in read_trace(trace).commands if command.kind == "launch"]
    return sum(kernels) / len(kernels)


def waits(rounds: int, model: str | None, folder: Path) -> bool:
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, "-O2", PROGRAMS / "relax.c", "-o", folder / "relax", "-lOpenCL"], check=True)
    starts = {"relax.c": [str(folder / "relax")], "axpy.py": [sys.executable, str(PROGRAMS / "axpy.py")]}
    seen: dict[tuple[str, int, int], list[tuple[float, ...]]] = defaultdict(list)
    for number in range(rounds):
        for case in random.Random(number).sample(CASES, len(CASES)):
            command, trace = [*starts[case[0]], *map(str, case[1:])], folder / "trace"
            if not number:
                run([*command, "0"])  # fills the kernel cache
            busy_s, idle_s = record([*command, "0"], trace), record([*command, "1"], trace)
            replayed = perfmodel.replay(trace, model, what_if={"waits": "none"})
            predicted = replayed.device_span, replayed.seconds
            seen[case].append(
                (
                    replayed.measured_device_span,
                    *predicted,
                    *loop_and_whole_s([*command, "0"]),
                    idle_s,
                    busy_s,
                )
            )
    print(f"Medians of {rounds} rounds. Last: a kernel's duration with the waits, and without.")
    print(
        f"{'program':8} {'elements':>9} {'waiting':>9} {'predicted':>10} {'real':>9} {'loop':>7} {'whole':>7}"
    )
    missed = False
    for case in CASES:
        before_s, loop_s, whole_s, real_s, real_whole_s, idle_s, busy_s = map(
            median, zip(*seen[case], strict=True)
        )
        missed |= abs(loop_s / real_s - 1) > 0.2
        print(
            f"{case[0]:8} {case[1]:9,} {before_s * 1e3:6.0f} ms {loop_s * 1e3:7.1f} ms "
            f"{real_s * 1e3:6.1f} ms {loop_s / real_s - 1:+7.1%} {whole_s / real_whole_s - 1:+7.1%} "
            f"{idle_s * 1e6:8.1f} us {busy_s * 1e6:8.1f} us"
        )
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("traces").add_argument("paths", nargs="+", metavar="TRACE")
    waiting = parts.add_parser("waits")
    waiting.add_argument("--rounds", type=int, default=7)
    waiting.add_argument("-m", "--model")
    options = parser.parse_args()
    if options.part == "traces":
        return traces(options.paths)
    with tempfile.TemporaryDirectory() as folder:
        return waits(options.rounds, options.model, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
