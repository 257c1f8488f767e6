"""Kernels whose own limit on a work-group is below the device's, as on Mali and Adreno."""

import subprocess
from dataclasses import replace
from math import prod
from pathlib import Path

import pytest

import perfmodel
from microbench.base.errors import InputError
from microbench.opencl.devices import Listed, choose_device
from microbench.plan import Launch
from perfmodel.calibration.probes import ALL_FAMILIES, probe_jobs
from perfmodel.target import Target, target_for
from perfmodel.workflows.arguments import as_device
from tests.compiler.harness import inline
from tests.kernels import stages
from tests.microbench.scripted_device import INFO

LIMITED = replace(INFO, kind="gpu", max_group_size=1024, kernel_group_size=32)


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    built = tmp_path_factory.mktemp("layer") / "limiting.so"
    source = Path(__file__).with_name("limiting_layer.c")
    subprocess.run(["cc", "-w", "-shared", "-fPIC", "-o", built, source], check=True)
    return built


@pytest.fixture
def limited(device, layer, monkeypatch):
    def gpu(limit, kernels=""):
        for name, value in {"OPENCL_LAYERS": layer, "MOCK_LIMIT": limit, "MOCK_KERNELS": kernels}.items():
            monkeypatch.setenv(name, str(value))
        return choose_device(device.index)

    return gpu


def centred():
    return inline({"x": [2000, 3]}, {"heavy": "x - mean(x, axis=0)"})


def about_groups(warnings):
    return [warning for warning in warnings if "groups of" in warning]


def test_the_self_test_finds_the_limit_and_the_target_keeps_to_it(limited):
    gpu = limited(96)
    assert target_for(gpu.info).group_size == 64
    result = perfmodel.run(centred(), device=gpu, repeat=1)
    assert result.verified
    assert not about_groups(result.warnings)


def test_one_kernel_with_a_lower_limit_shrinks_the_groups_with_a_warning(limited):
    gpu = limited(24, "heavy")
    assert target_for(gpu.info).group_size == 256
    result = perfmodel.run(centred(), device=gpu, repeat=1, trace=True)
    assert result.verified
    (warning,) = about_groups(result.warnings)
    assert "ran in groups of 16 work-items, not 256" in warning
    # 64 sharers would have gone down the axis in one launch, but 4 may not.
    assert result.launches == result.observed.launches == 2


def test_a_stage_in_opencl_c_is_told_its_kernels_limit(limited):
    pipeline = stages.pipeline("y[i] = x[i];", local=[512])
    with pytest.raises(InputError, match=r"'y' has 512 .* allows this kernel 32 .* smaller `local`"):
        perfmodel.run(pipeline, device=limited(32, "y"), repeat=1)


def test_every_probe_keeps_to_the_limit():
    steps = (step for job in probe_jobs(LIMITED, families=ALL_FAMILIES) for step, _ in job.plan.steps())
    assert max(prod(step.local_size) for step in steps if isinstance(step, Launch)) == 32


def test_a_model_of_other_groups_is_warned_of():
    model, warnings = perfmodel.load_model(stages.MODEL), []
    for size in (32, 256):
        other = model.model_copy(update={"target": Target("gpu", 2, 1, size)})
        as_device(Listed(0, LIMITED), other, warnings.append)
    (warning,) = warnings
    assert "run in groups of 32" in warning and "predicts groups of 256" in warning
