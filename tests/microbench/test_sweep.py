import os
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from microbench.base.errors import CheckError, DeviceError, InputError
from microbench.features import LaunchFeatures
from microbench.job import Device
from microbench.measure.single import run_once
from microbench.measure.sweep import measure
from microbench.samples.reading import read_sweeps
from tests.microbench.scripted_device import INFO, job, logged, reject, report_state, scripted_device

MIB = 2**20


def rounds_of(jobs, folder, rounds, processes=1, unified_memory=True, **options):
    device = scripted_device(folder, unified_memory=unified_memory)
    return measure(jobs, device, budget_s=1000, max_rounds=rounds, processes=processes, **options)


def order_of(result, number):
    visits = [(v.at_s, p.name) for p in result.sweep.probes for v in p.visits if v.round == number]
    return [name for _, name in sorted(visits)]


def test_rounds_are_complete_and_shared_evenly_among_successive_processes(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    jobs = [job(f"a.{n}", seconds=(n + 1) * 1e-3) for n in range(5)]
    result = rounds_of(jobs, tmp_path, 6, processes=3)
    assert (result.rounds, result.processes, result.sweep.sample_count) == (6, 3, 30)
    for n, probe in enumerate(result.sweep.probes):
        assert [(v.process, v.round) for v in probe.visits] == [(r // 2, r) for r in range(6)]
        assert {s for v in probe.visits for s in v.seconds} == {(n + 1) / 1000}
    calls, opens = logged(tmp_path, "call"), logged(tmp_path, "open")
    assert sum(a["pid"] != b["pid"] for a, b in pairwise(calls)) == 2
    assert not any(psutil.pid_exists(entry["pid"]) for entry in opens)
    assert not any(call["gc"] for call in calls)
    assert {entry["blas_threads"] for entry in opens} == {"1"}


def test_each_round_has_its_own_order_which_the_seed_decides(tmp_path):
    jobs = [job(f"a.{n}", sleep_s=0.001) for n in range(9)]
    one, again, other = (rounds_of(jobs, tmp_path, 3, seed=seed) for seed in (1, 1, 2))
    orders = [order_of(one, number) for number in range(3)]
    assert orders == [order_of(again, number) for number in range(3)]
    assert len({tuple(order) for order in [*orders, order_of(other, 0)]}) == 4


def test_a_visit_times_a_few_short_calls_or_one_long_call_after_untimed_ones(tmp_path):
    jobs = [job("a.tiny", seconds=1e-5), job("a.short", seconds=3e-4), job("a.long", seconds=0.1)]
    probes = rounds_of(jobs, tmp_path, 2).sweep.probes
    assert [len(probe.visits[1].seconds) for probe in probes] == [5, 3, 1]
    # A job's very first call claims a hundred times as long, which uses up the short job's warming.
    first, second = (4 + 5) + (1 + 1) + (1 + 1), (4 + 5) + (4 + 3) + (1 + 1)
    assert len(logged(tmp_path, "call")) == first + second


def test_cases_are_checked_once_before_timing_and_stay_out_of_the_samples(tmp_path):
    case = job("private", probe=False, data=partial(dict, x=[1, 2]), check=report_state)
    probe = job("a.b", axes={"n": 3, "way": "é"}, buffers=[("x", 4), ("y", 4)], generated=True)
    path = tmp_path / "new földer" / "run.jsonl"
    result = rounds_of([case, probe], tmp_path, 4, processes=2, output=path, context={"generator": 7})
    (measured,) = result.cases
    first_pid = logged(tmp_path, "open")[0]["pid"]
    assert measured.checked == {"calls": 1, "data": {"x": [1, 2]}, "share": False, "pid": first_pid}
    assert (len(measured.visits), measured.compile_s, len(logged(tmp_path, "check"))) == (4, 0.25, 1)
    assert "private" not in path.read_text()
    (kept,) = result.sweep.probes
    assert (kept.name, kept.axes) == ("a.b", probe.axes)
    assert [(one.name, one.buffers) for one in kept.features if isinstance(one, LaunchFeatures)] == [("k", 2)]
    assert read_sweeps([path]) == result.sweep
    assert result.sweep.fingerprint.context == {"generator": 7}


def test_every_process_builds_the_same_programs_with_the_probes_apart(tmp_path):
    jobs = [job("a.a"), job("a.crash", fault="crash"), job("case", probe=False)]
    rounds_of(jobs, tmp_path, 3, processes=3)
    builds = [entry["sources"] for entry in logged(tmp_path, "build")]
    sources = [each.plan.kernels()[0].source for each in jobs]
    assert builds == [sources[:2], sources[2:]] * len(logged(tmp_path, "open"))
    assert len(builds) >= 6


def test_a_wrong_result_fails_its_case_alone_and_is_never_timed(tmp_path):
    result = rounds_of([job("bad", probe=False, check=reject), job("good", probe=False)], tmp_path, 2)
    bad, good = result.cases
    assert (bad.visits, bad.failure.kind, bad.failure.reason) == ((), "wrong", "out[3] is 7, not 8")
    assert (len(good.visits), good.failure, result.sweep.failures) == (2, None, ())
    assert len(logged(tmp_path, "open")) == 1


@pytest.mark.parametrize(
    ("fault", "kind", "reason"),
    [
        ("crash", "crashed", "signal 11 (Segmentation fault) after printing 'cannot map <path>'"),
        ("hang", "hung", "no answer within"),
        ("raise", "failed", "RuntimeError: OUT_OF_RESOURCES"),
    ],
)
def test_a_fault_costs_one_probe_and_is_recorded_with_its_reason(tmp_path, fault, kind, reason):
    # It strikes in the second round, in the middle of a batch.
    jobs = [*(job(f"a.{n}") for n in range(6)), job("a.bad", seconds=0.01, fault=fault, at_call=2)]
    path = tmp_path / "run.jsonl"
    result = rounds_of(jobs, tmp_path, 3, output=path, timeout_s=2 if fault == "hang" else 30)
    sweep = read_sweeps([path])
    assert [[v.round for v in p.visits] for p in sweep.probes] == [[0, 1, 2]] * 6 + [[0]]
    (failure,) = sweep.failures
    assert (failure.name, failure.kind) == ("a.bad", kind)
    assert reason in failure.reason
    assert any(warning.startswith(f"a.bad {kind}") for warning in result.warnings)
    assert not any(psutil.pid_exists(entry["pid"]) for entry in logged(tmp_path, "open"))
    assert str(Path.home()) not in path.read_text()


def test_a_kernel_that_does_not_build_costs_only_its_own_probe(tmp_path):
    result = rounds_of([job("a.good"), job("a.bad", fault="build")], tmp_path, 2)
    assert [(p.name, len(p.visits)) for p in result.sweep.probes] == [("a.good", 2)]
    assert [(f.name, f.reason) for f in result.sweep.failures] == [("a.bad", "syntax error")]


def test_a_device_that_fails_every_job_ends_the_sweep(tmp_path):
    with pytest.raises(DeviceError, match=r"failed 10 jobs in a row.*OUT_OF_RESOURCES"):
        rounds_of([job(f"a.{n}", fault="raise") for n in range(50)], tmp_path, 1)


def test_a_users_kernel_that_fails_at_every_size_costs_only_its_own_timings(tmp_path):
    bad = [job("bad", fault="raise", axes={"groups": n}, probe=False) for n in range(12)]
    result = rounds_of([*bad, job("good", probe=False)], tmp_path, 1, seed=0)
    assert [case.name for case in result.cases if not case.failure] == ["good"]
    with pytest.raises(DeviceError, match="failed 10 jobs in a row"):
        rounds_of([job(f"bad{n}", fault="raise", probe=False) for n in range(12)], tmp_path, 1)
    assert all(case.failure for case in rounds_of(bad, tmp_path, 1).cases)


def test_a_device_that_does_not_open_leaves_no_file_and_overwrites_none(tmp_path):
    broken = Device(scripted_device(tmp_path).info, partial(os._exit, 9))
    new, old = tmp_path / "new.jsonl", tmp_path / "old.jsonl"
    old.write_text("precious")
    for path in (new, old):
        with pytest.raises(DeviceError, match=r"Cannot open Scripted.*exit status 9"):
            measure([job("a.b")], broken, budget_s=1, output=path, overwrite=True)
    assert not new.exists()
    assert old.read_text() == "precious"


def test_a_job_that_is_too_big_is_skipped_with_its_reason(tmp_path):
    jobs = [
        job("a.fits", buffers=[("x", MIB)]),
        job("a.buffer", buffers=[("x", INFO.max_buffer_bytes + 1)]),
        job("a.device", buffers=[(name, 64 * MIB) for name in "vwxyz"]),
        job("a.cap", buffers=[("x", 11 * MIB)]),
    ]
    path = tmp_path / "run.jsonl"
    rounds_of(jobs, tmp_path, 1, memory_bytes=10 * MIB, output=path)
    sweep = read_sweeps([path])
    assert [probe.name for probe in sweep.probes] == ["a.fits"]
    assert {failure.kind for failure in sweep.failures} == {"skipped"}
    for failure, limit in zip(sweep.failures, ("64.0 MiB", "256.0 MiB", "10.0 MiB"), strict=True):
        assert limit in failure.reason


def test_jobs_that_do_not_fit_together_take_turns_in_memory(tmp_path):
    jobs = [job(f"c{n}", buffers=[("x", 3 * MIB)], probe=False, check=report_state) for n in range(5)]
    result = rounds_of(jobs, tmp_path, 6, memory_bytes=10 * MIB)
    assert [len(case.visits) for case in result.cases] == [6] * 5
    prepares = logged(tmp_path, "prepare")
    assert max(entry["held_bytes"] for entry in prepares) == 9 * MIB
    assert len(prepares) <= 5 + 5 * 3  # two of the five stay in place
    assert len(logged(tmp_path, "check")) == 5


def test_a_cards_own_memory_is_not_the_hosts(tmp_path):
    jobs = [job(f"c{n}", buffers=[("x", 40 * MIB)], probe=False) for n in range(4)]
    result = rounds_of(jobs, tmp_path, 3, unified_memory=False, memory_bytes=10 * MIB)
    assert [len(case.visits) for case in result.cases] == [3] * 4
    assert max(entry["held_bytes"] for entry in logged(tmp_path, "prepare")) == 120 * MIB  # of half of 256


def test_a_gpu_is_woken_before_each_process_times_anything(tmp_path):
    device = replace(scripted_device(tmp_path), waking=job("waking", seconds=0.01).plan)
    result = measure([job("a.a")], device, budget_s=1000, max_rounds=2, processes=2)
    assert [probe.name for probe in result.sweep.probes] == ["a.a"]
    run_once(job("a.a"), device, 1)
    calls = logged(tmp_path, "call")
    pids = {call["pid"] for call in calls}
    assert len(pids) == 3
    for pid in pids:
        # 0.25 s in calls of 10 ms.
        assert [call["name"] for call in calls if call["pid"] == pid].index("a.a") >= 25


def test_probes_that_share_a_buffer_count_it_once(tmp_path):
    rounds_of([job(f"a.{n}", buffers=[("x", 8 * MIB)]) for n in range(5)], tmp_path, 3, memory_bytes=10 * MIB)
    assert len(logged(tmp_path, "prepare")) == 5


def test_probes_stay_within_the_limit_although_shared_memory_is_never_freed(tmp_path):
    jobs = [job(f"a.{n}", buffers=[(f"x{n}", n * MIB)]) for n in range(1, 7)]
    result = rounds_of(jobs, tmp_path, 3, memory_bytes=10 * MIB)
    assert [len(probe.visits) for probe in result.sweep.probes] == [3] * 6
    assert max(entry["held_bytes"] for entry in logged(tmp_path, "prepare")) <= 10 * MIB


@pytest.mark.parametrize(("min_rounds", "words"), [(1, "one complete round"), (3, "3 complete rounds")])
def test_the_least_rounds_are_done_past_the_budget_with_a_warning(tmp_path, min_rounds, words):
    heard = []
    jobs, device = [job("a.a"), job("a.b")], scripted_device(tmp_path)
    result = measure(jobs, device, budget_s=0, min_rounds=min_rounds, on_warning=heard.append)
    assert [len(probe.visits) for probe in result.sweep.probes] == [min_rounds] * 2
    assert any(words in warning for warning in heard)
    assert tuple(heard) == result.warnings


def test_the_budget_ends_the_sweep_and_progress_is_reported_on_the_way(tmp_path):
    seen = []
    jobs = [job(f"a.{n}", sleep_s=0.002) for n in range(5)]
    result = measure(jobs, scripted_device(tmp_path), budget_s=1.5, max_rounds=10**6, on_progress=seen.append)
    assert 0.002 * len(logged(tmp_path, "call")) < 1.5 + 0.25  # a slower machine only makes fewer calls
    assert (seen[0].jobs_done, seen[0].jobs, seen[0].budget_s) == (0, 5, 1.5)
    assert seen[-1].jobs_done == 5
    assert all(a.samples <= b.samples <= result.sweep.sample_count for a, b in pairwise(seen))


@pytest.mark.parametrize(
    ("jobs", "options", "message"),
    [
        ([], {}, "nothing to measure"),
        ([job("a.b", axes={"n": 1})] * 2, {}, r"a.b\[n=1\] is listed 2 times"),
        ([job("case", probe=False, check=lambda _: 1)], {}, "check of case cannot be sent"),
        ([job("a.b")], {"budget_s": float("nan")}, "budget is nan"),
        ([job("a.b")], {"processes": 0}, "at least 1"),
        ([job("a.b")], {"min_rounds": 3, "max_rounds": 2}, "below min_rounds"),
    ],
)
def test_bad_arguments_are_refused_before_a_worker_starts(tmp_path, jobs, options, message):
    with pytest.raises(InputError, match=message):
        measure(jobs, scripted_device(tmp_path), **{"budget_s": 1, **options})
    assert not logged(tmp_path, "open")


def test_run_once_checks_and_then_times_the_calls_asked_for(tmp_path):
    run = run_once(job("case", seconds=0.5, probe=False, check=report_state), scripted_device(tmp_path), 7)
    assert (run.seconds, run.compile_s, run.checked["calls"]) == ((0.5,) * 7, 0.25, 1)
    assert len(logged(tmp_path, "call")) == 1 + 1 + 7


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"check": reject}, CheckError, r"case: out\[3\]"),
        ({"fault": "crash"}, DeviceError, "case: the worker ended with signal 11"),
        ({"seconds": float("nan")}, DeviceError, "impossible time"),
        ({"buffers": [("x", 2**40)]}, InputError, "case: Buffer 'x' needs"),
    ],
)
def test_run_once_raises_the_kind_of_error_that_occurred(tmp_path, fields, error, message):
    with pytest.raises(error, match=message):
        run_once(job("case", probe=False, **fields), scripted_device(tmp_path), 3)
