"""Shows what each optional term earns: the error on held-out probes with it, and with it switched off.

    python benchmarks/terms.py SAMPLES... [--folds 4] [--only NAME,NAME...]...

Each file is fitted by itself. Names that are joined by commas are switched off together.
"""

import argparse
from random import Random

import numpy as np

from microbench.samples.reading import read_sweeps
from perfmodel.calibrate.fit import pose
from perfmodel.calibrate.regression import Problem, solve
from perfmodel.model.terms import CONSTANTS, CURVES, LOOP_EVENTS_NS

NEEDED = {
    *("launch.enqueue", "launch.latency", "launch.gap", "launch.threads_sleep_after", "sync.wake"),
    *("transfer.enqueue", "memory.read", "memory.write", "memory.read_alone", "memory.write_alone"),
}
"""Without these there is no model to speak of."""
NEUTRAL = {
    **dict.fromkeys(("compute.latency_adds", "compute.pipes_add", "memory.streams_add"), 1),
    **dict.fromkeys(("memory.column_slowdown", "memory.repeated", "overlap.kernel_share"), 1),
    "memory.compute_adds": 0.01,
}
"""The value that switches a term off, where that is not 0."""


def held_out_errors(sweep, off, folds):
    """Each probe's log error, from a fit that did not see it."""
    whole = pose(sweep)
    fixed = {name: NEUTRAL.get(term, 0) for name in whole.columns if (term := name.partition("@")[0]) in off}
    order = Random(0).sample(range(len(whole.probes)), len(whole.probes))
    errors = np.zeros(len(order))
    for fold in range(folds):
        held = order[fold::folds]
        kept = sorted(set(order) - set(held))
        costs = solve(part(whole, kept, fixed)).costs
        unknowns = np.log(np.maximum([costs.values[name] for name in whole.columns], 1e-300) / whole.scale)
        tested = part(whole, held, fixed)
        errors[held] = np.log(tested.simulate(unknowns)[0]) - tested.measured
    return np.abs(errors)


def part(whole, numbers, fixed):
    probes, features = ([own[n] for n in numbers] for own in (whole.probes, whole.features))
    return Problem(probes, features, whole.assumed, whole.unified, fixed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="+")
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--only", action="append")
    options = parser.parse_args()
    sweeps = [read_sweeps([path]) for path in options.samples]
    used = {name.partition("@")[0] for name, users in solve(pose(sweeps[0])).users.items() if users}
    terms = [*CONSTANTS, *(f"loop.{event}" for event in LOOP_EVENTS_NS), *CURVES]
    optional = [t for t in terms if t in used - NEEDED and not t.startswith(("transfer.to_", "allocation."))]

    base = [held_out_errors(sweep, (), options.folds) for sweep in sweeps]
    print(f"{'every term':34}", *(f"mean {e.mean():.2%}, median {np.median(e):.2%}" for e in base), sep="  ")
    print(f"{'switched off':34}  rise of the mean error in points, and its standard error")
    for names in options.only or optional:
        rises = (
            100 * (held_out_errors(sweep, names.split(","), options.folds) - errors)
            for sweep, errors in zip(sweeps, base, strict=True)
        )
        cells = (f"{rise.mean():+.3f} ± {rise.std() / np.sqrt(len(rise)):.3f}" for rise in rises)
        print(f"{names:34}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
