"""Nested ranges and the API inventory, against hand counts and against a slow, plain version."""

from collections import Counter, defaultdict
from random import Random
from statistics import median

import pytest
from pytest import approx

from microbench.base.errors import InputError
from perfmodel.timeline.analysis import ranges as limits
from perfmodel.timeline.analysis.summary import analyze
from tests.timeline.drawn import US, call, drawn, in_micro, kernel, micro, named

STEPS = drawn(
    1000,
    [
        call("allocation", 5, 15, status=0),
        call("launch", 110, 114, status=0),
        call("launch", 120, 126, status=-5),
        call("wait", 160, 190, status=0),
        call("launch", 310, 330, status=0),
        call("launch", 315, 316, thread=1),
    ],
    [kernel(200, 220, call=1), kernel(330, 380, call=4)],
    [
        named("step", 100, 200),
        named("solve", 105, 150),
        named("step", 300, 600),
        named("solve", 305, 390),
        named("step", 700, 720),
        named("solve", 800, 801),
    ],
)


def test_ranges_of_one_name_under_one_parent_share_a_row():
    step, inner, outer = analyze(STEPS).ranges
    assert [(r.name, r.parent, r.depth, r.count) for r in (step, inner, outer)] == [
        ("step", None, 0, 3),
        ("solve", 0, 1, 2),
        ("solve", None, 0, 1),
    ]
    assert (step.seconds, step.median, step.minimum, step.maximum) == micro(420, 100, 20, 300)
    assert [(c.api_calls, c.kernel_count) for c in step.calls] == [(3, 1), (1, 1), (0, 0)]
    assert tuple(c.seconds for c in step.calls) == micro(100, 300, 20)
    assert (inner.kernel_count, inner.kernel_seconds) == (2, micro(70))
    assert in_micro(inner.breakdown) == {"host": 5 + 5 + 10, "launch": 40 + 20, "kernels": 50}


def test_a_call_counts_for_every_range_around_it_and_is_owned_by_the_deepest():
    result = analyze(STEPS)
    step, solve, _ = result.ranges
    launches = step.api["launch"]
    assert (launches.calls, launches.return_codes) == (3, {0: 2, -5: 1})
    assert (launches.seconds, launches.median) == micro(30, 6)
    assert (list(step.own_api), solve.own_api) == (["wait"], {"launch": launches})
    assert {name: use.calls for name, use in result.api_outside_ranges.items()} == {
        "allocation": 1,
        "launch": 1,
    }
    assert (result.api["launch"].calls, result.api["launch"].median) == (4, micro(5))


def test_overlapping_ranges_are_never_summed():
    ranges = [named("load", 0, 60), named("load", 40, 100), named("load", 10, 110, thread=1)]
    (load,) = analyze(drawn(200, [call("launch", 45, 55)], [kernel(55, 60, call=0)], ranges)).ranges
    assert (load.count, load.seconds, sum(load.breakdown.values())) == (3, micro(110), micro(110))
    assert (load.api["launch"].calls, load.own_api["launch"].calls, load.kernel_count) == (1, 1, 1)


def test_one_name_picks_its_ranges_with_those_around_and_inside():
    ranges = [named("a", 0, 9), named("Solve", 1, 5), named("b", 2, 3), named("c", 6, 7), named("d", 9, 10)]
    timeline = drawn(10, ranges=ranges)
    assert [one.name for one in analyze(timeline, only_range="solv").ranges] == ["a", "Solve", "b"]
    with pytest.raises(InputError, match="Did you mean 'Solve'"):
        analyze(timeline, only_range="slove")


def test_what_the_limits_cut_is_counted(monkeypatch):
    for name, value in {"MOST_RANGES": 3, "MOST_CALLS": 6, "MOST_INVENTORY_ROWS": 0}.items():
        monkeypatch.setattr(limits, name, value)
    ranges = [named("all", 0, 100), *(named("step", at, at + 4) for at in range(0, 50, 5))]
    ranges += [named("long", 50, 70), named("short", 51, 52), named("tiny", 90, 90.5)]
    timeline = drawn(100, [call("launch", 1, 2)], ranges=ranges)
    result = analyze(timeline)
    assert [(one.name, one.count, len(one.calls)) for one in result.ranges] == [
        ("all", 1, 1),
        ("step", 10, 4),
        ("long", 1, 1),
    ]
    assert result.omitted == {"ranges": 2, "range_calls": 6 + 2, "range_inventories": 2}
    assert [one.api is None for one in result.ranges] == [False, True, True]
    whole = analyze(timeline, everything=True)
    assert (whole.omitted, sum(len(one.calls) for one in whole.ranges)) == ({}, len(ranges))


def test_thousands_of_levels_need_no_recursion():
    ranges = [named("again", at, 6000 - at) for at in range(3000)]
    result = analyze(drawn(6000, [call("wait", 2999.5, 3000.5)], ranges=ranges))
    assert [bool(one.own_api) for one in result.ranges] == [False] * 2999 + [True]


def path_of(ranges, place):
    one = ranges[place]
    return (*(() if one.parent is None else path_of(ranges, one.parent)), one.name)


@pytest.mark.parametrize("seed", range(20))
def test_random_overlapping_ranges_agree_with_plain_loops(seed, monkeypatch):
    monkeypatch.setattr(limits, "_PAIRS_AT_ONCE", 25)
    random = Random(seed)
    edges = random.sample(range(500), 60)
    spans = [(*sorted(edges[n : n + 2]), random.choice("abc"), random.randrange(2)) for n in range(0, 60, 2)]
    calls = [
        (at + 0.25, random.uniform(0, 0.5), random.choice("xyz"), random.randrange(3), random.choice((0, -4)))
        for at in random.sample(range(500), 80)
    ]
    paths = {}
    for span in sorted(spans):
        around = [other for other in paths if other[3] == span[3] and other[1] > span[1]]
        paths[span] = (*(paths[max(around)] if around else ()), span[2])
    inclusive, own = defaultdict(list), defaultdict(list)
    for at, length, name, thread, status in calls:
        around = [span for span in spans if span[3] == thread and span[0] < at < span[1]]
        for path in {paths[span] for span in around}:
            inclusive[path, name].append((length * US, status))
        if around:
            own[paths[max(around, key=lambda s: (len(paths[s]), s[0]))], name].append((length * US, status))

    found = analyze(
        drawn(
            500,
            [call("other", at, at + n, name, thread=t, status=status) for at, n, name, t, status in calls],
            ranges=[named(name, start, end, thread) for start, end, name, thread in spans],
        )
    ).ranges
    found = {path_of(found, place): one for place, one in enumerate(found)}
    assert {path: one.count for path, one in found.items()} == Counter(paths.values())
    for path, one in found.items():
        covered = {at for span in spans if paths[span] == path for at in range(*span[:2])}
        assert one.seconds == micro(len(covered))
    for field, expected in (("api", inclusive), ("own_api", own)):
        uses = {(path, name): use for path, one in found.items() for name, use in getattr(one, field).items()}
        assert uses.keys() == expected.keys()
        for key, use in uses.items():
            seconds, statuses = zip(*expected[key], strict=True)
            assert (use.calls, use.return_codes) == (len(seconds), Counter(statuses))
            assert (use.seconds, use.median) == approx((sum(seconds), median(seconds)))
