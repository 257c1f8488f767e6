"""Working sets, against tallies done by hand and against an LRU stack; and what features may depend on."""

import cProfile
from dataclasses import replace
from math import log2
from statistics import fmean

import pytest

from microbench.features import CopyFeatures, LaunchFeatures, features_of, flattened
from microbench.plan import Affine, Buffer, Copy, HostArray, Kernel, Launch, Plan, Repeat, Ring, Side, Wait
from microbench.probes import transfer
from microbench.reuse import working_sets
from microbench.work import Access, Work
from perfmodel.compiler import commands
from perfmodel.compiler.lower import lower
from tests.compiler.harness import CPU, inline
from tests.compiler.random_pipelines import random_case, random_schedule
from tests.microbench.lru import distances

A, B, C, D = (Buffer(name, 10**15) for name in "abcd")
HOST = HostArray("a", 10**15)
TURN = Affine(0, (1,))


def touch(*buffers, nbytes=1000, places=()):
    accesses = tuple(Access(number, False, nbytes) for number in range(len(buffers)))
    return Launch(Kernel("k", ""), buffers, work=Work(accesses=accesses), places=places)


def sets(*commands):
    """For each access in turn, its working set, or its parts if it has several."""
    parts = (reuse.parts for reuses in working_sets(commands) for reuse in reuses)
    return [own[0][1] if len(own) == 1 else own for own in parts]


def test_a_working_set_is_what_lies_between_and_half_of_each_end():
    # Four buffers in all. a is shared by the first launch and the last, b and c by neighbours, and d by none.
    first, second, third = [2500, 4000], [2000, 3500], [2500, 4000, 3500]
    assert sets(touch(A, B), touch(B, C), touch(C, D, A)) == first + second + third


def test_a_host_array_is_not_the_buffer_of_the_same_name():
    assert sets(Copy("to_device", A, HOST, 1000), touch(A)) == [1500, 2000, 1500]


@pytest.mark.parametrize("count", [2, 7, 10**9])
def test_a_loop_reuses_what_stays_and_streams_what_moves(count):
    moving = touch(A, B, places=(Side(Affine(0, (1000,))), Side()))
    assert sets(Repeat(count, (moving,))) == [1000 * (count + 1), 2000]


def test_a_halo_was_read_a_turn_ago():
    (parts,) = sets(Repeat(100, (touch(A, places=(Side(Affine(0, (800,))),)),)))
    assert parts == [(pytest.approx(0.2), 1000), (pytest.approx(0.8), 100 * 800 + 200)]


@pytest.mark.parametrize("pages", [1, 2, 5, 1024])
def test_a_page_comes_round_after_all_the_others(pages):
    ring = Ring(tuple(Buffer(str(page), 1000) for page in range(pages)), TURN)
    assert sets(Repeat(5000, (touch(ring, A),))) == [1000 * (pages + 1), 2000]


def test_loops_of_no_turn_one_turn_or_no_body_change_nothing():
    first, second, idle = touch(A, B), touch(B), (Repeat(0, (touch(C),)), Repeat(9, ()), Repeat(9, (Wait(),)))
    assert sets(first, *idle, Repeat(1, (second,))) == [2000, 1500, 1500]
    found = flattened(features_of(Plan((first, *idle, Repeat(1, (second,))))))
    assert [(one.buffers, times) for one, times in found if isinstance(one, LaunchFeatures)] == [
        (2, 1),
        (1, 1),
    ]


@pytest.mark.parametrize(("row_bytes", "rows"), [(0, 1), (0, 5), (8, 0)])
def test_a_copy_of_nothing_adds_nothing(row_bytes, rows):
    empty = Copy("to_host", A, HOST, row_bytes, rows, Side(pitch=16), Side(pitch=16))
    for body in ((empty, touch(A)), (Repeat(3, (empty, touch(A))),)):
        assert sets(*body)[-1] == 1000
        assert [one.nbytes for one, _ in flattened(features_of(Plan(body))) if one.kind == "copy"] == [0]


def factor_from_lru(plan):
    """By what factor an access's mean working set is off, as a geometric mean over all bytes."""
    truth, errors, weights = distances(plan), [], []
    for (step, _), reuses in zip(plan.steps(), working_sets(plan.commands), strict=True):
        for number, reuse in enumerate(reuses):
            assert sum(share for share, _ in reuse.parts) == pytest.approx(1)
            seen = [log2(distance) for run in truth[id(step)] for distance in run[number]]
            errors.append(abs(fmean(seen) - sum(share * log2(size) for share, size in reuse.parts)))
            weights.append(len(seen))
    return 2 ** fmean(errors, weights)


BLUR = {"across": "shift(x, 0, -1) + shift(x, 0, 1)", "down": "shift(across, -1, 0) + shift(across, 1, 0)"}
PIPELINES = {
    "halos": ({"x": [40, 40]}, BLUR, None),
    "broadcast": ({"x": [40, 40], "row": [40], "column": [40, 1]}, {"y": "x * column + row"}, None),
    "carried": ({"x": [24, 24]}, {"y": "x + shift(x, 1, 1)"}, {"loop": {"count": 6, "carry": {"x": "y"}}}),
    "product": ({"x": [24, 24], "w": [24, 24]}, {"y": "x @ w"}, None),
    "cube": ({"x": [12, 12, 8]}, {"y": "x + shift(x, 0, 1, 0)"}, None),
}


@pytest.mark.parametrize("pages", [0, 1, 3], ids=["resident", "streamed", "paged"])
@pytest.mark.parametrize("tile", [[], [4], [5, 4]], ids=str)
@pytest.mark.parametrize("name", PIPELINES)
def test_working_sets_are_near_an_lru_stacks(name, tile, pages):
    inputs, stages, tables = PIPELINES[name]
    schedule = {"transfer": "tile", "pages": pages} if pages else {"transfer": "whole"}
    pipeline = inline(inputs, stages, tables=tables, fusion="none", tile=tile, **schedule)
    assert factor_from_lru(lower(pipeline, CPU).plan) < 1.3


@pytest.mark.parametrize("tile", [[2], [4, 4], [16, 2]], ids=str)
def test_loops_in_chunks_are_near_an_lru_stack(tile, monkeypatch):
    monkeypatch.setattr(commands, "MAX_QUEUED", 12)
    pipeline = inline({"x": [40, 40]}, BLUR, fusion="none", tile=tile, transfer="tile", pages=2)
    assert factor_from_lru(lower(pipeline, CPU).plan) < 1.2


@pytest.mark.parametrize("pages", [1, 2, 4])
def test_two_streams_in_one_host_array_are_near_an_lru_stack(pages):
    assert factor_from_lru(transfer.stream(256, 32, pages, 2, "pinned", spins=1, groups=1, items=1)) < 1.1


@pytest.mark.parametrize("grows", ["stages", "pages"])
def test_four_times_the_stages_or_pages_take_at_most_five_times_the_calls(grows):
    def calls(stages=2, pages=2):
        means = {f"s{n + 1}": f"s{n} - mean(s{n})" for n in range(stages)}
        plan = lower(inline({"s0": [999, 999]}, means, tile=[8, 8], transfer="tile", pages=pages), CPU).plan
        with cProfile.Profile() as profile:
            features_of(plan)
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(**{grows: 80}) < 5 * calls(**{grows: 20})


def without_caches(plan):
    for one, times in flattened(features_of(plan)):
        if isinstance(one, LaunchFeatures):
            yield replace(one, traffic=()), times
        elif isinstance(one, CopyFeatures):
            yield replace(one, source_set_bytes=0, target_set_bytes=0, kernel_groups=0), times
        else:
            yield one, times


@pytest.mark.parametrize("seed", range(20))
def test_features_do_not_change_with_the_commands_that_follow(seed):
    case = random_case(seed, most_elements=500)
    first = lower(case.pipeline(**random_schedule(case, seed)), CPU).plan
    # Arguments are bound for launches yet to come, so those that follow are on buffers of their own.
    copy = Copy("to_host", Buffer("later", 64), HOST, 64, queue=1)
    later = Repeat(3000, (copy, touch(copy.buffer), Wait((0, 1))))
    alone = list(without_caches(first))
    assert list(without_caches(Plan((*first.commands, later))))[: len(alone)] == alone


def test_later_commands_change_only_the_working_sets_that_reach_into_the_last_call():
    start = touch(A, B), touch(B)
    assert (sets(*start), sets(*start, touch(C, D))[:3]) == ([2000, 1500, 1500], [4000, 3500, 1500])
