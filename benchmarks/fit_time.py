"""The time of `perfmodel fit` on the shipped sweep, as a whole process, beside another checkout's on its own.

    python benchmarks/fit_time.py CHECKOUT [--rounds N]

Exits 1 if the ratio of the medians is over a fifth.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from child import PERFMODEL, run
from shuffled import medians_s

HERE = Path(__file__).resolve().parents[1]
LIMIT_RATIO = 0.2


def fit_s(checkout: Path, scratch: str) -> float:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": scratch}
    command = [
        *PERFMODEL,
        "fit",
        checkout / "data/sweeps/pocl-xeon.jsonl.gz",
        "-o",
        Path(scratch, "model.json"),
    ]
    return run(command, env=environment, cwd=checkout).seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        visits = {side: partial(fit_s, side, scratch) for side in (HERE, arguments.checkout)}
        medians_s(visits, 1)
        times_s = medians_s(visits, arguments.rounds)
    own_s, other_s = times_s[HERE], times_s[arguments.checkout]
    print(f"median {own_s:.2f} s beside {other_s:.2f} s, ratio {own_s / other_s:.2f}")
    return int(own_s > LIMIT_RATIO * other_s)


if __name__ == "__main__":
    sys.exit(main())
