from itertools import pairwise
from random import Random

import pytest
from hypothesis import given, settings, strategies as st

from microbench.measure.timetable import Demand, affordable_processes, shuffled_rounds, visit_counts


def demands_of(costs_s, setup_s=0.0):
    random = Random(0)
    return [Demand(random.random(), cost_s, setup_s) for cost_s in costs_s]


def test_with_time_to_spare_every_job_is_in_every_round():
    assert visit_counts(demands_of([0.001, 0.01, 2]), [0] * 3, True, 100, 8) == [8, 8, 8]


def test_a_job_a_hundred_times_as_long_gets_a_tenth_of_the_visits():
    # 100 rounds of ten 20 ms jobs and 10 visits of 2 s make 40 s.
    counts = visit_counts(demands_of([0.02] * 10 + [2]), [0] * 11, True, 40.001, 10**6)
    assert counts == [100] * 10 + [10]


def test_a_job_of_less_weight_gets_that_share_of_the_visits():
    demands = demands_of([0.01, 0.01])
    demands[0].weight = 0.25
    assert visit_counts(demands, [0, 0], True, 1.0001, 1000) == [20, 80]


def test_set_up_is_paid_from_the_same_time():
    assert visit_counts(demands_of([0.01] * 10, setup_s=0.5), [0] * 10, True, 6.001, 1000) == [10] * 10


def test_each_process_visits_a_long_job_if_time_allows():
    costs_s = [0.01] * 100 + [4] * 2
    assert visit_counts(demands_of(costs_s), [0] * 102, True, 12, 1000)[-2:] == [1, 1]


def test_long_jobs_take_turns_when_no_process_can_visit_them_all():
    demands = demands_of([0.01] * 100 + [2] * 20)
    processes = [visit_counts(demands, [0] * 120, True, 15, 1000) for _ in range(4)]
    assert all(min(counts[:100]) >= 3 for counts in processes)
    assert all(sum(counts[index] for counts in processes) >= 1 for index in range(100, 120))
    spent_s = sum(d.visit_s * count for counts in processes for d, count in zip(demands, counts, strict=True))
    assert spent_s == pytest.approx(60, rel=0.1)


def test_visits_that_are_owed_are_made_without_time():
    assert visit_counts(demands_of([0.01, 1]), [0, 3], True, -5, 10) == [0, 3]


def test_a_process_is_worth_starting_only_with_time_for_more_than_its_first_round():
    demands = demands_of([0.01] * 50, setup_s=0.02)  # with the start, 2.5 s
    assert [affordable_processes(demands, left_s, 1) for left_s in (-3, 3, 4, 11)] == [0, 0, 1, 3]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=8), st.integers(0, 9), st.integers(0, 99))
def test_visits_are_evenly_spaced_and_in_both_odd_and_even_rounds(counts, first, seed):
    rounds = shuffled_rounds(demands_of([1] * len(counts)), counts, first, Random(seed))
    assert len(rounds) == max(counts)
    for index, count in enumerate(counts):
        numbers = [number for number, jobs in enumerate(rounds) for job in jobs if job == index]
        assert len(numbers) == len(set(numbers)) == count
        if count:
            gaps = [high - low for low, high in pairwise([0, *numbers, len(rounds) - 1])]
            assert max(gaps) <= 2 * len(rounds) / count + 1
        if count and 2 * count <= len(rounds):
            assert abs(2 * sum(number % 2 for number in numbers) - count) <= 1


def test_a_single_visit_goes_to_the_half_that_has_had_fewer():
    for seed in range(20):
        demands = demands_of([1, 1])
        demands[1].even_odd_visits = [1, 0]
        rounds = shuffled_rounds(demands, [6, 1], 3, Random(seed))
        assert [number % 2 for number, jobs in enumerate(rounds, 3) if 1 in jobs] == [1]
