"""A GPU spreads every reduction and product over the device, whatever its shape and axis."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from microbench.plan import Launch
from perfmodel.compiler.lower import lower
from perfmodel.compiler.tile import grid
from perfmodel.target import Target
from tests.compiler.counted import typed
from tests.compiler.harness import GPU, ROOT, assert_ranges_are_proven, assert_runs_as_planned, inline
from tests.compiler.random_pipelines import random_case, random_schedule
from tests.compiler.split import SMALL_GPU, pipelines, softmax

RUSTICL = Path("/etc/OpenCL/vendors/rusticl.icd")
LONG = 1 << 22
SHAPES = [
    [LONG, 4],
    [4, LONG],
    [4096, 4096],
    [LONG, 1],
    [50_000, 300],
    [3, LONG, 2],
    [LONG, 2, 3],
    [2, 3, LONG],
]


def works(pipeline, target):
    return [step.work for step, _ in lower(pipeline, target).plan.steps() if isinstance(step, Launch)]


def turns(work):
    return dict(work.detail)["scalar_step"] / (work.groups * work.group_items)


def assert_spread(pipeline, units):
    found = works(pipeline, Target("gpu", units, 1, 256))
    most_bytes = max(work.nbytes for work in found)
    assert min(work.groups for work in found if work.nbytes > most_bytes / 16) >= units
    assert max(map(turns, found)) < 600


@pytest.mark.parametrize("units", [4, 132, 512])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reductions_fill_the_device_and_no_work_item_walks_far(shape, units):
    for axis in (axis for axis, length in enumerate(shape) if length > 1):
        for stages in (softmax(axis), {"y": f"min(x, axis={axis})"}, {"y": "mean(x)"}):
            assert_spread(inline({"x": shape}, stages), units)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (4, 4), (1, 300), (300, 2), (64, 64), (200, 100)])
def test_a_product_with_a_long_inner_axis_fills_the_device(m, n):
    assert_spread(inline({"x": [m, LONG], "w": [LONG, n]}, {"y": "x @ w"}), 132)


def test_what_is_short_or_fills_the_device_anyway_stays_one_launch():
    for shape, axis in (([4096, 1024], 1), ([4, 4096], 1), ([100, 1 << 16], 0), ([200, 32], 0)):
        assert len(works(inline({"x": shape}, softmax(axis)), Target("gpu", 132, 1, 256))) == 1


def test_the_work_of_a_split_is_as_counted_by_hand():
    # 16 groups of 4 columns by 4 sharers take 64 rows each. One more folds 16 parts, 4 to a sharer.
    first, finish = works(inline({"x": [1024, 4]}, {"y": "max(x, axis=0)"}), Target("gpu", 2, 1, 16))
    assert (first.groups, first.barriers, first.nbytes) == (16, 4, 4 * (4096 + 64))
    assert dict(first.detail) == {"row_start": 256, "scalar_step": 4096, "fold_lanes": 2 * 256}
    assert (finish.groups, finish.barriers, finish.nbytes) == (1, 4, 4 * (64 + 4))
    assert dict(finish.detail) == {"row_start": 16, "scalar_step": 64, "fold_lanes": 2 * 16}
    # A work-item waits for each of its terms, and for the two heights of the fold.
    assert first.chain[0].count / finish.chain[0].count == (16 + 2) / (4 + 2)


@pytest.mark.parametrize("name", pipelines(9))
def test_split_results_are_numpys(session, name):
    pipeline = pipelines(2503)[name]
    assert any(step.name.endswith("_finish") for step in lower(pipeline, GPU).program.launching())
    assert_runs_as_planned(session, pipeline, GPU)


@pytest.mark.parametrize("seed", range(200, 204))
def test_random_pipelines_survive_the_splitting_of_short_axes(session, monkeypatch, seed):
    monkeypatch.setattr(grid, "SHORT_WALK", 2)
    case = random_case(seed)
    assert_runs_as_planned(session, case.pipeline(**random_schedule(case, seed)), SMALL_GPU, case.exact)


def test_parts_stay_inside_their_proven_ranges(session):
    pipeline = inline({"x": typed("int32", 999, 3)}, {"y": "sum(x - min(x, axis=0), axis=0)"})
    assert_ranges_are_proven(session, pipeline, SMALL_GPU)


@pytest.mark.skipif(not RUSTICL.exists(), reason="needs Mesa's rusticl")
def test_split_results_are_numpys_on_rusticl(tmp_path):
    (tmp_path / RUSTICL.name).symlink_to(RUSTICL)
    as_gpu = {"LP_CL": "1", "RUSTICL_ENABLE": "llvmpipe", "RUSTICL_DEVICE_TYPE": "gpu"}
    child = subprocess.run(
        [sys.executable, "-m", "tests.compiler.split"],
        cwd=ROOT,
        env=os.environ | as_gpu | {"OCL_ICD_VENDORS": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (child.returncode, child.stdout) == (0, "rusticl gpu\n"), child.stderr
