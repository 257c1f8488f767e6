"""How far a program is off when it is carried to another runtime, or to fewer threads.

    python benchmarks/carry_accuracy.py FOLDER -m MODEL --python PYTHON [--env NAME=VALUE]... [PROGRAM...]

FOLDER has the program models that scale_accuracy.py made. MODEL is that of the other device, and the --env
variables make a program use that device. Each program is predicted, and then run there, at the size at which
it does 16 times the work of its largest run; or with --largest, at that run's own size. The first run fills
the driver's cache. A run that fails or takes ten times its prediction is tried again, and counted.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import median

from programs.catalog import HELD_OUT, PROGRAMS
from scale_accuracy import wall_s

import perfmodel
from perfmodel.report.units import change, duration, percent, span

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("programs", nargs="*", metavar="PROGRAM")
parser.add_argument("-m", "--model", required=True)
parser.add_argument("--python", default=sys.executable)
parser.add_argument("--env", action="append", default=[])
parser.add_argument("--largest", action="store_true")
parser.add_argument("--repeat", type=int, default=3)
arguments = parser.parse_intermixed_args()
env, errors, unmoved, inside = dict(own.split("=", 1) for own in arguments.env), [], [], 0

print("| program | measured | carried | error | 90% interval | error if not carried | failed runs |")
print("|---|--:|--:|--:|--:|--:|--:|")
for program in (own for own in (*PROGRAMS, *HELD_OUT) if own.name in (arguments.programs or [own.name])):
    saved = perfmodel.load_program(arguments.folder / f"{program.name}.json")
    at = saved.largest if arguments.largest else program.at16
    there, here = (perfmodel.predict_program(saved, at, model) for model in (arguments.model, None))
    command, runs_s, failed = program.command(arguments.folder, arguments.python), [], 0
    while len(runs_s) <= arguments.repeat and failed < 8:
        try:
            runs_s.append(wall_s(program, command, at, env, 10 * there.seconds + 60 * (not runs_s)))
        except subprocess.SubprocessError:
            failed += 1
    if len(runs_s) < 2:
        print(f"| {program.name} | does not run | | | | | {failed} |", flush=True)
        continue
    truth = median(runs_s[1:])
    errors.append(abs(there.seconds / truth - 1))
    unmoved.append(abs(here.seconds / truth - 1))
    inside += there.interval[0] <= truth <= there.interval[1]
    cells = duration(truth), duration(there.seconds), change(there.seconds / truth), span(*there.interval)
    print(f"| {program.name} | {' | '.join(cells)} | {change(here.seconds / truth)} | {failed} |", flush=True)
print(
    f"median {percent(median(errors))}, worst {percent(max(errors))}, {inside} of {len(errors)} inside. "
    f"If not carried: {percent(median(unmoved))}."
)
