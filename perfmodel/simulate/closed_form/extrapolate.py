"""Apply a step to a list of clocks very many times, exactly, by skipping the stretches that are linear.

The step must be built from `max` and added constants alone. It is then convex, so if it moves three points
of a line along that line, it does the same to every point between them. One trial at the far end of a
stretch therefore proves that no `max` changes its winner on the way.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import sub

Clocks = list[int]
Advance = Callable[[Clocks], Clocks]
"""May change the list that it is given."""


def repeat(step: Advance, clocks: Clocks, count: int) -> Clocks:
    """The clocks after `count` steps."""
    while count:
        clocks, count = _through_next_stretch(step, clocks, count)
    return clocks


def _through_next_stretch(step: Advance, clocks: Clocks, count: int) -> tuple[Clocks, int]:
    """Step until a linear stretch shows, and skip to its end. Gives the clocks and the steps still to do."""
    past, sums = [clocks], [sum(clocks)]
    retry_at: dict[int, int] = {}
    quiet_until = 0
    for done in range(1, count):
        clocks, left = step(clocks.copy()), count - done
        past.append(clocks)
        sums.append(sum(clocks))

        shift = clocks[0] - past[-2][0]
        if sums[-1] - sums[-2] == shift * len(clocks) and clocks == [clock + shift for clock in past[-2]]:
            # When all clocks move alike, their differences never change, and no trial is needed.
            shift *= left
            return [clock + shift for clock in clocks], 0

        if done < quiet_until:
            continue
        for period in range(1, min(done, left) // 2 + 1):
            middle, first = done - period, done - 2 * period
            if sums[done] + sums[first] != 2 * sums[middle] or done < retry_at.get(period, 0):
                continue
            drift = list(map(sub, clocks, past[middle]))
            if drift != list(map(sub, past[middle], past[first])):
                continue
            periods = _linear_periods(step, period, clocks, drift, left // period)
            # A short stretch may be part of a longer period, which only an unbroken past can reveal.
            if periods == left // period or periods >= min(done, len(clocks)):
                return _moved(clocks, drift, periods), left - periods * period
            quiet_until = done + periods * period
            retry_at[period] = 2 * quiet_until
            break
    return step(clocks), 0


def _linear_periods(step: Advance, period: int, clocks: Clocks, drift: Clocks, most: int) -> int:
    """For how many more periods, up to `most`, the clocks move by `drift`, as they did in the last two."""
    clocks_sum, drift_sum = sum(clocks), sum(drift)

    def excess(periods: int) -> int:
        if periods == 0:
            return 0
        trial = _moved(clocks, drift, periods - 1)
        for _ in range(period):
            trial = step(trial)
        return sum(trial) - clocks_sum - periods * drift_sum

    # The excess is zero along the stretch and convex beyond it, so Newton's method never undershoots.
    periods = most
    while over := excess(periods):
        periods += over // (excess(periods - 1) - over)
    return periods


def _moved(clocks: Clocks, drift: Clocks, periods: int) -> Clocks:
    return [clock + periods * by for clock, by in zip(clocks, drift, strict=True)]
