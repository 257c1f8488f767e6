"""Ops that move data give NumPy's results on a device, make no buffers, and are counted."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from microbench.plan import Launch
from perfmodel import from_numpy
from perfmodel.compiler.fuse.kernels import make_kernels
from perfmodel.compiler.lower import lower
from perfmodel.compiler.tile import grid
from tests.compiler.harness import (
    CPU,
    GPU,
    assert_moves_as_numpy,
    assert_ranges_are_proven,
    assert_runs_as_planned,
    inline,
)
from tests.pipeline.moves import MOVES, by_numpy, operands

AT_ONCE = 15


@pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("first", range(0, len(MOVES), AT_ONCE))
def test_each_form_gives_numpys_result(session, first, target):
    stages = {f"y{number}": text for number, text in enumerate(MOVES[first : first + AT_ONCE], first)}
    given = operands(" ".join(stages.values()))
    entries = {name: {"shape": list(array.shape), "dtype": array.dtype.name} for name, array in given.items()}
    pipeline = inline(entries, stages, list(stages), fusion="none")
    for name, got in assert_runs_as_planned(session, pipeline, target, given=given).items():
        np.testing.assert_allclose(got, by_numpy(stages[name]), rtol=1e-4, atol=1e-4, err_msg=stages[name])


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_give_numpys_results(session, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr(grid, "GROUP_WEIGHT", 50)
    assert_moves_as_numpy(session, seed, (CPU, CPU, GPU)[seed % 3])


def test_sliding_windows_give_numpys_result(session):
    def windows(x):
        return sliding_window_view(x, (3, 4))[::2] * 2

    given = operands("x")
    found = assert_runs_as_planned(session, from_numpy(windows, given), CPU, given=given)
    np.testing.assert_array_equal(found["out"], windows(**given))


def launches_of(expression, inputs, target=CPU, **schedule):
    stages = expression if isinstance(expression, dict) else {"y": expression}
    plan = lower(inline(inputs, stages, transfer="none", **schedule), target).plan
    return [step for step, _ in plan.steps() if isinstance(step, Launch)]


IMAGE = {"x": [64, 96]}
# The inputs, and the elements that are read and written.
ONE_KERNEL = {
    "x.T * 2": (IMAGE, 2 * 6144),
    "exp(x)[::2, 1::2]": (IMAGE, 2 * 1536),
    "x[10:20, :48] + x[10:20, 48:]": (IMAGE, 960 + 480),
    "x.reshape(32, 2, 48, 2).max(axis=(1, 3))": (IMAGE, 6144 + 1536),
    "pad(x, 1)[2:, :-2] - roll(x, 1, axis=1)": (IMAGE, 2 * 6144),
    "concatenate([x, -x]) * 3": (IMAGE, 3 * 6144),
    "repeat(x, 2, axis=1)": (IMAGE, 3 * 6144),
    "stack([x, x * x], axis=-1)": (IMAGE, 3 * 6144),
    "x[5] + arange(96, dtype='float32')": (IMAGE, 2 * 96),
    "x[cast(i, 'int32')]": (IMAGE | {"i": [7]}, 7 + 2 * 7 * 96),
    "relu(x[:32].T @ x[32:] + 1)": (IMAGE, 6144 + 96 * 96),
    "x.T.sum(axis=1) + x[0]": (IMAGE, 6144 + 96),
    "rgb / rgb.sum(axis=-1, keepdims=True)": ({"rgb": [64, 96, 3]}, 6 * 6144),
}


@pytest.mark.parametrize("expression", ONE_KERNEL)
def test_movement_makes_no_buffer_and_its_bytes_are_those_counted_by_hand(expression):
    inputs, elements = ONE_KERNEL[expression]
    (launch,) = launches_of(expression, inputs)
    assert launch.work.nbytes == 4 * elements


def test_a_point_computes_only_the_piece_that_it_lies_in():
    for target in (CPU, GPU):
        (launch,) = launches_of("concatenate([x[:16] / 3, x[16:]])", IMAGE, target)
        assert sum(op.count for op in launch.work.ops if op.kind == "div") == 16 * 96


def test_the_padding_of_a_stored_tensor_is_not_stored_again():
    stages = {"a": "exp(x) * sin(x)", "p": "pad(a, 1)", "y": "a + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, 2:]"}
    assert len(launches_of(stages, IMAGE)) == 2


@pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])
def test_only_a_cpu_writes_out_a_short_last_axis_and_then_needs_no_scalars(target):
    (launch,) = launches_of("(x * gain) ** 0.45", {"x": [8, 64, 3], "gain": [3]}, target)
    assert not [op for op in launch.work.unvectorised if op.kind == "const_pow"]
    assert launch.kernel.source.count("pow") == 1 or target is CPU


def test_a_resident_input_is_not_copied_and_the_finish_runs_once(session):
    tables = {"loop": {"count": 5, "carry": {"x": "next"}}, "finish": {"y": "next[::2] + w[0]"}}
    for transfer, uploaded in (("whole", 1), ("tile", None)):
        pipeline = inline(
            {"x": [8, 20], "w": [20, 20]},
            {"next": "tanh(x @ w)"},
            ["y"],
            tables,
            resident=["w"],
            transfer=transfer,
        )
        assert_runs_as_planned(session, pipeline)
        plan = lower(pipeline, CPU).plan
        assert plan.counts().launches == 5 + 1
        assert "w" not in {array.name for array in plan.host_arrays()}
        assert not uploaded or plan.counts().bytes_to_device == 4 * 8 * 20


@pytest.mark.parametrize(
    ("expression", "reason"),
    [("x[::2]", "x is not streamed"), ("concatenate([x, x])", "halo of 64"), ("x[1:] + x[:-1]", None)],
)
def test_what_cannot_be_tiled_says_why(expression, reason):
    warnings = lower(inline(IMAGE, {"y": expression}, tile=[2], transfer="tile"), CPU).warnings
    assert [reason in warning for warning in warnings] == [True] * bool(reason)


@pytest.mark.parametrize(
    ("shape", "step", "count"),
    [
        ([52], "{0}.reshape(2, -1).T.reshape(-1)", 14),
        ([512, 512], "{0}.reshape({0}.shape[0] // 2, 2, -1, 2).max(axis=(1, 3))", 5),
        ([1 << 18], "{0}[: {0}.shape[0] // 2] + {0}[{0}.shape[0] // 2 :]", 10),
    ],
    ids=["riffles", "pyramid", "halves"],
)
def test_source_does_not_double_with_each_step_of_a_chain(shape, step, count):
    stages = {f"x{number + 1}": step.format(f"x{number}") for number in range(count)}
    assert sum(len(launch.kernel.source) for launch in launches_of(stages, {"x0": shape})) < 300_000


@pytest.mark.parametrize(
    ("inputs", "stages"),
    [
        ({"x": [5, 5], "v": [5]}, {"a": "x + 1", "b": "min(x, axis=1) * sum(v, axis=0)"}),
        ({"x": [9, 1], "v": [1], "w": [9]}, {"p": "x @ v", "a": "p * 2", "b": "w + 1"}),
    ],
)
def test_a_group_is_one_kernel_whatever_reductions_it_reads(inputs, stages):
    kernels = make_kernels(inline(inputs, stages, [*stages], fusion=[["a", "b"]]))
    assert ("a", "b") in [kernel.stages for kernel in kernels.every]


def test_the_accumulator_of_a_written_out_sum_is_traced(session):
    pipeline = inline({"x": {"shape": [3, 256], "dtype": "int32", "fill": [-9, 9]}}, {"y": "sum(x, axis=0)"})
    assert_ranges_are_proven(session, pipeline, CPU)


def test_a_tensor_whose_axes_are_all_short_is_not_written_out_whole():
    (launch,) = launches_of("x.at[:, 2:128].set(3).reshape(10, 6, 13, 1)", {"x": [3, 130, 2]})
    assert len(launch.kernel.source) < 300_000


def test_a_diagonal_can_share_a_group_with_products_of_two_widths():
    inputs = {"m": [19, 19], "w": [19, 67], "v": [67], "n": [19, 19], "u": [19], "t": [1]}
    stages = {"a": "exp(diag(sigmoid(m)))", "b": "(w @ v) * (n @ u) - min(t)"}
    kernels = make_kernels(inline(inputs, stages, [*stages], fusion=[["a", "b"]]))
    assert any({"a", "b"} <= set(kernel.stages) for kernel in kernels.every)
