"""What `from_numpy` takes, names, writes and refuses, and the loops of `repeat`."""

import math
import re
import threading
import tomllib
from collections import namedtuple
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy import zeros

import perfmodel
from perfmodel import InputError, from_numpy, repeat
from tests.pipeline.tracing.check import ARRAYS, arguments, check, computed

X = ARRAYS["x"]
WEIGHTS = np.random.default_rng(2).normal(size=(8, 40)).astype("float32")


def test_shared_values_are_stages_with_the_users_names_and_the_rest_is_inline_or_gone():
    def function(x, y):
        unused = np.sin(x)  # noqa: F841
        shifted = x - x.max(1, keepdims=True)
        powers = np.exp(shifted).astype("float32")
        return {"p": powers / np.exp(shifted).sum() + np.zeros(8, "float32") + y[1:2] * y[1:2]}

    assert check(function)["stages"] == {
        "powers": "exp(x - x.max(axis=1, keepdims=True))",
        "p": "powers / powers.sum() + 0.0 + y[1:2] * y[1:2]",
    }


def test_the_guide_shows_the_config_that_is_written():
    guide = (Path(__file__).parents[3] / "docs" / "porting.md").read_text("utf-8")
    code, shown = (re.search(rf"```{kind}\n(.*?)```", guide, re.S)[1] for kind in ("python", "toml"))
    exec(code.partition("print(")[0], scope := {})
    assert scope["pipeline"].to_toml() == shown


def test_only_irregular_constants_become_inputs_and_those_are_resident():
    def function(x, s):
        rows = np.tile(WEIGHTS[:, 0], (6, 1))
        return x @ WEIGHTS, x * rows + np.arange(8) + np.ones((6, 8)), s * np.eye(6) + np.tri(6), x @ WEIGHTS

    config = check(function)
    assert {name: own["shape"] for name, own in config["inputs"].items()} == {
        "x": [6, 8], "s": [6, 6], "WEIGHTS": [8, 40], "rows": [8]
    }  # fmt: skip
    assert config["schedule"]["resident"] == ["WEIGHTS", "rows"]


def test_an_array_filled_part_by_part_is_a_stack():
    def function(v):
        out = np.empty((2, 8), v.dtype)
        out[0], out[1] = v * v, -v
        return out

    assert check(function)["stages"] == {"out": "stack([v * v, -v])"}


def test_any_key_names_an_output():
    def function(x, y):
        twice = x + y
        odd = ['a "b"\n', "lambda", "inf", "None", "_0", "ﬁ", "größe", ""]
        return {
            "x": twice,
            "again": twice,
            "y": y,
            "one": np.ones(3),
            **{key: twice * n for n, key in enumerate(odd)},
        }

    check(function)


def test_run_takes_the_same_inputs_and_gives_the_users_keys(device, tmp_path):
    inputs = {"x": X, "k": ARRAYS["k"], "gain": 3}
    pipeline = from_numpy(lambda x, k, gain: {"x": x[k] * gain, "a b": WEIGHTS[k]}, inputs)
    ran = perfmodel.run(pipeline, device=device, inputs=inputs, repeat=1, output=tmp_path / "out.npz")
    for outputs in (ran.outputs, np.load(tmp_path / "out.npz")):
        assert [*outputs] == ["x", "a b"]
        np.testing.assert_array_equal(outputs["x"], X[inputs["k"]] * 3)
        np.testing.assert_array_equal(outputs["a b"], WEIGHTS[inputs["k"]])
    with pytest.raises(InputError, match="'gain' is the constant 3"):
        perfmodel.run(pipeline, device=device, inputs={"gain": 4})


def test_indices_are_filled_within_their_table():
    inputs = check(lambda x, k, i: (x[k], i + 1))["inputs"]
    assert (inputs["k"]["fill"], inputs["i"]["fill"]) == ([0, 5], [1, 100])


def test_a_function_that_returns_nothing_gives_the_inputs_that_it_wrote_to():
    def function(x, y, alpha):
        y += alpha * x

    outputs = computed(from_numpy(function, {"x": X, "y": X, "alpha": 2}), {"x": X, "y": X})
    assert [*outputs] == ["y"] and np.allclose(outputs["y"], 3 * X)


def test_nested_arguments_and_results_get_joined_names():
    pair = namedtuple("pair", "low high")
    inputs = {"layers": [{"w": X}, {"w": X}], "scale": np.float32(2), "axes": (0,)}
    pipeline = from_numpy(
        lambda layers, scale, axes: pair(layers[0]["w"].min(axes), [layers[1]["w"] * scale]), inputs
    )
    found = computed(pipeline, {"layers_0_w": X, "layers_1_w": -X, "scale": np.float32(3)})
    np.testing.assert_equal(found, {"low": X.min(0), "high_0": -3 * X})


def test_long_python_loops_nest_nothing_deeply():
    def function(v):
        tail = v
        for _ in range(1050):
            v, tail = np.tanh(v) + 0.5, tail[::-1]
        return v, tail

    assert max(map(len, check(function)["stages"].values())) < 140


class Layer:
    def __init__(self):
        self.tables = {"embedding": WEIGHTS}

    def __call__(self, k):
        out = zeros((6, 41))
        out[:, 1:] = self.tables["embedding"][k] + helper(k)
        return out


def helper(k, bias=WEIGHTS[::-1]):
    return bias[k] + WEIGHTS[-k]


def test_captured_arrays_are_found_wherever_they_are_kept():
    layer, local = Layer(), np.arange(6.0) ** 2
    for function in (
        layer,
        layer.__call__,
        partial(helper, bias=WEIGHTS),
        lambda k: layer(k)[:, 0] + local[k],
    ):
        check(function, {"k": ARRAYS["k"]})
    assert layer.tables["embedding"] is WEIGHTS


def test_numpy_is_itself_to_other_threads_as_a_value_and_afterwards():
    seen = []

    def function(x):
        thread = threading.Thread(target=lambda: seen.append(type(np.zeros(1))))
        thread.start()
        thread.join()
        seen.extend([np.zeros, np.float32])
        raise KeyError

    with pytest.raises(InputError, match="KeyError"):
        from_numpy(function, {"x": X})
    assert seen == [np.ndarray, zeros, X.dtype.type] and type(np) is type(math)


ABSENT = [
    lambda x: x if x.sum() > 0 else -x,
    lambda x: x * float(x[0, 0]),
    lambda x: x * math.sqrt(x.max()),
    lambda x: x.sum().item(),
    lambda x: x[x > 0],
    lambda x: x[x > 0] + x[x < 0],
    lambda x: np.where(x > 0),
    lambda x: np.cumsum(x),
    lambda x: x.cumsum(0),
    lambda x: np.maximum.accumulate(x),
    lambda x: np.sort(x),
    lambda x: x.sort(),
    lambda x, k: np.add.at(x, k, 1),
    lambda x, k: x.__setitem__(k, 1),
    lambda x, k: x[: k[0]],
    lambda x: np.fft.fft(x),
    lambda x: x * 1j,
    lambda s: np.linalg.solve(s, s),
    lambda x: x.view("int32"),
    lambda x: np.vectorize(math.erf)(x),
]
WRONG = [
    (lambda x, w: x + w, "broadcast"),
    (lambda x: x @ x, "cannot multiply"),
    (lambda x: x[6], "out of bounds"),
    (lambda x: x.reshape(5, -1), "reshape"),
    (lambda x: x.reshape(1, 1, 1, 1, 2, 3, 8), "6 axes"),
    (lambda b: b + 300, "out of bounds for uint8"),
    (lambda i: i.__iadd__(0.5), "Cannot cast"),
    (lambda m: m - m, "boolean subtract"),
    (lambda v: np.broadcast_to(v, (2, 8)).fill(0), "read-only"),
]


@pytest.mark.parametrize(
    ("function", "words"), [*((own, "absent.*stage in OpenCL C") for own in ABSENT), *WRONG]
)
def test_a_refusal_names_the_users_line(function, words):
    with pytest.raises(
        InputError, match=rf"test_front.py, line {function.__code__.co_firstlineno}\b.*{words}"
    ):
        from_numpy(function, arguments(function))


@pytest.mark.parametrize(
    ("function", "inputs", "words"),
    [
        (lambda x: x, {"y": X}, "unexpected keyword argument 'y'"),
        (lambda x: x, {"x": X.astype(complex)}, "input 'x': the type complex128 is absent"),
        (lambda x: x, {"x": X[:0]}, "input 'x'.*at least 1"),
        (lambda x: None, {"x": X}, "returns no array"),
        (lambda x: (x, "text"), {"x": X}, "'out1' is not an array"),
    ],
)
def test_wrong_inputs_and_results_are_refused(function, inputs, words):
    with pytest.raises(InputError, match=words):
        from_numpy(function, inputs)


def wave(x):
    last, before = repeat(7, lambda pair: (2 * pair[0] - pair[1] * 0.9, pair[0]), (x, x))
    return {"x": last, "before": before, "change": abs(last - before + x).max()}


def in_place(x, y):
    def step(state):
        state["x"][1:-1] = state["y"][2:] * 0.5
        state["y"] += state["x"]
        return state

    repeat(7, step, {"x": x, "y": y, "name": "kept"})
    return x, y


def counted(x, s):
    def step(state):
        v, matrix, time, n, width, total = state
        return v + matrix @ x[:, n % width] * time, matrix, time + 0.1, n + 1, width, total + v.sum()

    return repeat(7, step, (np.zeros(6, "float32"), s, 0, 0, 3, 0.0))


def double_buffered(x):
    def step(pair):
        old, new = pair
        new[1:] = old[:-1] + 1
        return new, old

    return repeat(7, step, (x, np.zeros_like(x)))


def nested(v, y):
    return repeat(3, np.cos, repeat(7, lambda u: repeat(2, np.sin, u) + np.exp(y[0]), v * 2))


@pytest.mark.parametrize(
    "function",
    [wave, in_place, counted, double_buffered, nested, lambda x, y: repeat(7, lambda p: p[::-1], (x, y))],
)
def test_repeat_stays_a_loop(function):
    assert check(function)["loop"]["count"] == 7


def test_a_loop_is_split_into_setup_stages_and_finish():
    config = check(lambda v, w: {"top": repeat(9, lambda u: np.sin(u) * w.max(), v).sum()})
    assert [[*config[table].values()] for table in ("setup", "stages", "finish")] == [
        ["w.max()"], ["sin(v) * t"], ["v_next.sum()"]
    ]  # fmt: skip
    assert config["loop"] == {"count": 9, "carry": {"v": "v_next"}}


def test_a_first_step_that_changes_the_type_runs_before_the_loop():
    assert check(lambda b: repeat(7, lambda u: u / 2, b))["loop"]["count"] == 6


def outside(x, y, count=4):
    return repeat(count, lambda u: u + y.__iadd__(1), x), y


def aliased(x, count=4):
    return repeat(count, lambda u: u.__iadd__(1).__imul__(x * 0.1), x)


def growing(v, count=5):
    return repeat(count, lambda u: np.append(u, u[0]), v)


@pytest.mark.parametrize(
    ("function", "reason"),
    [(outside, "not in the state"), (aliased, "another name"), (growing, "keeps changing")],
)
def test_what_cannot_stay_a_loop_is_written_out_if_short(function, reason):
    assert "loop" not in check(function)
    with pytest.raises(InputError, match=rf"line \d+.*{reason}.*for`"):
        from_numpy(function, arguments(function) | {"count": 500})


def test_a_long_second_loop_is_refused():
    with pytest.raises(InputError, match="one loop"):
        from_numpy(lambda x: repeat(500, np.sin, repeat(500, np.cos, x)), {"x": X})


def test_a_step_that_branches_on_its_counter_is_written_out():
    assert "loop" not in check(
        lambda x: repeat(4, lambda s: (s[0] * 2 if s[1] % 2 else -s[0], s[1] + 1), (x, 0))[0]
    )


def test_an_array_that_leaves_a_step_another_way_is_refused():
    def function(x):
        seen = []
        repeat(5, lambda u: seen.append(u * 2) or u + 1, x)
        return seen

    with pytest.raises(InputError, match="Return it in the state"):
        from_numpy(function, {"x": X})


def test_a_step_with_a_state_of_its_own_is_refused():
    def function(x):
        gains = iter(range(2, 99))
        return repeat(5, lambda u: u * next(gains), x)

    with pytest.raises(InputError, match="something else each time"):
        from_numpy(function, {"x": X})


def test_repeat_is_a_plain_loop_on_real_values():
    assert [repeat(count, lambda n: 2 * n, 1) for count in (0, 1, 10)] == [1, 2, 1024]
    with pytest.raises(InputError, match="0 or more"):
        repeat(-1, abs, 1)


@pytest.mark.parametrize(
    "path",
    sorted((Path(__file__).parents[3] / "data" / "pipelines").rglob("*.toml")),
    ids=lambda path: path.stem,
)
def test_any_config_is_written_back_with_its_present_params_and_schedule(path, tmp_path):
    params = {name: 2 * own for name, own in [*tomllib.loads(path.read_text("utf-8"))["params"].items()][:1]}
    pipeline = perfmodel.load_pipeline(path, params, {"sync": "launch"})
    (tmp_path / "moved.toml").write_text(pipeline.to_toml(), "utf-8")
    again = perfmodel.load_pipeline(tmp_path / "moved.toml")
    assert (again.name, again.graph, again.schedule) == (pipeline.name, pipeline.graph, pipeline.schedule)


@pytest.mark.parametrize(
    ("fill", "words"),
    [
        ({"values": [1]}, "Give 2"),
        ({"values": [1, 300]}, "does not fit"),
        ({"packed": "AAAA"}, "does not hold"),
        ({}, "not a fill"),
    ],
)
def test_values_that_do_not_suit_an_input_are_refused(fill, words):
    config = {
        "outputs": ["y"],
        "inputs": {"x": {"shape": [2], "dtype": "int8", "fill": fill}},
        "stages": {"y": "x"},
    }
    with pytest.raises(InputError, match=words):
        computed(perfmodel.load_pipeline(config), {})
