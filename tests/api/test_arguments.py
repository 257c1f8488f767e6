"""What the public functions take, and what they refuse."""

import inspect
import pickle
import subprocess
import sys
import tomllib
from dataclasses import fields
from functools import wraps
from math import nan
from pathlib import Path

import numpy as np
import pytest

import perfmodel
from perfmodel import InputError
from perfmodel.workflows.accepting import accepting
from tests.cli.command import EXAMPLES
from tests.report.pages import MODEL, shipped_model

ROOT, GELU = Path(__file__).parents[2], EXAMPLES["gelu"]
FUNCTIONS = [name for name in perfmodel.__all__ if inspect.isfunction(getattr(perfmodel, name))]
CONFIG = {"outputs": ["y"], "params": {"n": 8}, "inputs": {"x": {"shape": ["n"]}}, "stages": {"y": "2*x"}}

NEVER = [object(), b"4", nan, np.float32("nan"), 1j, [object()], {"n": object()}, {1: 1}, np.array([nan])]
COUNTS = ("repeat", "seed", "cases", "processes", "verify")
SIZE_LISTS = ("counts", "sizes", "volumes")
NUMBERS = ("budget_s", "peek", "threshold")
FLAGS = ("advice", "contracts", "everything", "keep_outputs", "overwrite", "resume", "source")


def parameters(function):
    return inspect.signature(getattr(perfmodel, function)).parameters


def received(function, name, value):
    """What the function's body is given."""
    return accepting(wraps(getattr(perfmodel, function))(lambda **given: given))(**{name: value})[name]


def taking(*names):
    found = [(function, name) for function in FUNCTIONS for name in parameters(function) if name in names]
    assert {name for _, name in found} == set(names)
    return found


def holding(kind, **held):
    return kind(**dict.fromkeys(field.name for field in fields(kind)) | held)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_argument_refuses_other_types_by_its_name(function):
    for name, parameter in parameters(function).items():
        if parameter.annotation in ("Any", "State"):
            continue
        wrong = [*NEVER, *[True, np.True_] * (parameter.annotation != "bool")]
        wrong += [None] * (parameter.default is not None)
        wrong += [2.5, "2.5", "many", [2]] * (name in COUNTS) + ["4KiB", 4, [2.5]] * (name in SIZE_LISTS)
        wrong += ["no", 2] * (name in FLAGS) + ["1"] * (name in NUMBERS)
        wrong += ["a b"] * (name in ("command", "models", "over", "at", "params", "what_if", "on_warning"))
        for value in wrong:
            if name == "inputs" and isinstance(value, dict):
                value = {1: 1} if function == "from_numpy" else {"x": [[1], [2, 3]]}
            with pytest.raises(InputError, match=rf"^{function}\(\), argument {name}\b"):
                getattr(perfmodel, function)(**{name: value})


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_default_may_be_spelt_out_and_a_function_pickled(function):
    for name, parameter in parameters(function).items():
        if parameter.default is not parameter.empty:
            assert (received(function, name, parameter.default) or None) == (parameter.default or None)
    assert pickle.loads(pickle.dumps(getattr(perfmodel, function))) is getattr(perfmodel, function)


@pytest.mark.parametrize(
    ("names", "values", "plain"),
    [
        (COUNTS, [np.int16(4096), np.array(4096), np.float32(4096), 4096.0, "4KiB"], 4096),
        (SIZE_LISTS, [np.array([1, 4096]), (1.0, "4KiB"), range(1, 5000, 4095)], [1, 4096]),
        (NUMBERS, [np.float32(0.5), np.array(0.5)], 0.5),
        (FLAGS, [np.True_, 1], True),
        (["max_memory"], [np.int64(4096)], 4096),
        (["what_if"], [{np.str_("cache"): np.int64(4096)}], {"cache": 4096}),
        (["params"], [{"n": np.uint16(4096)}], {"n": 4096}),
        (["schedule"], [{"tile": np.array([4, 8])}, {"tile": (np.int8(4), 8)}], {"tile": [4, 8]}),
        (["over"], [{"n": 2 ** np.arange(2)}], {"n": [1, 2]}),
        (["at"], [np.array([4096]), ["4KiB"]], [4096]),
    ],
)
def test_numbers_arrive_as_pythons_own(names, values, plain):
    for function, name in taking(*names):
        assert {repr(received(function, name, value)) for value in values} == {repr(plain)}


def test_a_result_stands_for_what_it_holds():
    model, pipeline = shipped_model(), perfmodel.load_pipeline(CONFIG)
    program = perfmodel.load_program(ROOT / "tests" / "fixtures" / "program-v1.json")
    for names, result, held in [
        (("model", "refresh", "recorded_on"), holding(perfmodel.Calibration, model=model), model),
        (("model",), holding(perfmodel.Validation, model=model), model),
        (("model",), holding(perfmodel.DemoResult, model=MODEL), MODEL),
        (("pipeline", "pipelines", "subject"), holding(perfmodel.TuneResult, pipeline=pipeline), pipeline),
        (("program",), holding(perfmodel.ScaleResult, program=program), program),
        (("samples",), holding(perfmodel.SweepResult, output="run.jsonl"), "run.jsonl"),
        (("samples",), holding(perfmodel.Calibration, samples="run.jsonl"), "run.jsonl"),
    ]:
        for function, name in taking(*names):
            assert received(function, name, result) is held
    recorded = holding(perfmodel.RecordResult, output="app.jsonl")
    assert received("replay", "trace", recorded) == received("diagnose", "subject", recorded) == "app.jsonl"
    assert received("compare", "models", iter([recorded, model])) == ["app.jsonl", model]


def test_objects_in_each_others_places_are_refused():
    model, pipeline = shipped_model(), perfmodel.load_pipeline(CONFIG)
    with pytest.raises(InputError, match=r"argument pipeline: found .* Model\. Give a Pipeline or a path"):
        perfmodel.predict(model, pipeline)
    with pytest.raises(InputError, match=r"argument models: found .* Model\. Give a list"):
        perfmodel.compare(model)
    with pytest.raises(InputError, match="argument samples"):
        perfmodel.fit(holding(perfmodel.Calibration))
    with pytest.raises(InputError, match=r"argument sizes: there are over"):
        perfmodel.sweep("unwritten.jsonl", sizes=range(10**12))


def test_a_pipeline_runs_on_a_device_from_the_list(devices):
    chosen, x = [device for device in devices if device.usable][-1], np.arange(8, dtype="f4")
    pipeline = perfmodel.load_pipeline(CONFIG)
    result = perfmodel.run(pipeline, device=chosen, inputs={"x": x}, repeat=np.int8(3), keep_outputs=True)
    assert result.device == chosen.name and (result.outputs["y"] == 2 * x).all()
    assert result.to_frame()["seconds"].tolist() == list(result.samples) and len(result.samples) == 3
    assert "match NumPy" in result._repr_html_()


def test_a_dict_is_the_config_that_its_file_would_be():
    config = tomllib.loads(GELU.read_text())
    from_file = perfmodel.load_pipeline(GELU, {"n": 4096}, {"tile": [64]})
    from_dict = perfmodel.load_pipeline(config, {"n": "4KiB"}, from_file.schedule)
    assert (from_dict.graph, from_dict.schedule) == (from_file.graph, from_file.schedule)


def test_a_dict_may_hold_numpys_values():
    x = np.zeros((3, 5), np.int8)
    for dtype in (x.dtype, np.int8):
        inputs = {"x": {"shape": np.array(x.shape), "dtype": dtype, "fill": x[0, 0]}}
        first = perfmodel.load_pipeline(CONFIG | {"inputs": inputs}).to_frame().iloc[0]
        assert (first["shape"], first["dtype"], first["bytes"]) == (x.shape, "int8", x.nbytes)


@pytest.mark.parametrize("value", [True, np.True_, None, nan, np.inf, b"8", [8], np.arange(2), {"n": 8}, "x"])
def test_a_bad_param_or_schedule_key_is_named(value):
    with pytest.raises(InputError, match=r"params(\.n|\['n')"):
        perfmodel.load_pipeline(CONFIG, {"n": value})
    if value is not None:  # which stands for the default
        with pytest.raises(InputError, match=r"schedule(\.pages|\['pages')"):
            perfmodel.load_pipeline(CONFIG, schedule={"pages": value})


def test_a_dict_that_holds_itself_is_refused():
    config = dict(CONFIG)
    config["stages"] = config
    with pytest.raises(InputError, match="hold themselves"):
        perfmodel.load_pipeline(config)


@pytest.mark.parametrize("name", ["op", "shape", "inputs", "axis", "offsets", "dtype"])
def test_the_analyzer_refuses_other_types(name):
    for value in (object(), 2.5, [None]):
        with pytest.raises(InputError):
            perfmodel.FusionAnalyzer().add_node(**{"op": "input", "shape": [4], name: value})


def test_the_version_is_the_projects_and_the_package_imports_nothing():
    script = "import sys, perfmodel; print([m for m in sys.modules if 'perfmodel.' in m or 'metadata' in m])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT) == "[]\n"
    assert perfmodel.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
