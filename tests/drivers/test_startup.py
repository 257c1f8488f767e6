"""Timing a real runtime's start and builds, and what a driver that fails there costs."""

import re
from pathlib import Path

import pytest

import microbench.opencl
from microbench.job import Job
from microbench.measure import startup
from microbench.measure.sweep import measure
from microbench.plan import Plan, Wait
from microbench.probes.kernels import spin
from microbench.samples.reading import read_sweeps


def swept(device, path):
    job = Job("launch.one", Plan((spin(), Wait())))
    return measure([job], device, budget_s=0, processes=1, output=path, startup=True)


@pytest.fixture(autouse=True)
def one_sample_however_slow(monkeypatch):
    monkeypatch.setattr(startup, "_MOST_SAMPLES", 1)
    monkeypatch.setattr(startup, "_LIMIT_S", 120)


def test_a_sweep_keeps_what_was_built_and_how_long_it_took(device, tmp_path):
    (sample,) = swept(device, tmp_path / "run.jsonl").sweep.startups
    assert read_sweeps([tmp_path / "run.jsonl"]).startups == (sample,)
    source = Path(microbench.opencl.__file__).with_name("startup.cl").read_bytes()
    assert (sample.large.nbytes, sample.large.kernels) == (len(source), source.count(b"kernel void"))
    assert sample.small.kernels == 1
    assert min(sample.open_s, sample.first_s, sample.small.seconds, sample.binary_s) > 0


@pytest.mark.parametrize(
    ("name", "limit_s", "reason"), [("binaries crash", 120, "crashed"), ("binaries hang", 1, "no answer")]
)
def test_a_driver_that_fails_there_costs_nothing_else(
    name, limit_s, reason, quirk, device, monkeypatch, tmp_path
):
    quirk(name)
    monkeypatch.setenv("PYOPENCL_NO_CACHE", "1")  # so that the probe loads no binary
    monkeypatch.setattr(startup, "_LIMIT_S", limit_s)
    measured = swept(device, tmp_path / "run.jsonl")
    assert (len(measured.sweep.probes), measured.sweep.failures, measured.sweep.startups) == (1, (), ())
    assert any(re.search(f"could not be timed.*{reason}", warning) for warning in measured.warnings)
