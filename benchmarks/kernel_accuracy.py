"""The error on hand-written kernels: from their counts alone, and after `calibrate --kernels`.

    python benchmarks/kernel_accuracy.py FOLDER [--libraries FOLDER]

From empty caches it calibrates, validates the saved model, times the kernels at other sizes, and validates
again. One calibration may fall in a slow spell, so two more are made along the way, and all three predict the
first validation's times. The libraries' folder is from libraries/harvest.py. FOLDER keeps every result.

The studied kernels' times showed which costs the model lacked. The held-out ones' must not shape it. The
roofline takes each launch for the longer of its flops and its bytes at the model's peaks, plus a launch.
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
REFUSED = 3
"""The status when a driver does not build some kernel. The others are still measured."""
HELD_OUT = {
    *(path.stem for path in KERNELS.glob("held-out/*.toml")),
    "boost_count_if", "boost_gather", "clblast_amax", "clblast_ger", "clfft_inverse_real", "opencv_erode",
    "opencv_threshold", "opencv_warp_affine", "pyopencl_if_positive", "pyopencl_take", "viennacl_matmul",
    "viennacl_norm",
}  # fmt: skip


def judged(config: Path, model: Path, measured_s: dict[str, float]) -> dict | None:
    prediction = perfmodel.predict(config, model, advice=False)
    if not (real_s := measured_s.get(config.stem)):
        return None
    flops, nbytes, launch_s = map(prediction.specs.get, ("compute_rate", "memory_bandwidth", "launch_cost"))
    roof_s = sum(k.launches * (launch_s + max(k.flops / flops, k.bytes / nbytes)) for k in prediction.kernels)
    low_s, high_s = prediction.interval
    return {
        "name": config.stem,
        "model": model.stem,
        "error": abs(prediction.seconds / real_s - 1),
        "inside": low_s <= real_s <= high_s,
        "width": (high_s / low_s) ** 0.5,
        "roofline": abs(roof_s / real_s - 1),
    }


def show(title: str, cases: list[dict]) -> None:
    column = {key: [case[key] for case in cases] for key in cases[0]}
    print(
        f"{title:24}{len(set(column['name'])):3} kernels: median {median(column['error']):6.1%}, 90th "
        f"percentile {quantiles(column['error'], n=10)[-1]:4.0%}, inside {mean(column['inside']):4.0%} of "
        f"intervals of x{median(column['width']):.2f} each way; roofline {median(column['roofline']):4.0%}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--libraries", type=Path)
    options = parser.parse_args()
    folder, configs = options.folder, sorted(KERNELS.glob("*/*.toml"))
    configs += sorted(options.libraries.glob("*.json")) if options.libraries else []
    folder.mkdir(parents=True, exist_ok=True)
    *models, corrected = (folder / f"{name}.json" for name in ("first", "second", "third", "corrected"))
    results = {}
    with tempfile.TemporaryDirectory() as shared:
        for name, *arguments in (
            ("calibrate-1", "calibrate", "-o", models[0]),
            ("counted", "validate", *configs, "-m", models[0]),
            ("calibrate-2", "calibrate", "-o", models[1]),
            ("kernels", "calibrate", "--kernels", *configs, "-m", models[0], "-o", corrected),
            ("calibrate-3", "calibrate", "-o", models[2]),
            ("calibrated", "validate", *configs, "-m", corrected),
        ):
            with tempfile.TemporaryDirectory() as empty:
                cache = empty if name.startswith("calibrate-") else shared
                results[name], seconds = command(
                    folder / f"{name}.json", cache, *arguments, tolerated=REFUSED
                )
            print(f"{name}: {seconds:.0f} s, {len(results[name]['failures'])} failures", flush=True)
    first, second = (
        {case["name"]: case["measured"] for case in results[key]["cases"]}
        for key in ("counted", "calibrated")
    )
    for stage, own, measured_s in (("counted", models, first), ("calibrated", [corrected], second)):
        cases = [case for path in configs for model in own if (case := judged(path, model, measured_s))]
        (folder / f"{stage}-errors.json").write_text(json.dumps(cases))
        held_out = [case for case in cases if case["name"] in HELD_OUT]
        show(f"{stage}, all", cases)
        show(f"{stage}, studied", [case for case in cases if case["name"] not in HELD_OUT])
        show(f"{stage}, held out", held_out)
        for model in own if len(own) > 1 else ():
            show(f"  {model.stem} model", [case for case in held_out if case["model"] == model.stem])
    moved = median(abs(first[name] / second[name] - 1) for name in first.keys() & second.keys())
    print(f"The two validations' own measurements differ by a median {moved:.1%}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
