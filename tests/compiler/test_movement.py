"""Ops that move data give NumPy's results on a device, make no buffers, and are counted."""

import numpy as np
import pytest

from perfmodel.compiler.tile import grid
from tests.compiler.harness import CPU, GPU, assert_runs_as_planned, inline
from tests.compiler.random_moves import random_moves
from tests.compiler.random_pipelines import random_schedule
from tests.pipeline.moves import MOVES, by_numpy, operands


@pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("expression", MOVES)
def test_each_form_gives_numpys_result(session, expression, target):
    given = operands(expression)
    entries = {name: {"shape": list(array.shape), "dtype": array.dtype.name} for name, array in given.items()}
    outputs = assert_runs_as_planned(session, inline(entries, {"y": expression}), target, given=given)
    np.testing.assert_allclose(outputs["y"], by_numpy(expression), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_give_numpys_results(session, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr(grid, "GROUP_WEIGHT", 50)
    case, given, expected = random_moves(seed)
    pipeline = case.pipeline(**random_schedule(case, seed))
    outputs = assert_runs_as_planned(session, pipeline, (CPU, CPU, GPU)[seed % 3], case.exact, given)
    for name, array in expected.items():
        np.testing.assert_array_equal(outputs[name], array, name, strict=True)
