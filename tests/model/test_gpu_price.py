"""Each part of a GPU's price, against a sum by hand on costs that leave only that part."""

from dataclasses import replace

import pytest

from microbench.features import Traffic
from microbench.work import Access, OpCount, Stretch, Walk, Work, Written
from perfmodel.model.prices.launch import kernel_time
from perfmodel.model.specs import EMPTY
from perfmodel.model.terms import assumed_costs, unit_of
from tests.model.simulated_gpu import INFO

NS, UNITS = 1e-9, 10
ROOM = {"compute.resident_groups": 16, "compute.resident_warps": 64, "compute.local_bytes": 65536}
ITEMS = 1000 * 256


def priced_ns(work, planted, traffic=()):
    typical = assumed_costs(replace(INFO, compute_units=UNITS))
    values = {
        name: planted.get(name.partition("@")[0], 1e-12) * NS if unit_of(name).startswith("s") else value
        for name, value in typical.values.items()
    }
    return kernel_time(replace(EMPTY, work=work, traffic=traffic), typical.fresh(values | ROOM)).seconds / NS


def written(ops=(), active=1, footprint=1 << 30, **walk):
    """Each work-item makes one access."""
    keys = {"argument": 0, "writes": False, "across": 4, "along": 0, "leaps": 0, "window": 0} | walk
    walks = (Walk("", count=ITEMS, width=4, linear=True, **keys),)
    stretch = Stretch("", "straight", "none", ITEMS, ITEMS, ITEMS, 1, ops, (), (), 0, 0, active, walks)
    accesses = (Access(0, keys["writes"], footprint),)
    return Work(1000, 256, ops, accesses=accesses, written=Written("key", (stretch,), width=256))


@pytest.mark.parametrize(
    ("items", "local_bytes", "held"),
    [(32, 0, 16), (256, 0, 8), (1024, 0, 2), (256, 16384, 4), (64, 65536, 1)],
)
def test_a_unit_holds_as_many_groups_as_it_has_room_for(items, local_bytes, held):
    local = (Access(None, True, local_bytes, space="local"),)
    work = Work(160 * UNITS, items, chain=(OpCount("add", "float32", 100),), accesses=local)
    assert priced_ns(work, {"latency.add": 3}) == pytest.approx(160 / held * 300)


@pytest.mark.parametrize(
    ("groups", "items", "slower"), [(10, 256, 1), (11, 256, 20 / 11), (1, 256, 10), (160, 16, 2), (10, 32, 4)]
)
def test_idle_units_lanes_and_schedulers_slow_arithmetic(groups, items, slower):
    work = Work(groups, items, (OpCount("add", "float32", 1000),))
    assert priced_ns(work, {"op.add.float32": 1}) == pytest.approx(1000 * slower)


def test_dispatch_overlaps_the_work():
    work = Work(10_000, 32, (OpCount("add", "float32", 1000),))
    assert priced_ns(work, {"launch.per_group": 2, "op.add.float32": 1}) == pytest.approx(20_000, rel=0.001)


def test_a_lone_group_waits_for_memory_at_each_step():
    work = Work(1, 256, detail=(("scalar_step", 256 * 50),))
    assert priced_ns(work, {"latency.memory": 400}, (Traffic(False, 51_200, 1e9),)) == pytest.approx(50 * 400)


@pytest.mark.parametrize(("across", "lines"), [(0, 1), (4, 1), (16, 4), (128, 32), (4096, 32)])
def test_a_warp_looks_up_each_line_that_it_touches(across, lines):
    assert priced_ns(written(across=across), {"memory.line": 1}) == pytest.approx(ITEMS / 32 * lines / UNITS)


@pytest.mark.parametrize(("across", "turns"), [(0, 1), (4, 1), (8, 2), (128, 32), (132, 1)])
def test_local_memory_serves_one_word_of_each_bank_at_a_time(across, turns):
    assert priced_ns(written(argument=None, across=across), {"op.local": 1}) == pytest.approx(ITEMS * turns)


def test_work_items_that_diverge_take_turns():
    work = written((OpCount("add", "float32", 1000),), active=0.25)
    assert priced_ns(work, {"op.add.float32": 1}) == pytest.approx(4000)


@pytest.mark.parametrize("counters", [1, 64])
def test_atomics_on_one_address_wait_for_one_another(counters):
    work = written((OpCount("atomic", "int32", ITEMS),), footprint=4 * counters, writes=True, across=None)
    assert priced_ns(work, {"latency.atomic": 2}) == pytest.approx(2 * ITEMS / counters)
