"""Shows what each optional term earns: the error on held-out probes with it, and with it switched off.

    python benchmarks/terms.py SAMPLES... [--folds 4] [--only NAME,NAME...]...

Each file is fitted by itself. Names that are joined by commas are switched off together. Those fits
start where the fits with every term ended, so that they do not wander to another optimum.
"""

import argparse
from random import Random

import numpy as np

from microbench.samples.reading import read_sweeps
from perfmodel.calibration.fit import pose
from perfmodel.calibration.regression import Problem, solve
from perfmodel.model.terms import CONSTANTS, CURVES, LOOP_EVENTS_NS

NEEDED = {
    *("launch.enqueue", "launch.latency", "launch.gap", "launch.threads_sleep_after", "sync.wake"),
    *("transfer.enqueue", "memory.read", "memory.write", "memory.read_alone", "memory.write_alone"),
}
"""Without these there is no model to speak of."""
NEUTRAL = {"compute.pipes_add": 1, "memory.compute_adds": 0.01, "memory.streams_add": 1}
"""The value that switches a term off, where that is not 0."""


WILD = 0.5
"""Errors count as this at most, since a held-out probe may be the only one of its kind."""


def held_out_errors(whole, off, starts):
    """Each probe's log error from a fit that did not see it, and where each fold's fit ended."""
    fixed = {name: NEUTRAL.get(term, 0) for name in whole.columns if (term := name.partition("@")[0]) in off}
    order = Random(0).sample(range(len(whole.probes)), len(whole.probes))
    errors, ends = np.zeros(len(order)), []
    for fold, start in enumerate(starts):
        held = order[fold :: len(starts)]
        costs = solve(part(whole, sorted(set(order) - set(held)), fixed), start).costs
        ends.append(np.log(np.maximum([costs.values[name] for name in whole.columns], 1e-300) / whole.scale))
        tested = part(whole, held, fixed)
        errors[held] = np.log(tested.simulate(ends[-1])[0]) - tested.measured
    return np.minimum(np.abs(errors), WILD), ends


def part(whole, numbers, fixed):
    probes, features = ([own[n] for n in numbers] for own in (whole.probes, whole.features))
    return Problem(probes, features, whole.assumed, whole.unified, fixed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="+")
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--only", action="append")
    options = parser.parse_args()
    problems = [pose(read_sweeps([path])) for path in options.samples]
    used = {name.partition("@")[0] for name in problems[0].columns}
    terms = [*CONSTANTS, *(f"loop.{event}" for event in LOOP_EVENTS_NS), *CURVES]
    optional = [t for t in terms if t in used - NEEDED and not t.startswith(("transfer.to_", "allocation."))]

    base = [held_out_errors(whole, (), [None] * options.folds) for whole in problems]
    print(
        f"{'every term':34}", *(f"mean {e.mean():.2%}, median {np.median(e):.2%}" for e, _ in base), sep="  "
    )
    print(f"{'switched off':34}  rise of the mean error in points, and its standard error")
    for names in options.only or optional:
        rises = (
            100 * (held_out_errors(whole, names.split(","), ends)[0] - errors)
            for whole, (errors, ends) in zip(problems, base, strict=True)
        )
        cells = (f"{rise.mean():+.3f} ± {rise.std() / np.sqrt(len(rise)):.3f}" for rise in rises)
        print(f"{names:34}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
