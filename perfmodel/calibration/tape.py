"""Records the arithmetic of prices once, so that the fit gets all times and their exact slopes from arrays.

A traced number is a weighted sum of inputs and of nodes. A node is one of two functions of three such sums.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from perfmodel.model.costs import Costs

Vector = NDArray[np.float64]
Sum = dict[int, float]
"""Weights by column. Column 0 is the number 1, the inputs follow, and then the nodes."""

SHARP = 0.01
"""The softness of a plain maximum. It adds 0.7% at a tie, and lets the fit slide over the corner."""
POWER, SMOOTH_MAX = range(2)


class Traced(float):
    """Its own value is only ever 1: it is something, and nothing may be decided by how much."""

    __slots__ = ("tape", "terms")
    tape: Tape
    terms: Sum

    def __add__(self, other: float) -> Traced:
        if not other:
            return self
        terms = self.terms.copy()
        for column, weight in _terms(other).items():
            terms[column] = terms.get(column, 0) + weight
        return self.tape.number(terms)

    def __mul__(self, other: float) -> float:
        if isinstance(other, Traced):
            return self.tape.node(POWER, self, other, 1)
        if other == 1 or not other:
            return self if other else 0.0
        return self.tape.number({column: weight * other for column, weight in self.terms.items()})

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: float) -> Traced:
        return self + -1 * other

    def __truediv__(self, other: float) -> float:
        return self.tape.node(POWER, self, other, -1) if isinstance(other, Traced) else self * (1 / other)

    def __rtruediv__(self, other: float) -> float:
        return other and self.tape.node(POWER, other, self, -1)

    def __pow__(self, other: float) -> Traced:  # type: ignore[override]
        return self.tape.node(POWER, 1, self, other)


def _terms(number: float) -> Sum:
    return number.terms if isinstance(number, Traced) else {0: number}


class Tape:
    """Each node belongs to the next output, and to no other."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.ends: list[int] = []
        self.levels = [0] * (1 + inputs)
        self.functions: list[int] = []
        self.owners: list[int] = []
        self.columns: list[int] = []
        self.weights: list[float] = []
        self.starts = [0]

    def number(self, terms: Sum) -> Traced:
        number = Traced(1)
        number.tape, number.terms = self, terms
        return number

    def node(self, function: int, *arguments: float) -> Traced:
        """POWER is `a * b ** c`, and SMOOTH_MAX that of `a` and `b` with the softness `c`."""
        first = len(self.columns)
        for terms in map(_terms, arguments):
            self.columns += terms
            self.weights += terms.values()
            self.starts.append(len(self.columns))
        self.levels.append(1 + max(map(self.levels.__getitem__, self.columns[first:])))
        self.functions.append(function)
        self.owners.append(len(self.ends))
        return self.number({len(self.levels) - 1: 1})

    def output(self, number: float) -> None:
        self.ends += self.node(POWER, number, 1, 1).terms


@dataclass(slots=True)
class TracedCosts(Costs):
    tape: Tape = field(kw_only=True)

    def smooth_max(self, first: float, second: float, adds: str) -> float:
        return self.tape.node(SMOOTH_MAX, first, second, self[adds]) if first and second else first + second

    def larger(self, first: float, second: float) -> float:
        return self.tape.node(SMOOTH_MAX, first, second, SHARP) if first and second else first + second


class _Layer(NamedTuple):
    """Nodes of one function that need only those of earlier layers."""

    function: int
    nodes: NDArray[np.intp]
    rows: NDArray[np.intp]
    arguments: csr_array
    backwards: csc_array


class Playback:
    """The outputs of a tape as a function of its inputs."""

    def __init__(self, tape: Tape) -> None:
        self._inputs = tape.inputs
        self._ends, self._size = np.array(tape.ends), len(tape.levels)
        arguments = csr_array((tape.weights, tape.columns, tape.starts), (len(tape.starts) - 1, self._size))
        keys = 2 * np.array(tape.levels[1 + tape.inputs :]) + tape.functions
        self._layers = []
        for key in np.unique(keys):
            nodes = np.flatnonzero(keys == key)
            rows = (3 * nodes + np.arange(3)[:, None]).ravel()
            own = arguments[rows]
            self._layers.append(_Layer(key % 2, nodes + 1 + tape.inputs, rows, own, own.T))
        direct = arguments[:, 1 : 1 + tape.inputs].tocoo()
        self._rows, self._weights = direct.row, direct.data
        self._cells = np.array(tape.owners)[direct.row // 3] * tape.inputs + direct.col

    def __call__(self, inputs: Vector) -> tuple[Vector, Vector]:
        """The outputs' logarithms, and their slopes over those of the inputs, with a row for each output."""
        values, partials = np.ones(self._size), []
        values[1 : 1 + self._inputs] = inputs
        for layer in self._layers:
            function = _power if layer.function == POWER else _smooth_max
            values[layer.nodes], *own = function(*(layer.arguments @ values).reshape(3, -1))
            partials.append(np.array(own))
        # No node serves two outputs, so one pass backwards finds the slopes of them all.
        adjoints, by_row = np.zeros(self._size), np.zeros(3 * self._size)
        adjoints[self._ends] = 1 / values[self._ends]
        for layer, partial in zip(reversed(self._layers), reversed(partials), strict=True):
            by_row[layer.rows] = pulled = (partial * adjoints[layer.nodes]).ravel()
            adjoints += layer.backwards @ pulled
        slopes = np.bincount(self._cells, by_row[self._rows] * self._weights, len(self._ends) * self._inputs)
        return np.log(values[self._ends]), slopes.reshape(-1, self._inputs) * inputs


def _power(a: Vector, b: Vector, c: Vector) -> tuple[Vector, ...]:
    """The value and its three slopes. No exponent is ever fitted."""
    raised = b**c
    return a * raised, raised, a * c * raised / b, np.zeros_like(c)


def _smooth_max(a: Vector, b: Vector, softness: Vector) -> tuple[Vector, ...]:
    log_a, log_b = np.log(a) / softness, np.log(b) / softness
    both = np.logaddexp(log_a, log_b)
    value, share = np.exp(both * softness), np.exp(log_a - both)
    entropy = both - share * log_a - (1 - share) * log_b
    return value, value * share / a, value * (1 - share) / b, value * entropy
