"""Programs as TAU shows them: it polls after each copy and wait, and each queue's stamps are late."""

from collections import defaultdict
from random import Random

import pytest

import perfmodel
from perfmodel.timeline.export import write_trace
from perfmodel.timeline.polls import with_polls
from perfmodel.timeline.readers import read_trace
from tests.timeline.profilers import write_events

US = 1e-6
TURNS = 60
CALL, GAP, HOST, IDLE_WAIT = 2, 1, 3, 9


class Traced:
    """A driver and TAU around it, in microseconds. Queue 0 runs the kernels."""

    def __init__(self, late=(0, 0, 0), latencies=(20, 20), wake=30, polls=True, drift=0, jitter=0):
        self.late, self.latencies, self.wake, self.polls, self.drift = late, latencies, wake, polls, drift
        self.jitter, self.random = jitter, Random(1)
        self.now, self.free, self.events, self.ran = 0, defaultdict(int), [], []

    def _timer(self, name, start, end, thread):
        for phase, at in zip("BE", (start, end), strict=True):
            self.events.append(
                {"name": name, "cat": "TAU", "ph": phase, "ts": str(at), "pid": "0", "tid": thread}
            )

    def _call(self, name, end, polls):
        self._timer(f"cl_int {name}(cl_command_queue) C", self.now, end, "0")
        self.now = max([end, *self.free.values()] if polls and self.polls else [end]) + HOST

    def _run(self, name, queue, length, latency):
        start = max(self.now + CALL + latency + self.random.randint(0, self.jitter), self.free[queue] + GAP)
        self.free[queue] = start + length
        self.ran.append((start, start + length))
        stamp = start + self.late[queue] + round(self.drift * start)
        self._timer(name, stamp, stamp + length, str(queue + 1))

    def launch(self, length):
        self._run("step", 0, length, self.latencies[0])
        self._call("clEnqueueNDRangeKernel", self.now + CALL, False)

    def read(self, queue, length, blocking=False):
        self._run("ReadBuffer", queue, length, self.latencies[1])
        self._call("clEnqueueReadBuffer", self.free[queue] + self.wake if blocking else self.now + CALL, True)

    def finish(self, queue):
        busy = self.free[queue] > self.now
        self._call("clFinish", self.free[queue] + self.wake if busy else self.now + IDLE_WAIT, True)

    def overlapped(self, kernel=15, copy=45, turns=TURNS):
        for turn in range(turns):
            self.launch(kernel)
            self.read(1 + turn % 2, copy)
            self.finish(2 - turn % 2)
        return self

    def saved(self, folder):
        return write_events(folder / "trace", self.events)

    @property
    def span_s(self):
        return (max(end for _, end in self.ran) - min(self.ran)[0]) * US


def test_each_queues_clock_is_set_by_the_polls_and_the_reader_keeps_the_files_stamps(tmp_path):
    program = Traced(late=(0, 25, 8)).overlapped()
    timeline = read_trace(program.saved(tmp_path))
    mended = with_polls(timeline).commands
    errors = [
        command.start_s / US - start for command, (start, _) in zip(mended, sorted(program.ran), strict=True)
    ]
    assert -1e-6 <= min(errors) <= max(errors) <= HOST + 1e-6
    assert next(c.start_s for c in timeline.commands if c.queue == 1) == pytest.approx((5 + 22 + 25) * US)


@pytest.mark.parametrize("drift", [1e-4, -1e-4])
def test_a_clock_that_drifts_is_followed(drift, tmp_path):
    program = Traced(late=(5, 5, 5), drift=drift).overlapped(copy=20_000)
    mended = with_polls(read_trace(program.saved(tmp_path)))
    reads = [command.end_s / US for command in mended.commands if command.kind == "copy"]
    assert reads == pytest.approx([end for _, end in program.ran[1::2]], abs=25)
    assert mended.unmatched == 0


def test_a_blocking_read_is_known_although_its_stamps_follow_its_return(tmp_path):
    program = Traced(late=(30,), wake=10)
    for _ in range(TURNS):
        program.launch(15)
        program.read(0, 6, blocking=True)
    program.finish(0)
    trace = program.saved(tmp_path)
    timeline = read_trace(trace)
    assert sum(call.blocking for call in timeline.calls) == TURNS
    assert not any("TAU itself" in note for note in timeline.notes)
    assert perfmodel.replay(trace).device_span == pytest.approx(program.span_s, rel=0.005)


@pytest.mark.parametrize(("kernel", "copy"), [(15, 45), (200, 45)])
@pytest.mark.parametrize("faster", [1, 5])
def test_the_time_in_a_poll_follows_the_device_and_is_not_the_hosts(kernel, copy, faster, tmp_path):
    def program(speed):
        return Traced(late=(10, 25, 8)).overlapped(kernel // speed, copy // speed)

    what_if = dict.fromkeys(("compute_rate", "transfer_bandwidth"), f"{faster}x")
    replay = perfmodel.replay(program(1).saved(tmp_path), what_if=what_if)
    assert replay.device_span == pytest.approx(program(faster).span_s, rel=0.03)
    assert any(f"TAU itself waited for the device: {TURNS}." in warning for warning in replay.warnings)
    assert any("TAU holds the host" in assumption for assumption in replay.assumptions)


def test_without_the_programs_waits_the_polls_after_its_copies_stay(tmp_path):
    program = Traced(late=(10, 25, 8)).overlapped()
    replay = perfmodel.replay(program.saved(tmp_path), what_if={"waits": "none"})
    assert replay.device_span == pytest.approx(program.span_s - (TURNS - 1) * IDLE_WAIT * US, rel=0.02)


def test_polls_that_wake_at_once_do_not_make_outliers_of_slow_wakes(tmp_path):
    program = Traced(wake=80)
    for _ in range(TURNS):
        program.launch(15)
        for queue in (1, 2):
            program.read(queue, 45)
        program.read(0, 6, blocking=True)
    assert perfmodel.replay(program.saved(tmp_path)).device_span == pytest.approx(program.span_s, rel=0.01)


def test_a_version_that_does_not_poll_is_taken_as_traced(tmp_path):
    program = Traced(polls=False).overlapped()
    replay = perfmodel.replay(program.saved(tmp_path))
    assert replay.device_span == pytest.approx(program.span_s, rel=0.01)
    assert not any("TAU" in sentence for sentence in (*replay.warnings, *replay.assumptions))


def test_an_export_replays_as_its_trace_does(tmp_path):
    program = Traced(late=(10, 25, 8), jitter=6).overlapped()
    write_trace(read_trace(program.saved(tmp_path)), tmp_path / "export")
    assert perfmodel.replay(tmp_path / "export").device_span == pytest.approx(program.span_s, rel=0.02)


@pytest.mark.parametrize("latencies", [(30, 6), (6, 30)])
def test_copies_have_a_latency_of_their_own_which_a_what_if_scales(latencies, tmp_path):
    program = Traced(latencies=latencies).overlapped()
    replay = perfmodel.replay(program.saved(tmp_path))
    found = {constant.name: constant.seconds / US for constant in replay.constants}
    assert (found["latency"], found["copy_latency"]) == pytest.approx(latencies)
    assert replay.device_span == pytest.approx(program.span_s, abs=US)
    slower = perfmodel.replay(tmp_path / "trace", what_if={"wait_cost": "2x"})
    found = {constant.name: constant.seconds / US for constant in slower.constants}
    assert found["copy_latency"] == pytest.approx(2 * latencies[1], abs=6)
