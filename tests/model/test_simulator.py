"""The simulator against cases worked by hand, and against the recurrence unrolled."""

import random
import tracemalloc
from dataclasses import replace
from math import inf, nan

import pytest
from hypothesis import given, settings, strategies as st

from microbench.base.errors import InputError
from microbench.plan import Affine, Ring
from perfmodel.simulate.priced import WAIT_LABEL, Enqueue, HostWork, PricedLoop, Sync
from perfmodel.simulate.simulator import simulate, slopes, unroll
from perfmodel.timeline.causes import CAUSES

HUGE = 10**12
STRETCH = 1e-4


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-15)


def kernel(seconds, host_s=1.0, latency_s=0.0, gap_s=0.0, label="k", **where):
    return Enqueue(label, "launch", host_s, latency_s, gap_s, (("compute", seconds),), **where)


def slot(name, pages=1, base=0, steps=()):
    return Ring(tuple(f"{name}{page}" for page in range(pages)), Affine(base, steps))


def wait(*queues, call_s=0.0, wake_s=0.0):
    return Sync(queues or (0,), call_s, wake_s)


def causes(**seconds):
    return dict.fromkeys(CAUSES, 0) | seconds


def flatten(commands, indices=()):
    """The commands as issued, with each slot fixed to the name that it picks."""

    def fixed(ring):
        return ring and Ring((ring.pick(ring.index.at(indices)),))

    for command in commands:
        if isinstance(command, PricedLoop):
            for index in range(command.count):
                yield from flatten(command.body, (*indices, index))
        elif isinstance(command, Enqueue) and (command.after or command.signal):
            yield replace(command, after=tuple(map(fixed, command.after)), signal=fixed(command.signal))
        else:
            yield command


def recurrence(flat, depth, stretched=None):
    """Rows of (host start, host end, start, end). Costs of the `stretched` cause or label grow a little."""

    def cost(seconds, *accounts):
        return seconds * (1 + STRETCH) if stretched in accounts else seconds

    host, ends, last, rows = 0.0, [], {}, []
    for c in flat:
        before = host
        if isinstance(c, Enqueue):
            if depth and len(ends) >= depth:
                host = max(host, ends[-depth])
            host += cost(c.host_s, c.cause, c.label)
            own = [("engine", c.engine), ("queue", c.queue)]
            ready = max(last.get(key, -inf) for key in own + [ring.items for ring in c.after])
            start = max(host + cost(c.latency_s, "sync", c.label), ready + cost(c.gap_s, c.cause, c.label))
            ends.append(start + sum(cost(seconds, cause, c.label) for cause, seconds in c.parts))
            last.update(dict.fromkeys([*own, c.signal and c.signal.items], ends[-1]))
            rows.append((before, host, start, ends[-1]))
            continue
        if isinstance(c, Sync):
            woken = [last.get(("queue", q), -inf) + cost(c.wake_s, "sync", WAIT_LABEL) for q in c.queues]
            host = max([host + cost(c.call_s, "sync", WAIT_LABEL), *woken])
        else:
            host += cost(c.seconds, c.cause, c.label)
        rows.append((before, host, before, host))
    return rows


def total(flat, depth, stretched=None):
    return max((row[3] for row in recurrence(flat, depth, stretched)), default=0.0)


def random_commands(rng, budget, levels, most_pages):
    """About `budget` issued commands. Costs are round (ties), nearly equal (slow drift) or far apart."""
    style = rng.choice(["round", "near", "spread"])
    pages = [rng.randint(1, most_pages) for _ in range(3)]
    orderly = rng.random() < 0.6
    queues = rng.randint(1, 3)
    sync_share = rng.choice([0, 0.05, 0.2])

    def cost():
        if style == "round":
            return float(rng.randint(0, 4))
        if style == "near":
            return rng.choice([1e-6, 1e-6, 2e-6]) * rng.uniform(0.99, 1.01)
        return 10 ** rng.uniform(-7, -4)

    def ring(steps):
        which = rng.randrange(3)
        if orderly:
            return slot("abc"[which], pages[which], rng.randrange(8), steps)
        steps = tuple(rng.randint(-1, 3) for _ in range(rng.randint(0, len(steps))))
        names = slot("abc"[which], rng.randint(1, 4)).items
        base = rng.randrange(3) + (budget * len(steps) if -1 in steps else 0)
        return Ring(names, Affine(base, steps), rng.randrange(len(names)))

    def leaf(steps):
        if rng.random() < sync_share:
            return Sync(tuple(rng.sample(range(3), rng.randint(1, 3))), cost(), cost())
        if rng.random() < 0.1:
            return HostWork("work", rng.choice(["host", "allocation"]), cost() * rng.choice([1, 1, 100]))
        queue = rng.randrange(queues)
        backlog = rng.choice([1, 1, 1, 0] if steps else [1, 30, 1000])
        return Enqueue(
            rng.choice("xyz"),
            rng.choice(["launch", "transfer"]),
            cost(),
            cost() * rng.choice([1, 1, 20]),
            cost() * rng.choice([0, 1]),
            tuple((cause, cost() * backlog) for cause in rng.sample(CAUSES, rng.randint(0, 2))),
            engine=rng.choice([queue, queue, 0]),
            queue=queue,
            after=tuple(ring(steps) for _ in range(rng.randint(0, 2))),
            signal=ring(steps) if rng.random() < 0.6 else None,
        )

    def body(budget, steps):
        size = rng.randint(1, 4)
        for _ in range(size):
            if len(steps) < levels and budget >= 2 * size and rng.random() < (0.5 if steps else 0.8):
                share = budget // size
                count = rng.choice([rng.randint(0, min(12, share)), round(share ** rng.uniform(0.3, 0.9))])
                yield PricedLoop(count, tuple(body(share // max(count, 1), (*steps, rng.randint(0, 3)))))
            else:
                yield leaf(steps)

    return list(body(budget, ()))


def programs(budget, levels, most_pages=8):
    seeds = st.integers(0, 2**32).map(random.Random)
    return seeds.map(lambda rng: random_commands(rng, budget, levels, most_pages))


DEPTHS = st.sampled_from([1, 2, 3, 5, 16, 70, 256])


def assert_follows_the_recurrence(commands, depth):
    flat = list(flatten(commands))
    expected = total(flat, depth)
    for result in simulate(commands, depth), simulate(flat, depth):
        assert result.seconds == close(expected)
        assert tuple(result.breakdown) == CAUSES
        for split in result.breakdown, result.by_label:
            assert sum(split.values()) == close(expected)
            assert all(seconds >= 0 for seconds in split.values())
    assert simulate(commands, depth, breakdown=False).seconds == close(expected)


@seeded(200)
@given(programs(3000, 3))
def test_loops_equal_the_unrolled_recurrence(commands):
    assert_follows_the_recurrence(commands, None)


@seeded(200)
@given(programs(3000, 3), DEPTHS)
def test_loops_equal_the_unrolled_recurrence_under_back_pressure(commands, depth):
    assert_follows_the_recurrence(commands, depth)


@seeded(40)
@given(programs(30_000, 6), st.sampled_from([None, 4, 1024]))
def test_deep_nests_equal_the_unrolled_recurrence(commands, depth):
    assert_follows_the_recurrence(commands, depth)


@seeded(100)
@given(programs(3000, 3, most_pages=100), st.none() | DEPTHS)
def test_long_rings_equal_the_unrolled_recurrence(commands, depth):
    assert_follows_the_recurrence(commands, depth)


@seeded(150)
@given(programs(600, 4) | programs(300, 2, most_pages=40), st.sampled_from([None, None, 5]))
def test_every_slot_ends_with_the_right_event(commands, depth):
    # A slot is seldom on the critical path, so a long reader on a queue of its own puts each one there.
    flat = list(flatten(commands))
    long_s = 2 * total(flat, depth)
    for name in sorted({c.signal.items[0] for c in flat if isinstance(c, Enqueue) and c.signal}):
        reader = kernel(long_s, host_s=0, queue=9, engine=9, after=(Ring((name,)),))
        assert simulate([*commands, reader], depth).seconds == close(total([*flat, reader], depth))


@seeded(150)
@given(programs(1500, 3), st.none() | DEPTHS, st.floats(0.01, 1), st.integers(0, 2), st.booleans())
def test_a_head_start_that_is_lost_midway_is_no_steady_state(commands, depth, share, queue, on_host):
    backlog_s = share * total(flatten(commands), depth)
    backlog = [kernel(backlog_s, host_s=0, queue=queue, engine=queue)]
    tail = [HostWork("tail", "host", backlog_s)] if on_host else []
    assert_follows_the_recurrence([*backlog, *commands, *tail], depth)


@seeded(100)
@given(programs(400, 3), st.none() | DEPTHS)
def test_stretching_a_cause_or_label_delays_the_end_by_at_least_its_share(commands, depth):
    # The shares sum to the total, so this holds for all of them only if they come from critical paths.
    flat = list(flatten(commands))
    seconds = total(flat, depth)
    for result in simulate(commands, depth), simulate(flat, depth):
        for account, share in (result.breakdown | result.by_label).items():
            assert total(flat, depth, account) - seconds >= STRETCH * (share - 1e-8 * seconds)


@seeded(60)
@given(programs(400, 3), st.none() | DEPTHS, st.integers(0, 200))
def test_unroll_gives_the_times_of_the_first_commands(commands, depth, limit):
    expected = recurrence(flatten(commands), depth)[:limit]
    timed = [(t.host_start, t.host_end, t.start, t.end) for t in unroll(commands, depth, limit)]
    assert timed == [close(row) for row in expected]


@seeded(40)
@given(programs(100, 2), st.sampled_from([None, 3, 70]))
def test_a_huge_loop_equals_the_same_loop_in_two_levels(commands, depth):
    body = tuple(flatten(commands))[:12]
    whole = simulate([PricedLoop(HUGE, body)], depth)
    split = simulate([PricedLoop(10**6, (PricedLoop(10**6 - 7, body), PricedLoop(7, body)))], depth)
    assert split == whole


def retimed(commands, change):
    """The commands with `change` applied to each time in turn, in the order in which `slopes` lists them."""

    def one(c):
        if isinstance(c, PricedLoop):
            return PricedLoop(c.count, retimed(c.body, change))
        if isinstance(c, Sync):
            return replace(c, call_s=change(c.call_s), wake_s=change(c.wake_s))
        if isinstance(c, HostWork):
            return replace(c, seconds=change(c.seconds))
        times = {name: change(getattr(c, name)) for name in ("host_s", "latency_s", "gap_s")}
        return replace(c, **times, parts=tuple((cause, change(seconds)) for cause, seconds in c.parts))

    return tuple(map(one, commands))


def listed_times(commands):
    found = []
    retimed(commands, found.append)
    return found


def end_with(commands, times, depth):
    remaining = iter(times)
    return total(flatten(retimed(commands, lambda _: next(remaining))), depth)


@seeded(150)
@given(programs(1000, 3) | programs(1000, 3, most_pages=100), st.none() | DEPTHS)
def test_slopes_times_costs_sum_to_the_end(commands, depth):
    pairs = zip(slopes(commands, depth), listed_times(commands), strict=True)
    assert sum(count * seconds for count, seconds in pairs) == close(total(flatten(commands), depth))


@seeded(60)
@given(programs(80, 2), st.none() | DEPTHS, st.integers(0, 2**32))
def test_slopes_lie_between_the_differences_on_either_side(commands, depth, seed):
    # The end is convex in each time, so the two differences are equal away from a tie. With times that are
    # whole numbers and a step of a power of two, they are also exact.
    rng, step = random.Random(seed), 2.0**-12
    most = rng.choice([3, 10**6])
    commands = retimed(commands, lambda _: float(rng.randint(0, most)))
    times = listed_times(commands)
    end = end_with(commands, times, depth)
    for n, count in enumerate(slopes(commands, depth)):
        less, more = (
            end_with(commands, [*times[:n], times[n] + by, *times[n + 1 :]], depth) for by in (-step, step)
        )
        assert (end - less) / step <= count <= (more - end) / step


def test_slopes_count_every_turn_of_nested_loops():
    unused = PricedLoop(0, (kernel(1),))
    loops = PricedLoop(HUGE, (PricedLoop(HUGE, (kernel(10, latency_s=2, gap_s=1),)), wait(wake_s=3)))
    launch, sync = [HUGE, HUGE, HUGE * (HUGE - 1), HUGE**2], [0, HUGE]
    assert slopes([unused, loops], None) == [0, 0, 0, 0, *launch, *sync]


def streamed(name, pages, tiles):
    """Each tile is uploaded, computed and downloaded, on three queues. For use inside one other loop."""
    filled, used, drained = (slot(f"{name} {event} ", pages, steps=(0, 1)) for event in "fud")
    body = (
        kernel(5, label="up", queue=1, engine=1, after=(used,), signal=filled),
        kernel(7, after=(filled, drained), signal=used),
        kernel(4, label="down", queue=2, engine=2, after=(used,), signal=drained),
    )
    return PricedLoop(tiles, body), wait(0, 1, 2)


def peak_bytes(commands, depth):
    tracemalloc.start()
    try:
        seconds = simulate(commands, depth).seconds
        return tracemalloc.get_traced_memory()[1], seconds
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("depth", [None, 16])
@pytest.mark.parametrize("iterations", [1, 1000])
def test_memory_is_linear_in_the_loops_that_have_pages(iterations, depth):
    def peak(stages):
        body = tuple(command for n in range(stages) for command in streamed(f"s{n}", 2, 64))
        nbytes, seconds = peak_bytes([PricedLoop(iterations, body)], depth)
        assert seconds == iterations * stages * (1 + 5 + 7 * 64 + 4)
        return nbytes

    assert peak(80) < 6 * peak(20)


@pytest.mark.parametrize("pages", [512, 509])
def test_memory_is_linear_in_the_pages(pages):
    # Every state that is compared is also kept, so this bounds the time as well.
    (few, _), (many, seconds) = (
        peak_bytes([PricedLoop(1, streamed("k", n, HUGE))], None) for n in (pages // 8, pages)
    )
    assert seconds == 1 + 5 + 7 * HUGE + 4
    assert many < 12 * few


def test_nothing_takes_no_time():
    for commands in [], [PricedLoop(0, (kernel(5),))], [PricedLoop(HUGE, ())]:
        result = simulate(commands, 4)
        assert (result.seconds, result.breakdown, result.by_label) == (0, causes(), {})
        assert list(unroll(commands, 4, 10)) == []


@pytest.mark.parametrize("depth", [None, 1024])
def test_short_kernels_are_bound_by_the_host(depth):
    result = simulate([PricedLoop(HUGE, (kernel(1, host_s=4, latency_s=2, gap_s=1),)), wait(wake_s=3)], depth)
    assert result.seconds == 4 * HUGE + 6
    assert result.breakdown == causes(launch=4 * HUGE, compute=1, sync=2 + 3)
    assert result.by_label == {"k": 4 * HUGE + 3, WAIT_LABEL: 3}


@pytest.mark.parametrize("depth", [None, 2, 1024])
def test_long_kernels_hide_their_launches(depth):
    result = simulate([PricedLoop(HUGE, (kernel(10, host_s=4, latency_s=2, gap_s=1),))], depth)
    assert result.breakdown == causes(launch=4 + HUGE - 1, sync=2, compute=10 * HUGE)


def test_a_wait_after_each_launch_pays_the_round_trip():
    result = simulate([PricedLoop(HUGE, (kernel(10, host_s=4, latency_s=2), wait(call_s=1, wake_s=3)))], None)
    assert result.breakdown == causes(launch=4 * HUGE, compute=10 * HUGE, sync=(2 + 3) * HUGE)


def test_a_wait_on_an_idle_queue_costs_only_its_call():
    for commands in [wait(call_s=1, wake_s=9)] * 2, [PricedLoop(2, (wait(call_s=1, wake_s=9),))]:
        assert simulate(commands, None).by_label == {WAIT_LABEL: 2}


def test_an_unsignalled_slot_holds_nothing_up():
    first = kernel(2, gap_s=50, after=(slot("never"),))
    assert simulate([first], None).seconds == simulate([PricedLoop(1, (first,))], None).seconds == 3


def test_two_queues_overlap_only_on_different_engines():
    def seconds(engine):
        return simulate([PricedLoop(HUGE, (kernel(5), kernel(5, queue=1, engine=engine)))], None).seconds

    assert (seconds(1), seconds(0)) == (2 + 5 * HUGE, 1 + 10 * HUGE)


@pytest.mark.parametrize("backlog", [10**3, 10**9, 10**11])
def test_the_host_catches_up_with_a_backlog(backlog):
    # The host gains 0.25 a launch, and so leads again after about 4 * backlog launches.
    for count in 4 * backlog - 10, 4 * backlog + 10, HUGE:
        result = simulate([kernel(backlog, label="long"), PricedLoop(count, (kernel(0.75),))], None)
        assert result.seconds == max(1 + backlog + 0.75 * count, 1 + count + 0.75)
        assert ("long", backlog + 1) in result.by_label.items() or count > 4 * backlog


@pytest.mark.parametrize("count", [1000, 1024 * 1024, 1025 * 1024, HUGE])
def test_back_pressure_binds_only_once_the_queue_has_filled(count):
    # The host gains one command in about 1024. Its clock shows through the long work that follows.
    duration = 1 + 1 / 1024
    result = simulate([PricedLoop(count, (kernel(duration),)), HostWork("after", "host", 5000)], 1024)
    assert result.seconds == max(count, 1 + (count - 1024) * duration + 1) + 5000


def test_a_blocked_host_follows_the_path_of_the_command_that_it_waits_for():
    commands = [
        kernel(100, label="long"),
        PricedLoop(2, (kernel(0, label="short"),)),
        HostWork("w", "host", 7),
    ]
    for form in commands, list(flatten(commands)):
        assert simulate(form, 2).by_label == {"long": 101, "short": 1, "w": 7}


def test_a_queue_shallower_than_the_latency_limits_the_rate():
    # Eight commands pass in each round trip of 101, and the last is issued 7 after the first of its eight.
    assert simulate([PricedLoop(HUGE, (kernel(0, latency_s=100),))], 8).seconds == 101 * HUGE // 8 + 7


@pytest.mark.parametrize("pages", range(1, 9))
def test_pages_set_how_many_tiles_share_a_round_trip(pages):
    filled, used = slot("filled", pages, steps=(1,)), slot("used", pages, steps=(1,))
    upload = kernel(1, host_s=0, queue=1, engine=1, after=(used,), signal=filled)
    stages = [
        kernel(1, host_s=0, queue=n, engine=n, after=(filled,), signal=used if n == 10 else filled)
        for n in range(2, 11)
    ]
    rounds = 10**11
    assert simulate([PricedLoop(pages * rounds, (upload, *stages))], None).seconds == 10 * rounds + pages - 1


def test_a_lead_is_used_once_whichever_way_the_index_runs():
    for index, waiting in (Affine(0, (1,)), HUGE), (Affine(HUGE - 1, (-1,)), 1):
        reader = kernel(1, host_s=0, after=(Ring(("first", "even", "odd"), index, lead=1),))
        slow = kernel(2 * HUGE, host_s=0, queue=1, engine=1, signal=Ring(("first",)))
        assert simulate([slow, PricedLoop(HUGE, (reader,))], None).seconds == 2 * HUGE + waiting


@pytest.mark.parametrize("depth", [None, 8, 1024])
def test_six_levels_of_huge_loops(depth):
    body = (kernel(3, signal=slot("page", 3, steps=(1, 2, 1, 2, 1, 1))),)
    for _ in range(6):
        body = (kernel(2), PricedLoop(HUGE, body))
    result = simulate([*body, HostWork("after", "host", 1e5)], depth)
    assert result.breakdown["compute"] == close(3 * HUGE**6 + 2 * sum(HUGE**n for n in range(6)))


def test_unroll_reads_only_its_window_of_a_huge_loop():
    launch, sync = kernel(10, host_s=4, latency_s=2), wait(wake_s=3)
    timed = unroll([PricedLoop(HUGE, (launch, sync))], None, 3)
    assert [(t.command, t.host_start, t.host_end, t.start, t.end) for t in timed] == [
        (launch, 0, 4, 6, 16),
        (sync, 4, 19, 4, 19),
        (launch, 19, 23, 25, 35),
    ]


def test_a_long_list_keeps_every_label_and_neighbours_share_what_sets_one_apart():
    commands = [kernel(2, label=f"k{n}") for n in range(100_000)]
    times_s = list(simulate(commands, 1024).by_label.values())
    assert times_s == pytest.approx([2] * 100_000, rel=0.002)
    assert sum(times_s) == pytest.approx(3 + 2 * 99_999, abs=1e-3)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (kernel(-1), "negative or not finite"),
        (kernel(inf), "negative or not finite"),
        (kernel(1, latency_s=nan), "negative or not finite"),
        (wait(wake_s=-1), "negative or not finite"),
        (HostWork("w", "host", nan), "negative or not finite"),
        (PricedLoop(-1, ()), "count -1"),
        (kernel(1, signal=Ring(())), "has no item 0"),
        (kernel(1, after=(Ring(("a", "b"), Affine(-1), lead=1),)), "has no item -1"),
    ],
)
def test_an_unusable_command_is_refused(command, message):
    for commands in [command], [PricedLoop(HUGE, (command,))]:
        with pytest.raises(InputError, match=message):
            simulate(commands, None)


def test_a_queue_must_hold_a_command():
    with pytest.raises(InputError, match="queue depth is 0"):
        simulate([PricedLoop(2, (kernel(1),))], 0)
