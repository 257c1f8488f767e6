"""Ops that move data give NumPy's results on a device, make no buffers, and are counted."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from perfmodel import from_numpy
from perfmodel.compiler.tile import grid
from tests.compiler.harness import CPU, GPU, assert_moves_as_numpy, assert_runs_as_planned, inline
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
