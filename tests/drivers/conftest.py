import subprocess
from pathlib import Path

import pytest


def library(source, built):
    subprocess.run(
        ["cc", "-w", "-shared", "-fPIC", "-o", built, Path(__file__).with_name(source)], check=True
    )
    return built


@pytest.fixture(scope="session")
def nvidia_library(tmp_path_factory):
    return library("absent_gpu.c", tmp_path_factory.mktemp("driver") / "libnvidia-opencl.so.1")


@pytest.fixture(scope="session")
def layer(tmp_path_factory):
    return library("quirks.c", tmp_path_factory.mktemp("layer") / "quirks.so")


@pytest.fixture
def quirk(device, layer, monkeypatch):
    """Gives the default device a quirk, in child processes."""
    monkeypatch.setenv("PERFMODEL_DEVICE", str(device.index))
    monkeypatch.setenv("OPENCL_LAYERS", str(layer))
    return lambda name: monkeypatch.setenv("MOCK_QUIRK", name)
