"""The last-level cache from launch to launch: it keeps what was used last."""

from functools import cache
from math import exp, factorial

import numpy as np

WAYS = 16


@cache
def _survival(percent):
    """Lines fall into sets at random, and one survives while fewer than WAYS others have joined its set."""
    others = WAYS * percent / 100
    return sum(exp(-others) * others**count / factorial(count) for count in range(WAYS))


class Cache:
    def __init__(self, nbytes):
        self._nbytes, self._numbers = nbytes, {}
        # The latest first: buffer, low, high, density, bytes not used again, and bytes of others since.
        self._held = np.zeros((0, 6))

    def use(self, regions):
        """Takes each (buffer, low, high, bytes) of a command, and gives the share of it that misses."""
        total = sum(nbytes for *_, nbytes in regions)
        numbers, lows, highs, _, left, since = self._held.T
        new, misses, renewed = [], [], np.zeros(len(left))
        for buffer, low, high, nbytes in regions:
            number, found = self._numbers.setdefault(buffer, len(self._numbers)), 0
            density = nbytes / (high - low)
            for row in np.flatnonzero((numbers == number) & (lows < high) & (highs > low)):
                _, old_low, old_high, old_density, unused, others = self._held[row].tolist()
                # Tiles that lie side by side in the same rows reach over one another, and share nothing.
                if max(density, old_density) > 0.75 or abs(low - old_low) < 64:
                    shared = (min(high, old_high) - max(low, old_low)) * min(density, old_density)
                    found += shared * _survival(round(100 * (others + total / 2) / self._nbytes))
                    renewed[row] = min(unused, renewed[row] + shared)
            new.append((number, low, high, density, nbytes, total / 2))
            misses.append(max(0, 1 - found / nbytes))
        # What is used again was already counted against all that is older.
        since += total - renewed.cumsum() + renewed
        left -= renewed
        self._held = np.concatenate([new, self._held[(left >= 1) & (since < 2 * self._nbytes)]])
        return misses
