"""What a new user gets: from an empty kernel cache, a calibration, and its error on real workloads.

    python benchmarks/cold_start.py FOLDER [--corpus held-out] [--part 0]

It also times a refresh and the demo, and runs every fifth workload twice, starting from number --part.
FOLDER keeps the model, its samples and every result. Exits 1 if a figure misses its target.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from child import PERFMODEL, run

WORKLOADS = Path(__file__).resolve().parents[1] / "data" / "workloads"


def command(saved: Path, cache: str, *arguments: object, tolerated: int = 0) -> tuple[dict, float]:
    """Its JSON, and the seconds of the whole process."""
    env = os.environ | {"XDG_CACHE_HOME": cache}
    done = run([*PERFMODEL, *arguments, "--json"], keep_output=True, env=env, tolerated=tolerated)
    saved.write_text(done.output)
    return json.loads(done.output), done.seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corpus", choices=("held-out", "studied"), default="held-out")
    parser.add_argument("--part", type=int, choices=range(5), default=0)
    options = parser.parse_args()
    folder, configs = options.folder, sorted((WORKLOADS / options.corpus).glob("*.toml"))
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / "model.json"
    with tempfile.TemporaryDirectory() as cache:
        fitted, calibrate_s = command(folder / "calibrate.json", cache, "calibrate", "-o", model)
        judged, _ = command(folder / "validate.json", cache, "validate", *configs, "-m", model)
        first, second = (
            [
                command(folder / f"{path.stem}-{turn}.json", cache, "run", path)[0]
                for path in configs[options.part :: 5]
            ]
            for turn in (1, 2)
        )
    with tempfile.TemporaryDirectory() as cache:
        refresh = "calibrate", "--refresh", model, "-o", folder / "refreshed.json"
        _, refresh_s = command(folder / "refresh.json", cache, *refresh)
    with tempfile.TemporaryDirectory() as cache:
        shown, demo_s = command(folder / "demo.json", cache, "demo", "--out", folder / "demo")

    constants = [own for name, own in fitted["coefficients"].items() if "@" not in name]
    widths = [(case["interval"][1] - case["interval"][0]) / 2 / case["predicted"] for case in judged["cases"]]
    pairs = list(zip(first, second, strict=True))
    figures = [
        ("calibrate, seconds", calibrate_s, 0, 60),
        ("refresh, seconds", refresh_s, 0, 10),
        ("demo, seconds", demo_s, 0, 90),
        ("constants identified", mean(own["identified"] for own in constants), 0.9, 1),
        ("warnings of calibrate", len(fitted["warnings"]), 0, 0),
        ("warnings of demo", len(shown["validation"]["warnings"]), 0, 0),
        ("median error", judged["median_error"], 0, 0.1),
        ("90th percentile", judged["p90_error"], 0, 0.3),
        ("inside the interval", judged["coverage"], 0.85, 0.95),
        ("median half-width", median(widths), 0, 0.3),
        ("run against run", median(abs(one["seconds"] / two["seconds"] - 1) for one, two in pairs), 0, 0.08),
    ]
    print(f"{judged['device']}: {len(widths)} workloads, baseline {judged['baseline_median_error']:.3f}")
    for name, value, low, high in figures:
        print(f"{name:24}{value:8.3f}{'' if low <= value <= high else '  missed'}")
    return int(not all(low <= value <= high for _, value, low, high in figures))


if __name__ == "__main__":
    sys.exit(main())
