"""The error on the NumPy workloads, through `from_numpy`, with the model calibrated in the same rounds.

    python -m benchmarks.ported_accuracy [--seed N] [--budget SECONDS] [-m MODEL]

With -m, that saved model is judged instead.
"""

import argparse

import perfmodel
from benchmarks.ported import WORKLOADS
from benchmarks.ported.running import pipeline_of
from perfmodel.workflows.validate import errors_of, noise_floor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budget", type=float)
    parser.add_argument("-m", "--model")
    options = parser.parse_args()
    pipelines = [pipeline_of(name) for name in WORKLOADS]
    result = perfmodel.validate(pipelines, options.model, seed=options.seed, budget_s=options.budget)
    print(result.device, *result.warnings, *result.failures, sep="\n")
    for case in result.cases:
        name = case.name + " *" * WORKLOADS[case.name].held_out
        print(f"{name:26}{case.measured * 1e3:8.2f} ms{case.predicted / case.measured - 1:+7.0%}")
    held_out = [case for case in result.cases if WORKLOADS[case.name].held_out]
    for title, cases in (("all", result.cases), ("held out *", held_out)):
        errors = errors_of(cases)
        print(
            f"{title}: {errors.cases} workloads, median error {errors.median_error:.1%}, 90th percentile "
            f"{errors.p90_error:.0%}, baseline {errors.baseline_median_error:.0%}, noise floor "
            f"{noise_floor(cases):.1%}, {sum(case.covered for case in cases)} inside the interval"
        )


if __name__ == "__main__":
    main()
