from pathlib import Path

import pytest

from microbench.base.errors import InputError
from perfmodel.calibration.published.clpeak import coarse_model
from perfmodel.model.file import save_model
from perfmodel.pipeline.examples import example_paths
from perfmodel.workflows.compare import compare
from perfmodel.workflows.predict import predict
from tests.cli.command import document, perfmodel
from tests.workflows.planted import planted

NOISY = 0.25


def verdicts(*models, **options):
    return {own.quantity: own.verdict for own in compare(models, **options).differences}


def values(result):
    return {row.name: row.values for row in result.quantities}


@pytest.mark.parametrize(
    ("factor", "drift", "threshold", "verdict"),
    [
        (1.02, 0.02, 0.15, "unchanged"),
        (1.15, 0.02, 0.15, "cannot tell"),
        (1.4, 0.02, 0.15, "real"),
        (1.4, 0.02, 0.6, "unchanged"),
        (1.0, NOISY, 0.15, "cannot tell"),
        (1.35, NOISY, 0.15, "cannot tell"),
        (2.0, NOISY, 0.15, "real"),
        (1.4, 0, 0.15, "real"),
        (1.4, None, 0.15, "cannot tell"),
        (2.0, None, 0.15, "real"),
    ],
)
def test_the_verdict_follows_the_interval_either_way_round(factor, drift, threshold, verdict):
    first, second = planted(drift=drift), planted(factor, drift=drift)
    for pair, ratio in (((first, second), factor), ((second, first), 1 / factor)):
        result = compare(pair, threshold=threshold)
        assert len(result.differences) == len(result.quantities) > 10
        for difference in result.differences:
            assert difference.verdict == verdict
            assert difference.ratio == pytest.approx(ratio, rel=1e-3)
        assert bool(result.regressions) == (verdict == "real" and ratio > 1)


def test_a_planted_slowdown_shows_in_its_own_quantities_only():
    found = verdicts(planted(), planted(2, ("memory.", "transfer.to_host")))
    assert {name for name, verdict in found.items() if verdict == "real"} == {
        "memory bandwidth, in cache",
        "memory bandwidth, out of cache",
        "copy bandwidth to the host",
    }


def test_costs_that_only_traded_places_are_no_difference():
    one, other = (
        planted(values={"launch.latency": latency_s, "sync.wake": 40e-6 - latency_s})
        for latency_s in (10e-6, 30e-6)
    )
    assert verdicts(one, other)["launch and wait"] == "unchanged"


def test_a_pipeline_is_compared_on_its_predicted_time():
    models, cg = [planted(), planted(3)], example_paths()["cg"]
    result = compare(models, pipeline=cg)
    assert values(result)["pipeline cg"] == tuple(predict(cg, model).seconds for model in models)
    assert result.regressions[-1].quantity == "pipeline cg"


@pytest.mark.parametrize(
    ("factors", "outliers"),
    [
        ((1, 1.05, 2), {"model 3"}),
        ((2, 1, 1.05), {"model 1"}),
        ((1, 0.4, 1, 1), {"model 2"}),
        ((1, 1.05, 1.1), set()),
        ((1, 1, 2, 2), set()),
        ((1, 2, 4), set()),
        ((1, 2), set()),
    ],
)
def test_an_outlier_stands_apart_from_a_majority(factors, outliers):
    assert {own.model for own in compare([planted(factor) for factor in factors]).outliers} == outliers


def test_what_was_not_measured_is_not_compared():
    result = compare([planted(), planted(5, families=["launch"])])
    assert [own.quantity for own in result.differences] == ["launch in a burst"]
    assert values(result)["launch and wait"][1] is None
    assert any("model 2 has no measurement of: launch and wait" in warning for warning in result.warnings)


def test_a_coarse_model_shows_its_figures_and_not_its_guesses():
    coarse = coarse_model(Path(__file__).parents[1] / "model" / "clpeak.log")
    shown = {name: own for name, (own, _) in values(compare([coarse, planted()])).items()}
    assert shown["memory bandwidth, out of cache"] == pytest.approx(200e9, rel=0.02)
    assert shown["copy bandwidth to the host"] == pytest.approx(8e9, rel=0.02)
    assert shown["launch and wait"] > 9.5e-6
    assert shown["allocating 8 MiB"] is None
    assert set(verdicts(coarse, coarse).values()) == {"cannot tell"}


def test_comparisons_that_say_nothing_are_refused():
    with pytest.raises(InputError, match="in common"):
        compare([planted(families=["launch"]), planted(families=["memory"])])
    with pytest.raises(InputError, match="two models"):
        compare([planted()])
    for threshold in (-0.1, float("nan")):
        with pytest.raises(InputError, match="threshold"):
            compare([planted(), planted()], threshold=threshold)


def test_the_command_fails_a_job_only_on_request_and_only_for_a_slowdown(tmp_path):
    usual, slow = tmp_path / "usual.json", tmp_path / "[bold]slow.json"
    save_model(planted(), usual)
    save_model(planted(2, ("memory.",)), slow)
    assert f"Outlier: {slow}" in perfmodel("compare", usual, usual, slow).stdout
    assert "real: faster" in perfmodel("compare", slow, usual, "--fail-on-regression").stdout
    result = document("compare", usual, slow, "--fail-on-regression", status=1)
    assert [own["ratio"] for own in result["regressions"]] == pytest.approx([2, 2], rel=1e-3)
