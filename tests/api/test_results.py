"""Every result has a short repr, DataFrames, a page and a view in a notebook."""

import inspect
import json
import pickle
from base64 import b64decode
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path

import pandas as pd
import pytest

import perfmodel
from perfmodel.programs.scaling.parts import ScalePart
from perfmodel.report import html
from perfmodel.report.document import to_json
from perfmodel.report.units import duration
from perfmodel.workflows.scale import ScalePrediction, ScaleSample
from perfmodel.workflows.validate import CaseResult
from tests.api.test_arguments import CONFIG
from tests.report.pages import MODEL, Page, shipped_model

FIXTURES = Path(__file__).parents[1] / "fixtures"
NAME = '<b>$x$ & "{{ 7*7 }}"\x1b' + "long" * 100
KINDS = [
    name
    for name in perfmodel.__all__
    if inspect.isclass(kind := getattr(perfmodel, name))
    and not issubclass(kind, Exception | perfmodel.FusionAnalyzer)
]


@pytest.fixture(scope="module")
def results(devices):
    """Those that only a long measurement gives are written by hand."""
    model, pipeline = shipped_model(), perfmodel.load_pipeline(CONFIG | {"name": NAME})
    program = perfmodel.load_program(FIXTURES / "program-v1.json").model_copy(update={"name": NAME})
    trace, graph = FIXTURES / "recording-v2.jsonl", perfmodel.FusionAnalyzer()
    graph.add_node("exp", [4], [graph.add_node("input", [4])])
    case = CaseResult(NAME, "launch", 1.0, (0.5, 2.0), 1.25, 3.0, 0.2, True, None, 5, 1, 0, {}, (), None)
    validation = perfmodel.Validation(NAME, 0.2, 0.2, 1.4, None, 1.0, {}, None, (case,), (), (NAME,), model)
    scaled = ScalePrediction(8, 1.0, (0.5, 2.0), 1, 4, {"host": 1.0}, {"n": 8})
    part, sample = ScalePart("host", NAME, "n", None, None, (1.0,)), ScaleSample(1, 0.1, (0.1,), (0.1,), 1, 4)
    found = [
        *(model, pipeline, program, validation, graph.fuse(), devices[0]),
        perfmodel.predict(pipeline, model),
        perfmodel.plan(pipeline, source=True),
        perfmodel.tune(pipeline, model),
        perfmodel.explain(model),
        perfmodel.compare([model, MODEL]),
        perfmodel.predict_over(pipeline, model, {"n": [8, 16]}),
        perfmodel.predict_over(pipeline, model, {"n": [8, 16], "sync": ["end", "launch"]}),
        perfmodel.diagnose(trace),
        perfmodel.replay(trace),
        perfmodel.predict_program(program),
        perfmodel.explain_program(program),
        perfmodel.RunResult(NAME, NAME, 1.0, (1.0,) * 500, 1, 0, 0, 0, True, 0.1, (), None, None),
        perfmodel.RecordResult(NAME, 0, 1.0, 2, 3, ()),
        perfmodel.SweepResult(NAME, NAME, 5, 1, {"launch": 5}, 5, 1, 1.0, (), ()),
        perfmodel.Calibration(NAME, NAME, None, 1.0, (), (), model),
        perfmodel.DemoResult(validation, *[Path(NAME)] * 5, (Path(NAME),)),
        perfmodel.ScaleResult("n", (NAME,), (scaled,), "1", (part,), (sample,), (), ()),
    ]
    return {type(result).__name__: result for result in found}


def read(text, folder):
    (folder / "page.html").write_text(text, "utf-8")
    return Page(folder / "page.html")


@pytest.mark.parametrize("kind", KINDS)
def test_a_repr_is_one_short_line(kind, results):
    text = repr(results[kind])
    assert text == str(results[kind]) and text.startswith(f"<{kind} ")
    assert len(text) <= 250 and text.isprintable()


@pytest.mark.parametrize("kind", KINDS)
def test_every_list_in_the_json_is_a_table(kind, results):
    result = results[kind]
    assert len(result.to_frame().columns) and len(result.to_frame("summary")) == 1
    if is_dataclass(result) and kind != "Pipeline":
        for key, value in json.loads(to_json(result)).items():
            if isinstance(value, list) and key != "interval":
                assert len(result.to_frame(key)) == len(value)


@pytest.mark.parametrize("kind", KINDS)
def test_a_notebook_shows_users_text_as_text_and_prints_nothing(kind, results, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(html, "figures_of", lambda _: {})
    page = read(results[kind]._repr_html_(), tmp_path)
    assert page.tags <= {"div", "p", "strong", "pre", "table", "tr", "th", "td"} and "strong" in page.tags
    assert ("<b>$x$" in page.text) >= ("<b>$x$" in repr(results[kind])) and "\x1b" not in page.text
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("kind", ["Prediction", "Series"])
def test_a_notebook_shows_a_figure_under_the_tables(kind, results):
    tables, _, rest = results[kind]._repr_html_().partition('src="data:image/png;base64,')
    assert "<table>" in tables and b64decode(rest.partition('"')[0]).startswith(b"\x89PNG")


def test_frames_hold_the_results_figures(results):
    prediction, model = results["Prediction"], results["Model"]
    assert prediction.to_frame("breakdown")["value"].sum() == pytest.approx(prediction.seconds)
    assert tuple(prediction.to_frame("summary").loc[0, ["low", "high"]]) == prediction.interval
    assert prediction.to_frame()["flops"].tolist() == [8]
    assert replace(prediction, advice=()).to_frame("advice")["gain"].empty
    written = json.loads(MODEL.read_text())
    costs = model.to_frame().set_index("name")
    assert costs.loc["launch.enqueue", "value"] == written["costs"]["launch.enqueue"]["value"]
    assert len(costs) == len(written["costs"]) + sum(len(own["points"]) for own in written["curves"].values())
    assert results["Calibration"].to_frame().equals(model.to_frame())
    assert results["Pipeline"].to_frame()["role"].tolist() == ["input", "output"]
    tuned = results["TuneResult"]
    assert tuned.to_frame()["seconds"].iloc[[0, -1]].tolist() == [tuned.seconds, tuned.current.seconds]
    with pytest.raises(perfmodel.InputError, match="Did you mean 'kernels'"):
        prediction.to_frame("kernel")
    with pytest.raises(perfmodel.InputError, match="argument table"):
        prediction.to_frame(0)


def test_devices_are_still_a_tuple(devices):
    assert devices == tuple(devices) == pickle.loads(pickle.dumps(devices))
    assert devices.to_frame().equals(pd.DataFrame(devices)) and devices[0].name in devices._repr_html_()


def test_a_prediction_is_still_plain_data_and_a_copy_has_a_plainer_page(results, tmp_path):
    prediction = results["Prediction"]
    copy = pickle.loads(pickle.dumps(prediction))
    assert copy == prediction and json.loads(json.dumps(asdict(prediction))) == json.loads(to_json(copy))
    text = copy.to_html(tmp_path / "copy.html")
    page = Page(tmp_path / "copy.html")
    assert text == (tmp_path / "copy.html").read_text("utf-8")
    assert page.loads_nothing() and len(page.figures) == 1 and duration(copy.seconds) in page.text


def test_a_page_never_replaces_its_config(tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(CONFIG))
    with pytest.raises(perfmodel.InputError, match="already reads"):
        perfmodel.predict(config, MODEL).to_html(config)
