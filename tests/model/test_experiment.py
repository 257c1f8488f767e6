"""The factor analysis, on samples made up from known effects with noise and drift."""

from dataclasses import replace

import numpy as np
import pytest

from microbench.base.errors import InputError
from microbench.factors.design import CROSSED, PLAIN, factor_jobs
from microbench.samples.records import Failure, Fingerprint, ProbeSamples, Sweep, Visit
from perfmodel.calibrate.factors import CHANGES, analyse
from tests.microbench.scripted_device import INFO

US = 1e-6
FIXED_US = {"pyopencl": 2.0, "ctypes": 2.2, "refused": 0.7, "build": 150_000, "first_launch": 30_000}
FIXED_US |= {"queued_to_start": 9, "queued_to_submit": 1, "submit_to_start": 8, "execution": 2, "wake_up": 5}
COLD = {"build", "first_launch"}


def true_us(job, effects_us, interaction_us):
    if "count" not in job.axes:
        return FIXED_US.get(next(iter(job.axes.values()), None), 20)
    high = {name for name in CROSSED if job.axes[name] != getattr(PLAIN, name)}
    each_us = 4 + sum(effects_us.get(name, 0) for name in (*high, job.name.removeprefix("factors.")))
    if job.name == "factors.crossed":
        each_us += interaction_us * (1 if ("buffers" in high) == ("set_arguments" in high) else -1)
    return each_us * job.axes["count"]


def planted(effects_us, seed=0, processes=14, noise=0.05, drift=0.15, interaction_us=0.0):
    """Each process has its own speed and trend, each probe its own luck in it, and some visits stall."""
    random, jobs, rounds = np.random.default_rng(seed), factor_jobs(INFO), 5
    visits = [[] for _ in jobs]
    for process in range(processes):
        speed, trend = np.exp(random.normal(0, drift)), random.normal(0, drift)
        luck = np.exp(random.normal(0, noise / 2, len(jobs)))
        for number in range(rounds):
            for turn, key in enumerate(random.permutation(len(jobs))):
                slower = speed * luck[key] * np.exp(trend * (number + turn / len(jobs) - rounds / 2) / rounds)
                slower *= np.exp(random.normal(0, noise)) * (3 if random.random() < noise else 1)
                seconds = true_us(jobs[key], effects_us, interaction_us) * US * slower
                visits[key].append(Visit(process, process * rounds + number, 0.0, (float(seconds),)))
    probes = (
        ProbeSamples(job.name, job.axes, None, tuple(own)) for job, own in zip(jobs, visits, strict=True)
    )
    return Sweep(Fingerprint(INFO, "host", 2, "os", {}), tuple(probes))


def detected(findings):
    return {effect.name: effect for effect in findings.factors if effect.detected and not effect.once}


@pytest.mark.parametrize("seed", range(12))
def test_it_finds_the_planted_effects_and_no_others(seed):
    random = np.random.default_rng(seed)
    names = random.choice(sorted(CHANGES.keys() - COLD), 4, replace=False)
    effects_us = dict(zip(map(str, names), (6, 2, -1, 0.8), strict=True))
    found = detected(analyse(planted(effects_us, seed, interaction_us=0.5)))
    assert found.keys() == effects_us.keys()
    assert {name: e.seconds / US for name, e in found.items()} == pytest.approx(effects_us, rel=0.25, abs=0.2)
    assert list(found)[:2] == list(names[:2])
    assert found[names[2]].verdict == "faster"


@pytest.mark.parametrize("seed", range(8))
def test_drift_alone_makes_no_effect(seed):
    findings = analyse(planted({}, seed, drift=0.3))
    assert {effect.name for effect in findings.factors} == CHANGES.keys()
    assert {effect.verdict for effect in findings.factors if not effect.once} == {"no detectable effect"}


def test_the_intervals_hold_the_truth_about_95_times_in_100():
    effects = [e for seed in range(12) for e in analyse(planted({"flush": 1}, seed, processes=8)).factors]
    held = [e.interval[0] <= US * (e.name == "flush") <= e.interval[1] for e in effects if not e.once]
    assert 0.9 <= np.mean(held) < 1


def test_a_real_but_trifling_effect_is_not_reported():
    findings = analyse(planted({"flush": 0.04, "profiling": 0.2}, noise=0.001, drift=0))
    assert next(effect for effect in findings.factors if effect.name == "flush").p_value < 0.001
    assert detected(findings).keys() == {"profiling"}


def test_the_binding_is_pyopencl_less_the_driver_without_the_cost_of_ctypes():
    launch = analyse(planted({"wait_interval": 16}, noise=0, drift=0)).launch
    expected_us = {"steady": 4, "round_trip": 20, "enqueue": 2, "driver": 1.5, "binding": 0.5, "wake_up": 5}
    assert {name: launch[name].seconds / US for name in expected_us} == pytest.approx(expected_us)


def test_one_process_cannot_tell():
    findings = analyse(planted({"flush": 5}, processes=1))
    assert {(effect.verdict, effect.interval) for effect in findings.factors} == {("cannot tell", None)}
    assert "--budget" in findings.notes[-1]


def test_implausible_stamps_and_missing_features_are_left_out_with_the_reason():
    sweep = planted({})
    failures = (
        Failure("factors.span", {"span": "queued_to_submit"}, "skipped", "submit is later than start"),
        Failure("factors.span", {"span": "submit_to_start"}, "skipped", "submit is later than start"),
        Failure("factors.stamps", {}, "skipped", "2 of 32 launches had implausible event stamps"),
        Failure("factors.out_of_order", {"count": 256}, "skipped", "the device has no out-of-order queues"),
    )
    probes = tuple(probe for probe in sweep.probes if probe.name != "factors.out_of_order")
    findings = analyse(replace(sweep, probes=probes, failures=failures))
    assert {"queued_to_submit", "submit_to_start"}.isdisjoint(findings.launch)
    assert {"queued_to_start", "execution"} <= findings.launch.keys()
    assert "out_of_order" not in {effect.name for effect in findings.factors}
    assert "2 of 32" in findings.notes[0]
    assert findings.notes[1:] == (
        "Left out: queued_to_submit, submit_to_start, because submit is later than start.",
        "Left out: out_of_order, because the device has no out-of-order queues.",
    )


def test_a_design_with_a_gap_gives_no_crossed_effects():
    sweep = planted({"flush": 5, "wait_interval": 16})
    findings = analyse(replace(sweep, probes=sweep.probes[1:]))
    assert {effect.name for effect in findings.factors} == CHANGES.keys() - set(CROSSED)
    assert "wait_interval" in detected(findings)
    assert "flush" in findings.notes[0]


def test_damaged_axes_are_refused():
    sweep = planted({}, processes=1)
    with pytest.raises(InputError, match="axes that it cannot have"):
        analyse(replace(sweep, probes=(replace(sweep.probes[0], axes={"count": 0}),)))
