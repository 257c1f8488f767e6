"""NumPy's products on stand-ins. Each becomes `@` where it sums over an axis that two operands share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from functools import reduce
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from perfmodel.pipeline.tracing.functions import array
from perfmodel.pipeline.tracing.standin import HANDLERS, Function, StandIn, blanked, handles, value_of
from perfmodel.pipeline.tracing.ufuncs import computing
from perfmodel.pipeline.tracing.values import absent, cast, emit

Labelled = tuple[Any, list[Hashable]]
"""An array, and a label for each of its axes."""

_SHORT_FILTER = 16


@handles(np.matmul, np.linalg.matmul)
def _matmul(a: Any, b: Any, dtype: Any = None) -> Any:
    a, b = array(a), array(b)
    if not (a.size and b.size):
        return array(np.matmul(*blanked([a, b])))
    dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1] if dtype is None else np.dtype(dtype)
    inner = np.dtype("int32") if dtype.kind == "b" else computing(dtype)
    return StandIn(cast(emit("{0} @ {1}", *(cast(value_of(own, dtype), inner) for own in (a, b))), dtype))


@handles(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = array(a), array(b)
    pair = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = (
        [int(axis) % x.ndim for axis in np.atleast_1d(own)] for own, x in zip(pair, (a, b), strict=True)
    )
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} are not aligned on the axes to be summed")
    first = [*range(a.ndim)]
    second = [left[right.index(axis)] if axis in right else a.ndim + axis for axis in range(b.ndim)]
    kept = [label for label in first + second if label not in left]
    return _contracted([(a, [*first]), (b, [*second])], kept)


@handles(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    if not (a.ndim and b.ndim):
        return a.astype(a.dtype) * b.astype(b.dtype)
    return _matmul(a, b) if b.ndim < 3 or a.ndim == 1 else _tensordot(a, b, (-1, -2))


@handles(np.einsum)
def _einsum(
    *operands: Any, dtype: Any = None, optimize: Any = False, order: str = "K", casting: str = ""
) -> Any:
    terms: list[list[Any]]
    if isinstance(operands[0], str):
        given, arrow, wanted = operands[0].replace(" ", "").replace("...", ".").partition("->")
        terms = [[... if letter == "." else letter for letter in own] for own in (*given.split(","), wanted)]
        arrays, explicit = [*map(array, operands[1:])], bool(arrow)
    else:
        explicit = len(operands) % 2 == 1
        arrays = [*map(array, operands[:-1:2])]
        terms = [*map(list, operands[1::2]), [*operands[-1]] if explicit else []]
    # NumPy checks the subscripts.
    small = iter([np.zeros((1,) * own.ndim) for own in arrays])
    places = range(1, len(operands)) if isinstance(operands[0], str) else range(0, len(operands) - 1, 2)
    rank = np.ndim(np.einsum(*(next(small) if at in places else own for at, own in enumerate(operands))))
    if not explicit:
        counts = Counter(label for term in terms for label in term if label is not ...)
        terms[-1] = [..., *sorted(label for label, count in counts.items() if count == 1)]
    for term, own in zip(terms, [*(own.ndim for own in arrays), rank], strict=True):
        if ... in term:
            term[term.index(...) : term.index(...) + 1] = range(len(term) - 1 - own, 0)
    return _contracted([*zip(arrays, terms[:-1], strict=True)], terms[-1], dtype)


def _contracted(operands: Sequence[Labelled], wanted: Sequence[Hashable], dtype: Any = None) -> Any:
    """The sum of products over all labels that are not wanted. The smallest product goes first."""
    dtype, lengths = dtype or np.result_type(*(x.dtype for x, _ in operands)), dict[Hashable, int]()
    for x, labels in operands:
        for label, length in zip(labels, x.shape, strict=True):
            (lengths[label],) = np.broadcast_shapes(lengths.get(label, 1), length)
    if 0 in lengths.values():
        return array(np.zeros([lengths[label] for label in wanted], dtype))
    pending = [_distinct(x.astype(dtype), labels) for x, labels in operands]

    def needed(*without: int) -> set[Hashable]:
        return set(wanted).union(*(labels for at, (_, labels) in enumerate(pending) if at not in without))

    def size(pair: tuple[int, int]) -> int:
        return prod(lengths[label] for label in needed(*pair) & {*pending[pair[0]][1], *pending[pair[1]][1]})

    pending = [_summed(*own, needed(at)) for at, own in enumerate(pending)]
    while len(pending) > 1:
        one, other = min(combinations(range(len(pending)), 2), key=size)
        pending[one] = _product(pending[one], pending[other], needed(one, other), wanted, lengths)
        del pending[other]
    return _arranged(pending[0], [[label] for label in wanted], lengths)


def _distinct(x: Any, labels: list[Hashable]) -> Labelled:
    """With a diagonal for a label that is repeated, and without axes of length 1."""
    labels = [label for label, length in zip(labels, x.shape, strict=True) if length != 1]
    x = np.squeeze(x)
    while pair := next(
        (own for own in combinations(range(x.ndim), 2) if labels[own[0]] == labels[own[1]]), None
    ):
        x = np.diagonal(x, 0, *pair)
        labels = [*(label for axis, label in enumerate(labels) if axis not in pair), labels[pair[0]]]
    return x, labels


def _summed(x: Any, labels: list[Hashable], needed: Collection[Hashable]) -> Labelled:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return array(x.sum(axes, x.dtype)) if axes else x, [label for label in labels if label in needed]


def _arranged(operand: Labelled, groups: Sequence[Sequence[Hashable]], lengths: dict[Hashable, int]) -> Any:
    """With one axis for each group of labels."""
    x, labels = operand
    x = array(x).permuted([labels.index(label) for group in groups for label in group if label in labels])
    return x.reshape([prod(lengths[label] for label in group if label in labels) for group in groups])


def _product(
    a: Labelled,
    b: Labelled,
    needed: Collection[Hashable],
    wanted: Sequence[Hashable],
    lengths: dict[Hashable, int],
) -> Labelled:
    def ordered(labels: Sequence[Hashable]) -> list[Hashable]:
        return sorted(labels, key=lambda label: wanted.index(label) if label in wanted else len(wanted))

    inner = [label for label in a[1] if label not in needed]
    batch = ordered([label for label in a[1] if label in b[1] and label in needed])
    rows, columns = ([label for label in x[1] if label not in y[1]] for x, y in ((a, b), (b, a)))
    if not inner or not (rows or columns):
        labels = ordered(batch + rows + columns) if not inner else a[1]
        x, y = (_arranged(own, [[label] for label in labels], lengths) for own in (a, b))
        return _summed(x * y, labels, needed)
    if rows and columns and ordered([rows[0], columns[0]])[0] != rows[0]:
        a, b, rows, columns = b, a, columns, rows
    stack = [[label] for label in batch]
    x = _arranged(a, [*stack, *[rows] * bool(rows or batch), inner], lengths)
    y = _arranged(b, [*stack, inner, *[columns] * bool(columns or batch)], lengths)
    labels = batch + rows + columns
    return array(x @ y).reshape([lengths[label] for label in labels]), labels


@handles(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    a, b = (array(own).reshape((1,) * (rank - np.ndim(own)) + np.shape(own)) for own in (a, b))
    tiled = np.tile(b, a.shape)
    for axis, length in enumerate(b.shape):
        a = np.repeat(a, length, axis)
    return a * tiled


@handles(np.cross, np.linalg.cross)
def _cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = np.moveaxis(array(a), axisa, -1), np.moveaxis(array(b), axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError("a cross product needs vectors of 2 or 3 elements")
    u, v = ([x[..., at] if at < x.shape[-1] else 0 for at in range(3)] for x in (a, b))
    if a.shape[-1] == b.shape[-1] == 2:
        return u[0] * v[1] - u[1] * v[0]
    return np.stack([u[at - 2] * v[at - 1] - u[at - 1] * v[at - 2] for at in range(3)], axisc)


@handles(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = array(a), array(v)
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError("correlate and convolve take arrays with one axis")
    if len(v) > len(a):
        return _correlate(v, a, mode)[::-1]
    taps, dtype = len(v), np.result_type(a.dtype, v.dtype)
    widths: Any = {"valid": 0, "same": (taps // 2, (taps - 1) // 2), "full": taps - 1}[mode]
    a, v = np.pad(a.astype(dtype), widths) if widths else a.astype(dtype), v.astype(dtype)
    if taps > _SHORT_FILTER:
        return (sliding_window_view(a, taps) * v).sum(-1, dtype)
    return reduce(np.add, (a[at : len(a) - taps + 1 + at] * v[at] for at in range(taps)))


@handles(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = sorted((np.atleast_1d(array(a)), np.atleast_1d(array(v))), key=len, reverse=True)
    return _correlate(a, v[::-1], mode)


@handles(np.cov)
def _cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None, dtype: Any = None
) -> Any:
    parts = [
        np.atleast_2d(array(own)) if rowvar or np.ndim(own) < 2 else own.T
        for own in (m, y)
        if own is not None
    ]
    x = (np.concatenate(parts) if parts[1:] else parts[0]).astype(dtype or float)
    x = x - x.mean(1, keepdims=True)
    return np.squeeze(x @ x.T / (x.shape[1] - (int(not bias) if ddof is None else ddof)))


@handles(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, dtype: Any = None) -> Any:
    c = _cov(x, y, rowvar, dtype=dtype)
    spread = np.sqrt(np.diag(c)) if c.ndim else None
    return c / c if spread is None else np.clip(c / spread[:, None] / spread, -1, 1)


@handles(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    if n < 0:
        raise absent("the inverse of a matrix")
    if n < 2:
        return a if n else np.broadcast_to(array(np.eye(a.shape[-1], dtype=a.dtype)), a.shape)
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


_TABLE: dict[object, Function] = {
    **dict.fromkeys((np.outer, np.linalg.outer), lambda a, b: array(a).reshape(-1, 1) * array(b).reshape(-1)),
    **dict.fromkeys(
        (np.vecdot, np.linalg.vecdot),
        lambda a, b, axis=-1: _einsum("...i,...i", *(np.moveaxis(array(x), axis, -1) for x in (a, b))),
    ),
    getattr(np, "matvec", "matvec"): lambda a, b: _einsum("...ij,...j", a, b),
    getattr(np, "vecmat", "vecmat"): lambda a, b: _einsum("...i,...ij", a, b),
    np.vdot: lambda a, b: _matmul(array(a).reshape(-1), array(b).reshape(-1)),
    np.inner: lambda a, b: _tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else _dot(a, b),
    np.linalg.multi_dot: lambda arrays: reduce(_dot, arrays),
}
HANDLERS.update(_TABLE)
