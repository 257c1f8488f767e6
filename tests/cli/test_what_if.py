"""`predict --what-if`, `--over`, `--plot` and `--html`, as a user runs them."""

import pytest

from perfmodel import load_pipeline, predict
from perfmodel.model.file import save_model
from tests.cli.command import EXAMPLES, document, perfmodel
from tests.model.unmeasured import unmeasured_model

GELU = EXAMPLES["gelu"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("what_if") / "model.json"
    save_model(unmeasured_model(), path)
    return path


def test_what_if_gives_before_and_after_and_keeps_the_warnings(model):
    words = "predict", GELU, "-m", model, "--what-if", "launch_cost=2us", "--what-if", "transfer=2x"
    result, plain = document(*words), predict(GELU, model)
    assert result["seconds"] < result["what_if"]["before"] == plain.seconds
    assert result["breakdown"]["transfer"] == pytest.approx(plain.breakdown["transfer"] / 2, rel=0.05)
    assert [spec["spec"] for spec in result["what_if"]["specs"] if spec["asked"]] == [
        "launch_cost",
        "transfer_bandwidth",
    ]
    assert result["warnings"] == list(plain.warnings) != []
    page = perfmodel(*words).stdout
    assert "before" in page and "2.00 µs" in page
    assert f"  {result['advice'][-1]['options']}\n" in page


def test_over_a_schedule_key_equals_the_single_predictions(model):
    result = document("predict", GELU, "-m", model, "-p", "n=4096", "--over", "tile=[64],[256,8],whole")
    assert [(point["value"], point["launches"]) for point in result["predictions"]] == [
        ([64], 64),
        ([256, 8], 16),
        ("whole", 1),
    ]
    for point in result["predictions"]:
        assert (
            point["seconds"]
            == predict(load_pipeline(GELU, {"n": 4096}, {"tile": point["value"]}), model).seconds
        )


def test_over_a_param_marks_what_does_not_fit_and_plots(model, tmp_path):
    plot = tmp_path / "over.png"
    done = perfmodel(
        "predict", GELU, "-m", model, "--over", "n=2048,1e10", "--what-if", "host=2x", "--plot", plot
    )
    assert ["does not fit" in line for line in done.stdout.splitlines()[-2:]] == [False, True]
    assert "At n=10000000000" in done.stderr
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_name_that_is_both_a_param_and_a_key_needs_its_table(model, tmp_path):
    path = tmp_path / "both.toml"
    path.write_text(
        'outputs = ["y"]\nparams = { tile = 8 }\ninputs = { x = { shape = [64] } }\n'
        'stages = { y = "2*x" }\nschedule = { tile = ["tile"] }\n'
    )
    assert "params.tile" in perfmodel("predict", path, "-m", model, "--over", "tile=4,16", status=2).stderr
    result = document("predict", path, "-m", model, "--over", "params.tile=4,16")
    assert [point["launches"] for point in result["predictions"]] == [16, 4]


def test_over_a_spec_shows_its_figures_and_plots(model, tmp_path):
    words = "--over", "clock_mhz=750,2x", "--what-if", "compute_units=40", "--plot", tmp_path / "over.png"
    rows = perfmodel("predict", GELU, "-m", model, *words).stdout.splitlines()[-2:]
    assert [row.split()[:2] for row in rows] == [["0.750", "GHz"], ["3.00", "GHz"]]
    assert (tmp_path / "over.png").read_bytes().startswith(b"\x89PNG")


def test_html_writes_a_page_and_both_show_only_the_specs_that_matter(model, tmp_path):
    words = "-s", "tile=[64]", "-s", "transfer=none", "--what-if", "wait=2x", "--html", tmp_path / "page.html"
    for text in perfmodel("predict", GELU, "-m", model, *words).stdout, (tmp_path / "page.html").read_text():
        table = text.partition("for 1% more")[2]
        assert "gelu" in text and "launch_cost" in table and "transfer_bandwidth" not in table


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--what-if launch", "SPEC=VALUE"),
        ("--what-if speed=2x", "The specs: host_speed"),
        ("--over tiel=1,2", "Did you mean 'tile'"),
        ("--over clock=1000,2000", "has no unit"),
        ("--over n", "KEY=V1,V2"),
        ("--over tile=[64],[256", "KEY=V1,V2"),
        ("--over n=1,000", "a comma separates values"),
        ("--over sync=end,never", "never"),
        ("--over n=1 --over n=2", "given twice"),
        ("--plot a.png", "Add --over"),
        ("--over n=1 --plot a.pdf", ".png"),
    ],
)
def test_bad_usage_is_explained(words, message, model):
    assert message in perfmodel("predict", GELU, "-m", model, *words.split(), status=2).stderr


def test_a_page_never_replaces_the_model(model):
    assert "already reads" in perfmodel("predict", GELU, "-m", model, "--html", model, status=2).stderr


def test_options_too_long_for_the_advice_table_stay_on_one_line(model, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    words = "predict", GELU, "-m", model, "-s", "sync=launch", "-s", "fusion=none"
    page, advice = perfmodel(*words).stdout, document(*words)["advice"]
    assert "see (1)" in page
    assert all(f" {one['options']}\n" in page for one in advice)
