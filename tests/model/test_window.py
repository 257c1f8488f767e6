"""The predicted Timeline of a Plan, against the Plan's counts and the closed-form prediction."""

from itertools import pairwise

import pytest

import perfmodel
from perfmodel.compiler.lower import lower
from perfmodel.pipeline.examples import example_paths
from perfmodel.programs.window import predicted_timeline
from tests.report.pages import shipped_model


def timeline_of(name, params=None, limit=10_000, model=None, **schedule):
    model = model or shipped_model()
    pipeline = perfmodel.load_pipeline(example_paths()[name], params, schedule)
    timeline = predicted_timeline(lower(pipeline, model.target).plan, model, limit)
    return timeline, perfmodel.predict(pipeline, model, advice=False)


@pytest.mark.parametrize(
    ("name", "schedule"),
    [("cg", {"scalars": "host"}), ("unsharp", {"pages": 2}), ("harris", {"contract": "fresh"})],
)
def test_a_whole_call_has_every_launch_and_ends_when_predicted(name, schedule):
    timeline, prediction = timeline_of(name, **schedule)
    assert timeline.complete
    assert timeline.end_s == pytest.approx(prediction.seconds, rel=1e-6)
    assert sum(command.kind == "launch" for command in timeline.commands) == prediction.launches
    assert {command.queue for command in timeline.commands} <= {0, 1, 2}
    for command in timeline.commands:
        call = timeline.calls[command.call]
        assert call.name == command.name
        assert call.start_s < command.start_s
        assert call.end_s >= command.end_s if call.blocking else call.end_s <= command.start_s
    assert all(first.end_s <= second.start_s + 1e-12 for first, second in pairwise(timeline.calls))


def test_overlapped_tiles_keep_their_order_and_last_to_the_end():
    timeline, _ = timeline_of("unsharp", pages=2)
    kernels, ups, downs = ([c for c in timeline.commands if c.queue == queue] for queue in range(3))
    for up, kernel, down in zip(ups, kernels, downs, strict=True):
        assert up.end_s <= kernel.start_s + 1e-12
        assert kernel.end_s <= down.start_s + 1e-12
    assert downs[-1].end_s == pytest.approx(timeline.end_s, rel=0.05)


def test_waiting_after_each_launch_leaves_the_device_idle_for_longer():
    assert timeline_of("gelu", sync="launch")[0].idle_share() > timeline_of("gelu")[0].idle_share()


def test_a_billion_launches_are_cut_at_the_last_call_that_is_known():
    timeline, prediction = timeline_of("cg", {"steps": 10**9}, limit=100)
    assert prediction.launches > 10**9
    assert not timeline.complete
    assert len(timeline.calls) == 100
    assert timeline.end_s == timeline.calls[-1].end_s


def test_a_host_that_a_full_queue_holds_back_is_shown_waiting():
    model = shipped_model().replaced(queue_depth=4)
    timeline, _ = timeline_of("harris", model=model)
    assert "the queue is full" in {call.name for call in timeline.calls if call.kind == "wait"}
