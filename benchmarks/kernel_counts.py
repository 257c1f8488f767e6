"""Sets counted flops and bytes beside independent ones, and times the counting as the grid grows.

    python benchmarks/kernel_counts.py [--libraries FOLDER]

The corpus states its counts as formulas. FOLDER is from libraries/harvest.py, and has Oclgrind's counts.
Each kernel is counted in a new child process with an empty cache. Exits 1 if a count is off by over 5%.
"""

import argparse
import json
import math
import os
import re
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import perfmodel
from microbench.plan import Launch
from perfmodel.compiler.lower import lower
from perfmodel.kernels import counter
from perfmodel.target import Target

KERNELS = Path(__file__).resolve().parents[1] / "data" / "kernels"


def counted(path: Path, params: dict) -> tuple[dict[str, float], float]:
    """The last stage's counts, and the seconds that they took."""
    counter.release()
    start_s = perf_counter()
    lowered = lower(perfmodel.load_pipeline(path, params), Target())
    seconds, name = perf_counter() - start_s, [step.name for step in lowered.program.opencl if step.stage][-1]
    work = next(s.work for s, _ in lowered.plan.steps() if isinstance(s, Launch) and s.kernel.name == name)
    return {"flops": work.flops, "bytes": work.nbytes}, seconds


def stated(path: Path, params: dict) -> dict[str, float]:
    formulas = re.findall(r"^# (flops|bytes) = (.*)", path.read_text(), re.MULTILINE)
    return {key: eval(formula, vars(math) | params) for key, formula in formulas}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--libraries", type=Path)
    options = parser.parse_args()
    cases = []
    for path in sorted(KERNELS.glob("*/*.toml")):
        params = dict(perfmodel.load_pipeline(path).params)
        for group, own in (("as given", params), ("at 4 n", params | {"n": 4 * params["n"]})):
            cases.append((group, path, own, stated(path, own)))
    if folder := options.libraries:
        for name, counts in json.loads((folder / "small" / "oracle.json").read_text()).items():
            cases.append(("libraries, small", folder / "small" / f"{name}.json", {}, counts))
            cases.append(("libraries", folder / f"{name}.json", {}, {}))
    times_s, errors = {}, []
    for group, path, params, expected in cases:
        with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
            found, seconds = counted(path, params)
        times_s.setdefault(group, []).append(seconds)
        own = {key: found[key] / value - 1 if value else found[key] for key, value in expected.items()}
        errors += map(abs, own.values())
        print(
            f"{path.stem:26}{group:18}{seconds:6.2f} s", *(f"  {key} {one:+.1%}" for key, one in own.items())
        )
    for group, own in times_s.items():
        print(f"{group}: {len(own)} kernels, median {median(own):.2f} s, longest {max(own):.2f} s")
    within = sum(error <= 0.05 for error in errors)
    print(f"{within} of {len(errors)} counts within 5%; median {median(errors):.2%}, worst {max(errors):.1%}")
    return int(within < len(errors))


if __name__ == "__main__":
    sys.exit(main())
