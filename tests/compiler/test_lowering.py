"""What lowering makes of a schedule, against tallies done by hand. These need no device."""

from dataclasses import replace

import pytest

from microbench.base.errors import InputError
from microbench.plan import Allocate, Free, HostScalar, Launch, Wait
from perfmodel.compiler.commands import MAX_QUEUED
from perfmodel.compiler.lower import lower
from tests.compiler.harness import CPU, inline
from tests.compiler.hazards import unrolled

BLUR = {"across": "shift(x, 0, -1) + shift(x, 0, 1)", "down": "shift(across, -1, 0) + shift(across, 1, 0)"}
NORMALISE = {"total": "sum(x)", "y": "x / total"}


def plan_of(*args, **schedule):
    return lower(inline(*args, **schedule), CPU).plan


def names(stages, outputs=None, **schedule):
    return [kernel.name for kernel in plan_of({"x": [8, 8]}, stages, outputs, **schedule).kernels()]


def launches(plan):
    return [(step, times) for step, times in plan.steps() if isinstance(step, Launch)]


@pytest.mark.parametrize("fusion", ["auto", "none"])
def test_a_streamed_tile_brings_its_halo_but_stops_at_the_edge(fusion):
    counts = plan_of({"x": [10, 12]}, BLUR, tile=[4, 5], transfer="tile", fusion=fusion).counts()
    # Rows 0-4, 3-8 and 7-9, by columns 0-5, 4-10 and 9-11.
    assert counts.bytes_to_device == (5 + 6 + 3) * (6 + 7 + 3) * 4
    assert counts.bytes_to_host == 10 * 12 * 4
    assert counts.launches == 9 * (1 if fusion == "auto" else 2)


def test_a_halo_between_kernels_is_recomputed():
    plan = plan_of({"x": [10, 12]}, BLUR, tile=[4], fusion="none")
    written = {"across": 0, "down": 0}
    for launch, times in launches(plan):
        written[launch.kernel.name] += times * sum(
            a.rows * a.row_bytes for a in launch.work.accesses if a.writes
        )
    assert written == {"across": (5 + 6 + 3) * 12 * 4, "down": 10 * 12 * 4}
    assert sorted(buffer.nbytes for buffer in plan.buffers()) == [6 * 12 * 4, 480, 480]


def test_a_one_sided_shift_has_a_one_sided_halo():
    counts = plan_of({"x": [12]}, {"y": "x + shift(x, 2)"}, tile=[4], transfer="tile").counts()
    assert counts.bytes_to_device == (6 + 6 + 4) * 4


@pytest.mark.parametrize(("transfer", "up", "down"), [("none", 0, 0), ("whole", 1, 1), ("tile", 2, 1)])
def test_a_streamed_tensor_is_uploaded_for_each_section_that_reads_it(transfer, up, down):
    counts = plan_of({"x": [100]}, NORMALISE, tile=[30], transfer=transfer).counts()
    assert (counts.bytes_to_device, counts.bytes_to_host, counts.launches) == (
        400 * up,
        400 * down,
        4 + 1 + 4,
    )


def test_an_operand_that_cannot_be_tiled_is_uploaded_once():
    loop = {"loop": {"count": 5, "carry": {"x": "y"}}}
    counts = plan_of(
        {"x": [12, 8], "w": [8, 8]}, {"y": "x @ w"}, tables=loop, tile=[4], transfer="tile"
    ).counts()
    assert (counts.bytes_to_device, counts.bytes_to_host) == ((5 * 96 + 64) * 4, 5 * 96 * 4)


@pytest.mark.parametrize(("sync", "waits"), [("end", 1), ("tile", 3), ("launch", 6)])
def test_the_host_waits_when_the_schedule_says(sync, waits):
    plan = plan_of({"x": [10, 12]}, BLUR, tile=[4], fusion="none", transfer="none", sync=sync)
    assert plan.counts().waits == waits


@pytest.mark.parametrize(("scalars", "reads"), [("device", 0), ("host", 1)])
def test_a_host_scalar_is_read_and_passed_by_value(scalars, reads):
    plan = plan_of({"x": [100]}, NORMALISE, scalars=scalars)
    assert plan.counts().blocking_reads == reads
    assert sum(isinstance(arg, HostScalar) for launch, _ in launches(plan) for arg in launch.args) == reads


@pytest.mark.parametrize(("every", "reads"), [(1, 10), (3, 3), (10, 1), (11, 0)])
def test_the_watched_value_is_read_every_so_often(every, reads):
    loop = {"loop": {"count": 10, "carry": {"x": "y"}, "watch": "total"}}
    counts = plan_of({"x": [100]}, NORMALISE, tables=loop, watch_every=every).counts()
    assert (counts.blocking_reads, counts.launches) == (reads, 20)


@pytest.mark.parametrize(
    ("contract", "allocated", "freed", "launched"),
    [
        ("prepared", [], [], 2),
        ("session", [400], [], 2),
        ("fresh", [4, 400], [4, 400], 2),
        ("workspace", [4], [4], 0),
    ],
)
def test_a_contract_says_what_the_call_allocates(contract, allocated, freed, launched):
    plan = plan_of({"x": [100]}, NORMALISE, contract=contract)
    for kind, sizes in ((Allocate, allocated), (Free, freed)):
        assert sorted(step.buffer.nbytes for step, _ in plan.steps() if isinstance(step, kind)) == sizes
    assert plan.counts().launches == launched


def test_a_plan_does_not_grow_with_its_launches():
    def plan(side, count):
        loop = {"loop": {"count": count, "carry": {"x": "down"}}}
        return plan_of({"x": [side, side]}, BLUR, tables=loop, tile=[10, 10], transfer="tile", pages=2)

    billion = plan(10_000, 1000)
    assert billion.counts().launches == 10**9
    assert len(list(billion.steps())) < 200
    assert len(list(plan(10_000_000, 10**9).steps())) < 200


def test_the_host_never_runs_far_ahead():
    loop = {"loop": {"count": 3, "carry": {"x": "y"}}}
    queued = most = 0
    for step, _ in unrolled(plan_of({"x": [70, 300]}, {"y": "-x"}, tables=loop, tile=[1, 1]).commands):
        queued = 0 if isinstance(step, Wait) else queued + 1
        most = max(most, queued)
    assert MAX_QUEUED / 2 < most <= 2 * MAX_QUEUED


@pytest.mark.parametrize(
    "step",
    [
        "shift({0}, 1, 0) + shift({0}, -1, 0) + shift({0}, 0, 1) + shift({0}, 0, -1)",
        "shift({0}, 1, 1) * {0}",
        "{0} - mean({0}, axis=1)",
    ],
)
def test_stacked_stages_do_not_blow_up_the_work(step):
    def operations(depth, fusion):
        stages = {f"s{number + 1}": step.format(f"s{number}") for number in range(depth)}
        found = launches(plan_of({"s0": [256, 256]}, stages, fusion=fusion))
        return sum(op.count for launch, _ in found for op in launch.work.ops if op.kind in ("add", "mul"))

    assert 0 < operations(40, "auto") < 5 * operations(40, "none")


def test_an_axis_that_cannot_be_tiled_is_left_whole_and_named():
    reduced = lower(inline({"x": [8, 8]}, {"y": "sum(x, axis=0)"}, tile=[2, 4]), CPU)
    assert reduced.plan.counts().launches == 2
    assert reduced.warnings == ("y: axis 0 is left whole, because the kernel reduces along it",)
    far = lower(inline({"x": [1000]}, {"y": "shift(x, 500)"}, tile=[2]), CPU)
    assert far.plan.counts().launches == 1
    assert "halo of 500" in far.warnings[0]


def test_unused_stages_are_left_out_with_a_warning():
    lowered = lower(inline({"x": [8]}, {"idle": "exp(x)", "y": "-x"}), CPU)
    assert [kernel.name for kernel in lowered.plan.kernels()] == ["y"]
    assert "idle does not affect any output" in lowered.warnings[0]


def test_float64_is_refused_where_the_device_lacks_it():
    with pytest.raises(InputError, match="stage 'y' needs float64"):
        lower(inline({"x": [8]}, {"y": 'cast(x, "float64")'}), replace(CPU, float64=False))


def test_fused_kernels_are_numbered_as_they_are_made_not_as_they_run():
    stages = {"a": "exp(x)", "b": "sin(x)", "total": "sum(b)", "y": "a * total"}
    pipeline = inline({"x": [8]}, stages, ["a", "y"], fusion=[["a", "y"], ["b", "total"]])
    assert [kernel.name for kernel in lower(pipeline, CPU).plan.kernels()] == ["fusion_2", "fusion"]


def test_a_stage_called_fusion_gives_way():
    assert names({"fusion": "sum(x)", "a": "x * fusion", "b": "exp(a)"}) == ["fusion_2", "fusion"]


def test_the_kernel_that_completes_a_stage_takes_its_name():
    assert names({"y": "x / sum(x)"}, tile=[4]) == ["y_2", "y_2_finish", "y"]


@pytest.mark.parametrize("name", ["blur", "x_t", "fast_blur", "to_grey", "half_step2", "Q", "RHS", "start"])
def test_a_kernel_of_one_stage_keeps_its_name(name):
    assert names({name: "-x"}) == [name]


def test_other_names_become_valid_and_distinct():
    wanted = ["kernel", "k_kernel", "é", "e", "E", "数", "量", "float4", "NAN", "size_t"]
    given = names(dict.fromkeys(wanted, "-x"), wanted, fusion="none")
    assert given == [
        "k_kernel",
        "k_kernel_2",
        "e",
        "e_2",
        "E_3",
        "stage",
        "stage_2",
        "k_float4",
        "k_NAN",
        "k_size_t_",
    ]


def test_an_explicit_group_fuses_what_auto_would_not():
    stages = {"a": "exp(sin(x))", "b": "shift(a, 1, 0) + shift(a, -1, 0)", "c": "-b"}
    assert names(stages) == ["a", "fusion"]
    assert names(stages, fusion=[["a", "b"]]) == ["fusion", "c"]


@pytest.mark.parametrize(
    ("stages", "reason"),
    [
        ({"a": "sum(x)", "b": "x * a"}, "full reduction must finish"),
        ({"a": "exp(x)", "b": "a @ x"}, "whole rows and columns"),
        ({"a": "exp(x)", "between": "-a", "b": "between + 1"}, "lies between them"),
        ({"a": "exp(x)", "between": "-a", "b": "between + a"}, "cycle"),
        ({"a": "sum(x, axis=0)", "b": "max(x, axis=1)"}, "different shapes"),
        ({"a": "sum(x, axis=1)", "b": "shift(a, 1, 0)"}, "other positions"),
    ],
)
def test_an_impossible_group_is_refused_with_its_reason(stages, reason):
    with pytest.raises(InputError, match=rf"group \['a', 'b'\] cannot be one kernel: .*{reason}"):
        names(stages, ["a", "b"], fusion=[["a", "b"]])


def test_a_group_cannot_span_the_setup_and_the_loop():
    tables = {"setup": {"a": "exp(x)"}, "loop": {"count": 2}}
    with pytest.raises(InputError, match=r"some run once, in \[setup\]"):
        plan_of({"x": [8]}, {"b": "-a"}, tables=tables, fusion=[["a", "b"]])
