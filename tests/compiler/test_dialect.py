import math
import re
from itertools import product
from typing import get_args

import numpy as np
import pyopencl as cl
import pytest

from microbench.plan import Kernel, program_source
from microbench.work import OpType
from perfmodel.compiler.dialect import Dialect, access_cost, cost
from perfmodel.pipeline.graph import INTEGERS, ITEM_BYTES, UNSIGNED
from perfmodel.pipeline.ops import FLOATS, HALVES, OPS, cast_reference, numpy_dtype
from tests.compiler.elementwise import Case, context, run

SIZE = 5120
APPROXIMATE = {"exp", "log", "sin", "cos", "tanh", "pow", "rsqrt", "sigmoid", "silu", "gelu"}
APPROXIMATE |= {"erf", "tan", "log1p", "expm1", "arctan", "arctan2"}
FLAVOURS = pytest.mark.parametrize(("inline_math", "width"), [(True, 1), (True, 16), (False, 1), (False, 16)])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edges(dtype):
    if dtype in INTEGERS:
        lo, hi = np.iinfo(dtype).min, np.iinfo(dtype).max
        ties = [2**24 + 1, 2**30 + 2**22, 2**30 + 2**22 + 1, -(2**30) - 2**22 - 1, 257, 2049, 65519, 65520]
        ties += [2**31 + 2**23 + 1, 2**53 + 1, 2**62 + 2**38 + 1, 2**62 + 2**54, -(2**62) - 2**54 - 2**10]
        counts = [8, 15, 16, 31, 32, 63, 64, 2**32, 2**63]
        values = [0, 1, -1, 2, -2, 3, -7, 7, 128, -129, lo, lo + 1, hi, hi - 1, *ties, *counts]
        return np.array([value % 2**64 for value in values], "uint64").astype(dtype)
    info = np.finfo("float64" if dtype == "float64" else "float32")
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 88.5, 104, 127.5, 255.5, 65519.9, 65520, 2**23 + 1, 2**31, 3e9]
    sizes += [2**-25, 3 * 2**-25, 1 + 2**-11, 1 + 2**-11 + 2**-40, 1 + 2**-8, 1 + 2**-8 + 2**-40]
    sizes += [2**32, 2**63 - 2**39, 2**63, 2**64]
    sizes += [info.smallest_subnormal, info.smallest_normal, info.max, np.inf]
    sizes = np.array(sizes, "float64")
    return np.array([*sizes, *-sizes, np.nan]).astype(numpy_dtype(dtype))


def operand(dtype, position):
    """Edge values, so that the first two operands meet in every pair, and then random ones."""
    rng = np.random.default_rng(position)
    if dtype == "mask":
        return rng.random(SIZE) < 0.5
    special = edges(dtype)
    head = [np.repeat(special, special.size), np.tile(special, special.size)][position % 2]
    if dtype in INTEGERS:
        tail = rng.integers(-(2**63), 2**63, SIZE) >> rng.integers(0 if "64" in dtype else 32, 63, SIZE)
    else:
        tail = rng.normal(size=SIZE) * 10 ** rng.uniform(-2, 2, SIZE)
    values = np.concatenate([head, tail.astype(numpy_dtype(dtype))])[:SIZE]
    return rng.permutation(values) if position == 2 else values


def op_cases():
    for op in OPS.values():
        for dtype in sorted(op.accepts):
            operands = [(dtype, operand(dtype, position)) for position in range(op.arity)]
            if op.name == "cast":
                yield from (Case("cast", tuple(operands), target) for target in ITEM_BYTES)
            elif op.name in ("lshift", "rshift"):
                for count in (3, 8 * ITEM_BYTES[dtype] - 1):
                    yield Case(op.name, (operands[0], (dtype, count)), dtype)
            else:
                if op.name == "where":
                    operands[0] = ("mask", operand("mask", 0))
                yield Case(op.name, tuple(operands), "mask" if op.result == "mask" else dtype)


def expected(case, dtype=None):
    values = [np.asarray(value, numpy_dtype(dtype or own)) for own, value in case.operands]
    if case.op == "erf":
        return np.vectorize(math.erf)(values[0]).astype(values[0].dtype)
    return cast_reference(values[0], case.result) if case.op == "cast" else OPS[case.op].reference(*values)


def mismatches(case, actual):
    """Where a result is not NumPy's: bit for bit, or for the approximate ops to 4 ulp of a wider one."""
    want = expected(case)
    assert want.dtype == actual.dtype
    if want.dtype.kind in "iub":
        return actual != want
    actual, want = actual.astype("float64"), want.astype("float64")
    equal = (actual == want) | (np.isnan(actual) & np.isnan(want))
    if case.op not in APPROXIMATE:
        either_zero = case.op in ("minimum", "maximum", "clip", "relu")
        return ~(equal & (either_zero | np.isnan(want) | (np.signbit(actual) == np.signbit(want))))
    exact = expected(case, "longdouble")
    # The tanh form cancels in its tail, so it defines gelu only to within the precision of x.
    scale = case.operands[0][1] / 2 if case.op == "gelu" else 0
    unit = np.spacing(np.maximum(abs(exact), abs(scale)).astype(case.result))
    flushed = 100 * np.finfo(case.result).smallest_normal if case.op in ("sigmoid", "silu") else 0
    return ~(equal | (abs(actual - exact) <= 4 * unit + flushed))


def failures(cases, inline_math, width):
    found = []
    for case, actual in zip(cases, run(cases, inline_math, width), strict=True):
        if (wrong := np.flatnonzero(mismatches(case, actual))).size:
            at = wrong[0]
            given = [value[at] if np.ndim(value) else value for _, value in case.operands]
            found.append(f"{case} of {given} is {actual[at]}, not {expected(case)[at]} ({wrong.size} wrong)")
    return found


@FLAVOURS
def test_every_op_on_every_type_gives_numpys_result(inline_math, width):
    # No target has plain vectors, which are slow to build, so they do without the unsigned operands.
    left_out = UNSIGNED if width > 1 and not inline_math else ()
    cases = [case for case in op_cases() if case.dtypes[-1] not in left_out]
    assert not (found := failures(cases, inline_math, width)), "\n".join(found)


@pytest.mark.parametrize("dtype", sorted(FLOATS))
def test_one_odd_lane_leaves_the_others_alone(dtype):
    special, rng = edges(dtype), np.random.default_rng(0)
    odd = rng.uniform(0.25, 8, (2, SIZE)).astype(dtype)
    for position in (0, 1):
        start = position * SIZE // 2
        odd[position, start : start + 17 * special.size : 17] = special
    cases = [
        Case(op, tuple((dtype, values) for values in odd[: OPS[op].arity]), dtype)
        for op in sorted(APPROXIMATE | {"mod", "floordiv"})
    ]
    assert not (found := failures(cases, True, 16)), "\n".join(found)


@pytest.mark.parametrize(("inline_math", "width"), [(True, 4), (True, 8), (False, 4), (False, 8)])
def test_the_other_widths_give_numpys_result(inline_math, width):
    cases = [case for case in op_cases() if case.dtypes[-1] in ("float32", "int8", "mask")]
    assert not (found := failures(cases, inline_math, width)), "\n".join(found)


def test_inline_functions_hold_their_accuracy_over_the_whole_range():
    rng, size = np.random.default_rng(0), 1 << 14
    x = np.concatenate(
        [
            rng.integers(0, 2**32, size, "uint32").view("float32"),
            rng.uniform(-110, 110, size).astype("float32"),
            rng.uniform(-2, 2, size).astype("float32"),
            (rng.integers(0, 700_000, size) * np.pi / 2).astype("float32"),
        ]
    )
    y = (rng.uniform(-152, 130, x.size) / np.log2(abs(x))).astype("float32")
    cases = [Case(op, (("float32", x),), "float32") for op in sorted(APPROXIMATE - {"pow", "arctan2"})]
    cases.append(Case("pow", (("float32", abs(x)), ("float32", y)), "float32"))
    cases += [Case(op, (("float32", x), ("float32", y)), "float32") for op in ("mod", "floordiv", "arctan2")]
    assert not (found := failures(cases, True, 16)), "\n".join(found)


def test_inline_functions_hit_whole_numbers_exactly_and_stay_within_their_bounds():
    def of(op, *values):
        return Case(op, tuple(("float32", np.resize(np.float32(value), SIZE)) for value in values), "float32")

    exact = [of("exp", 0), of("log", 1), of("cos", 0), of("tanh", [0, 30, -30]), of("sigmoid", [0, 40, -200])]
    exact += [of("pow", [3, -5, 10, 49, 7], [2, 3, 7, 0.5, 1]), of("gelu", [0, 20, -8])]
    exact += [of("erf", [0, 4, -9]), of("expm1", [0, -30]), of("log1p", [0, -1]), of("tan", 0)]
    near_peaks = np.linspace(-0.003, 0.003, SIZE)
    *results, cosines, sines = run(
        [*exact, of("cos", near_peaks), of("sin", near_peaks - np.pi / 2)], True, 16
    )
    for case, result in zip(exact, results, strict=True):
        np.testing.assert_array_equal(result, expected(case, "float64").astype("float32"), str(case))
    assert (cosines.max(), sines.min()) == (1, -1)


@pytest.mark.parametrize("dtype", sorted(HALVES))
def test_every_half_loads_exactly_and_every_midpoint_rounds_to_even(dtype):
    halves = np.arange(1 << 16, dtype="uint16").view(numpy_dtype(dtype))
    wide = halves.astype("float64")
    midpoints = (wide + np.roll(wide, -1)) / 2
    cases = [Case("cast", ((dtype, halves),), "float32"), Case("copy", ((dtype, halves),), dtype)]
    for source in sorted(FLOATS):
        middle = midpoints.astype(source)
        beside = (np.nextafter(middle, direction) for direction in np.array([-np.inf, np.inf], source))
        cases += [Case("cast", ((source, values),), dtype) for values in (middle, *beside)]
    assert not (found := failures(cases, True, 16)), "\n".join(found)


@FLAVOURS
def test_only_multiply_add_may_be_contracted(inline_math, width):
    cases = [
        Case(op, tuple((dtype, operand(dtype, position)) for position in range(3)), dtype)
        for op in ("mul_then_add", "multiply_add")
        for dtype in sorted(FLOATS | INTEGERS)
    ]
    for case, actual in zip(cases, run(cases, inline_math, width), strict=True):
        a, b, c = (values for _, values in case.operands)
        if case.op == "multiply_add" and case.result in FLOATS:
            info, finite = np.finfo(case.result), np.isfinite(a * b + c)
            allowed = 2 * info.eps * (abs(a * b) + abs(c)) + info.smallest_subnormal
            assert (abs(actual - (a * b + c)) <= allowed)[finite].all()
        else:
            np.testing.assert_array_equal(actual, a * b + c, str(case))


@pytest.mark.parametrize("width", [1, 16])
def test_literals_keep_their_exact_value(width):
    nowhere = ("mask", np.zeros(16, bool))
    cases = [
        Case("where", (nowhere, (dtype, 0), (dtype, value)), dtype)
        for dtype in ("float32", "float64", "int32", "uint8", "uint32", "int64", "uint64")
        for value in edges(dtype).tolist()
    ]
    assert not (found := failures(cases, True, width)), "\n".join(found)


def write_everything(dialect, width, types):
    """A kernel's worth of statements that use every op on `types`."""
    lines = []
    for case in op_cases():
        if {*case.dtypes, case.result} <= types:
            args = [dialect.load(t, f"(__global {dialect.storage(t)} *)memory", width) for t in case.dtypes]
            value = dialect.apply(case.op, args, case.dtypes, case.result, width)
            lines.append(
                dialect.store(case.result, f"(__global {dialect.storage(case.result)} *)memory", value, width)
            )
    return "\n".join(lines)


def test_kernels_of_any_width_and_dialect_share_a_program():
    kernels = []
    for number, (inline_math, width) in enumerate(product([False, True], [1, 4, 16])):
        dialect = Dialect(inline_math)
        body = write_everything(dialect, width, {"float32", "int8", "mask"})
        kernels.append(
            Kernel(f"k{number}", f"__kernel void k{number}(__global uchar *memory) {{{body}}}", dialect.needs)
        )
    assert cl.Program(context(), program_source(kernels)).build("-w").num_kernels == len(kernels)


def test_the_plain_dialect_needs_no_extension_and_no_doubles():
    dialect = Dialect(inline_math=False)
    text = write_everything(dialect, 4, ITEM_BYTES.keys() - {"float64"}) + "\n".join(dialect.needs)
    assert not re.search(r"__builtin|__attribute__|EXTENSION|double|\d\.\d+(?![\dfe])", text)


def test_needs_hold_only_what_was_used():
    dialect = Dialect(inline_math=True)
    dialect.apply("add", ["a", "b"], ["float32"] * 2, "float32", 16)
    assert dialect.needs == ("#pragma OPENCL FP_CONTRACT OFF",)
    dialect.apply("exp", ["a"], ["float32"], "float32", 16)
    assert "exp" in dialect.needs[-1]
    assert not any("tanh" in need or "double" in need for need in dialect.needs)


def test_every_op_is_counted_in_a_few_cost_classes():
    costs = [cost(case.op, case.dtypes, case.result) for case in op_cases()]
    costs += [access_cost(kind, dtype)[1:] for kind in ("load", "store") for dtype in ITEM_BYTES]
    assert len({name for counts in costs for name, _ in counts}) <= 35
    assert all(
        cost(case.op, case.dtypes, case.result) for case in op_cases() if case.op not in ("cast", "copy")
    )
    assert dict(cost("rsqrt", ["float64"], "float64")) == {"sqrt.float64": 1, "div.float64": 1}
    assert {name.partition(".")[2] for counts in costs for name, _ in counts} == set(get_args(OpType))
    assert cost("add", ["uint32"] * 2, "uint32") == (("simple.int32", 1),)
    assert cost("add", ["int64"] * 2, "int64") == (("simple.int32", 2),)
    assert access_cost("store", "uint64") == (("store.int32", 2),)
    assert cost("cast", ["int8"], "int32") == access_cost("load", "float32")[1:] == ()
