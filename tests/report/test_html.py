"""The pages: what they show, that they stand alone, and that users' names stay text."""

import json
from dataclasses import replace

import pytest

import perfmodel
from microbench.probes import jobs_for
from perfmodel.model.model import Effect, Findings
from perfmodel.pipeline.examples import example_paths
from perfmodel.report.figures.device import device_curves, factor_figure
from perfmodel.report.units import duration
from perfmodel.result import remember
from tests.cli import command
from tests.model.sweeps import sweep_of
from tests.report.pages import MODEL, Page, shipped_model

NAME = '<b>$\\frac$ & "{{ 7*7 }}" 速度'
EFFECTS = (
    Effect("wait", NAME, 2e-5, (1.5e-5, 2.5e-5), 0.001, True, "slower"),
    Effect("flush", "a flush", -1e-7, None, None, False, "cannot tell"),
    Effect("build", "a first launch", 0.04, (0.03, 0.05), 0.001, True, "paid once", once=True),
)


def config_named(name, folder):
    config = {
        "name": name,
        "outputs": ["速度"],
        "inputs": {"x": {"shape": [4096]}},
        "stages": {"_first": "x + 1", "速度": "_first * x"},
        "schedule": {"fusion": "none", "tile": [64], "sync": "launch"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def test_a_predictions_page_shows_its_numbers_and_names_as_text(tmp_path):
    model, pipeline = shipped_model(), perfmodel.load_pipeline(config_named(NAME, tmp_path))
    prediction = perfmodel.predict(pipeline, model)
    first, second = prediction.kernels
    prediction = replace(
        prediction, kernels=(replace(first, name=f"{NAME}\x00"), second), warnings=("\udcff",)
    )
    remember(prediction, pipeline=pipeline, model=model).to_html(tmp_path / "page.html")

    page = Page(tmp_path / "page.html")
    assert page.loads_nothing()
    for words in (NAME, "_first", "\\udcff", duration(prediction.seconds), prediction.advice[0].options):
        assert words in page.text
    breakdown, timeline, roofline = page.figures
    assert {f"{NAME}\\x00", "Roofline"} <= set(roofline)
    assert {f"{NAME}\\x00", "sync", duration(prediction.breakdown["sync"])} <= set(breakdown)
    assert {"host", "device", "device idle", "The whole call"} <= set(timeline)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-p", "steps=1000000000", "--what-if", "launch_cost=1us"], "for a changed machine"),
        (["-s", "contract=workspace"], "Bound byallocation"),
    ],
)
def test_predict_writes_a_page_for_endless_and_for_no_launches(tmp_path, options, words):
    command.perfmodel(
        "predict", example_paths()["cg"], "-m", MODEL, "--html", tmp_path / "page.html", *options
    )
    assert words in Page(tmp_path / "page.html").text
    assert (tmp_path / "page.html").stat().st_size < 500_000


@pytest.mark.parametrize("effects", [EFFECTS, ()])
def test_an_explanations_page_draws_the_factors_if_there_are_any(tmp_path, effects):
    model = shipped_model().model_copy(update={"findings": Findings(5, {}, effects, ()) if effects else None})
    explanation = perfmodel.explain(model)
    explanation.to_html(tmp_path / "page.html")

    page = Page(tmp_path / "page.html")
    assert page.loads_nothing()
    assert explanation.formula.spreadsheet in page.text
    assert len(page.figures) == 2 + bool(effects)
    if effects:
        assert {NAME, "20.0 µs slower", "cannot tell"} <= set(page.figures[1])
        assert "+40.0 ms" in page.text
    else:
        assert "--only factors" in page.text


def test_effects_are_drawn_in_microseconds_with_their_intervals():
    (axes,) = factor_figure(EFFECTS[:2]).axes
    assert axes.collections[0].get_offsets()[:, 0].tolist() == pytest.approx([20, -0.1])
    assert list(axes.lines[-1].get_xdata()) == pytest.approx([15, 25])
    assert axes.get_xlim()[0] < -0.1 < 25 < axes.get_xlim()[1]


def test_measured_points_are_the_samples_in_the_figures_units():
    copy = {"direction": "to_host", "memory": "pinned", "nbytes": 1000, "count": 4, "blocking": 0}
    jobs = jobs_for(
        [
            ("launch.burst", {"count": 10, "items": 1}),
            ("launch.burst", {"count": 20, "items": 1, "spins": 500}),
            ("transfer.flat", copy),
            ("transfer.flat", copy | {"blocking": 1}),
        ]
    )
    curves = device_curves(shipped_model(), sweep_of(jobs, lambda job: lambda: 0.5, processes=2))

    (launches,), (copies,) = curves.launches, curves.copies
    assert [(point.at, point.measured) for point in launches.per_unit().points] == [(10, (0.05, 0.05))]
    assert [(point.at, point.measured) for point in copies.points] == [(1000, (8000, 8000))]
    assert copies.points[0].low < copies.points[0].fitted < copies.points[0].high
    assert not curves.kernels


def test_validate_writes_a_page_of_what_it_measured(tmp_path):
    model, path = tmp_path / "model.json", tmp_path / "new" / "page.html"
    model.write_text(json.dumps(json.loads(MODEL.read_text()) | {"sentinels": {}}))
    result = command.document(
        "validate", config_named(NAME, tmp_path), "-m", model, "--budget", 0, "--html", path
    )

    page = Page(path)
    assert page.loads_nothing()
    assert NAME in page.text
    assert NAME in page.figures[0]
    assert duration(result["cases"][0]["measured"]) in page.text


def test_validate_refuses_to_write_its_page_over_its_own_input(tmp_path):
    config = config_named("mine", tmp_path)
    assert "already reads" in command.perfmodel("validate", config, "--html", config, status=2).stderr
    assert json.loads(config.read_text())["name"] == "mine"
