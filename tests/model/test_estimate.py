"""What a prediction holds besides its total: the breakdown, the interval, the warnings and the baseline."""

import pytest

from microbench.plan import Buffer, Fill, Kernel, Launch, Plan, Repeat, Wait
from microbench.probes import allocation, launch, sync, transfer
from microbench.work import Access, Work
from perfmodel.model.estimate import baseline_seconds, estimate
from tests.model.simulated_gpu import GIB, MIB, PLANTED, true_seconds
from tests.model.sweeps import gpu_model

READ = """__kernel void read(__global const float4 *x, __global float4 *y) {
    const float4 v = x[get_global_id(0)];
    if (v.x + v.y + v.z + v.w < 0) *y = v;
}"""


def reading(nbytes):
    groups, args = nbytes // (16 * 250), (Buffer("x", nbytes, Fill()), Buffer("y", 16))
    work = Work(groups, 250, accesses=(Access(0, False, nbytes),))
    return Launch(Kernel("read", READ), args, (groups * 250,), (250,), work=work)


PLANS = {
    "launch": launch.burst(3000),
    "sync": sync.idle(100),
    "transfer": transfer.stream(MIB, 8, 2, 2, "pinned", spins=1000),
    "memory": Plan((Repeat(5, (reading(64 * MIB),)), Wait())),
    "compute": launch.burst(2000, spins=100_000),
    "allocation": allocation.cycle(MIB, 3, 320, 256, 1),
}


@pytest.mark.parametrize("cause", PLANS)
def test_the_breakdown_sums_to_the_total_and_names_the_cause(cause):
    result = estimate(PLANS[cause], gpu_model())
    assert sum(result.breakdown.values()) == pytest.approx(result.seconds)
    assert sum(result.by_label.values()) == pytest.approx(result.seconds)
    assert min(result.breakdown.values()) >= 0
    assert result.breakdown[cause] > 0.8 * result.seconds
    assert result.interval[0] < true_seconds(PLANS[cause]) < result.interval[1] < 2 * result.interval[0]
    assert result.warnings == ()


@pytest.mark.parametrize(
    ("plan", "named", "true_s"),
    [
        (transfer.flat("to_device", "pinned", 2 * GIB, 1, 1), "--volumes", 2 * GIB / PLANTED.upload_rate),
        (transfer.flat("to_host", "pageable", 2 * GIB, 1, 1), "--volumes", 2 * GIB / PLANTED.pageable_rate),
        (Plan((reading(4 * GIB), Wait())), "--sizes", 4 * GIB / PLANTED.dram_rate),
        (launch.burst(10**9), "1,000,000,000 launches", 10**9 * PLANTED.launch_call_s),
    ],
)
def test_work_outside_the_fitted_range_is_extrapolated_with_a_warning(plan, named, true_s):
    result = estimate(plan, gpu_model())
    (warning,) = result.warnings
    assert "outside" in warning
    assert named in warning
    assert result.seconds == pytest.approx(true_s, rel=0.05)


def test_the_fixed_cost_of_an_allocation_does_not_grow_with_its_size():
    plan = allocation.cycle(GIB, 1, 320, 256, 1)
    assert estimate(plan, gpu_model()).seconds == pytest.approx(true_seconds(plan), rel=0.25)


def test_one_prediction_leaves_no_warning_behind_for_the_next():
    assert estimate(transfer.flat("to_host", "pinned", 2 * GIB, 1, 1), gpu_model()).warnings
    assert not estimate(transfer.flat("to_host", "pinned", MIB, 1, 1), gpu_model()).warnings


def test_the_interval_is_wide_where_a_family_was_not_measured():
    quality = {family: own for family, own in gpu_model().quality.items() if family != "transfer"}
    low, high = estimate(PLANS["transfer"], gpu_model().model_copy(update={"quality": quality})).interval
    assert high > 4 * low


def test_the_baseline_is_the_textbook_sum_at_the_devices_rates():
    up, down = (transfer.flat(way, "pinned", 3_000_000, 1, 1).commands for way in transfer.DIRECTIONS)
    plan = Plan((*up, Repeat(300, (reading(7_000_000),)), *down))
    # Launches at 4 µs, copies at 6 GB/s, and kernels at 700 GB/s.
    assert baseline_seconds(plan, gpu_model()) == pytest.approx(0.0012 + 0.001 + 0.003, rel=0.03)


def test_a_copy_far_below_the_fitted_sizes_warns():
    model = gpu_model()
    name = "transfer.to_device.pinned"
    curve = model.curves[name]
    large = curve.model_copy(update={"at_bytes": curve.at_bytes[-3:], "points": curve.points[-3:]})
    trimmed = type(model).model_validate(model.model_dump() | {"curves": model.curves | {name: large}})
    plan = transfer.flat("to_device", "pinned", 4096, 1, 0)
    assert not estimate(plan, model).warnings
    assert "Sweep smaller --volumes" in estimate(plan, trimmed).warnings[0]
