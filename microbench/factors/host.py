"""The host's own speed, with no driver involved: the units in which a launch's cost can be read."""

from __future__ import annotations

from itertools import repeat
from statistics import median
from threading import Lock, Thread
from time import perf_counter

_CALLS = 1000
_BATCHES = 5
_EXCHANGES = 24


def _nothing() -> None:
    pass


class PythonCalls:
    """The seconds of a call of an empty function. Like a driver's code it is all branches and pointers."""

    compile_s = 0.0

    def call(self) -> float:
        return median(self._each_s() for _ in range(_BATCHES))

    def close(self) -> None:
        pass

    def _each_s(self) -> float:
        function, start = _nothing, perf_counter()
        for _ in repeat(None, _CALLS):
            function()
        return (perf_counter() - start) / _CALLS


class WakeUps:
    """The seconds until a sleeping thread runs: half an exchange between two that wake each other."""

    compile_s = 0.0

    def __init__(self) -> None:
        self._asked, self._answered = Lock(), Lock()
        self._asked.acquire()
        self._answered.acquire()
        self._closed = False
        self._thread = Thread(target=self._answer, daemon=True)
        self._thread.start()

    def call(self) -> float:
        return median(self._exchange_s() for _ in range(_EXCHANGES)) / 2

    def close(self) -> None:
        self._closed = True
        self._asked.release()
        self._thread.join()

    def _exchange_s(self) -> float:
        start = perf_counter()
        self._asked.release()
        self._answered.acquire()
        return perf_counter() - start

    def _answer(self) -> None:
        while self._asked.acquire() and not self._closed:
            self._answered.release()
