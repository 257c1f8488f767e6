"""Each profiler's format, against the made-up program that the fixture was written from."""

import json

import pytest

from microbench.base.errors import InputError
from perfmodel.timeline.readers import is_trace, read_trace
from perfmodel.timeline.timeline import LaunchShape
from tests.timeline import profilers
from tests.timeline.profilers import EPOCH, WRITERS, complete, loop, nsight_rows, write_events, xla_names

OPS = list(loop(12, wait_every=5))


def microseconds(span):
    return round(span.start_s * 1e6, 3), round(span.end_s * 1e6, 3)


@pytest.mark.parametrize("tool", WRITERS)
def test_every_format_gives_the_programs_calls_and_commands(tool, tmp_path):
    path = WRITERS[tool](tmp_path / "trace", OPS)
    timeline = read_trace(path)
    assert is_trace(path)
    kinds = {"launch": "launch", "read": "copy", "wait": "wait"}
    assert [(call.kind, microseconds(call), call.blocking) for call in timeline.calls] == [
        (kinds[op.what], op.call, op.what == "read") for op in OPS
    ]
    assert [(command.call, microseconds(command)) for command in timeline.commands] == [
        (place, op.device) for place, op in enumerate(OPS) if op.device
    ]
    *kernels, read = timeline.commands
    assert [kernel.name for kernel in kernels] == ["scale", "añadir"] * 6
    assert (read.direction, read.size_bytes) == ("to_host", None if tool == "tau" else 4096)
    assert kernels[0].shape == (None if tool == "tau" else LaunchShape((256, 1, 1), (64, 1, 1)))
    assert (timeline.unmatched, timeline.bad_stamps, timeline.ranges) == (0, 0, ())
    assert timeline.end_s == pytest.approx(OPS[-1].call[1] / 1e6)


def test_stamps_that_count_from_1970_keep_their_nanoseconds(tmp_path):
    path = profilers.kineto(tmp_path / "trace", OPS[:1])
    path.write_text(path.read_text("utf-8").replace(f"{EPOCH + 7}", f"{EPOCH + 7}.123"))
    assert microseconds(read_trace(path).commands[0]) == (7.123, 16.123)


def test_kineto_counts_what_it_cannot_use(tmp_path):
    def kernel(times, correlation, base=EPOCH):
        return complete("k", times, 0, 7, base, cat="kernel", args={"correlation": correlation, "stream": 7})

    def call(name, times, correlation, category="cuda_runtime"):
        return complete(name, times, 77, 77, EPOCH, cat=category, args={"correlation": correlation})

    more = [
        kernel((900, 910), 100),
        *(call("cudaLaunchKernel", (400 + n, 401 + n), 200 + n) for n in range(4)),
        kernel((920, 915), 200),
        kernel((0, 5), 201, base=0),
        kernel((930, 940), 202) | {"dur": "soon"},
        call("cudaLaunchKernel", (500, 510), 300),
        call("cuLaunchKernel", (502, 508), 301, "cuda_driver"),
        kernel((950, 960), 301),
        complete("step", (0, 700), 77, 77, EPOCH, cat="user_annotation"),
        complete("step", (0, 700), 0, 7, EPOCH, cat="gpu_user_annotation"),
        complete("what", (0, 1), 0, 7, EPOCH, cat="mtia_ccp_events"),
    ]
    timeline = read_trace(profilers.kineto(tmp_path / "trace", OPS, more))
    assert (timeline.unmatched, timeline.bad_stamps, len(timeline.commands)) == (2, 3, 15)
    assert [found.name for found in timeline.ranges] == ["step"]
    assert timeline.calls[timeline.commands[-1].call].name == "cudaLaunchKernel"
    assert "mtia_ccp_events" in " ".join(timeline.notes)


def test_kineto_joins_a_streams_wait_to_the_event_that_it_is_for(tmp_path):
    sync = {"correlation": 51, "stream": 20, "wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 50}
    more = [
        complete("cudaEventRecord", (4, 5), 77, 77, EPOCH, cat="cuda_runtime", args={"correlation": 50}),
        complete("cudaStreamWaitEvent", (5, 6), 77, 77, EPOCH, cat="cuda_runtime", args={"correlation": 51}),
        complete("Stream Wait Event", (5, 6), 0, 20, EPOCH, cat="cuda_sync", args=sync),
    ]
    timeline = read_trace(profilers.kineto(tmp_path / "trace", OPS[:1], more))
    assert [(call.queue, call.awaits) for call in timeline.calls] == [(0, None), (0, None), (1, 1)]
    assert len(timeline.commands) == 1


def test_what_kineto_writes_beyond_json_is_read(tmp_path):
    path = profilers.kineto(tmp_path / "trace", OPS)
    data = (
        path.read_bytes()
        .replace(b"0.25", b"inf", 5)
        .replace(b"0.25", b"-nan")
        .replace(b"scale", b"s\x01\xff")
    )
    path.write_bytes(data)
    assert [command.name for command in read_trace(path).commands][:12] == ["s\x01\ufffd", "añadir"] * 6


@pytest.mark.parametrize("lanes", [(-1, -2), (1.1, 2.1), (0.1, 1.2), ("a", "b")])
def test_the_intercept_layers_kinds_of_device_track(lanes, tmp_path):
    staged = lanes[0] == 0.1
    events = []
    for number, lane in enumerate(lanes):
        events.append(
            complete("clEnqueueNDRangeKernel( clip )", (number, number + 1), 9, 9, args={"id": number})
        )
        for at, stage in enumerate((" (Queued)", " (Submitted)", " (Execution)") if staged else ("",)):
            times = (10 + at, 11 + 2 * at)
            events.append(complete(f"clip SIMD16 LWS[ NULL ]{stage}", times, 9, lane, args={"id": number}))
    commands = read_trace(write_events(tmp_path / "trace", events)).commands
    assert [(c.name, c.call, round(c.seconds * 1e6)) for c in commands] == [
        ("clip", number, 3 if staged else 1) for number in (0, 1)
    ]
    assert [command.queue for command in commands] == [0, lanes[0] != "a"]


def test_an_old_intercept_trace_with_no_ids_is_matched_by_order(tmp_path):
    events = json.loads(profilers.intercept(tmp_path / "new", OPS).read_text("utf-8"))
    old = write_events(tmp_path / "old", [event | {"args": {}} for event in events])
    assert read_trace(old).commands == read_trace(tmp_path / "new").commands


def test_tau_counts_bad_ends_and_lone_halves_and_keeps_functions_as_ranges(tmp_path):
    def half(name, phase, at, tid):
        return {"name": name, "cat": "TAU", "ph": phase, "ts": str(at), "pid": "0", "tid": tid}

    events = json.loads(profilers.tau(tmp_path / "plain", OPS).read_text("utf-8"))
    events = [half(".TAU application ", "B", 0, "1"), half("main ", "B", 0, "0"), *events]
    events += [half("main ", "E", 999, "0"), half(".TAU application ", "E", -1687403166880121, "1")]
    events += [half("void work(int) C ", phase, at, "3") for phase, at in zip("BEE", (5, 9, 12), strict=True)]
    timeline = read_trace(write_events(tmp_path / "trace", events, closing=",\n"))
    assert (timeline.unmatched, timeline.bad_stamps, len(timeline.commands)) == (1, 1, 13)
    assert [found.name for found in timeline.ranges] == ["main", "void work(int) C"]
    assert "unterminated" in timeline.notes[0]


def test_xla_on_a_cpu_counts_a_loops_ops_once(tmp_path):
    def op(name, times):
        return complete(name, times, 701, 6, args={"hlo_op": name})

    events = [
        *xla_names(701, "/host:CPU", {5: "python", 6: "tf_XLAEigen/1"}),
        complete("PjitFunction(step)", (0, 100), 701, 5),
        *(op("fusion.1", (10, 20)), complete("end: fusion.1", (19, 20), 701, 6)),
        *(op("while.5", (20, 60)), op("fusion_2", (21, 30)), op("fusion_2", (31, 40)), {}),
    ]
    timeline = read_trace(write_events(tmp_path / "trace", events, '{"traceEvents": [', "]}"))
    assert [command.name for command in timeline.commands] == ["fusion.1", "fusion_2", "fusion_2"]
    assert [found.name for found in timeline.ranges] == ["PjitFunction(step)", "while.5"]
    assert timeline.unmatched == 0


def test_nsight_keeps_processes_apart_and_reads_graphs_events_and_ranges(tmp_path):
    pid = 257 << 24
    calls = ("cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamEndCapture", "cudaGraphLaunch_v10000")
    calls += ("cudaEventRecord", "cudaEventSynchronize")
    more = [
        *nsight_rows(loop(2, kernel=(30, 30), read=False), process=2),
        *(("RUNTIME", (10**6 + n, 10**6 + n + 1, pid + 42, 90 + n, name, n)) for n, name in enumerate(calls)),
        ("GRAPH_TRACE", (2 * 10**6, 3 * 10**6, pid, 93, 0, 7, 1)),
        ("CUDA_EVENT", (pid, 94, 0, 7, 5)),
        ("SYNCHRONIZATION", (pid, 95, 0, 2**32 - 1, 5)),
        ("NVTX_EVENTS", (0, 5000, 59, pid + 42, "aten::mm, op_id = 31")),
        ("NVTX_EVENTS", (0, None, 59, pid + 42, "never ends")),
        ("NVTX_EVENTS", (0, None, 34, pid + 42, "a mark")),
    ]
    timeline = read_trace(profilers.nsight(tmp_path / "trace", OPS, more))
    assert {(timeline.calls[c.call].thread, c.queue) for c in timeline.commands} == {(0, 0), (1, 1)}
    assert sum(command.kind == "launch" for command in timeline.commands) == 14
    graph, (launch, _, wait) = timeline.commands[-1], timeline.calls[-3:]
    assert (graph.kind, timeline.calls[graph.call], launch.name) == ("other", launch, "cudaGraphLaunch")
    assert (wait.awaits, wait.status) == (len(timeline.calls) - 2, 5)
    assert ([found.name for found in timeline.ranges], timeline.unmatched) == (["aten::mm"], 1)


@pytest.mark.parametrize(
    ("content", "traced", "words"),
    [
        (b"[params]\nn = 1\n", False, "not a trace"),
        (b'{"stages": {"traceEvents": "x"}, "outputs": ["traceEvents"]}', False, "not a trace"),
        (b"", False, "not a trace"),
        (b"[\n", True, "no events"),
        (
            b'{"traceEvents": [{"ph": "X", "name": "Paint", "cat": "blink"}]}',
            True,
            "tool that perfmodel knows",
        ),
        (b"NVIDIA Tegra Profiler Report 2024", True, "nsys export"),
        (b"SQLite format 3\0" + bytes(200), True, "damaged"),
    ],
)
def test_other_files_are_refused_with_the_reason(content, traced, words, tmp_path):
    (path := tmp_path / "file").write_bytes(content)
    assert is_trace(path) == traced
    with pytest.raises(InputError, match=words):
        read_trace(path)
