"""The fixtures are real files of each released format. Never change them: every release must open them."""

import json
import re

import pytest

import perfmodel
from microbench.base.errors import InputError
from microbench.features import LaunchFeatures, features_of, flattened
from microbench.samples.reading import read_sweeps
from microbench.samples.records import ProbeSamples
from perfmodel.calibrate.probes import ALL_FAMILIES, probe_jobs
from perfmodel.calibrate.probes.recorded import check_recorded
from perfmodel.pipeline.config import load_pipeline
from perfmodel.timeline.readers import read_trace
from tests.files.mutate import FIXTURES, MODEL

READERS = {
    "samples-v1.jsonl": lambda path: read_sweeps([path]),
    "model-v1.json": perfmodel.load_model,
    "config-v1.toml": load_pipeline,
    "recording-v1.jsonl": read_trace,
    "export-v1.json": read_trace,
    "export-v2.json": read_trace,
}


def test_samples_of_version_1_open_whole_and_every_probe_is_known():
    path = FIXTURES / "samples-v1.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    sweep = read_sweeps([path], check_recorded)
    assert (len(sweep.probes), sweep.warnings) == (143, ())
    assert sorted(visit.seconds for probe in sweep.probes for visit in probe.visits) == sorted(
        tuple(line["visit"][4]) for line in lines if "visit" in line
    )
    assert sweep.fingerprint.device.name == "pthread-haswell-AMD EPYC"
    features = flattened(next(probe.features for probe in sweep.probes if probe.features))
    assert next(one.work.nbytes for one, _ in features if isinstance(one, LaunchFeatures)) == 2 * 65536


def test_every_probe_that_a_sweep_writes_today_is_known():
    device = perfmodel.load_model(MODEL).fingerprint.device
    # One of each name is enough, since its fellows differ only in numbers.
    for job in {job.name: job for job in probe_jobs(device, families=ALL_FAMILIES)}.values():
        check_recorded(
            ProbeSamples(job.name, job.axes, features_of(job.plan) if job.generated else None, ()), device
        )


def test_a_model_of_version_1_opens_whole_and_predicts():
    written, model = json.loads(MODEL.read_text()), perfmodel.load_model(MODEL)
    read = model.model_dump(mode="json")
    assert {key: read[key] for key in written} == written
    assert model.costs and model.curves and model.findings.factors
    prediction = perfmodel.predict(FIXTURES / "config-v1.toml", model)
    assert 1e-6 < prediction.seconds < 1


@pytest.mark.parametrize("name", READERS)
def test_a_newer_version_is_refused_by_its_number_whatever_new_keys_it_has(name, tmp_path):
    text = (FIXTURES / name).read_text("utf-8")
    text = re.sub(r'"version": ?[12]', '"novelty":0,"version":7', text, count=1)
    (path := tmp_path / name).write_text(text.replace("version = 1", "novelty = 0\nversion = 7"), "utf-8")
    newest = 1 if name.startswith(("config", "recording")) else 2
    with pytest.raises(InputError, match=f"{name}.*version 7.* {newest}.*Upgrade perfmodel"):
        READERS[name](path)


def test_every_fixture_has_a_reader_here_and_holds_no_path():
    for path in FIXTURES.glob("*-v[0-9]*"):
        assert path.name in READERS
        assert not re.search(r"/(home|root|tmp|usr|work)\b", path.read_text("utf-8"))
