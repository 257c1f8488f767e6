"""The time of `perfmodel predict` as a whole process, advice included, with no OpenCL.

    python benchmarks/predict_time.py MODEL [--beside CHECKOUT] [--rounds N]

The cases are 10^3 launches, 10^9 launches, and two that have much advice to try, each as text and as JSON.
Exits 1 if any median is over 0.5 s. With --beside, another checkout runs in the same shuffled rounds, with
its own model of the same file name, and the limit is 0.6 of its median instead.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from child import PERFMODEL, run
from shuffled import medians_s

from perfmodel.pipeline.examples import example_paths

HERE = Path(__file__).resolve().parents[1]
LIMIT_S = 0.5
LIMIT_RATIO = 0.6
TILE = 64


def streamed(launches: int) -> str:
    return f"gelu -p n={launches * TILE} -s tile=[{TILE}] -s transfer=tile"


CASES = {
    "10^3 launches": streamed(10**3),
    "10^9 launches": streamed(10**9),
    "Harris, unfused": "harris -s fusion=none -s sync=launch",
    "CG, what if": "cg -s scalars=host -s sync=launch -s contract=fresh --what-if launch_cost=2us",
}
OUTPUTS = {"text": "", "JSON": "--json"}


def predict_s(checkout: Path, model: Path, words: str, scratch: str) -> float:
    """Python looks in the working folder first, so the checkout's own packages are the ones that run."""
    example, *options = words.split()
    # An installed package has its bytecode, so the untimed calls must be free to write it.
    caching = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": scratch}
    environment = os.environ | caching | {"PYTHONPATH": scratch, "PYTHONSAFEPATH": ""}
    command = [*PERFMODEL, "predict", example_paths()[example], "-m", model, *options]
    return run(command, env=environment, cwd=checkout).seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    sides = [(HERE, arguments.model.resolve())]
    if arguments.beside:
        sides.append((arguments.beside, arguments.beside.resolve() / "models" / arguments.model.name))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "pyopencl.py").write_text("raise ImportError('OpenCL is hidden')\n")
        visits = {
            (case, output, side): partial(predict_s, checkout, model, f"{words} {flag}", scratch)
            for case, words in CASES.items()
            for output, flag in OUTPUTS.items()
            for side, (checkout, model) in enumerate(sides)
        }
        medians_s(visits, 1)
        times_s = medians_s(visits, arguments.rounds)
    slow = False
    for case, output in dict.fromkeys(key[:2] for key in visits):
        own_s, other_s = times_s[case, output, 0], times_s.get((case, output, 1))
        beside = f" beside {other_s:.3f} s, ratio {own_s / other_s:.2f}" if other_s else ""
        print(f"{case:<16} {output}: median {own_s:.3f} s{beside}")
        slow |= own_s > (LIMIT_RATIO * other_s if other_s else LIMIT_S)
    return int(slow)


if __name__ == "__main__":
    sys.exit(main())
