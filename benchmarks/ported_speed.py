"""The NumPy workloads through `from_numpy` against the same functions under jitted JAX, in shuffled rounds.

    python -m benchmarks.ported_speed [--rounds N] [WORKLOAD ...]

Needs the `bench` extra. Both sides must give NumPy's result. Data is resident, compile time is left out,
and the schedule is the default.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from statistics import geometric_mean

from benchmarks.ported import WORKLOADS
from benchmarks.ported.running import check, listed, pipeline_of
from benchmarks.resident import prepare_checked
from benchmarks.shuffled import KEEP_FREED_MEMORY, clocked, medians_s, visit_s
from microbench.opencl.devices import choose_device
from microbench.opencl.executor import Session

CALLS = 3


@cache
def rival_work(name: str):
    from benchmarks.ported.in_jax import jitted

    work = jitted(WORKLOADS[name].function, WORKLOADS[name].arrays())
    check(name, listed(work()))
    return work


def rival_visit_s(name: str) -> float:
    return visit_s(clocked(rival_work(name)), CALLS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    names, device = options.workloads or list(WORKLOADS), choose_device()
    session, visits = Session(device.index), {}
    os.environ |= {"GLIBC_TUNABLES": KEEP_FREED_MEMORY, "JAX_PLATFORMS": "cpu"}
    with ProcessPoolExecutor(1, get_context("spawn")) as rival:
        for name in names:
            prepared, outputs = prepare_checked(session, pipeline_of(name), WORKLOADS[name].arrays())
            check(name, list(outputs.values()))
            visits[name, "perfmodel"] = partial(visit_s, prepared.call, CALLS)
            visits[name, "jax"] = lambda name=name: rival.submit(rival_visit_s, name).result()
        times_s = medians_s(visits, options.rounds)
    ratios = {name: times_s[name, "perfmodel"] / times_s[name, "jax"] for name in names}
    print(f"{device.label}\n{'':24}{'perfmodel ms':>13}{'JAX ms':>9}{'ratio':>7}")
    for name, ratio in ratios.items():
        print(
            f"{name:24}{times_s[name, 'perfmodel'] * 1e3:13.2f}{times_s[name, 'jax'] * 1e3:9.2f}{ratio:7.2f}"
        )
    mean, worst = geometric_mean(ratios.values()), max(ratios.values())
    print(f"geometric mean of {len(names)}: {mean:.2f}; the worst: {worst:.2f}")


if __name__ == "__main__":
    main()
