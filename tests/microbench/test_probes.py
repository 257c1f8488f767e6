"""Every probe is a sound Plan that can be built again from its record, and each kind runs on a device."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

import pytest

from microbench.base.errors import InputError
from microbench.features import features_of
from microbench.opencl.checks import check_plan
from microbench.plan import Counts
from microbench.probes import PLANS, launch, sync, transfer
from microbench.samples.reading import read_sweeps
from microbench.samples.records import ProbeSamples
from perfmodel.calibration.probes import FAMILIES, probe_jobs, recorded_features
from perfmodel.calibration.probes.recorded import check_recorded
from perfmodel.target import target_for
from tests.microbench.mock_gpus import MALI, jobs_of
from tests.microbench.test_sample_file import FINGERPRINT, write
from tests.model.simulated_gpu import INFO
from tests.model.sweeps import gpu_jobs

CPU = replace(INFO, kind="cpu", compute_units=2, vector_width=16, unified_memory=True)
DEVICES = {"cpu": CPU, "gpu": INFO}


@cache
def default_jobs(flavour):
    return gpu_jobs() if flavour == "gpu" else probe_jobs(CPU)


@pytest.fixture(params=["cpu", "gpu"])
def jobs(request):
    return default_jobs(request.param)


def memory_bytes(job):
    return sum(memory.nbytes for memory in (*job.plan.buffers(), *job.plan.host_arrays()))


def test_every_probe_is_a_sound_plan_with_a_label_of_its_own(jobs):
    for job in jobs:
        check_plan(job.plan)
    assert len({job.label for job in jobs}) == len(jobs)
    assert {job.name.partition(".")[0] for job in jobs} == set(FAMILIES)


def test_odd_axes_give_sound_plans():
    odd = [1, 3, 1000, 100_001, 3_000_001]
    families = [family for family in FAMILIES if family != "compute"]
    jobs = probe_jobs(replace(INFO, compute_units=1), families=families, counts=odd, sizes=odd, volumes=odd)
    for job in jobs:
        check_plan(job.plan)
    assert {job.axes["nbytes"] for job in jobs if job.name == "transfer.flat"} >= set(odd)
    assert {job.plan.counts().launches for job in jobs if job.name == "launch.burst"} >= set(odd)


def test_probes_issue_what_their_axes_say():
    assert launch.burst(250_000).counts() == Counts(launches=250_000, waits=3)
    assert launch.enqueue(7).counts() == Counts(launches=7)
    assert sync.round_trips(5, every=3).counts() == Counts(launches=15, waits=5)
    assert sync.reads(5, every=3).counts() == Counts(15, copies=5, bytes_to_host=20, blocking_reads=5)
    assert transfer.tiles("to_host", 16, 4, 3, 2).counts() == Counts(copies=6, bytes_to_host=384, waits=1)
    assert transfer.stream(100, 6, 2, 2, "pinned").counts() == Counts(6, 12, 600, 600, waits=1)


@pytest.mark.parametrize("flavour", DEVICES)
def test_a_recorded_probe_gives_its_features_again(flavour, tmp_path):
    device, jobs = DEVICES[flavour], default_jobs(flavour)
    features = [features_of(job.plan) for job in jobs]
    probes = [
        ProbeSamples(job.name, job.axes, own if job.generated else None, ())
        for job, own in zip(jobs, features, strict=True)
    ]
    path = write(tmp_path / "run.jsonl", replace(FINGERPRINT, device=device), probes)
    read = read_sweeps([path], check_recorded).probes
    assert [recorded_features(probe, target_for(device)) for probe in read] == features
    assert path.stat().st_size < 1.5e6
    assert all(job.generated or job.name in PLANS for job in jobs)


def test_a_misspelt_family_is_refused():
    with pytest.raises(InputError, match="Did you mean 'transfer'"):
        probe_jobs(CPU, families=["tranfser"])


@pytest.mark.parametrize("flavour", DEVICES)
def test_each_kind_of_probe_runs_and_issues_what_it_counts(flavour, session):
    kinds = defaultdict(list)
    for job in default_jobs("cpu") if flavour == "cpu" else jobs_of(MALI):  # a CPU has to run them
        if not job.routine:
            kinds[job.name].append(job)
    chosen = []
    for name, own in kinds.items():
        small = [job for job in own if job.plan.counts().launches <= 256] or own
        if name in PLANS:
            chosen += small[:: max(1, len(small) // 2)][:2]
        else:
            chosen.append(min(small, key=memory_bytes))
    session.build(dict.fromkeys(kernel for job in chosen for kernel in job.plan.kernels()))
    for job in chosen:
        with session.prepare(job.plan, {}, share=False) as prepared:
            assert prepared.call() > 0, job.label
            assert prepared.observe().counts == job.plan.counts(), job.label
