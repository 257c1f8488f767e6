"""Keeps a GPU's clocks up. They fall when it idles, and its governor takes a tenth of a second to react."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil, inf
from statistics import median
from time import monotonic
from typing import Any

from microbench.job import Job
from microbench.measure.orders import Order, Prepare, VisitOnce
from microbench.plan import Plan

FULL_S, BRIEF_S = 0.25, 0.02
_EVERY_S = 0.2
_KEY = -1


class Waker:
    """For one worker, which `ask` gives orders to. Without a `plan` it does nothing.

    The device is kept busy for as long as it had stood still, between BRIEF_S and FULL_S.
    """

    def __init__(self, plan: Plan | None, ask: Callable[[Order], Any]) -> None:
        self._plan, self._ask = plan, ask
        self._call_s = 0.0
        self._woken_s = self._busy_s = -inf

    def wake(self) -> None:
        """Before timing anything."""
        now_s = monotonic()
        if self._plan is None or now_s - self._woken_s < _EVERY_S:
            return
        left_s = min(FULL_S, max(BRIEF_S, now_s - self._busy_s))
        if not self._call_s:
            self._ask(Prepare(_KEY, Job("waking", self._plan), share=False, check=False))
            self._call_s = self._ask(VisitOnce(_KEY, 1))[0]
        while left_s > 0:  # in parts, since the calls get quicker as the clocks rise
            seconds = self._ask(VisitOnce(_KEY, ceil(BRIEF_S / self._call_s)))
            self._call_s, left_s = median(seconds), left_s - max(BRIEF_S, sum(seconds))
        self._woken_s = self._busy_s = monotonic()

    def was_busy(self) -> None:
        self._busy_s = monotonic()
