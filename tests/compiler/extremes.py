"""Whole pipelines on the extreme values of a type, against NumPy's own reading of each expression."""

import numpy as np

from perfmodel.compiler.lower import lower
from tests.compiler.harness import execute, inline

TYPES = ("uint16", "uint32", "int64", "uint64")
_INTEGER_STAGES = (
    "(a * b - ~a) ^ TOP", "a // b + a % b", "(a << b) + (a >> b)", "where(a < b, abs(a), -b)", "a @ b",
    "a - sum(b)", "a ^ max(a ^ b)", "sum(a * b, axis=0)", "min(b, axis=1)", "cast(b, 'float32')",
    "cast(b, 'int8')",
)  # fmt: skip
_MASK_STAGES = ("where(m, x, -inf)", "where(m == (x > 0), ~m, m ^ cast(x, 'bool'))", "where(m, nan, x)")
_FLOAT_STAGES = ("copysign(ceil(x), -trunc(x))", "tan(x)", "arctan2(x, arctan(x))", "log1p(expm1(x))")
_NUMPY = vars(np) | {
    "cast": lambda x, dtype: x.astype(dtype),
    "sum": lambda x, axis=None: x.sum(axis, x.dtype, keepdims=axis is not None),
    "min": lambda x, axis: x.min(axis, keepdims=True),
}


def _results(session, target, arrays, texts, **schedule):
    """For each expression, the device's result and NumPy's."""
    inputs = {name: {"shape": list(a.shape), "dtype": a.dtype.name} for name, a in arrays.items()}
    stages = {f"y{number}": text for number, text in enumerate(texts)}
    outputs, _ = execute(session, lower(inline(inputs, stages, list(stages), **schedule), target), arrays)
    with np.errstate(all="ignore"):
        return [(text, outputs[name], eval(text, _NUMPY, arrays)) for name, text in stages.items()]


def assert_integers_are_numpys(session, dtype, target):
    """Totals go to later kernels by value."""
    info = np.iinfo(dtype)
    edges = [0, 1, 2, 7, -1, -2, -7, info.bits - 1, info.bits, 2**31, 2**32, 2**53 + 1, 2**63, 3**39]
    edges += [info.min + 1, info.max - 1, info.max]
    a = np.tile(np.array([edge % 2**64 for edge in edges], "uint64").astype(dtype), (len(edges), 1))
    texts = [text.replace("TOP", str(info.max - 2)) for text in _INTEGER_STAGES]
    for text, got, expected in _results(session, target, {"a": a, "b": a.T.copy()}, texts, scalars="host"):
        np.testing.assert_array_equal(got, expected, text, strict=True)


def assert_masks_and_floats_are_numpys(session, target):
    sizes = np.array([0, 1e-30, 1e-4, 0.5, 1, 1.5, 20, 1e6, np.inf, np.nan], "float32")
    x = np.concatenate([sizes, -sizes] * 2)
    arrays = {"x": x, "m": np.arange(x.size) % 3 == 0}
    texts = (*_MASK_STAGES, *_FLOAT_STAGES)
    for text, got, expected in _results(session, target, arrays, texts, transfer="none"):
        np.testing.assert_allclose(got, expected, rtol=2e-6, err_msg=text, strict=True)
