"""Real programs under the recorder, against what their source says that they do."""

import getpass
import json
import os
import signal
import socket
import struct
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

import perfmodel
from perfmodel.timeline.recorder.build import layer_library
from perfmodel.timeline.recorder.session import with_layer
from perfmodel.timeline.recording import read_recording
from perfmodel.timeline.timeline import LaunchShape, Use
from tests.cli import command as cli

PYOPENCL = """
import sys
from microbench.opencl.binding import all_devices, cl
queue = cl.CommandQueue(cl.Context([all_devices()[int(sys.argv[1])]]))
kernel = cl.Program(queue.context, "kernel void from_python() {}").build().from_python
for _ in range(5):
    kernel(queue, (8,), None)
queue.finish()
"""


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "run.jsonl"


def recorded(trace, *command, **options):
    result = perfmodel.record(command, trace, **options)
    return result, read_recording(trace)


def launches(timeline):
    return [command for command in timeline.commands if command.kind == "launch"]


def test_every_kind_of_call_is_recorded_with_what_it_was_given(program, trace, capfd):
    result, timeline = recorded(trace, program, "tour", "secret")
    value, own_ns = map(int, capfd.readouterr().out.split())
    assert (value, result.exit_status, result.launches, result.warnings) == (14, 0, 2, ())
    assert [(one.name, one.kind, one.direction, one.size_bytes, one.queue) for one in timeline.commands] == [
        ("clEnqueueWriteBuffer", "copy", "to_device", 1024, 0),
        ("add", "launch", None, None, 1),
        ("add", "launch", None, None, 0),
        ("clEnqueueCopyBuffer", "copy", "on_device", 256, 0),
        ("clEnqueueFillBuffer", "copy", "on_device", 128, 0),
        ("clEnqueueMapBuffer", "map", None, 64, 0),
        ("clEnqueueUnmapMemObject", "map", None, None, 0),
        ("clEnqueueReadBufferRect", "copy", "to_host", 48, 0),
    ]
    assert [one.uses for one in timeline.commands if not one.shape] == [
        (Use(0, 0, 1024, reads=False),),
        (Use(1, 0, 256, writes=False), Use(0, 0, 256, reads=False)),
        (Use(0, 512, 128, reads=False),),
        (Use(0, 0, 64, writes=False),),
        (Use(0, 0, 64, writes=False),),
        (Use(0, 0, 2 * 64 + 16, writes=False),),
    ]
    first, clone = launches(timeline)
    a, b, part = Use(0, 0, 1024), Use(1, 0, 2048), Use(1, 0, 512)
    seven, nine = struct.pack("i", 7), struct.pack("i", 9)
    assert first.shape == LaunchShape((16, 8), (4, 2), (2048, 1024), (seven,), (), (b, a, seven, 64))
    assert clone.shape == LaunchShape((16, 8), (4, 2), (512, 1024), (nine,), (), (part, a, nine, 64))
    assert clone.uses == (part, a)
    assert first.seconds == pytest.approx(own_ns * 1e-9, abs=1e-12)

    calls = timeline.calls
    assert [call.name for call in calls if call.blocking] == ["clEnqueueWriteBuffer", "clEnqueueMapBuffer"]
    waits = [call for call in calls if call.kind == "wait"]
    assert [(call.name, call.queue) for call in waits] == [("clWaitForEvents", 1), ("clFinish", 0)]
    assert [call.size_bytes for call in calls if call.kind == "allocation"] == [1024, 2048, None, 1024, None]
    assert [call.buffer for call in calls if call.kind == "allocation"] == [0, 1, None, 0, None]
    assert [(call.name, call.status) for call in calls if call.status] == [("clEnqueueNDRangeKernel", -53)]
    assert "clBuildProgram" in {call.name for call in calls if call.kind == "build"}
    for command in timeline.commands:
        assert calls[command.call].start_s <= command.start_s <= command.end_s <= timeline.end_s
    assert first.end_s <= waits[0].end_s + 1e-3

    text = trace.read_text()
    assert "/" not in text.partition("\n")[2] + str(json.loads(text.partition("\n")[0])["sites"])
    for private in (
        program,
        "secret",
        "get_global_id",
        str(trace.parent),
        f'"{getpass.getuser()}"',
        f'"{socket.gethostname()}"',
    ):
        assert private not in text


def test_the_program_sees_what_it_would_without_the_recorder(program, trace, capfd):
    subprocess.run([program, "look"], check=True, close_fds=False)
    alone = capfd.readouterr().out
    _, timeline = recorded(trace, program, "look")
    assert capfd.readouterr().out == alone
    assert alone.count(" -7\n") == 4
    assert [command.queue for command in timeline.commands] == [1, 2, 3, 0]


def test_waits_and_other_queues_name_the_call_whose_event_they_were_given(program, trace):
    _, timeline = recorded(trace, program, "events")
    first = timeline.commands[0].call
    awaited = [None if call.awaits is None else call.awaits - first for call in timeline.calls[first:]]
    assert awaited == [None, None, 1, None, 0, 3, None, None, None, None]
    after = [[place - first for place in call.after] for call in timeline.calls[first:]]
    assert after == [[], [0], [1], [], [0], [3], [0, 2], [], [], []]


def test_a_second_loader_in_one_process_is_reported(program, trace):
    count = "clGetPlatformIDs(0, None, ctypes.byref(ctypes.c_uint()))"
    script = f"""
import ctypes, shutil, sys
ctypes.CDLL("libOpenCL.so.1").{count}
path = next(line.split()[-1] for line in open("/proc/self/maps") if "libOpenCL" in line)
ctypes.CDLL(shutil.copy(path, sys.argv[1])).{count}
"""
    with pytest.raises(perfmodel.InputError, match="two OpenCL loaders"):
        perfmodel.record([sys.executable, "-c", script, trace.with_name("other.so")], trace)


def test_pyopencl_is_recorded_through_its_own_loader(device, trace):
    _, timeline = recorded(trace, sys.executable, "-c", PYOPENCL, str(device.index))
    assert [(one.name, one.shape) for one in timeline.commands] == [("from_python", LaunchShape((8,)))] * 5
    # A CPU runtime derives its memory from what happens to be free.
    varying = {
        key: getattr(device.info, key) for key in ("memory_bytes", "max_buffer_bytes", "kernel_group_size")
    }
    assert [replace(found, **varying) for found in timeline.devices] == [device.info]


def test_threads_keep_their_own_calls(program, trace):
    _, timeline = recorded(trace, program, "threads", "1500")
    assert (
        sorted(Counter(timeline.calls[one.call].thread for one in timeline.commands).values()) == [3000] * 4
    )
    assert sorted(Counter(one.queue for one in timeline.commands).values()) == [1500] * 4 + [6000]
    assert timeline.unmatched == timeline.bad_stamps == 0


def test_forked_and_started_processes_are_each_recorded_once(program, trace):
    _, timeline = recorded(trace, "sh", "-c", '"$0" fork && "$0" launch 5', program)
    assert sorted(Counter(one.queue for one in timeline.commands).values()) == [5, 11, 21]
    assert [call.size_bytes for call in timeline.calls if call.kind == "allocation"] == [77]
    assert len({call.thread for call in timeline.calls}) == 4
    assert timeline.processes == tuple(("program", None, (thread,)) for thread in range(4))


def test_ranks_are_told_apart_and_their_launcher_is_left_out(program, trace):
    script = 'OMPI_COMM_WORLD_RANK=3 SLURM_PROCID=9 "$0" launch 1; "$0" list; PMI_RANK=0 "$0" launch 2'
    _, timeline = recorded(trace, "sh", "-c", script, program)
    assert timeline.processes == (("program", 3, (0,)), ("program", 0, (1,)))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGABRT])
def test_a_crash_keeps_what_was_recorded(program, trace, number):
    result, timeline = recorded(trace, program, "die", str(int(number)))
    assert result.exit_status == 128 + number
    assert len(timeline.commands) == 3000
    assert timeline.notes == (f"The program was ended by {number.name}.",)


def test_commands_that_never_ran_are_counted(program, trace):
    result, timeline = recorded(trace, program, "unfinished")
    assert (result.launches, len(timeline.commands), timeline.unmatched) == (5, 2, 3)
    assert "3 of 5 commands have no device times" in result.warnings[-1]


@pytest.mark.parametrize(("mode", "count"), [("poll", 1), ("callback", 2)])
def test_commands_are_timed_without_a_wait_and_from_a_callback(program, trace, mode, count):
    assert len(recorded(trace, "timeout", "60", program, mode)[1].commands) == count


def test_memory_does_not_grow_with_the_launches(program, tmp_path):
    environment = with_layer(os.environ, layer_library(tmp_path), tmp_path)
    done = subprocess.run([program, "grow", "150000"], env=environment, capture_output=True, check=True)
    assert sum(path.stat().st_size for path in tmp_path.glob("*.spool")) > 150_000 * 100
    assert int(done.stdout) < 3000  # KiB; the log alone is six times that


def test_a_log_that_cannot_grow_leaves_the_program_running(program, trace):
    subprocess.run([program, "launch", "1"], check=True)  # the driver's cache is filled without the limit
    result, timeline = recorded(trace, "prlimit", "--fsize=4000000", program, "launch", "60000")
    assert result.exit_status == 0
    assert 20_000 < len(timeline.commands) < 60_000
    assert "stopped early" in timeline.notes[0]


def test_the_users_own_layer_still_runs_and_sees_the_calls_unchanged(program, trace, tmp_path, capfd):
    theirs, source = tmp_path / "theirs.so", Path(__file__).with_name("counting_layer.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", theirs, source], check=True)
    _, timeline = recorded(trace, program, "launch", "3", env=os.environ | {"OPENCL_LAYERS": str(theirs)})
    assert capfd.readouterr().out == "launch\n" * 3
    assert len(timeline.commands) == 3


def test_output_and_exit_status_pass_through(program, tmp_path):
    trace = tmp_path / "new" / "run.gz"
    done = cli.perfmodel("record", "-o", trace, "--", program, "exit", "7", "--json", status=7)
    assert done.stdout == "out\n"
    assert done.stderr.startswith("err\n")
    assert "Recorded 3 launches" in done.stderr
    assert trace.read_bytes()[:2] == b"\x1f\x8b"
    assert len(read_recording(trace).commands) == 3


def test_the_command_gets_its_words_and_the_users_environment_as_they_are(trace, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    script = 'printf "%s|%s|%s" "$0" "$MINE" "$OPENBLAS_NUM_THREADS"'
    done = cli.perfmodel("record", "-o", trace, "--", "sh", "-c", script, "$HOME; *", status=2, MINE="a=b")
    assert done.stdout == "$HOME; *|a=b|"
    assert "never loaded the recorder" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_and_the_recording_is_written(program, trace, number):
    with subprocess.Popen(
        [*cli.COMMAND, "record", "-o", trace, "--", program, "pause"],
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as running:
        assert running.stdout.readline() == b"ready\n"
        running.send_signal(number)
        assert running.wait(60) in (128 + number, 0)  # a driver's own handler may let the program go on
    assert len(read_recording(trace).commands) == 3


@pytest.mark.parametrize(
    ("words", "why", "status"),
    [
        (["{}", "launch", "0"], "other OpenCL calls", 2),
        (["{}", "refused"], r"refused its launches \(1 with error -53\)", 2),
        (["sh", "-c", "exit 5"], "exited with status 5 before the first", 5),
        (["no-such-program"], "Cannot run 'no-such-program'", 2),
        (["./solver 100"], "No shell splits", 2),
        ([], "no command", 2),
    ],
)
def test_no_launches_is_an_error_that_says_why_and_keeps_the_old_file(program, trace, words, why, status):
    trace.write_text("earlier")
    with pytest.raises(perfmodel.InputError, match=why) as caught:
        perfmodel.record([word.format(program) for word in words], trace)
    assert caught.value.exit_status == status
    assert trace.read_text() == "earlier"


def test_an_output_that_cannot_be_written_is_refused_before_the_run(tmp_path):
    script, ran = tmp_path / "script", tmp_path / "ran"
    script.write_text(f"touch '{ran}'")
    samples = tmp_path / "samples.jsonl"
    samples.write_text('{"format": "perfmodel-samples", "version": 1}\n')
    for output, why in (
        (tmp_path, "folder"),
        (script / "below", "cannot write"),
        (script, "already reads"),
        (samples, "holds samples"),
    ):
        with pytest.raises(perfmodel.InputError, match=why):
            perfmodel.record(["sh", script], output)
    assert not ran.exists()
