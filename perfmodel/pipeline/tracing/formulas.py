"""NumPy's and SciPy's functions that are short formulas, in terms of what stand-ins can do."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from perfmodel.pipeline.tracing.functions import along, array, converted, flat_unless, full, joined
from perfmodel.pipeline.tracing.standin import HANDLERS, Function, plain, promoted, traced
from perfmodel.pipeline.tracing.ufuncs import axes_of
from perfmodel.pipeline.tracing.values import absent

_MOST_BINS = 256


def _floating(a: Any) -> Any:
    return array(a).astype(float) if array(a).dtype.kind in "iub" else array(a)


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a, axis = flat_unless(a, axis)
    if n and not (prepend is None and append is None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        given = (own for own in (prepend, a, append) if own is not None)
        a = joined("concatenate", [own if np.ndim(own) else full(edge, own) for own in given], axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype == bool else np.subtract)(
            along(a, axis, np.s_[1:]), along(a, axis, np.s_[:-1])
        )
    return a


def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f, axes, found = _floating(f), axes_of(axis, np.ndim(f)), []
    for own, h in zip(axes, (spacings or (1.0,)) * (len(axes) if len(spacings) < 2 else 1), strict=True):
        at = partial(along, f, own)
        if np.ndim(h):
            gaps = np.diff(_floating(h)).reshape(-1, *[1] * (f.ndim - own - 1))
            slopes = _diff(f, axis=own) / gaps
            bends = _diff(slopes, axis=own) / (gaps[1:] + gaps[:-1])
            at, bend = partial(along, slopes, own), partial(along, bends, own)
            parts = [at(np.s_[:1]), at(np.s_[:-1]) + bends * gaps[:-1], at(np.s_[-1:])]
            if edge_order == 2:
                parts[::2] = parts[0] - bend(np.s_[:1]) * gaps[0], parts[2] + bend(np.s_[-1:]) * gaps[-1]
        else:
            parts = [
                at(np.s_[1:2]) - at(np.s_[:1]),
                at(np.s_[2:]) - at(np.s_[:-2]),
                at(np.s_[-1:]) - at(np.s_[-2:-1]),
            ]
            if edge_order == 2:
                parts[0] = 2 * parts[0] - along(parts[1], own, np.s_[:1]) / 2
                parts[2] = 2 * parts[2] - along(parts[1], own, np.s_[-1:]) / 2
            parts = [parts[0] / h, parts[1] / (2.0 * h), parts[2] / h]
        found.append(joined("concatenate", parts, own, dtype=f.dtype))
    return tuple(found) if len(found) > 1 else found[0]


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, axis = flat_unless(y, axis)
    if x is not None:
        dx = _diff(x, axis=axis) if np.ndim(x) > 1 else _diff(x).reshape(-1, *[1] * (y.ndim - axis - 1))
    return (dx * (along(y, axis, np.s_[1:]) + along(y, axis, np.s_[:-1])) / 2.0).sum(axis)


def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = array(a)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = mean.dtype.type(a.size / mean.size)
    else:
        weights, axes = array(weights), axes_of(axis, a.ndim)
        if weights.shape != a.shape:
            lengths = [length if own in axes else 1 for own, length in enumerate(a.shape)]
            weights = weights.transpose(np.argsort(axes)).reshape(lengths)
        dtype = np.result_type(_floating(a).dtype, weights.dtype)
        total = weights.sum(axis, dtype, keepdims=keepdims)
        mean = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (mean, full(mean.shape, total)) if returned else mean


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, axes = _floating(x), axes_of(axis, array(x).ndim)
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return np.sqrt((x * x).sum(axis, keepdims=keepdims))
    if len(axes) == 1:
        return _vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf):
        raise absent("a norm that needs singular values")
    sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
    return (np.max if ord > 0 else np.min)(sums, axes, keepdims=keepdims)


def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    x = _floating(x)
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    terms = (x != 0).astype(x.dtype) if ord == 0 else abs(x) if ord == 1 else abs(x) ** float(ord)
    total = terms.sum(axis, keepdims=keepdims)
    return total if ord in (0, 1) else total ** (1 / float(ord))


def _round(a: Any, decimals: int = 0) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    scale = 10.0 ** abs(decimals)
    rounded = (
        np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale if decimals else np.rint(a)
    )
    return rounded.astype(a.dtype) if a.dtype.kind in "iu" else rounded


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    dtype = promoted(*choicelist, default)
    result = converted(default, dtype)
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        result = np.where(condition, converted(choice, dtype), result)
    return result


def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Any:
    conditions = [*condlist] if isinstance(condlist, list | tuple) else [condlist]
    pieces = [converted(own(x, *args, **options) if callable(own) else own, x.dtype) for own in funclist]
    return _select(conditions[::-1], pieces[: len(conditions)][::-1], *pieces[len(conditions) :])


def _nan_to_num(x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f":
        return x
    most = np.finfo(x.dtype).max
    ends = (nan, most if posinf is None else posinf, -most if neginf is None else neginf)
    result = _select([x != x, x == np.inf, x == -np.inf], [converted(own, x.dtype) for own in ends], x)
    if not copy:
        x.write(result)
    return result


def _isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    b = float(b) if type(b) in (int, float) else _floating(b)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    """Every bin is compared, which suits a few."""
    if np.size(a) > _MOST_BINS:
        raise absent(f"a search among more than {_MOST_BINS} values")
    v = array(v)[..., None]
    return (~(v <= array(a)) if side == "left" else ~(v < array(a))).sum(-1)


def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    side = "left" if right else "right"
    if not traced(bins) and bins[0] > bins[-1]:
        return len(bins) - _searchsorted(bins[::-1], x, side)
    return _searchsorted(bins, x, side)


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (converted(own, float) for own in (x, xp, fp))
    at = _searchsorted(xp[1:-1], x, "right") if len(xp) > 2 else 0
    inside = (np.diff(fp) / np.diff(xp))[at] * (x - xp[at]) + fp[at]
    ends = [fp[0] if left is None else left, fp[-1] if right is None else right]
    return _select([x < xp[0], x > xp[-1]], ends, inside)


def _polyval(p: Any, x: Any) -> Any:
    return reduce(lambda total, factor: total * x + factor, array(p), np.zeros_like(array(x)))


def _sinc(x: Any) -> Any:
    angle = np.pi * _floating(x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    own, rank = promoted(start, stop, 1.0), max(np.ndim(start), np.ndim(stop))
    shares = np.linspace(0, 1, plain(num), endpoint, dtype=own).reshape(-1, *[1] * rank)
    return (start + shares * np.subtract(stop, start, dtype=own)).astype(dtype or own)


def _shifted(x: Any, axis: Any) -> tuple[Any, Any]:
    top = (x := _floating(x)).max(axis, keepdims=True)
    return x - top, top


def _softmax(x: Any, axis: Any = None) -> Any:
    return (terms := np.exp(_shifted(x, axis)[0])) / terms.sum(axis, keepdims=True)


def _log_softmax(x: Any, axis: Any = None) -> Any:
    return (x := _shifted(x, axis)[0]) - np.log(np.exp(x).sum(axis, keepdims=True))


def _logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    below, top = _shifted(a, axis)
    total = np.where(np.isinf(top), top, np.log(np.exp(below).sum(axis, keepdims=True)) + top)
    return total if keepdims else total.squeeze(axis)


_TABLE: dict[object, Function] = {
    np.diff: _diff,
    np.ediff1d: lambda ary: _diff(ary.reshape(-1)),
    np.gradient: _gradient,
    np.trapezoid: _trapezoid,
    np.average: _average,
    np.ptp: lambda a, axis=None, keepdims=False: (
        a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
    ),
    np.count_nonzero: lambda a, axis=None, keepdims=False: array(a).astype(bool).sum(axis, keepdims=keepdims),
    np.linalg.norm: _norm,
    np.linalg.vector_norm: _vector_norm,
    np.linalg.matrix_norm: lambda x, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims),
    np.round: _round,
    np.around: _round,
    np.fix: np.trunc,
    np.select: _select,
    np.choose: lambda a, choices: _select(
        [a == n for n in range(len(choices) - 1)], [*choices][:-1], choices[-1]
    ),
    np.piecewise: _piecewise,
    np.nan_to_num: _nan_to_num,
    np.isclose: _isclose,
    np.allclose: lambda *args, **options: _isclose(*args, **options).all(),
    np.array_equal: lambda a1, a2: np.shape(a1) == np.shape(a2) and np.equal(a1, a2).all(),
    np.isposinf: lambda x: x == np.inf,
    np.isneginf: lambda x: x == -np.inf,
    np.isin: lambda element, test_elements, invert=False: (
        (array(element)[..., None] == array(test_elements).reshape(-1)).any(-1) != invert
    ),
    np.searchsorted: _searchsorted,
    np.digitize: _digitize,
    np.interp: _interp,
    np.polyval: _polyval,
    "scipy.softmax": _softmax,
    "scipy.log_softmax": _log_softmax,
    "scipy.logsumexp": _logsumexp,
    np.sinc: _sinc,
    np.linspace: _linspace,
    np.unravel_index: lambda indices, shape: tuple(
        indices.astype(int) // int(np.prod(shape[axis + 1 :])) % length for axis, length in enumerate(shape)
    ),
}
HANDLERS.update(_TABLE)
