"""An instrumented call as a Timeline, with planted clocks and stamps."""

from dataclasses import replace

import pytest
from pytest import approx

from microbench.opencl.observed import EventStamps, Issued, Launched, Marked, Observed, Waited
from perfmodel.timeline.instrumented import end_to_end, observed_timeline

HOST_NS = 5_000_000_000
LAUNCH = Launched("wait", ("x",), (64,), (8,), (), 0)
# A launch is taken to be queued in the middle of its 3 µs call, and it starts 9.8 µs after it is queued.
LATENCY_US = 1.5 + 9.8


def observed(count, every_ns, device_clock):
    """A launch is queued 200 ns into its call, and runs from 10 to 30 µs after the call began."""
    issued = [Issued(Marked("enter", "solve"), HOST_NS, HOST_NS + 10)]
    for at in range(HOST_NS + 1000, HOST_NS + 1000 + count * every_ns, every_ns):
        stamps = EventStamps(*(device_clock(at + after) for after in (200, 300, 10_000, 30_000)))
        issued += [Issued(LAUNCH, at, at + 3000, (), stamps), Issued(Waited((0,)), at + 3000, at + 40_000)]
    issued.append(Issued(Marked("leave", "solve"), at + 40_000, at + 40_010))
    return Observed(tuple(issued), HOST_NS, at + 41_000)


def restamped(run, change):
    issued = [
        replace(one, stamps=change(n // 2, one.stamps)) if one.stamps else one
        for n, one in enumerate(run.issued)
    ]
    return observed_timeline(replace(run, issued=tuple(issued)), "call", {"x": 256})


def latencies_us(timeline):
    return [(one.start_s - timeline.calls[one.call].start_s) * 1e6 for one in timeline.commands]


@pytest.mark.parametrize("offset_ns", [0, -4_000_000_000, 1_800_000_000_000_000_123])
def test_the_devices_clock_may_start_anywhere(offset_ns):
    timeline = observed_timeline(observed(5, 50_000, lambda ns: ns + offset_ns), "call", {"x": 256})
    assert latencies_us(timeline) == approx([LATENCY_US] * 5)
    assert [one.seconds for one in timeline.commands] == approx([20e-6] * 5)
    assert [one.name for one in timeline.ranges] == ["call", "solve"]
    assert (timeline.commands[0].name, timeline.commands[0].kind) == ("wait", "launch")


def test_clocks_that_drift_apart_are_aligned_again():
    run = observed(1000, 10_000_000, lambda ns: round(ns * 1.00002))
    assert latencies_us(observed_timeline(run, "call", {"x": 256})) == approx([LATENCY_US] * 1000, abs=2)


def test_implausible_stamps_are_counted_and_move_no_others():
    faults = {
        1: lambda s: None,
        2: lambda s: EventStamps(0, 0, 0, 0),
        3: lambda s: replace(s, end_ns=s.start_ns - 1),
        4: lambda s: replace(s, end_ns=2**63),
        5: lambda s: EventStamps(1, 2, 3, 4),
        6: lambda s: replace(s, queued_ns=0, submit_ns=s.end_ns),  # its start and its end can still be used
    }
    timeline = restamped(observed(12, 50_000, lambda ns: ns + 777), lambda n, s: faults.get(n, replace)(s))
    assert (timeline.bad_stamps, len(timeline.calls)) == (5, 24)
    assert latencies_us(timeline) == approx([9.8] * 7)


def test_without_queued_stamps_commands_are_put_midway_between_their_bounds():
    timeline = restamped(observed(3, 50_000, lambda ns: ns + 777), lambda _, s: replace(s, queued_ns=0))
    # The last runs for 20 µs of the 41 that are left after its call begins.
    assert latencies_us(timeline) == approx([(41 - 20) / 2] * 3)


def test_a_call_with_no_stamps_at_all_has_no_commands():
    timeline = restamped(observed(3, 50_000, int), lambda *_: None)
    assert (timeline.commands, timeline.bad_stamps) == ((), 3)


def test_calls_laid_end_to_end_keep_their_commands():
    one = observed_timeline(observed(2, 50_000, int), "call", {"x": 256})
    both = end_to_end([one, one])
    assert (both.end_s, [c.call for c in both.commands]) == (2 * one.end_s, [0, 2, 4, 6])
    assert latencies_us(both) == approx([LATENCY_US] * 4)
