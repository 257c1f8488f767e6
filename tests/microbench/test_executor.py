import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from microbench.base.errors import DeviceError, GroupLimitError, InputError
from microbench.opencl.observed import Copied, Flushed, Launched, Marked, Waited
from microbench.plan import (
    Affine,
    Allocate,
    Bind,
    Buffer,
    Copy,
    Counts,
    Fill,
    Free,
    HostArray,
    HostScalar,
    Kernel,
    Launch,
    Plan,
    Range,
    Repeat,
    Ring,
    Scalar,
    Side,
    Wait,
)

ADD = Kernel(
    "add",
    "kernel void add(global const int *x, global int *y, int k) "
    "{ size_t i = get_global_id(0); y[i] = x[i] + k; }",
)
X, Y = Buffer("x", 32), Buffer("y", 32)
EIGHT = np.arange(8, dtype=np.int32)


def add(x, y, k=1, size=8, **options):
    return Launch(ADD, (x, y, k if isinstance(k, HostScalar) else Scalar("int32", k)), (size,), **options)


def ints(prepared, name):
    return prepared.read(name).view(np.int32)


def run(session, commands, data=None, **options):
    prepared = session.prepare(Plan(tuple(commands)), data or {}, **options)
    assert prepared.call() > 0
    return prepared


def pages(name, count, nbytes=32):
    return tuple(Buffer(f"{name}{page}", nbytes) for page in range(count))


def test_the_launches_that_compile_a_kernel_leave_the_data_as_given(session):
    twice = Kernel("twice", "kernel void twice(global int *x) { x[get_global_id(0)] *= 2; }")
    plan = Plan((Repeat(3, (Launch(twice, (X,), (8,)),)), Wait()))
    prepared = session.prepare(plan, {"x": EIGHT})
    assert (ints(prepared, "x") == EIGHT).all()
    prepared.call()
    assert (ints(prepared, "x") == 8 * EIGHT).all()
    assert prepared.compile_s > 0
    assert session.prepare(plan).compile_s == 0


def test_offsets_and_scalars_follow_the_loop_indices(session):
    launch = add(Buffer("x", 48), Buffer("y", 48), Affine(5, (100, -1)), 2, offset=(Affine(0, (6, 2)),))
    prepared = run(session, [Repeat(2, (Repeat(3, (launch,)),)), Repeat(0, (add(X, Y),)), Wait()])
    assert ints(prepared, "y").tolist() == [5, 5, 4, 4, 3, 3, 105, 105, 104, 104, 103, 103]


def test_vectors_and_a_three_dimensional_offset_reach_the_kernel(session):
    source = """kernel void echo(global long *out, long8 v, int3 w, float f) {
        vstore8(v, 0, out);
        out[8] = get_global_offset(0); out[9] = get_global_offset(1); out[10] = get_global_offset(2);
        out[11] = w.z; out[12] = 4 * f; }"""
    geometry = (1, -2, 3, 2**40, 5, 6, 7, 8)
    args = (Buffer("out", 104), Scalar("int64", geometry), Scalar("int32", (7, 8, 9)), Scalar("float32", 2.5))
    launch = Launch(Kernel("echo", source), args, (1, 1, 1), (1, 1, 1), (Affine(3), Affine(0), Affine(1)))
    assert run(session, [launch, Wait()]).read("out").view(np.int64).tolist() == [*geometry, 3, 0, 1, 9, 10]


@st.composite
def rings(draw, name):
    lead, period = draw(st.integers(0, 2)), draw(st.integers(1, 3))
    index = draw(st.sampled_from([Affine(1), Affine(0, (1,)), Affine(0, (4, 1)), Affine(1, (4, 1))]))
    return Ring(pages(name, lead + period), index, lead)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(rings("x"), rings("y"), st.sampled_from([1, Affine(0, (4, 1))]))
def test_rings_bind_the_pages_that_they_pick(session, xs, ys, k):
    data = {page.name: EIGHT + 100 * n for n, page in enumerate(xs.items + ys.items)}
    prepared = run(session, [Repeat(3, (Repeat(4, (add(xs, ys, k),)),)), Wait()], data)
    expected, bound = dict(data), []
    for at in np.ndindex(3, 4):
        x, y = (ring.pick(ring.index.at(at)).name for ring in (xs, ys))
        expected[y] = expected[x] + (k.at(at) if isinstance(k, Affine) else k)
        bound.append((x, y))
    assert all((ints(prepared, name) == values).all() for name, values in expected.items())
    assert [a.buffers for a in prepared.observe().actions if isinstance(a, Launched)] == bound


def streamed(tiles, pinned):
    """Tiles pass through two pages each way, with uploads and downloads on queues of their own."""
    tile, along = Affine(0, (1,)), Side(Affine(0, (32,)))
    xs, ys = Ring(pages("x", 2), tile), Ring(pages("y", 2), tile)
    up, done, down = (Ring((f"{name}0", f"{name}1"), tile) for name in ("up", "done", "down"))
    source, result = HostArray("in", 32 * tiles, pinned), HostArray("out", 32 * tiles, pinned)
    body = (
        Copy("to_device", xs, source, 32, in_host=along, queue=1, after=(done,), signal=up),
        add(xs, ys, 7, after=(up, down), signal=done),
        Copy("to_host", ys, result, 32, in_host=along, queue=2, after=(done,), signal=down),
    )
    return Plan((Range("stream", (Repeat(tiles, body),)), Wait((0, 1, 2))))


@pytest.mark.parametrize("pinned", [False, True])
def test_tiles_stream_through_pages_on_three_queues(session, pinned):
    values = np.arange(8 * 200, dtype=np.int32)
    prepared = session.prepare(streamed(200, pinned), {"in": values})
    for _ in range(2):
        prepared.call()
        assert (ints(prepared, "out") == values + 7).all()
    assert prepared.nbytes == 2 * 6400 + 4 * 32


def test_observing_gives_the_commands_their_order_and_what_each_waited_for(session):
    plan = streamed(3, pinned=False)
    prepared = session.prepare(plan)
    prepared.call()
    observed = prepared.observe()
    assert observed.counts == plan.counts() == Counts(3, 6, 96, 96, 0, 1)
    assert observed.actions[:4] == (
        Marked("enter", "stream"),
        Copied("to_device", "x0", "in", 32, False, 1),
        Launched("add", ("x0", "y0"), (8,), (1,), (), 0),
        Copied("to_host", "y0", "out", 32, False, 2),
    )
    assert observed.actions[10:] == (Marked("leave", "stream"), Flushed(1), Flushed(2), Waited((0, 1, 2)))
    waited_for = [issued.after for issued in observed.issued[1:10]]
    assert waited_for == [(), (1,), (2,), (), (4,), (5,), (2,), (7, 3), (8,)]
    stamps = [stamp for issued in observed.issued for stamp in (issued.host_start_ns, issued.host_end_ns)]
    assert [observed.host_start_ns, *stamps, observed.host_end_ns] == sorted(
        [observed.host_start_ns, *stamps, observed.host_end_ns]
    )
    assert all(issued.stamps is None for issued in observed.issued)


def test_profiling_gives_device_stamps_for_launches_and_copies(session):
    plan = streamed(2, pinned=False)
    observed = session.with_profiling(plan, session.prepare(plan)).observe()
    stamped = [issued.stamps for issued in observed.issued if issued.stamps]
    assert len(stamped) == 6
    assert all(0 < stamps.start_ns <= stamps.end_ns for stamps in stamped)


def test_the_events_of_copies_are_kept_until_the_wait(session, monkeypatch):
    """Dropping one sooner would make pyopencl block until the copy ends."""
    from microbench.opencl import executor

    real, history = executor.driver_functions, []

    class Event:
        def __del__(self):
            history.append("dropped")

    spies = {"to_device": lambda *_: Event(), "finish": lambda _: history.append("waited")}
    monkeypatch.setattr(executor, "driver_functions", lambda memory: {**real(memory), **spies})
    run(session, [Repeat(3, (Copy("to_device", X, HostArray("h", 32), 32),)), Wait()])
    assert history == ["waited", "dropped", "dropped", "dropped"]


def test_rectangular_copies_move_the_right_block(session):
    image = np.arange(6 * 10, dtype=np.int32).reshape(6, 10)
    page, corner = Buffer("page", 3 * 24), Side(Affine(4, (120, 16)), 40)
    inside = Side(Affine(8), 24)
    body = (
        Copy("to_device", page, HostArray("in", 240), 16, 3, inside, corner),
        Copy("to_host", page, HostArray("out", 240), 16, 3, inside, corner, blocking=True),
    )
    prepared = run(session, [Repeat(2, (Repeat(2, body),))], {"in": image})
    expected = image.copy()
    expected[:, [0, 9]] = 0
    assert (ints(prepared, "out").reshape(6, 10) == expected).all()
    assert (ints(prepared, "page").reshape(3, 6)[:, 2:] == image[3:, 5:9]).all()
    assert prepared.observe().counts == Counts(0, 8, 192, 192, 4, 0)


def test_the_driver_is_shown_no_host_memory_before_or_after_a_rectangle(session, monkeypatch):
    from microbench.opencl.binding import cl

    tile = Copy("to_device", X, HostArray("in", 400), 8, 3, Side(), Side(Affine(4, (120,)), 40))
    session.prepare(Plan((tile,))).close()  # which tests such copies once
    shown, write = [], cl._cl._enqueue_write_buffer_rect

    def spy(queue, buffer, host, origin, host_origin, *rest):
        shown.append((np.frombuffer(host, np.int32)[[0, -1]].tolist(), host_origin))
        return write(queue, buffer, host, origin, host_origin, *rest)

    monkeypatch.setattr(cl._cl, "_enqueue_write_buffer_rect", spy)
    run(session, [Repeat(2, (tile,)), Wait()], {"in": np.arange(100, dtype=np.int32)})
    assert shown == [([1, 22], (0, 0, 0)), ([31, 52], (0, 0, 0))]


def test_a_value_read_by_the_host_becomes_the_next_argument(session):
    host = HostArray("k", 4)
    body = (
        Copy("to_host", X, host, 4, in_buffer=Side(Affine(4)), blocking=True),
        add(X, X, HostScalar("int32", host)),
    )
    assert (ints(run(session, [Repeat(3, body), Wait()], {"x": EIGHT}), "x") == EIGHT + 1 + 2 + 4).all()


def test_buffers_allocated_in_the_call_are_bound_and_outputs_stay_readable(session):
    work = Ring(pages("work", 2), Affine(0, (1,)))
    commands = [
        *(Allocate(buffer) for buffer in (*work.items, Y)),
        Bind(),
        Repeat(2, (add(X, work, 1), add(work, Y, 10))),
        Wait(),
        *(Free(buffer) for buffer in work.items),
    ]
    prepared = run(session, commands, {"x": EIGHT})
    prepared.call()
    assert (ints(prepared, "y") == EIGHT + 11).all()
    with pytest.raises(InputError, match="holds no 'work0'"):
        prepared.read("work0")
    actions = prepared.observe().actions
    kinds = [action.kind for action in actions if isinstance(action, Marked)]
    assert kinds == ["allocate"] * 3 + ["set_args"] * 4 + ["free"] * 2
    assert [a.buffers for a in actions if isinstance(a, Launched)][2:] == [("x", "work1"), ("work1", "y")]


@pytest.mark.parametrize("stored", [np.asfortranarray, lambda a: a.astype(a.dtype.newbyteorder())])
def test_data_arrives_in_c_order_and_native_bytes_on_both_sides(session, stored):
    host = HostArray("x", 32)
    prepared = session.prepare(
        Plan((Copy("to_device", X, host, 4), Wait())), {"x": stored(EIGHT.reshape(2, 4))}
    )
    assert (ints(prepared, X) == EIGHT).all()
    assert (ints(prepared, host) == EIGHT).all()


@pytest.mark.parametrize("fill", [Fill(), Fill("int8", -128, 128), Fill("bfloat16", -1, 1), Fill("float64")])
def test_a_fill_covers_the_whole_buffer_and_its_whole_range(session, fill):
    buffer = Buffer("filled", (3 << 20) + 8, fill)
    prepared = run(session, [Copy("to_host", buffer, HostArray("h", 4), 4, blocking=True)])
    values = prepared.read("filled").view(fill.dtype).astype(float)
    for part in (values, values[-5000:]):
        margin = (fill.high - fill.low) / 50
        assert fill.low <= part.min() < fill.low + margin
        assert fill.high - margin < part.max() < fill.high


def test_only_plans_that_share_see_the_same_memory(session):
    shared = Buffer("pooled", 32)
    run(session, [add(X, shared, 3), Wait()], {"x": EIGHT}, share=True).close()
    reader = [add(shared, Y, 0), Wait()]
    assert (ints(run(session, reader, share=True), "y") == EIGHT + 3).all()
    assert (ints(run(session, reader), "y") == 0).all()


def test_plans_that_share_hold_only_the_last_call_s_allocations(session):
    commands = [Allocate(Y), Bind(), add(X, Y), Wait()]
    first, second = run(session, commands, share=True), run(session, commands, share=True)
    assert (ints(second, "y") == 1).all()
    with pytest.raises(InputError):
        first.read("y")


def writer(value, needs=()):
    return Kernel("fusion", f"kernel void fusion(global int *y) {{ y[0] = {value}; }}", needs)


def test_kernels_built_together_keep_their_own_meaning(session):
    kernels = {
        1: writer("1"),
        2: writer("2"),
        3: writer("N", ("#define N 3",)),
        4: writer("N", ("#define N 4",)),
        5: writer("f()", ("int f(void) { return 5; }",)),
        6: writer("f()", ("int f(void) { return 6; }",)),
    }
    session.build(kernels.values())
    for value, kernel in kernels.items():
        prepared = run(session, [Launch(kernel, (Y,)), Wait()])
        assert ints(prepared, "y")[0] == value
        assert prepared.observe().actions[0].kernel == "fusion"


def test_a_kernel_that_does_not_compile_fails_only_its_own_plan(session):
    good, bad = writer("7"), writer("no_such_name")
    session.build([good, bad])
    assert ints(run(session, [Launch(good, (Y,)), Wait()]), "y")[0] == 7
    with pytest.raises(DeviceError, match="no_such_name"):
        session.prepare(Plan((Launch(bad, (Y,)), Wait())))


def test_a_launch_that_the_driver_refuses_leaves_the_session_usable(session):
    too_many = 2 * session.info.max_group_size
    with pytest.raises(GroupLimitError, match="CL_KERNEL_WORK_GROUP_SIZE"):
        run(session, [add(X, Y, size=too_many, local_size=(too_many,)), Wait()])
    assert (ints(run(session, [add(X, Y), Wait()]), "y") == 1).all()


def test_names_in_a_plan_stay_text(session):
    name = "'); raise SystemExit\n# é"
    launch = add(X, Buffer(name, 32), signal=Ring((name,)), after=(Ring((name,)),))
    prepared = run(session, [Range(name, (launch,)), Wait()])
    assert (ints(prepared, name) == 1).all()
    assert prepared.observe().actions[0] == Marked("enter", name)


HOST = HostArray("h", 32)


@pytest.mark.parametrize(
    ("commands", "data", "message"),
    [
        ([add(X, Y)], {"z": EIGHT}, "data for 'z'"),
        ([add(X, Y)], {"x": EIGHT[:4]}, "has 16 bytes"),
        ([add(X, Buffer("x", 64))], {}, "2 different Buffers named 'x'"),
        ([Launch(ADD, (X, Y))], {}, "takes 3 arguments"),
        ([Allocate(Y), add(X, Y)], {}, "Add a Bind"),
        ([Allocate(Y), Bind(), Repeat(2, (add(X, Y), Free(Y)))], {}, "not allocated"),
        ([Free(Y)], {}, "not allocated"),
        ([add(X, Y, HostScalar("int32", HOST))], {}, "no copy fills"),
        ([Repeat(3, (Copy("to_host", X, HOST, 16, in_host=Side(Affine(0, (16,)))),))], {}, "0 to 48 of 'h'"),
        ([Copy("to_host", X, HOST, 8, 3, in_buffer=Side(pitch=16))], {}, "0 to 40 of 'x'"),
        ([add(X, Buffer("vast", 1 << 50))], {}, "'vast' needs .* in one buffer"),
        ([Copy("to_host", X, HostArray("h", 1 << 50), 4)], {}, "of host memory"),
        ([Repeat(1 << 30, (Allocate(Buffer("leak", 1 << 20)),))], {}, "The buffers need"),
    ],
)
def test_a_faulty_plan_is_refused_before_it_runs(session, commands, data, message):
    with pytest.raises(InputError, match=message):
        session.prepare(Plan((*commands, Wait())), data)


def test_a_closed_plan_cannot_be_called(session):
    prepared = run(session, [add(X, Y), Wait()])
    prepared.close()
    with pytest.raises(InputError, match="closed"):
        prepared.call()
