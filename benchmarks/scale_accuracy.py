"""How far program models are off, on the programs in programs/catalog.py, beside Extra-P.

    python benchmarks/scale_accuracy.py FOLDER -m MODEL --python PYTHON [PROGRAM...] [--peek]

Each program is modelled from its small sizes, and then run at 16 times the work. With --peek it is run at 64
times the work too, and modelled again with a peek of a quarter of that run or less. Neither tool sees the
times of the large runs. Extra-P gets the wall time of every run that `scale` timed, and has its default
modellers. PYTHON is an interpreter with the catalog's packages and extrap. FOLDER keeps the program models,
and the results, so that a program that is already there is not run again.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from programs.catalog import HELD_OUT, PROGRAMS, Program

import perfmodel
from perfmodel.report.units import change, duration, percent, span

EXTRA_P = Path(__file__).with_name("extra_p.py")
PEEK_SHARE, LARGE_RUNS = 0.25, 5


def wall_s(
    program: Program, command: list[str], params: dict, env: dict | None = None, limit_s: float | None = None
) -> float:
    words = [word.format(**params) for word in command]
    start = time.perf_counter()
    subprocess.run(
        words, env=os.environ | program.env | (env or {}), check=True, capture_output=True, timeout=limit_s
    )
    return time.perf_counter() - start


def formula_s(explanation: perfmodel.ProgramExplanation, params: dict) -> float:
    import math

    functions = {name: getattr(math, name) for name in ("log2", "sqrt", "ceil", "floor")}
    return eval(explanation.formula, functions | explanation.specs | params)


def trial(program: Program, at: dict, peek: bool, arguments: argparse.Namespace) -> dict:
    """The first large run fills the driver's cache and sets the peek's length, and is not scored."""
    command, path = program.command(arguments.folder, arguments.python), arguments.folder / program.name
    first_s, runs_s = wall_s(program, command, at), []
    runs_s += [wall_s(program, command, at)] if peek else []
    peek_s = PEEK_SHARE * min([first_s, *runs_s]) if peek else None

    def between_runs(done: int, total: int) -> None:
        """Without a peek, the large runs are spread among the small ones, so that both share the drift."""
        while not peek and len(runs_s) < round(LARGE_RUNS * done / total):
            runs_s.append(wall_s(program, command, at))

    result = perfmodel.scale(
        command,
        over=program.over,
        at=[at],
        model=arguments.model,
        output=(path := path.with_suffix(".peek.json" if peek else ".json")),
        peek=peek_s,
        repeat=3 if peek else 5,
        env=os.environ | program.env,
        on_progress=between_runs,
    )
    runs_s += [wall_s(program, command, at)] if peek else []
    timed = [(one.params, [*one.samples, *one.recorded_samples]) for one in result.measured]
    theirs = subprocess.run(
        [arguments.python, EXTRA_P],
        input=json.dumps([timed, at]),
        text=True,
        check=True,
        stdout=subprocess.PIPE,
    )
    (ours,) = result.predictions
    return {
        "at": at,
        "runs": runs_s,
        "seconds": ours.seconds,
        "interval": ours.interval,
        "peek": peek_s,
        "extra_p": float(theirs.stdout.split()[-1]),
        "formula": formula_s(perfmodel.explain_program(path), at),
    }


def summary(name: str, rows: list[dict]) -> str:
    ours, theirs = (
        [abs(row[key] / median(row["runs"]) - 1) for row in rows] for key in ("seconds", "extra_p")
    )
    inside = [row["interval"][0] <= run <= row["interval"][1] for row in rows for run in row["runs"]]
    formulas = max(abs(row["formula"] / row["seconds"] - 1) for row in rows)
    return (
        f"{name}: median {percent(median(ours))}, worst {percent(max(ours))}, "
        f"{sum(inside)} of {len(inside)} runs inside. "
        f"Extra-P: {percent(median(theirs))}, {percent(max(theirs))}. Formula: within {percent(formulas)}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM")
    parser.add_argument("-m", "--model")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--peek", action="store_true")
    arguments = parser.parse_intermixed_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    chosen = [own for own in (*PROGRAMS, *HELD_OUT) if own.name in (arguments.programs or [own.name])]
    kept = arguments.folder / ("peeks.json" if arguments.peek else "results.json")
    rows = json.loads(kept.read_text()) if kept.exists() else {}
    print("| program | measured | predicted | error | 90% interval | Extra-P |\n|---|--:|--:|--:|--:|--:|")
    for program in chosen:
        if program.name not in rows:
            at = program.at64 if arguments.peek else program.at16
            rows[program.name] = trial(program, at, arguments.peek, arguments)
            kept.write_text(json.dumps(rows, indent=1))
        row = rows[program.name]
        truth = median(row["runs"])
        cells = program.name, duration(truth), duration(row["seconds"]), change(row["seconds"] / truth)
        print(
            f"| {' | '.join(cells)} | {span(*row['interval'])} | {change(row['extra_p'] / truth)} |",
            flush=True,
        )
    for name, programs in (("all", chosen), ("held out", [own for own in chosen if own in HELD_OUT])):
        if programs:
            print(summary(name, [rows[own.name] for own in programs]))


if __name__ == "__main__":
    main()
