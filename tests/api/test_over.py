"""`predict_over`, and `--over` with two keys."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import perfmodel
from perfmodel import load_pipeline, predict, predict_over
from perfmodel.cli import app
from tests.api.test_arguments import CONFIG, GELU
from tests.cli import command
from tests.report.pages import MODEL, Page

PROGRAM = Path(__file__).parents[1] / "fixtures" / "program-v1.json"


def test_a_grid_equals_the_single_predictions():
    sizes, costs, faster = [4096, 65536], ["2us", "3x", 1e-5], {"transfer": "2x"}
    grid = predict_over(GELU, MODEL, {"n": np.array(sizes), "launch": costs}, what_if=faster)
    assert [point.value for point in grid.predictions] == list(product(sizes, costs))
    for point in grid.predictions:
        pipeline, specs = load_pipeline(GELU, {"n": point.value[0]}), {"launch": point.value[1]}
        assert point.seconds == predict(pipeline, MODEL, what_if=specs | faster, advice=False).seconds
        assert point.before == predict(pipeline, MODEL, what_if=specs, advice=False).seconds
    assert [spec.after for spec in grid.axes[1].specs][::2] == pytest.approx([2e-6, 1e-5])


def test_a_loaded_pipeline_keeps_its_overrides_and_its_schedules_formulas():
    config = CONFIG | {"schedule": {"tile": ["n / 4"]}}
    pipeline = load_pipeline(config | {"stages": {"t": "x + 1", "y": "t * x"}}, {"n": 64}, {"fusion": "none"})
    assert predict_over(pipeline, MODEL, {"n": [64, "4Ki"]}).to_frame()["launches"].tolist() == [8, 8]
    table = predict_over(pipeline, MODEL, {"tile": [[8], [32]], "fusion": ["none", "auto"]}).to_frame()
    launches = table.pivot(index="tile", columns="fusion", values="launches")
    assert launches.to_dict("list") == {"auto": [8, 2], "none": [16, 4]}


def test_a_program_takes_a_param_and_a_spec():
    name = next(iter(perfmodel.load_program(PROGRAM).largest))
    grid = predict_over(PROGRAM, over={"launch_cost": ["1x", "4x"], name: [512, "1Ki"]})
    assert [point.seconds for point in grid.predictions] == [
        perfmodel.predict_program(PROGRAM, {name: size}, what_if={"launch_cost": factor}).seconds
        for factor in ("1x", "4x")
        for size in (512, 1024)
    ]


@pytest.mark.parametrize(
    ("subject", "model", "over", "message"),
    [
        (GELU, MODEL, {}, "0 keys"),
        (GELU, MODEL, {"n": [1], "pages": [1], "sync": ["end"]}, "3 keys"),
        (GELU, MODEL, {"launch": ["1x"], "launch_cost": ["2x"]}, "the same key"),
        (GELU, MODEL, {"n": [1], "params.n": [2]}, "the same key"),
        (GELU, MODEL, {"n": [1], "pages": []}, "0 values"),
        (GELU, MODEL, {"n": range(1, 101), "pages": range(1, 101)}, "10,000 pairs"),
        (GELU, MODEL, {"tile": "whole"}, r"over\['tile'\]: found 'whole'. Give a list"),
        (GELU, None, {"n": [1]}, "needs a model"),
        (PROGRAM, None, {"schedule.tile": [1]}, "has no schedule"),
    ],
)
def test_a_bad_grid_is_explained(subject, model, over, message):
    with pytest.raises(perfmodel.InputError, match=message):
        predict_over(subject, model, over)


def test_the_command_gives_a_grid_as_a_table_a_page_and_json(tmp_path):
    words = ["predict", str(GELU), "-m", str(MODEL), "--over", "n=65536,1e10", "--over", "tile=[1024],whole"]
    done = CliRunner().invoke(app, [*words, "--html", str(tmp_path / "page.html")])
    heading, small, large = (line.split() for line in done.stdout.splitlines()[2:5])
    assert heading == ["n", "tile=[1024]", "tile=whole"]
    assert small[3:5] == ["launch", "*"] and large[0] == "10000000000" and large.count("fit") == 2
    page = Page(tmp_path / "page.html")
    assert page.loads_nothing() and small[1] in page.text and "tile=whole" in page.figures[0]
    grid = command.document(*words)
    assert [(own["table"], own["key"]) for own in grid["axes"]] == [("params", "n"), ("schedule", "tile")]
    assert [(own["value"], own["launches"]) for own in grid["predictions"][:2]] == [
        ([65536, [1024]], 64),
        ([65536, "whole"], 1),
    ]
    assert grid["warnings"][0].startswith("At n=10000000000.0: the buffers need")
