"""`predict TRACE` and `--perfetto`, as a user runs them."""

import sys
from collections import Counter

import pytest

from perfmodel.model.file import save_model
from perfmodel.timeline.readers import read_trace
from tests.cli.command import EXAMPLES, document, perfmodel
from tests.model.unmeasured import unmeasured_model
from tests.timeline.profilers import kineto, loop

WAITING = """
from microbench.opencl.binding import all_devices, cl

context = cl.Context([all_devices()[{index}]])
queue, kernel = cl.CommandQueue(context), cl.Program(context, "__kernel void empty() {{}}").build().empty
for _ in range(50):
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    queue.finish()
"""


def test_a_recorded_program_is_replayed_without_its_waits(device, tmp_path):
    trace, simulated = tmp_path / "a run", tmp_path / "simulated.json.gz"
    perfmodel("record", "-o", trace, "--", sys.executable, "-c", WAITING.format(index=device.index))
    result = document("predict", trace, "--what-if", "waits=none", "--perfetto", simulated)
    assert (result["launches"], result["waits"], result["what_if"]["specs"][0]["before"]) == (50, 1, 50)
    assert result["seconds"] <= result["what_if"]["before"]
    timeline = read_trace(simulated)
    kinds = Counter(call.kind for call in timeline.calls)
    assert (kinds["launch"], kinds["wait"], "build" in kinds) == (50, 1, True)
    assert timeline.end_s == pytest.approx(result["seconds"], abs=1e-8)


def test_the_page_says_what_changed_and_what_was_assumed(tmp_path):
    trace = kineto(tmp_path / "trace.toml", loop(40, wait_every=1))
    page = perfmodel("predict", trace, "--what-if", "waits=none", "--what-if", "fuse=4").stdout
    assert "10 launches, 1 copy, 0 waits" in page and "can be fused" in page and "a typical device" in page
    assert "for a pipeline" in perfmodel("predict", trace, "-s", "sync=end", status=2).stderr
    assert "already reads" in perfmodel("predict", trace, "--perfetto", trace, status=2).stderr


def test_a_pipelines_simulated_timeline_is_exported(tmp_path):
    save_model(unmeasured_model(), model := tmp_path / "model.json")
    words = ("predict", EXAMPLES["gelu"], "-m", model)
    result = document(*words, "--perfetto", tmp_path / "out.json")
    timeline = read_trace(tmp_path / "out.json")
    assert sum(command.kind == "launch" for command in timeline.commands) == result["launches"]
    assert timeline.end_s == pytest.approx(result["seconds"], rel=1e-3)
    assert "-s sync=end" in perfmodel(*words, "--what-if", "waits=none", status=2).stderr
