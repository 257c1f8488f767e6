"""Times rivals in the same shuffled rounds, so that the machine's drift falls on all of them alike."""

import random
from collections.abc import Callable, Hashable, Mapping
from statistics import median
from time import perf_counter, process_time, sleep
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Timer = Callable[[], float]
"""Does the work, and returns the seconds that it took."""

QUIET_S = 0.005
PATIENCE_S = 1.0
# perfmodel's buffers exist before the call. The rivals allocate theirs in it, and unless glibc keeps what
# they free, most of their time is page faults. That setting is why each has a process of its own.
KEEP_FREED_MEMORY = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000:glibc.malloc.arena_max=1"


def samples_s(visits: Mapping[Key, Timer], rounds: int) -> dict[Key, list[float]]:
    """Each visit's time in each round."""
    times_s: dict[Key, list[float]] = {key: [] for key in visits}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for key in shuffler.sample(list(visits), len(visits)):
            times_s[key].append(visits[key]())
    return times_s


def medians_s(visits: Mapping[Key, Timer], rounds: int) -> dict[Key, float]:
    return {key: median(times_s) for key, times_s in samples_s(visits, rounds).items()}


def visit_s(timer: Timer, calls: int) -> float:
    """One untimed call to warm the caches, then the median of `calls` timed ones."""
    timer()
    time_s = median(timer() for _ in range(calls))
    _wait_for_idle_threads()
    return time_s


def clocked(work: Callable[[], object]) -> Timer:
    def timer() -> float:
        start = perf_counter()
        work()
        return perf_counter() - start

    return timer


def _wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their work, which would take a core from the next visit."""
    deadline = perf_counter() + PATIENCE_S
    while perf_counter() < deadline:
        before_s = process_time()
        sleep(QUIET_S)
        if process_time() - before_s < QUIET_S / 10:
            return
