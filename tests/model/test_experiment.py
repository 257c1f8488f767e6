"""The factor analysis, on samples made up from known effects with noise and drift."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import trim_mean, ttest_1samp

from microbench.base.errors import InputError
from microbench.factors.design import factor_jobs
from microbench.samples.reading import read_sweeps
from microbench.samples.records import Failure, Fingerprint, ProbeSamples, Sweep, Visit
from perfmodel.calibration.factors import CHANGES, analyse
from perfmodel.model.model import Effect, Findings, Timing
from perfmodel.workflows.explain import explain
from tests.microbench.scripted_device import INFO

ROOT = Path(__file__).parents[2]
US = 1e-6
FIXED_US = {"pyopencl": 2.0, "python": 0.05, "thread": 8, "build": 150_000, "first_launch": 30_000}
FIXED_US |= {"queued_to_start": 9, "queued_to_submit": 1, "submit_to_start": 8, "execution": 2, "wake_up": 5}
COLD = {"build", "first_launch"}


def true_sample(job, effects_us, state):
    """A launch takes 4 µs, and the driver three quarters of the call."""
    if "paired" in job.axes:
        return 0.75 if "caller" in job.axes else 1 + effects_us.get(job.name.removeprefix("factors."), 0) / 4
    each_us = 4 * job.axes["count"] if "count" in job.axes else FIXED_US.get(next(iter(job.axes.values()), 0))
    return (each_us or 20) * US * state


def planted(effects_us, seed=0, processes=4, noise=0.05, drift=0.15, rounds=4):
    """Each process and round has its own speed, each probe its luck in a process, and some visits stall."""
    random, jobs = np.random.default_rng(seed), factor_jobs(INFO)
    visits = [[] for _ in jobs]
    for process in range(processes):
        speed, luck = random.normal(0, drift), random.normal(0, noise / 2, len(jobs))
        for number in range(process * rounds, (process + 1) * rounds):
            state = np.exp(speed + random.normal(0, drift))
            for job, own, lucky in zip(jobs, visits, luck, strict=True):
                error = np.exp(lucky + random.normal(0, noise)) * (3 if random.random() < noise / 2 else 1)
                if len(own) != job.most_visits:
                    own.append(Visit(process, number, 0.0, (true_sample(job, effects_us, state) * error,)))
    probes = (
        ProbeSamples(job.name, job.axes, None, tuple(own)) for job, own in zip(jobs, visits, strict=True)
    )
    return Sweep(Fingerprint(INFO, "host", 2, "os", {}), tuple(probes))


def detected(findings):
    return {effect.name: effect for effect in findings.factors if effect.detected and not effect.once}


def assert_verdicts_agree(factors):
    for effect in factors:
        low, high = effect.interval or (-1, 1)
        assert (
            effect.detected == (low > 0 or high < 0) == (effect.verdict in ("slower", "faster", "paid once"))
        )


@pytest.mark.parametrize("seed", range(8))
def test_four_processes_find_the_planted_effects(seed):
    names = np.random.default_rng(seed).choice(sorted(CHANGES.keys() - COLD), 3, replace=False)
    findings = analyse(planted(dict(zip(map(str, names), (8, 3, -1.5), strict=True)), seed))
    found = detected(findings)
    assert list(found)[:3] == list(names)
    for name, true_us in zip(names, (8, 3, -1.5), strict=True):
        assert found[name].interval[0] < true_us * US < found[name].interval[1]
    assert [found[name].verdict for name in names] == ["slower", "slower", "faster"]
    assert {effect.name for effect in findings.factors if effect.verdict == "paid once"} == COLD
    assert findings.notes == ()
    assert_verdicts_agree(findings.factors)


@pytest.mark.parametrize("processes", [4, 12])
def test_the_intervals_hold_the_truth_about_95_times_in_100(processes):
    sweeps = (planted({"flush": 1}, seed, processes, drift=0.3) for seed in range(30))
    effects = [effect for sweep in sweeps for effect in analyse(sweep).factors if not effect.once]
    held = [effect.interval[0] <= US * (effect.name == "flush") <= effect.interval[1] for effect in effects]
    assert 0.92 <= np.mean(held) < 1


@pytest.mark.parametrize("processes", [4, 14])
def test_a_part_is_the_trimmed_geometric_mean_of_the_processes(processes):
    sweep = planted({}, processes=processes)
    probe = next(probe for probe in sweep.probes if probe.axes == {"span": "execution"})
    logs, part = np.log(list(probe.process_medians_s().values())), analyse(sweep).launch["execution"]
    assert part.seconds == pytest.approx(np.exp(trim_mean(logs, 0.15)), rel=1e-3)
    if processes == 4:
        assert part.interval == pytest.approx(np.exp(ttest_1samp(logs, 0).confidence_interval()), rel=1e-3)


def test_the_parts_of_a_launch_and_the_hosts_units_are_the_planted_ones():
    findings = analyse(planted({"wait_interval": 16}, noise=0, drift=0))
    expected_us = {"steady": 4, "round_trip": 20, "enqueue": 2, "driver": 1.5, "binding": 0.5, "wake_up": 5}
    assert {name: findings.launch[name].seconds / US for name in expected_us} == pytest.approx(expected_us)
    host_us = {unit: timing.seconds / US for unit, timing in findings.host.items()}
    assert host_us == pytest.approx({"python_call": 0.05, "thread_wake_up": 8})


def test_a_short_run_in_one_process_finds_a_large_effect_and_says_what_it_lacks():
    findings = analyse(planted({"flush": 5}, processes=1, rounds=6))
    assert detected(findings)["flush"].verdict == "slower"
    assert "--budget" in findings.notes[-1]


def test_one_visit_cannot_tell():
    findings = analyse(planted({"flush": 5}, processes=1, rounds=1))
    assert {(effect.verdict, effect.interval) for effect in findings.factors} == {("cannot tell", None)}


def test_a_first_launch_that_costs_nothing_is_not_paid_for():
    visits = tuple(Visit(0, number, 0, (s,)) for number, s in enumerate((1e-9, 5e-7, 1e-9, 2e-7)))
    probe = ProbeSamples("factors.cold", {"step": "first_launch"}, None, visits)
    assert not analyse(replace(planted({}), probes=(probe,))).factors[0].detected


@pytest.mark.parametrize(
    ("interval_us", "once", "verdict"),
    [
        ((0.01, 0.02), False, "slower"),
        ((-3, -1), False, "faster"),
        ((2e5, 5e5), True, "paid once"),
        ((-0.5, 0.9), False, "no detectable effect"),
        ((-0.5, 3), False, "cannot tell"),
    ],
)
def test_a_verdict_follows_from_the_interval(interval_us, once, verdict):
    low, high = (US * end for end in interval_us)
    effect = Effect("flush", "", (low + high) / 2, (low, high), 0.4, False, "no detectable effect", once)
    assert Findings(3, {"steady": Timing(4 * US, None)}, (effect,), ()).judged().factors[0].verdict == verdict


@pytest.mark.parametrize("name", ["model-v1.json", "model-v2.json"])
def test_a_stored_model_gets_verdicts_that_agree_with_its_intervals(name, tmp_path):
    document = json.loads((ROOT / "tests" / "fixtures" / name).read_text())
    build = {"name": "build", "change": "", "seconds": 0.384, "interval": [0.233, 0.536], "p_value": 0.1}
    build |= {"detected": False, "verdict": "no detectable effect", "once": True}
    document["findings"] = {"processes": 3, "launch": {}, "factors": [build], "notes": []}
    (tmp_path / name).write_text(json.dumps(document))
    (effect,) = explain(tmp_path / name).factors
    assert (effect.detected, effect.verdict) == (True, "paid once")


@pytest.fixture(scope="module")
def crossed():
    """Samples of the older design, in which ten factors are crossed and nothing is paired."""
    return read_sweeps([ROOT / "tests" / "fixtures" / "samples-v1.jsonl"])


def test_older_samples_give_the_effects_that_are_planted_in_them(crossed):
    def seconds(probe):
        axes = probe.axes
        each_us = 4 + 2 * axes.get("flush", 0) + 16 * (axes.get("wait_every") == 1)
        each_us += (axes.get("buffers") == 8) * (1 + axes.get("set_arguments", 0))
        each_us = {"pyopencl": 2, "ctypes": 2.2, "refused": 0.7}.get(axes.get("caller"), each_us)
        return each_us * US * axes.get("count", 1)

    probes = (
        replace(probe, visits=tuple(Visit(process, process, 0, (seconds(probe),)) for process in range(4)))
        for probe in crossed.probes
    )
    findings = analyse(replace(crossed, probes=tuple(probes)))
    effects = {effect.name: effect for effect in findings.factors}
    expected_us = {"flush": 2, "buffers": 1.5, "set_arguments": 0.5, "wait_interval": 16, "groups": 0}
    assert effects.keys() == CHANGES.keys()
    assert {name: effects[name].seconds / US for name in expected_us} == pytest.approx(expected_us, abs=1e-6)
    assert effects["queue_depth"].change == "8,192 launches queued, not 256"
    parts_us = [findings.launch[name].seconds / US for name in ("round_trip", "driver", "binding")]
    assert parts_us == pytest.approx([20, 1.5, 0.5])


def test_a_crossed_design_with_a_gap_gives_no_crossed_effects(crossed):
    gap = next(probe for probe in crossed.probes if probe.name == "factors.crossed")
    findings = analyse(replace(crossed, probes=tuple(probe for probe in crossed.probes if probe is not gap)))
    assert {effect.name for effect in findings.factors} == {
        "wait_interval",
        "queue_depth",
        "out_of_order",
        *COLD,
    }
    assert any("flush" in note for note in findings.notes)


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


def test_damaged_axes_are_refused():
    sweep = planted({}, processes=1)
    with pytest.raises(InputError, match="axes that it cannot have"):
        analyse(replace(sweep, probes=(replace(sweep.probes[0], axes={"count": 0}),)))
