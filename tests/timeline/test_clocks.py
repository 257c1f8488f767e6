import numpy as np
import pytest

from perfmodel.timeline.clocks import Stamps, align


def planted(count, every_ns, offset_ns, drift):
    """Stamps by a device's clock, and the true starts. Each call takes 2 µs, and each command 5."""
    random = np.random.default_rng(0)
    called = 10**12 + every_ns * np.arange(count)
    queued = called + random.integers(100, 1900, count)
    start = queued + random.integers(3000, 9000, count)

    def on_device(host):
        return host + offset_ns + ((host - called[0]) * drift).astype(int)

    return Stamps(called, called + 2000, start + 9000, *map(on_device, (queued, start, start + 5000))), start


@pytest.mark.parametrize("offset_ns", [-(10**12) + 10**6, 0, 1_700_000_000 * 10**9])
@pytest.mark.parametrize("drift", [0, 50e-6, -400e-6])
def test_any_origin_and_drift_are_removed_to_within_a_call(offset_ns, drift):
    stamps, truth = planted(20_000, 100_000, offset_ns, drift)
    start, end, sound = align(stamps)
    assert sound.all()
    assert np.abs(start - truth).max() < 2000
    assert (end - start == stamps.end - stamps.start).all()


def test_drift_is_followed_between_commands_that_are_far_apart():
    stamps, truth = planted(12, 10**9, 5 * 10**9, 20e-6)
    start, _, sound = align(stamps)
    assert sound.all()
    assert np.abs(start - truth).max() < 2000


def test_a_driver_without_queued_stamps_is_aligned_by_the_others():
    stamps, truth = planted(1000, 100_000, 10**10, 0)
    start, _, sound = align(stamps._replace(queued=0 * stamps.queued))
    assert sound.all()
    assert np.abs(start - truth).max() < 5000


def test_impossible_stamps_are_found_and_move_no_others():
    stamps, truth = planted(1000, 100_000, 10**10, 0)
    stamps.start[10] = stamps.end[10] = 0
    stamps.end[200] = stamps.start[200] - 1
    stamps.end[300] += 10**9
    for column in stamps[3:]:
        column[400] += 10**11
    start, _, sound = align(stamps)
    assert np.flatnonzero(~sound).tolist() == [10, 200, 300, 400]
    assert np.abs(start - truth)[sound].max() < 2000
