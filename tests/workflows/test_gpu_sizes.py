"""What a GPU is given suits it, be it a phone's or the largest. Plans are counted, and nothing is timed."""

from dataclasses import replace
from functools import cache
from math import prod

import pytest

import perfmodel
from microbench.measure.pacing import measure_pace
from microbench.measure.residency import Residency
from microbench.opencl.checks import check_plan
from microbench.plan import Launch
from microbench.samples.reading import read_sweeps
from perfmodel.calibration.probes import drift_jobs, kept_jobs, kernels, probe_jobs
from perfmodel.cases import Gpu, random_cases
from perfmodel.compiler.lower import lower
from perfmodel.target import target_for
from perfmodel.workflows.sweep import DEFAULT_MEMORY_BYTES
from tests.microbench.mock_gpus import ARC, GIB, H100, MALI, jobs_of, mock_device
from tests.microbench.scripted_device import scripted_device

CARDS = pytest.mark.parametrize("card", [MALI, ARC, H100], ids=lambda card: card.name)


def works(card, name, **axes):
    jobs = (job for job in jobs_of(card) if job.name == name and axes.items() <= job.axes.items())
    return [next(step.work for step, _ in job.plan.steps() if isinstance(step, Launch)) for job in jobs]


@CARDS
def test_the_first_measurement_is_safe_and_finds_the_pace(card, tmp_path):
    pace = measure_pace(mock_device(card, tmp_path), pytest.fail).pace
    assert max(map(float, (tmp_path / "launches.log").read_text().split())) < 0.03
    assert 0.5 <= pace.launch_s / card.launch_s <= 2.1
    assert 0.5 <= pace.byte_s * card.bandwidth <= 4
    assert 0.5 <= pace.single_s * card.flops / 2 <= 2.2
    assert 0.5 <= pace.double_s * card.flops / 2 / card.float64_slowdown <= 4


def test_a_slightly_slower_day_gives_the_same_pace(tmp_path):
    first, second = (measure_pace(mock_device(MALI, tmp_path, by), pytest.fail).pace for by in (1, 1.05))
    assert first == second


def test_a_cpu_is_not_measured_first_and_a_gpu_that_fails_is_named(tmp_path):
    assert measure_pace(scripted_device(tmp_path, kind="cpu"), pytest.fail).pace is None
    with pytest.raises(perfmodel.DeviceError, match=r"Scripted .* failed the first measurement"):
        measure_pace(scripted_device(tmp_path), pytest.fail)  # it knows no real kernel


@CARDS
def test_no_probe_has_a_long_launch_and_a_round_takes_seconds(card):
    jobs = jobs_of(card)
    for job in jobs:
        check_plan(job.plan)
        assert card.longest_s(job.plan) < 0.04, job.label
    assert sum(card.call_s(job.plan) * (2 if job.warming_s else 1) for job in jobs) < 10
    assert len({kernel for job in jobs for kernel in job.plan.kernels()}) <= 130


@CARDS
def test_the_probes_memory_is_filled_once_in_a_process(card, monkeypatch):
    monkeypatch.setattr("microbench.measure.residency.host_room", lambda: (16 * GIB, "a test"))
    jobs = jobs_of(card)
    residency = Residency(jobs, card.info, DEFAULT_MEMORY_BYTES)
    assert len(residency.sharing) == len(jobs)
    plans = [residency.job(key).plan for key in range(len(jobs))]
    in_buffers = sum(one.nbytes for one in {one for plan in plans for one in plan.buffers()})
    in_arrays = sum(one.nbytes for one in {one for plan in plans for one in plan.host_arrays()})
    assert in_arrays + card.unified * in_buffers <= DEFAULT_MEMORY_BYTES
    assert in_buffers <= min(5 * GIB, card.memory_bytes / 2)


@pytest.mark.parametrize("card", [ARC, H100], ids=lambda card: card.name)
def test_arithmetic_binds_its_probes_and_outlasts_their_launch(card):
    bound = works(card, "compute.bound")
    for work in bound:
        assert card.issue_s(work) > 10 * max(card.launch_s, work.nbytes / card.bandwidth)
        assert work.groups >= card.cores
    leading = {(op.kind, op.dtype) for work in bound for op in work.ops if op.count >= 4 * work.ops[0].count}
    for kind in ("add", "select", "round", "div", "sqrt", "exp", "log", "trig", "tanh", "pow", "mod"):
        assert (kind, "float32") in leading


def test_streams_go_far_beyond_the_largest_cache_whatever_the_driver_reports():
    assert max(work.nbytes for work in works(H100, "memory.stream", kernel="copy")) >= 8 * (256 << 20)


@CARDS
def test_lone_groups_are_lone_and_occupancy_varies(card):
    assert {work.groups for name in ("memory.small", "memory.tiles") for work in works(card, name)} == {1}
    assert min(work.groups for work in works(card, "written.kernel", kernel="chase")) == 1
    chases = works(card, "written.kernel", kernel="cached_chase")
    assert {work.group_items for work in chases if work.groups > 100} == {32, 128, 256}
    empty = [work for work in works(card, "launch.burst") if work.groups > 4096 and not work.chain]
    assert {work.group_items for work in empty} == {32, 128, 256}


def test_small_limits_leave_probes_out_and_refuse_none():
    info = replace(MALI.info, max_group_size=64, local_memory_bytes=8 << 10, max_buffer_bytes=64 << 20)
    jobs = probe_jobs(info, families=["launch", "memory", "written"], pace=H100.pace)
    launches = [step for job in jobs for step, _ in job.plan.steps() if isinstance(step, Launch)]
    assert max(launch.work.group_items for launch in launches) == 64
    assert {"stencil", "gather", "atomic", "barriers"} <= {job.axes.get("kernel") for job in jobs}
    for launch in launches:
        assert launch.work.group_items == prod(launch.local_size)
        assert launch.work.groups * launch.work.group_items == prod(launch.global_size)
    assert not any(job.axes.get("kernel") == "crowded_chase" for job in jobs)
    assert not Residency(jobs, info, None).refusals


def test_a_models_kept_probes_are_found_without_its_pace(model_path):
    model, swept = perfmodel.load_model(model_path), {job.label: job.plan for job in jobs_of(MALI)}
    on_phone = {"fingerprint": replace(model.fingerprint, device=MALI.info), "target": target_for(MALI.info)}
    kept = {job.label: swept[job.label] for job in drift_jobs(MALI.info)}
    found = kept_jobs(model.model_copy(update={**on_phone, "sentinels": dict.fromkeys(kept, 1.0)}))
    assert {job.label: job.plan for job in found} == kept

    older = next(kernels.compute_jobs(target_for(MALI.info))).label
    found = kept_jobs(model.model_copy(update={**on_phone, "sentinels": {older: 1.0}}))
    assert [job.label for job in found] == [older]


def test_a_sweep_follows_the_device_and_warns_of_the_users_long_launches(tmp_path):
    output, device = tmp_path / "run.jsonl", mock_device(MALI, tmp_path)
    perfmodel.sweep(output, device=device, only=["launch"], budget_s=0)
    assert max(map(float, (tmp_path / "launches.log").read_text().split())) < 0.04
    assert max(probe.axes.get("spins", 0) for probe in read_sweeps([output]).probes) < 200_000
    slower = mock_device(MALI, tmp_path, slowdown=8)
    result = perfmodel.sweep(
        tmp_path / "big.jsonl", device=slower, only=["memory"], sizes=[256 << 20], budget_s=0
    )
    assert any("kernel=copy" in warning and "reset" in warning for warning in result.warnings)


def test_random_cases_shrink_for_a_phone_and_grow_for_the_largest():
    def plans(card, gpu, aims):
        target = target_for(card.info)
        cases = cache_of(gpu and Gpu(target, card.pace))
        return [lower(case.pipeline, target).plan for case in cases if case.aim in aims]

    cache_of = cache(lambda gpu: random_cases(5, seed=2, gpu=gpu))
    every = {case.aim for case in cache_of(None)}
    assert max(map(MALI.longest_s, plans(MALI, None, every))) > 0.1
    assert max(map(MALI.longest_s, plans(MALI, True, every))) < 0.07
    assert max(map(MALI.call_s, plans(MALI, True, every))) < 2
    before, after = (min(map(H100.longest_s, plans(H100, on, ("memory", "compute")))) for on in (None, True))
    assert before < 4 * H100.launch_s < after
