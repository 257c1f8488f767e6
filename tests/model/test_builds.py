"""A runtime's costs of starting and building, from planted samples to a program's price."""

import json
from dataclasses import replace

import pytest

import perfmodel
from microbench.base.errors import InputError
from microbench.samples.reading import read_sweeps
from microbench.samples.records import StartupSample, TimedBuild
from microbench.samples.writing import write_sweep
from perfmodel.calibration.refresh import refreshed
from perfmodel.calibration.startup import fit_startup
from perfmodel.model.model import Startup
from perfmodel.model.prices.build import builds_s, start_s
from perfmodel.timeline.timeline import Built
from tests.files.mutate import FIXTURES

PLANTED = Startup(
    open_s=0.05, compiler_s=0.15, program_s=0.03, kernel_s=0.04, binary_s=0.002, first_launch_s=0.001
)
# One kernel in 64 bytes is a quarter of a standard one, and eight in 2 KiB are four.
SAMPLE = StartupSample(0.05, 0.191, TimedBuild(0.04, 64, 1), TimedBuild(0.19, 2048, 8), 0.002, 0.001)
OLD = perfmodel.load_model(FIXTURES / "model-v2.json")


def test_planted_costs_are_found_beside_a_disturbed_process():
    disturbed = StartupSample(0.5, 2, TimedBuild(0.4, 64, 1), TimedBuild(1, 2048, 8), 0.1, 0.1)
    assert fit_startup([disturbed, SAMPLE]) == fit_startup([SAMPLE]) == PLANTED


@pytest.mark.parametrize("large", [TimedBuild(0.039, 2048, 8), TimedBuild(0.05, 64, 1)])
def test_with_a_disk_cache_kernels_cost_nothing_rather_than_less(large):
    costs = fit_startup([replace(SAMPLE, first_s=0.03, large=large)])
    assert (costs.compiler_s, costs.program_s, costs.kernel_s) == (0, 0.04, 0)


def test_a_programs_builds_are_priced_as_by_hand():
    model = OLD.replaced(startup=PLANTED)
    binary = Built("binary", 90_000, 5)
    sources = [Built("source", 4096, 4), Built("source", 9216, 1)]
    assert start_s(model) == 0.05
    assert builds_s(model, [], 0) == 0
    assert builds_s(model, [binary, binary], 3) == pytest.approx(0.004 + 0.003)
    assert builds_s(model, [*sources, binary], 2) == pytest.approx(0.15 + 0.06 + 7 * 0.04 + 0.002 + 0.002)


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_model_has_no_price(version):
    model = perfmodel.load_model(FIXTURES / f"model-v{version}.json")
    assert (start_s(model), builds_s(model, [Built("source", 100, 1)], 1)) == (None, None)


def test_the_costs_go_from_merged_samples_to_a_model_and_change_nothing_else(tmp_path):
    old = read_sweeps([FIXTURES / "samples-v2.jsonl"])
    write_sweep(tmp_path / "new.jsonl", replace(old, startups=(SAMPLE,)))
    assert read_sweeps([FIXTURES / "samples-v2.jsonl", tmp_path / "new.jsonl"]).startups == (SAMPLE,)

    perfmodel.fit(tmp_path / "new.jsonl", tmp_path / "model.json")
    model = perfmodel.load_model(tmp_path / "model.json")
    assert model.startup == refreshed(model, old).startup == perfmodel.explain(model).startup == PLANTED
    write_sweep(tmp_path / "old.jsonl", old)
    assert model.replaced(startup=None).model_dump() == perfmodel.fit(tmp_path / "old.jsonl").model_dump()


@pytest.mark.parametrize(("key", "value"), [("open_s", -1), ("small", {"seconds": 1}), ("other", 1)])
def test_a_bad_record_is_refused_with_its_line_and_key(key, value, tmp_path):
    header = (FIXTURES / "samples-v2.jsonl").read_text().splitlines()[0]
    build = {"seconds": 1, "nbytes": 9, "kernels": 1}
    record = {"open_s": 1, "first_s": 1, "small": build, "large": build, "binary_s": 1, "launch_s": 0}
    (path := tmp_path / "run.jsonl").write_text(
        f"{header}\n{json.dumps({'startup': record | {key: value}})}\n"
    )
    with pytest.raises(InputError, match=f"run.jsonl:2: startup.{key}"):
        read_sweeps([path])
