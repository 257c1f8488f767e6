"""The steady loop, and a Timeline cut down to some ranges."""

from dataclasses import replace

import pytest

from microbench.base.errors import InputError
from perfmodel.timeline.analysis.columns import Calls, Commands
from perfmodel.timeline.analysis.loop import steady_loops, within
from perfmodel.timeline.timeline import Process
from tests.timeline.drawn import call, command, drawn, kernel, micro, named

CALLS = {"W": "copy", "R": "copy", "F": "wait", "B": "build", "A": "allocation"}


def spelt(*threads):
    """A call to a letter, every 10 µs. A small letter launches the kernel of that name."""
    calls, commands = [], []
    for thread, letters in enumerate(threads):
        for at, letter in enumerate(letters):
            kind = CALLS.get(letter, "launch")
            if kind in ("launch", "copy"):
                commands.append(
                    command(kind, 10 * at + 3, 10 * at + 8, letter, call=len(calls), queue=thread)
                )
            calls.append(call(kind, 10 * at, 10 * at + 2, letter, thread=thread, blocking=letter == "R"))
    return drawn(10 * max(map(len, threads)), calls, commands)


@pytest.mark.parametrize(
    ("before", "loop", "after", "turns"),
    [
        ("BAAWWW", "WabR" * 9, "RA", 9),
        ("BiF", "aF" * 3, "R", 3),
        ("B", "ab" * 20 + "F", "R", 20),
        ("sxd", "sdRxxdRp" * 12, "d", 12),
        ("i" * 5, "ab" * 50, "rrrr", 50),
        ("i" * 1500, "ab" * 50, "r" * 11, 50),
        ("ijklm" * 3, "a" * 50, "", 50),
        ("i", "".join("a" + "jk" * n + "pF" for n in (3, 9, 1, 4)), "z", 4),
        ("i", ("jk" * 6 + "p") * 5, "z", 5),
        ("i", "ab" * 10 + "c" + "ab" * 10, "z", 20),
        ("", "fg" * 40, "b" * 40, 40),
        ("BaBbF", "abF" * 9, "", 9),
        ("A", "WR" * 6, "A", 6),
    ],
)
def test_the_loop_is_told_from_what_surrounds_it(before, loop, after, turns):
    timeline = spelt(before + loop + after)
    (found,) = steady_loops(timeline, Calls(timeline.calls), Commands(timeline.commands))
    assert len(found.turns) == turns
    assert "".join(one.name for one in within(timeline, "LOOP").calls) == loop


def test_each_process_has_its_own_loop():
    ranks = Process("app", 0, (0,)), Process("app", 1, (1,))
    cut = within(replace(spelt("i" + "aF" * 9 + "z", "iji" + "bcF" * 4), processes=ranks), "loop")
    spellings = ["".join(one.name for one in cut.calls if one.thread == thread) for thread in (0, 1)]
    assert spellings == ["aF" * 9, "bcF" * 4]
    assert cut.processes == ranks


def test_ranges_are_laid_end_to_end_with_the_commands_that_they_enqueued():
    calls = [
        call("launch", 0, 2),
        call("launch", 101, 103),
        call("launch", 104, 106, after=(0, 1), awaits=0, site="a.c:1"),
        call("wait", 105, 107, thread=1),
        call("launch", 200, 202),
        call("launch", 302, 304, after=(2, 4), awaits=2),
    ]
    kernels = [kernel(3, 105, call=0), kernel(105, 110, call=1), kernel(110, 130, call=2)]
    kernels += [kernel(203, 204, call=4), kernel(305, 308, call=5)]
    ranges = [named("Step", 100, 108), named("other", 199, 205), named("step 2", 300, 310)]
    cut = within(drawn(400, calls, kernels, ranges), "step")
    assert cut.end_s == micro(30 + 10)
    assert tuple(one.start_s for one in cut.calls) == micro(1, 4, 32)
    assert [(c.after, c.awaits, c.site) for c in cut.calls[1:]] == [((0,), None, "a.c:1"), ((1,), 1, None)]
    assert [one.call for one in cut.commands] == [0, 1, 2]
    assert tuple(one.end_s for one in cut.commands) == micro(10, 30, 38)
    assert [one.name for one in cut.ranges] == ["Step", "step 2"]


def test_a_marked_range_wins_and_a_wrong_name_lists_the_right_ones():
    timeline = replace(spelt("i" + "ab" * 9), ranges=(named("my loop", 0, 9),))
    assert [one.name for one in within(timeline, "loop").calls] == ["i"]
    assert len(within(timeline, "steady").calls) == 18
    with pytest.raises(InputError, match=r"steady loop.*my loop"):
        within(timeline, "solve")
    with pytest.raises(InputError, match="no steady loop"):
        within(spelt("abcab"), "loop")


def test_a_trace_without_calls_has_a_loop_too():
    kernels = [kernel(10 * at, 10 * at + 5, name) for at, name in enumerate("i" + "ab" * 4 + "z")]
    cut = within(drawn(100, [], kernels), "loop")
    assert ("".join(one.name for one in cut.commands), cut.end_s) == ("ab" * 4, micro(75))
