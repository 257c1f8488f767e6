"""Run by test_counts.py: `oclgrind --inst-counts python -m tests.compiler.counted FLAVOUR`."""

import sys

from microbench.opencl.executor import Session
from perfmodel.compiler.lower import lower
from perfmodel.target import Target
from tests.compiler.harness import CPU, inline

TARGETS = {"cpu": CPU, "gpu": Target("gpu", 2, 1, 16)}


def typed(dtype, *shape):
    return {"shape": list(shape), "dtype": dtype, "fill": [1, 9]}


STENCIL = "shift(x, 0, 1) + shift(x, 0, -1) + shift(x, 1, 0) + shift(x, -1, 0) - 3 * x"
MAPS = {
    "axpy": ({"x": [1024], "u": [1024]}, "3 * x + u", {}),
    "ragged": ({"x": [1001], "u": [1001]}, "(x - u) / (x + 3)", {}),
    "short_rows": ({"x": [30, 7], "u": [7]}, "x * u", {}),
    "doubles": ({"x": typed("float64", 512)}, "x * x + x / 3", {}),
    "bytes": ({"x": typed("int8", 512), "u": typed("int16", 512)}, 'cast(x, "int16") + u', {}),
    "halves": ({"x": typed("float16", 512)}, 'cast(x, "float32") * 3', {}),
    "stencil": ({"x": [9, 75]}, STENCIL, {}),
    "stencil_tiles": ({"x": [11, 90]}, STENCIL, {"tile": [4, 40]}),
    "broadcast": ({"x": [12, 64], "row": [64], "column": [12, 1]}, "x * (column + 3) + row", {}),
    "diagonal": ({"x": [48, 48]}, "diag(x) * 3", {}),
}
REDUCTIONS = {
    "row_sum": ({"x": [5, 1024]}, "sum(x * x, axis=1)", {}),
    "row_twice": ({"x": [5, 600]}, "(x - max(x, axis=1)) / sum(x * x, axis=1)", {}),
    "column_sum": ({"x": [24, 48]}, "sum(x * x, axis=0)", {}),
    "column_twice": ({"x": [22, 35]}, "x - sum(x, axis=0)", {}),
    "dot": ({"x": [4096], "u": [4096]}, "sum(x * u)", {}),
    "total_tiles": ({"x": [5000]}, "sum(x * x)", {"tile": [2048]}),
    "column_split": ({"x": [1001, 3]}, "sum(x * x, axis=0)", {}),
    "column_split_twice": ({"x": [700, 3]}, "x - sum(x, axis=0)", {}),
    "matrix_vector": ({"x": [6, 1200], "u": [1200]}, "x @ u", {}),
}
PRODUCTS = {
    "shallow_product": ({"x": [12, 1], "u": [1, 32]}, "x @ u", {}),
    "product": ({"x": [19, 23], "u": [23, 35], "row": [35]}, "x @ u + row", {}),
    "deep_product": ({"x": [12, 256], "u": [256, 16]}, "x @ u", {}),
    "thin_product": ({"x": [1, 256], "u": [256, 16]}, "x @ u", {}),
    "product_doubles": ({"x": typed("float64", 12, 16), "u": typed("float64", 16, 16)}, "x @ u", {}),
}
CASES = MAPS | REDUCTIONS | PRODUCTS


def plan_of(name, flavour):
    inputs, expression, schedule = CASES[name]
    return lower(inline(inputs, {name: expression}, transfer="none", **schedule), TARGETS[flavour]).plan


if __name__ == "__main__":
    plans = {name: plan_of(name, sys.argv[1]) for name in CASES}
    with Session(0) as session:
        session.build([kernel for plan in plans.values() for kernel in plan.kernels()])
        for name, plan in plans.items():
            with session.prepare(plan) as prepared:
                # Preparing launches the kernels too.
                print(f"<{name}>", flush=True)
                prepared.call()
                print(f"</{name}>", flush=True)
