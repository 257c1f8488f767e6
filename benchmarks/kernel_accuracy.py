"""The error on hand-written kernels: from their counts alone, and after `calibrate --kernels`.

    python benchmarks/kernel_accuracy.py FOLDER [--corpus held-out] [--libraries FOLDER]

From empty caches it calibrates, validates the saved model, times the kernels at other sizes, and validates
again. The libraries' folder is from libraries/harvest.py. FOLDER keeps every result. The roofline takes each
launch for the longer of its flops and its bytes at the model's peaks, plus the cost of a launch.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import mean, median, quantiles

from cold_start import command

import perfmodel

KERNELS = Path(__file__).resolve().parents[1] / "data" / "kernels"


def roofline_s(config: Path, model: Path) -> float:
    prediction = perfmodel.predict(config, model, advice=False)
    flops, nbytes, launch_s = map(prediction.specs.get, ("compute_rate", "memory_bandwidth", "launch_cost"))
    return sum(k.launches * (launch_s + max(k.flops / flops, k.bytes / nbytes)) for k in prediction.kernels)


def show(title: str, cases: list[dict], roofs_s: dict[str, float]) -> None:
    errors = [case["error"] for case in cases]
    roofline = median(abs(roofs_s[case["name"]] / case["measured"] - 1) for case in cases)
    width = median((case["interval"][1] / case["interval"][0]) ** 0.5 for case in cases)
    print(
        f"{title:28}{len(cases):3} kernels: median {median(errors):6.1%}, 90th percentile "
        f"{quantiles(errors, n=10)[-1]:4.0%}, inside {mean(case['covered'] for case in cases):4.0%} "
        f"of intervals of x{width:.2f} each way; roofline {roofline:4.0%}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corpus", choices=("held-out", "studied"), default="held-out")
    parser.add_argument("--libraries", type=Path)
    options = parser.parse_args()
    folder, own = options.folder, sorted((KERNELS / options.corpus).glob("*.toml"))
    configs = own + (sorted(options.libraries.glob("*.json")) if options.libraries else [])
    folder.mkdir(parents=True, exist_ok=True)
    model, corrected, results = folder / "model.json", folder / "corrected.json", {}
    with tempfile.TemporaryDirectory() as cache:
        for name, *arguments in (
            ("calibrate", "calibrate", "-o", model),
            ("counted", "validate", *configs, "-m", model),
            ("kernels", "calibrate", "--kernels", *configs, "-m", model, "-o", corrected),
            ("calibrated", "validate", *configs, "-m", corrected),
        ):
            results[name], seconds = command(folder / f"{name}.json", cache, *arguments)
            print(f"{name}: {seconds:.0f} s, {len(results[name]['failures'])} failures", flush=True)
    roofs_s = {perfmodel.load_pipeline(path).name: roofline_s(path, model) for path in configs}
    (folder / "roofline.json").write_text(json.dumps(roofs_s))
    names = {path.stem for path in own}
    for stage in ("counted", "calibrated"):
        cases = results[stage]["cases"]
        show(f"{stage}, all", cases, roofs_s)
        for title, is_own in (("the corpus", True), ("libraries", False)) * bool(options.libraries):
            show(f"  {title}", [case for case in cases if (case["name"] in names) == is_own], roofs_s)
    first, second = (
        {case["name"]: case["measured"] for case in results[key]["cases"]}
        for key in ("counted", "calibrated")
    )
    moved = median(abs(first[name] / second[name] - 1) for name in first.keys() & second.keys())
    print(f"The two validations' own measurements differ by a median {moved:.1%}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
