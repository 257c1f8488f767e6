"""Stopping a program at a time limit. The limit is made to fall when the program says that it is ready."""

import os
import sys
import threading
import time

import psutil
import pytest

from perfmodel.timeline.recorder import calls, session, stopping
from perfmodel.timeline.recording import timeline_of

FAMILY = """
import os, signal, sys, time
def stay(name):
    print(name, os.getpid(), flush=True)
    time.sleep(600)
if not os.fork():
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os._exit(0) if os.fork() else stay("orphan")
if not os.fork():
    os.execve("/bin/sh", ["sh", "-c", "echo cleared $$; exec /bin/sleep 600"], {})
signal.signal(signal.SIGTERM, lambda *_: sys.exit("tidied"))
stay("parent")
"""


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    def run(command, is_ready):
        output, stop = tmp_path / "output", stopping.Stopper.stop

        def stop_when_ready(stopper):
            deadline_s = time.monotonic() + 120
            while not is_ready(output.read_text(), active.scratch) and time.monotonic() < deadline_s:
                time.sleep(0.02)
            stop(stopper)

        monkeypatch.setattr(stopping.Stopper, "stop", stop_when_ready)
        with session.recorder() as active, output.open("ab") as log:
            return *active.run(command, os.environ, log, stop_after_s=0.01), output.read_text()

    return run


def test_what_finished_behind_a_wait_is_kept_and_what_is_far_ahead_is_not_read(program, stopped, monkeypatch):
    def six_are_stamped(output, scratch):
        spools = [spool for folder in scratch.iterdir() for spool in calls.log.spools_in(folder)]
        return "ready" in output and sum(len(spool.stamps()) for spool in spools) == 6

    monkeypatch.setattr(calls, "MOST_AHEAD", 100)
    ended, assembly, _ = stopped([program, "held", "3000"], six_are_stamped)
    timeline = timeline_of(assembly.header(), assembly.lines())
    assert (ended.stopped, ended.returncode, assembly.unmatched, assembly.launches) == (True, 0, 0, 105)
    assert (len(timeline.commands), timeline.complete, timeline.unmatched) == (6, False, 0)
    assert timeline.end_s == pytest.approx(ended.seconds)
    (note,) = timeline.notes
    assert "ahead of the device" in note


def test_no_descendant_is_left_and_each_may_tidy_up(stopped):
    ended, assembly, output = stopped(
        [sys.executable, "-c", FAMILY], lambda output, _: output.count("\n") == 3
    )
    *lines, last = output.splitlines()
    assert (ended.stopped, len(lines), last) == (True, 3, "tidied")
    for pid in (int(line.split()[1]) for line in lines):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    assert "was stopped after" in assembly.why_no_launches()


def test_a_program_that_ends_in_time_is_whole(program):
    before = threading.active_count()
    with session.recorder() as active:
        ended, assembly = active.run([program, "exit", "4"], os.environ, stop_after_s=1e300)
    timeline = timeline_of(assembly.header(), assembly.lines())
    assert (ended.stopped, ended.returncode, timeline.complete, len(timeline.commands)) == (False, 4, True, 3)
    assert threading.active_count() == before
