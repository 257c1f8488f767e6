"""Wide integers and masks in whole pipelines: reductions, products, totals by value and traced ranges."""

import pytest

from perfmodel.compiler import dialect
from perfmodel.compiler.codegen.render import render
from tests.compiler import extremes
from tests.compiler.harness import CPU, GPU, assert_ranges_are_proven, inline, traced_ranges

TARGETS = pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])


@TARGETS
@pytest.mark.parametrize("dtype", extremes.TYPES)
def test_integers_wrap_as_in_numpy(session, dtype, target):
    extremes.assert_integers_are_numpys(session, dtype, target)


@TARGETS
def test_masks_and_special_floats_are_numpys(session, target):
    extremes.assert_masks_and_floats_are_numpys(session, target)


def wide_integers():
    inputs = {"x": {"shape": [3, 37], "dtype": "int64", "fill": [-(2**55), 2**55]}}
    stages = {
        "a": "sum(x, axis=1)",
        "b": 'cast(x, "uint64")',
        "c": 'cast(x, "uint32")',
        "d": 'cast(x, "int8")',
    }
    return inline(inputs, stages, list(stages))


@TARGETS
def test_traced_ranges_have_every_bit(session, target):
    assert_ranges_are_proven(session, wide_integers(), target)


def test_a_device_without_long_atomics_says_what_it_did_not_observe(session, monkeypatch):
    monkeypatch.setattr(dialect, "_LONG_ATOMICS", "#undef cl_khr_int64_extended_atomics")
    monkeypatch.setattr("perfmodel.compiler.steps.render", render.__wrapped__)
    pipeline = wide_integers()
    seen = traced_ranges(session, pipeline, GPU)
    assert list(seen.nodes) == [pipeline.graph.names["d"]]
    assert len(seen.warnings) == 3
    assert "int64 values were not observed" in seen.warnings[0]
