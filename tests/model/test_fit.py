"""The fit, on samples made from planted coefficients and on sweeps that leave much out."""

from dataclasses import replace
from random import Random
from statistics import median

import pytest

import perfmodel
from microbench.base.errors import InputError
from microbench.probes import launch, transfer
from perfmodel.calibrate.fit import fit_model
from perfmodel.calibrate.probes import FAMILIES, probe_jobs
from perfmodel.model.costing import Costing
from perfmodel.model.estimate import estimate
from perfmodel.model.file import load_model, save_model
from perfmodel.model.terms import CURVES, assumed_costs
from perfmodel.pipeline.examples import example_paths
from perfmodel.simulate.simulator import simulate
from tests.model.simulated_gpu import INFO, MIB, true_seconds
from tests.model.sweeps import gpu_jobs, gpu_sweep, sweep_of

CPU = replace(INFO, name="Planted CPU", kind="cpu", compute_units=4, vector_width=16)


# Its memory is not unified, so its four kinds of copy may have four different costs.
def planted_costs(random):
    """The assumed costs, each constant and each whole curve moved by up to a factor of two."""
    costs = assumed_costs(CPU, {curve: [1 << power for power in range(31)] for curve in CURVES})
    factors = {name.partition("@")[0]: 2 ** random.uniform(-1, 1) for name in costs.values}
    return costs.fresh(
        {name: value * factors[name.partition("@")[0]] for name, value in costs.values.items()}
    )


def test_planted_coefficients_are_recovered_within_their_intervals():
    random = Random(0)
    planted = planted_costs(random)

    def call_s(job):
        seconds = simulate(Costing(job.plan, CPU.compute_units).commands(planted), None).seconds
        return lambda: seconds * random.lognormvariate(0, 0.01)

    # Bursts are the quickest probes to fit, and they wait for the device as the simulator does.
    jobs = [
        job
        for job in probe_jobs(CPU, families=["launch", "sync", "transfer"])
        if job.name in ("launch.burst", "transfer.flat", "sync.idle", "sync.flush")
    ]
    model = fit_model(sweep_of(jobs, call_s, CPU))

    found = {name: cost for name, cost in model.coefficients() if cost.identified and name in planted.values}
    inside = [cost.interval[0] <= planted[name] <= cost.interval[1] for name, cost in found.items()]
    assert len(found) >= 40
    assert sum(inside) >= 0.8 * len(inside)
    assert median(abs(cost.value / planted[name] - 1) for name, cost in found.items()) < 0.02
    assert median(cost.interval[1] / cost.interval[0] for cost in found.values()) < 1.1


def fit_and_load(jobs, tmp_path, **options):
    save_model(fit_model(gpu_sweep(jobs, **options)), tmp_path / "model.json")
    return load_model(tmp_path / "model.json")


def assert_stands_in_for_the_rest(model):
    prediction = perfmodel.predict(example_paths()["softmax"], model)
    assert any("no measurement" in warning for warning in prediction.warnings)
    assert prediction.breakdown["transfer"] > 0
    assert prediction.breakdown["memory"] + prediction.breakdown["compute"] > 0
    assert 0 < prediction.interval[0] < prediction.seconds < prediction.interval[1]
    assert prediction.baseline > 0


@pytest.mark.parametrize("family", FAMILIES)
def test_one_family_fits_and_typical_values_stand_in_for_the_others(family, tmp_path):
    jobs = [job for job in gpu_jobs() if job.name.startswith(f"{family}.")]
    model = fit_and_load(jobs[:: 1 + len(jobs) // 40], tmp_path)
    assert list(model.quality) == [family]
    assert model.quality[family].median_error < 0.03
    assert_stands_in_for_the_rest(model)


def test_a_single_probe_of_any_kind_fits(tmp_path):
    for job in {job.name: job for job in reversed(gpu_jobs())}.values():
        assert_stands_in_for_the_rest(fit_and_load([job], tmp_path))


def test_chosen_axes_set_the_fitted_range_and_work_beyond_it_warns(tmp_path):
    axes = {"counts": [3, 300], "sizes": [10_000, MIB], "volumes": [1000, 3 * MIB]}
    model = fit_and_load(probe_jobs(INFO, families=["launch", "transfer", "memory"], **axes), tmp_path)
    assert model.curves["transfer.to_host.pinned"].at_bytes[0] == 1000
    assert model.held_from_bytes == {"transfer.to_device.pageable": 1, "transfer.to_host.pageable": 1}

    inside = transfer.flat("to_host", "pinned", 2 * MIB, 4, 0)
    assert estimate(inside, model).warnings == ()
    outside = transfer.flat("to_host", "pinned", 100 * MIB, 4, 0)
    assert "--volumes" in " ".join(estimate(outside, model).warnings)
    for plan in (inside, outside, launch.burst(1000)):
        assert estimate(plan, model).seconds == pytest.approx(true_seconds(plan), rel=0.05)
    assert "--sizes" in " ".join(perfmodel.predict(example_paths()["softmax"], model).warnings)


def test_samples_from_one_process_warn_that_drift_is_unknown(tmp_path):
    jobs = [job for job in gpu_jobs() if job.name == "launch.burst"][:8]
    assert any("one process" in warning for warning in fit_and_load(jobs, tmp_path, processes=1).warnings)
    assert fit_and_load(jobs, tmp_path, processes=2).warnings == ()


def test_one_wild_probe_does_not_move_the_fit():
    sweep = gpu_sweep([job for job in gpu_jobs() if job.name == "launch.burst"][:11])
    *others, last = sweep.probes
    slow = tuple(replace(visit, seconds=(5 * visit.median_s,)) for visit in last.visits)
    model, plan = fit_model(replace(sweep, probes=(*others, replace(last, visits=slow)))), launch.burst(2000)
    assert estimate(plan, model).seconds == pytest.approx(true_seconds(plan), rel=0.03)


def test_times_that_follow_no_law_are_called_a_poor_fit():
    random = Random(0)
    jobs = [job for job in gpu_jobs() if job.name == "launch.burst"][:11]
    times_s = {job.label: 10 ** random.uniform(-5, -2) for job in jobs}
    model = fit_model(sweep_of(jobs, lambda job: lambda: times_s[job.label]))
    assert any("launch probes are fitted poorly" in warning for warning in model.warnings)


def test_a_sweep_with_nothing_to_fit_is_refused():
    with pytest.raises(InputError, match="no probe"):
        fit_model(gpu_sweep([]))


def test_a_probe_with_foreign_axes_is_refused_by_name():
    job = replace(gpu_jobs()[0], axes={"cuont": 3})
    with pytest.raises(InputError, match="cuont=3"):
        fit_model(gpu_sweep([job]))
