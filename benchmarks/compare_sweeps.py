"""Two sweeps of one device should show no real difference, and a sweep with one PoCL thread should."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from perfmodel.report.models import show_comparison
from perfmodel.workflows.compare import compare

ONE_THREAD = {"POCL_MAX_PTHREAD_COUNT": "1", "POCL_CPU_MAX_CU_COUNT": "1"}


def calibrate(stem: Path, options: list[str], environment: dict[str, str]) -> Path:
    samples, model = stem.with_suffix(".jsonl"), stem.with_suffix(".json")
    for words in (["sweep", "-o", samples, *options], ["fit", samples, "-o", model]):
        command = [sys.executable, "-m", "perfmodel", *words]
        subprocess.run(command, env=os.environ | environment, stdout=subprocess.DEVNULL, check=True)
    return model


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="80", help="seconds for each of the three sweeps")
    parser.add_argument("--only", help="families of probes, with commas")
    parser.add_argument("--keep", type=Path, help="a new folder for the samples and the models")
    arguments = parser.parse_args()
    options = ["--budget", arguments.budget, *(["--only", arguments.only] if arguments.only else [])]
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        first, second, slow = (
            calibrate(folder / name, [*options, "--seed", str(seed)], environment)
            for seed, (name, environment) in enumerate(
                {"first": {}, "second": {}, "one-thread": ONE_THREAD}.items()
            )
        )
        again, slowed, together = map(compare, ([first, second], [first, slow], [first, second, slow]))
    for comparison in (again, slowed, together):
        show_comparison(comparison)
        print()
    checks = {
        "two sweeps show no real difference": all(own.verdict != "real" for own in again.differences),
        "one thread is a regression": bool(slowed.regressions),
        "one thread is the only outlier": {own.model for own in together.outliers} == {str(slow)},
    }
    for words, held in checks.items():
        print(f"{words}: {'yes' if held else 'NO'}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
