"""Which device measures when a model is given, on a made-up machine."""

from dataclasses import replace

import pytest

import perfmodel
from microbench.opencl import devices
from microbench.opencl.devices import Listed
from perfmodel.workflows.arguments import as_device
from tests.cli.command import EXAMPLES
from tests.workflows.planted import DEVICE, planted

CPU = replace(DEVICE, name="Xeon", platform="PoCL", driver_version="3.1")
MACHINE = [
    Listed(0, replace(CPU, name="Radeon", platform="AMD", kind="gpu")),
    Listed(1, CPU),
    Listed(2, replace(CPU, driver_version="3.0"), embedded=True),
    Listed(3, replace(CPU, platform="Intel", driver_version="2024")),
    Listed(4, replace(CPU, name="Broken")),
]


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.delenv("PERFMODEL_DEVICE", raising=False)
    monkeypatch.setattr(devices, "_untested", lambda: MACHINE)
    monkeypatch.setattr(devices, "_ask", {"4": "it is on fire"}.get)


def model_of(**traits):
    model = planted()
    return model.replaced(fingerprint=replace(model.fingerprint, device=replace(CPU, **traits)))


@pytest.mark.parametrize(
    ("traits", "index"),
    [
        ({}, 1),
        ({"driver_version": "3.0", "memory_bytes": 1 << 30}, 2),
        ({"platform": "Intel", "driver_version": "2023"}, 3),
        ({"driver_version": "1.8"}, 1),
        ({"name": "Radeon", "platform": "AMD"}, 0),
    ],
)
def test_the_models_device_is_the_likest_one_of_its_name(traits, index):
    warnings = []
    assert (as_device(None, model_of(**traits), warnings.append).index, warnings) == (index, [])


def test_a_device_that_is_named_comes_before_the_models(monkeypatch):
    assert as_device(0, model_of()).index == 0
    assert as_device(MACHINE[3], model_of()).index == 3
    monkeypatch.setenv("PERFMODEL_DEVICE", "embedded")
    assert as_device(None, model_of()).index == 2


@pytest.mark.parametrize(
    ("name", "state"), [("Tesla", "is not on this machine"), ("Broken", "cannot be used: it is on fire")]
)
def test_the_default_stands_in_for_a_models_device_with_a_warning(name, state):
    warnings = []
    assert as_device(None, model_of(name=name), warnings.append).index == 0
    (warning,) = warnings
    assert f"{name} (PoCL 3.1), {state}" in warning and "device 0, Radeon" in warning


@pytest.mark.parametrize(
    ("verb", "options"), [("validate", {}), ("diagnose", {}), ("tune", {"verify": 1})], ids=str
)
def test_each_verb_that_measures_looks_for_the_models_device(verb, options):
    def stop(warning):
        raise InterruptedError(warning)

    with pytest.raises(InterruptedError, match=r"Tesla.* is not on this machine"):
        getattr(perfmodel, verb)(EXAMPLES["gelu"], model_of(name="Tesla"), **options, on_warning=stop)
