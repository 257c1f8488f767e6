"""Samples and a model of this device that are quick to get. The model's costs rest on no test's timings."""

from pathlib import Path

import pytest

import perfmodel
from microbench.samples.fingerprint import take_fingerprint
from perfmodel.calibration.probes import CONTEXT
from perfmodel.model.file import save_model

SHIPPED = Path(__file__).parents[2] / "models" / "pocl-xeon.json"


@pytest.fixture(scope="session")
def sync_samples(device, tmp_path_factory):
    path = tmp_path_factory.mktemp("calibration") / "sync.jsonl"
    perfmodel.sweep(path, device=device, budget_s=0, only="sync", counts=[1, 10])
    return path


@pytest.fixture(scope="session")
def model_path(device, tmp_path_factory):
    """The shipped model's costs, under this device's name."""
    shipped, path = perfmodel.load_model(SHIPPED), tmp_path_factory.mktemp("model") / "model.json"
    own = {
        "fingerprint": take_fingerprint(device.info, CONTEXT),
        "sentinels": {label: s for label, s in shipped.sentinels.items() if label.startswith("launch.")},
        "findings": None,
    }
    save_model(shipped.model_copy(update=own), path)
    return path
