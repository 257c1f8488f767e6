"""Planted states of the machine, planted drift, and what intervals rest on."""

from dataclasses import replace
from math import log

import numpy as np
import pytest

import perfmodel
from microbench.features import features_of
from microbench.probes import launch, sync
from microbench.samples.records import ProbeSamples, Visit
from perfmodel.calibration.fit import Fitter
from perfmodel.calibration.probes import kept_jobs
from perfmodel.calibration.refresh import drift, refreshed
from perfmodel.calibration.state import steadied, swing
from perfmodel.model.estimate import estimate
from perfmodel.model.prices import simulate_plan
from perfmodel.model.sensitivity import sensitivities
from perfmodel.pipeline.examples import example_paths
from tests.model.sweeps import gpu_jobs, gpu_model, gpu_sweep, sweep_of
from tests.workflows.calibrated import SHIPPED

BURST = features_of(launch.burst(100))


def in_spells(name, moments, seconds=1e-3, process=0):
    """Launches take twice as long for one second in every three."""
    visits = (Visit(process, 0, at, (seconds * (2 if at % 3 < 1 else 1),)) for at in moments)
    return ProbeSamples(name, {}, None, tuple(visits))


def test_probes_that_mostly_met_the_slow_state_get_their_typical_time():
    random = np.random.default_rng(0)
    probes = [in_spells(f"launch.{n}", np.sort(random.uniform(0, 30, 3))) for n in range(80)]
    assert sum(probe.median_s > 1.5e-3 for probe in probes) > 10
    probes.append(in_spells("launch.sentinel", np.arange(0, 30, 0.05)))
    typical = np.exp(steadied(probes, [BURST] * len(probes)).typical[:-1])
    assert np.quantile(np.abs(typical / 1e-3 - 1), 0.9) < 0.05


def test_visits_of_a_process_without_sentinels_stay_as_they_are():
    probes = [in_spells(f"launch.{n}", [0.5, 1.5, 2.5], process=1) for n in range(30)]
    probes += [
        in_spells("launch.sentinel", np.arange(0, 3, 0.05), process=1),
        in_spells("launch.old", [1, 2]),
    ]
    assert steadied(probes, [BURST] * len(probes)).typical[-1] == pytest.approx(log(1e-3))


def test_the_swing_is_that_of_the_spells():
    def probe(process):
        return [Visit(process, 0, at, (1.5 if 4 <= at < 8 else 1.0,)) for at in np.arange(0, 20, 0.1)]

    assert swing([ProbeSamples("launch.any", {}, None, (*probe(0), *probe(1)))]) == (1, 1.5)


@pytest.mark.parametrize("example", ["gelu", "cg", "mlp"])
def test_sensitivities_are_the_slopes_of_whole_simulations(example):
    from perfmodel.compiler.lower import lower

    model = perfmodel.load_model(SHIPPED)
    plan, costs = lower(perfmodel.load_pipeline(example_paths()[example]), model.target).plan, model.table
    slopes, before_s = sensitivities(features_of(plan), costs.fresh()), simulate_plan(plan, costs).seconds
    for name in sorted(slopes, key=slopes.get)[-4:]:
        after_s = simulate_plan(plan, costs.fresh(costs.values | {name: 1.0001 * costs.values[name]})).seconds
        assert slopes[name] == pytest.approx((after_s / before_s - 1) / 1e-4, rel=0.02)


def width(plan, model):
    low, high = estimate(plan, model).interval
    return log(high / low)


def test_a_weak_or_missing_cost_widens_only_the_work_that_rests_on_it():
    model, flushes, burst = gpu_model(), sync.flushes(1000), launch.burst(1000)
    weak = model.replaced(covariance=model.covariance | {"sync.flush": {"sync.flush": 0.25}})
    assert width(flushes, weak) == pytest.approx(2 * 1.645 * 0.5, rel=0.05)
    assert width(burst, weak) == width(burst, model) < 0.2
    missing = model.replaced(covariance={k: v for k, v in model.covariance.items() if k != "sync.flush"})
    assert width(flushes, missing) > width(flushes, weak)


def test_an_interval_reaches_further_on_the_side_to_which_the_machine_swings():
    model = gpu_model()
    quality = {name: own.model_copy(update={"state": (1, 2)}) for name, own in model.quality.items()}
    result = estimate(launch.burst(1000), model.replaced(quality=quality))
    assert np.divide(result.interval, result.seconds) == pytest.approx((1, 2), rel=0.06)


def test_held_out_errors_show_a_misfit_that_the_fit_hides():
    jobs = [job for job in gpu_jobs() if job.name == "transfer.flat"]
    sweep, random = gpu_sweep(jobs), np.random.default_rng(0)

    def misfitted(probe, factor):
        return replace(probe, visits=tuple(replace(v, seconds=(v.median_s * factor,)) for v in probe.visits))

    probes = tuple(misfitted(probe, random.lognormal(0, 0.1)) for probe in sweep.probes)
    quality = Fitter().fit(replace(sweep, probes=probes)).model.quality["transfer"]
    assert quality.p90_error < quality.held_out_error
    assert quality.held_out_error > 0.13  # the planted misfit's own 90th percentile is 18%


def test_steady_samples_pin_the_costs_and_a_noisy_probe_is_wanted_more():
    jobs = [job for job in gpu_jobs() if job.name in ("sync.flush", "sync.idle")]
    sweep, fitter = gpu_sweep(jobs, processes=32), Fitter()
    calm = fitter.fit(sweep)
    *others, flush = sweep.probes
    wild = tuple(replace(v, seconds=(v.median_s * 2 ** (v.round % 3 - 1),)) for v in flush.visits)
    noisy = fitter.fit(replace(sweep, probes=(*others, replace(flush, visits=wild))))
    assert (calm.pinned, noisy.pinned) == (True, False)
    assert noisy.wanted[flush.label] > 1.5 * calm.wanted[flush.label]


def test_a_refresh_follows_slower_launches_and_leaves_the_rest():
    old = perfmodel.load_model(SHIPPED)
    now = old.with_values({name: 1.6 * own.value for name, own in old.costs.items() if "launch." in name})

    def probe_s(job):
        ratio = estimate(job.plan, now).seconds / estimate(job.plan, old).seconds
        return lambda: old.sentinels[job.label] * ratio

    sweep = sweep_of(kept_jobs(old), probe_s, old.fingerprint.device)
    assert drift(old, sweep)["launch"] > 1.4
    new = refreshed(old, sweep)
    for path in example_paths().values():
        predicted, true = (perfmodel.predict(path, model, advice=False).seconds for model in (new, now))
        assert predicted == pytest.approx(true, rel=0.04)
    assert list(drift(new, sweep).values()) == pytest.approx([1] * 6, abs=0.04)
