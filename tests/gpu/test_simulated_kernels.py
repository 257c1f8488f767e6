"""The simulated GPU's kernels against sums by hand. It has 80 units of four schedulers, at 1.5 GHz."""

import subprocess
import sys
from dataclasses import replace

import pytest

import perfmodel
from microbench.plan import Affine, Buffer, Fill, Kernel, Launch, Plan, Repeat, Scalar, Wait, rewritten
from microbench.work import Work
from perfmodel.compiler.lower import lower
from perfmodel.pipeline.examples import example_paths
from perfmodel.target import target_for
from tests.gpu.store import HERE
from tests.model.simulated_gpu import INFO, MIB, PLANTED, true_seconds

FULL = 80 * 64 * 32
"""Work-items that fill every warp slot."""
CHAIN = "{0} v = i; for (int k = 0; k < n; k += 8) {{ EIGHT(v = {1};) }} y[i] = v;"


def launch_of(body, items, local=256, n=0, nbytes=MIB, fill=None):
    source = f"""#define EIGHT(step) step step step step step step step step
    __kernel void own(__global const float *restrict x, __global float *restrict y, int n) {{
        const int i = get_global_id(0), lane = get_local_id(0); {body} }}"""
    args = Buffer("x", nbytes, fill), Buffer("y", nbytes), Scalar("int32", n)
    return Launch(Kernel("own", source), args, (items,), (local,))


def cycles(*args, **options):
    """Less the call, the latency, the kernel's fixed time and waking up."""
    return (true_seconds(Plan((launch_of(*args, **options), Wait()))) - 17.5e-6) * 1.5e9


def about(expected):
    return pytest.approx(expected, rel=0.1)


def test_a_lone_warp_waits_for_each_result_and_many_fill_the_pipe():
    body = CHAIN.format("float", "v * 0.5f + 1")
    assert cycles(body, 32, 32, n=10**6) == about(4 * 10**6)
    # Each scheduler has 16 warps, and each warp holds its pipe for two cycles. Doubles take four.
    assert cycles(body, FULL, n=10**4) == about(16 * 2 * 10**4)
    assert cycles(CHAIN.format("double", "v * 0.5 + 1"), FULL, n=10**4) == about(16 * 4 * 10**4)
    assert cycles(CHAIN.format("float", "native_sin(v)"), FULL, n=10**4) == about(16 * 8 * 10**4)


def test_one_group_too_many_takes_a_second_turn():
    body = CHAIN.format("float", "v * 0.5f + 1")
    assert cycles(body, 80 * 1024, 1024, n=10**4) == about(8 * 2 * 10**4)
    assert cycles(body, 81 * 1024, 1024, n=10**4) == about(16 * 2 * 10**4)


def test_lanes_that_part_take_both_ways():
    ways = CHAIN.format("float", "v * 0.5f + 1"), CHAIN.format("float", "v * v + 1")
    body = "if (lane & {}) {{ {} }} else {{ {} }}"
    assert cycles(body.format(1, *ways), FULL, n=10**4) == about(2 * 16 * 2 * 10**4)
    assert cycles(body.format(128, *ways), FULL, n=10**4) == about(16 * 2 * 10**4)


def test_groups_are_handed_out_at_a_finite_rate():
    assert cycles("", 100_000 * 32, 32) == about(100_000 * 1.5)


def test_group_slots_and_local_memory_limit_the_warps_of_a_unit():
    # Ten groups of one warp for each unit. With 48 KiB each they run two at a time, and otherwise together.
    body = "__local float room[{}]; room[lane] = i; barrier(CLK_LOCAL_MEM_FENCE); y[i + n] = room[lane ^ 1];"
    chain = CHAIN.format("float", "v * 0.5f + 1")
    assert cycles(body.format(12288) + chain, 800 * 32, 32, n=10**4) == about(5 * 4 * 10**4)
    assert cycles(body.format(32) + chain, 800 * 32, 32, n=10**4) == about(3 * 2 * 10**4)
    # Of 64 such groups, 32 run at a time. Each load waits for the cache.
    chase = "int at = lane; for (int k = 0; k < n; k++) at = k * 32 + (int)x[at]; y[i] = at;"
    distant = replace(PLANTED, cache_latency=5000)
    plan = Plan((launch_of(chase, 80 * 64 * 32, 32, n=1000, fill=Fill()), Wait()))
    assert true_seconds(plan, distant) * 1.5e9 == about(2 * 1000 * 5028)


@pytest.mark.parametrize(("stride", "passes"), [(1, 1), (33, 1), (8, 8), (32, 32)])
def test_lanes_in_one_bank_take_turns(stride, passes):
    body = f"""__local volatile float words[2048]; float v = 0;
    for (int k = 0; k < n; k += 8) {{ EIGHT(v += words[lane % 32 * {stride}];) }} if (v < 0) y[0] = v;"""
    assert cycles(body, FULL, n=8000) == about(64 * 8000 * passes)


@pytest.mark.parametrize(("stride", "fetched"), [(1, 4), (2, 8), (8, 32), (16, 32)])
def test_memory_comes_in_sectors(stride, fetched):
    items = 16 * MIB
    took = cycles(f"y[i] = x[i * {stride}];", items, nbytes=4 * stride * items)
    assert took == about(items * (fetched + 4) / 700e9 * 1.5e9)


def test_a_small_table_stays_in_the_l1():
    # Each lane asks for a line of its own, which takes a cycle. From the last cache it would take two.
    body = "if (x[lane * 32] < 0) y[0] = 1;"
    assert cycles(body, 16 * MIB, nbytes=32768, fill=Fill()) == about(16 * MIB / 80)


def test_atomics_on_one_address_take_turns():
    assert cycles("atomic_add((__global int *)y, i);", MIB) == about(MIB / 32 * 2)


def test_the_cache_keeps_what_fits_from_launch_to_launch():
    def each_s(tiles):
        body = "((__global float4 *)y)[i] = ((__global const float4 *)x)[i];"
        launch = replace(launch_of(body, MIB // 16, nbytes=tiles * MIB), offset=(Affine(0, (0, MIB // 16)),))
        plan = Plan((Repeat(100 // tiles, (Repeat(tiles, (launch,)),)), Wait()))
        slow = replace(PLANTED, cache_rate=20e9, dram_rate=7e9)
        return true_seconds(plan, slow) / 100

    assert each_s(1) == about(2 * MIB / 20e9)
    assert each_s(10) == about(2 * MIB / 7e9)


def test_a_loop_without_an_end_is_refused(monkeypatch):
    monkeypatch.setattr("tests.gpu.lanes.MOST_VISITS", 100)
    with pytest.raises(ValueError, match="when a loop"):
        cycles("for (int k = i; x[k] > 0; k++) y[k] = 1;", 32, 32, fill=Fill())


def test_the_products_counts_change_nothing():
    plan = lower(perfmodel.load_pipeline(example_paths()["softmax"]), target_for(INFO)).plan
    scrambled = rewritten(
        plan, lambda part: replace(part, work=Work(7, 3), places=()) if isinstance(part, Launch) else None
    )
    assert scrambled != plan
    assert true_seconds(scrambled) == true_seconds(plan)


def test_none_of_the_products_formulas_is_loaded():
    script = "import sys, tests.model.simulated_gpu; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=HERE.parents[1], text=True).split()
    assert "tests.gpu.kernels" in loaded
    assert not {"perfmodel", "microbench.features", "microbench.reuse"}.intersection(loaded)
