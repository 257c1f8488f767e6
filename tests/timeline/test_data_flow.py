"""Advice and edits that follow the data flow. A gain is checked against the program that took the advice."""

import struct
from dataclasses import replace
from random import Random

import pytest

from perfmodel.programs import advice as advising
from perfmodel.programs.advice import advice
from perfmodel.programs.constants import Constant, own_costs
from perfmodel.programs.edits import with_fewer_waits
from perfmodel.programs.lift import lift
from perfmodel.programs.window import replayed_timeline
from perfmodel.timeline.timeline import Code, Use
from tests.timeline.drawn import US
from tests.timeline.scripted import ENQUEUE, GAP, LATENCY, WAKE, Script, reads, writes

TIMES = {"enqueue": ENQUEUE, "latency": LATENCY, "gap": GAP, "wake": WAKE, "wait_call": 1}
PLANTED = [Constant(name, time * US, "fitted") for name, time in TIMES.items()]
TURNS = 40


def looped(turn, **options):
    script = Script(**options)
    for number in range(TURNS):
        turn(script, number)
    script.read(0, site="end")
    return script.timeline()


def advised(timeline, kind):
    lifted = lift(timeline)
    return [one for one in advice(timeline, lifted, own_costs(PLANTED, lifted)[0]) if one.kind == kind]


def replayed_s(timeline, share=1):
    lifted = lift(timeline)
    plans = [with_fewer_waits(plan, share) for plan in lifted.plans]
    return pytest.approx(replayed_timeline(plans, own_costs(PLANTED, lifted)[0], timeline).end_s)


def gain_s(before, after):
    return pytest.approx(before.end_s - after.end_s)


def filters(script, _, *, waits=True, chained=True):
    """A queue for each of three kernels."""
    last = ()
    for queue in (2, 1, 0):
        source = queue + 1 if chained else 9
        after = (script.launch("f", reads(source), writes(queue), takes=100, queue=queue, after=last),)
        if waits:
            script.finish(queue)
        elif chained:
            last = after


def test_waits_that_order_queues_become_events():
    def once(**options):
        script = Script(knows_buffers=options.pop("known", True))
        filters(script, 0, **options)
        if not options.get("waits", True):
            script.wait_for(0, 1, 2)
        return script.timeline()

    with_events, apart = once(waits=False), once(waits=False, chained=False)
    assert (with_events.end_s, apart.end_s) == pytest.approx((322 * US, 128 * US))
    assert replayed_s(with_events) == with_events.end_s
    assert replayed_s(once(), 0) == with_events.end_s
    assert replayed_s(once(chained=False), 0) == apart.end_s
    assert replayed_s(once(chained=False, known=False), 0) == with_events.end_s


def test_a_command_follows_all_of_its_events():
    script = Script()
    events = [script.launch("k", takes=takes, queue=queue) for queue, takes in ((1, 500), (2, 50))]
    script.thread = 1
    script.wait_for(script.launch("k", after=tuple(events)))
    assert replayed_s(script.timeline()) == (14 + 500 + 1 + 20 + 6) * US


@pytest.mark.parametrize("known", [True, False])
def test_waits_after_kernels_order_nothing(known):
    def turn(script, _, waits=True):
        script.launch("k", Use(0, 0, 1024))
        if waits:
            script.finish()

    timeline = looped(turn, knows_buffers=known)
    (one,) = advised(timeline, "waits")
    assert (one.site, one.count) == ("a.c:41", TURNS)
    assert one.text.startswith("40 clFinish calls from a.c:41 order nothing.")
    assert one.seconds == gain_s(timeline, looped(lambda script, _: turn(script, _, False)))
    assert one.share == pytest.approx(one.seconds / timeline.end_s)


@pytest.mark.parametrize(
    "before",
    [lambda script, n: script.read(0, blocking=False), lambda script, n: script.write(1, n), filters],
)
def test_a_wait_that_does_something_is_left_alone(before):
    def turn(script, number):
        before(script, number)
        if before is not filters:
            script.launch("k", Use(0, 0, 1024))
            script.finish()

    assert advised(looped(turn), "waits") == []
    assert bool(advised(looped(turn), "events")) == (before is filters)


def test_waits_on_an_unordered_queue_or_for_another_thread_are_left_alone():
    def turn(script, number, threads=1):
        script.thread = number % threads
        script.launch("k", Use(0, 0, 1024), queue=script.thread)
        script.finish(script.thread)

    assert advice(replace(looped(turn), unordered=(0,))) == ()
    assert advice(looped(lambda script, number: turn(script, number, 2))) == ()


def test_a_value_that_is_only_looked_at_can_be_read_less_often():
    def turn(script, number, every=1, value=lambda number: struct.pack("f", 0.1 * number)):
        script.launch("k", Use(0, 0, 1024), struct.pack("i", number), value(number))
        if (number + 1) % every == 0:
            script.read(0, site="a.c:9")

    (one,) = advised(timeline := looped(turn), "reads")
    assert (one.site, one.count) == ("a.c:9", 36)
    assert one.seconds == gain_s(timeline, looped(lambda script, number: turn(script, number, 10)))
    fed_back = looped(lambda script, number: turn(script, number, value=lambda n: Random(n).randbytes(4)))
    assert advised(fed_back, "reads") == advised(looped(turn, knows_buffers=False), "reads") == []


@pytest.mark.parametrize("more", [{"nbytes": 1 << 20}, {"offset": None}, {"sends": True}])
def test_reads_of_results_stay(more):
    def turn(script, number):
        if "sends" in more:
            script.write(1, number)
        script.launch("k", Use(0, 0, 1024))
        script.read(0, more.get("nbytes", 4), 4 * number * ("offset" in more))

    assert advised(looped(turn), "reads") == []


def test_a_buffer_that_is_made_in_a_loop():
    def turn(script, number, frees=True, keeps=False):
        if not (keeps and number):
            script.create(number)
        script.launch("k", writes(number))
        script.read(number, 1 << 20)
        if frees and (not keeps or number == TURNS - 1):
            script.release(number)

    (one,) = advised(timeline := looped(turn), "buffers")
    assert (one.site, one.count) == ("a.c:7", TURNS - 1)
    assert one.seconds == gain_s(timeline, looped(lambda script, n: turn(script, n, keeps=True)))
    assert advised(looped(lambda script, n: turn(script, n, frees=False)), "buffers") == []


@pytest.mark.parametrize(
    ("buffer", "content", "use", "count"),
    [
        (lambda n: 1, lambda n: 7, reads, TURNS - 1),
        (lambda n: 1 + n, lambda n: 7, reads, TURNS - 1),
        (lambda n: 1, lambda n: n % 2, reads, 0),
        (lambda n: 1, lambda n: 7, writes, 0),
        (lambda n: 1 + n, lambda n: 7, writes, 0),
    ],
)
def test_data_that_is_sent_again(buffer, content, use, count):
    def turn(script, number, once=False):
        if not (once and number):
            script.write(buffer(number), content(number), blocking=True, site="a.c:3")
        script.launch("k", use(buffer(number)), writes(0))

    found = advised(timeline := looped(turn), "copies")
    assert [one.count for one in found] == [count] * bool(count)
    assert all(one.seconds == gain_s(timeline, looped(lambda s, n: turn(s, n, True))) for one in found)


def test_without_source_only_independent_launches_are_fused():
    def turn(script, _, source=2, fused=False):
        script.launch("a", reads(0), writes(1), takes=4 if fused else 2)
        if not fused:
            script.finish()
            script.launch("b", reads(source), writes(3), takes=2, grid=(64,), site="a.c:5")
        script.read(1, 1 << 20)

    (one,) = advised(timeline := looped(turn), "fusion")
    assert (one.site, one.count, "Fuse a and b" in one.text) == ("a.c:5", TURNS, True)
    assert one.seconds == gain_s(timeline, looped(lambda script, n: turn(script, n, fused=True)))
    assert advised(looped(lambda script, n: turn(script, n, source=1)), "fusion") == []


SECOND = {
    "own": ("y[i] = 2 * x[i];", True),
    "in_place": ("x[i] += y[i];", True),
    "stencil": ("if (i > 0 && i < 4095) y[i] = x[i - 1] + x[i + 1];", False),
    "shifted": ("if (i < 4095) y[i] = x[i + 1];", False),
    "rotated": ("y[i] = x[(i + 1) % 4096];", False),
    "reversed": ("y[i] = x[4095 - i];", False),
    "first": ("y[i] = x[i] / x[0];", False),
    "transposed": ("y[i] = x[i % 64 * 64 + i / 64];", False),
}
SOURCE = Code(
    "".join(
        f"kernel void {name}(global float *x, global float *y) {{ int i = get_global_id(0); {body} }}\n"
        for name, (body, _) in {"fill": ("x[i] = i;", True), **SECOND}.items()
    )
)


@pytest.mark.parametrize("second", SECOND)
def test_with_source_launches_that_keep_to_their_own_elements_are_fused(second):
    def turn(script, _):
        for name, y in (("fill", 2), (second, 1)):
            script.launch(name, Use(0, 0, 16384), Use(y, 0, 16384), grid=(4096,), code=SOURCE)
        script.read(1, 16384)

    assert len(advised(looped(turn), "fusion")) == SECOND[second][1]


def test_a_long_trace_is_judged_by_its_middle(monkeypatch):
    script = Script()
    for _ in range(1000):
        script.launch("k", Use(0, 0, 1024))
        script.finish()
    (whole,) = advised(script.timeline(), "waits")
    monkeypatch.setattr(advising, "MOST_CALLS", 1600)
    (part,) = advised(script.timeline(), "waits")
    assert (part.count, part.seconds) == pytest.approx((whole.count, whole.seconds), rel=0.01)
    assert part.text.startswith("About ")
