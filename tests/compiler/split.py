"""Pipelines whose reduced axes a GPU splits. `python -m tests.compiler.split` runs them on device 0."""

from microbench.opencl.executor import Session
from perfmodel.target import Target, target_for
from tests.compiler.counted import typed
from tests.compiler.harness import assert_runs_as_planned, inline

SMALL_GPU = Target("gpu", 4, 1, 16)


def softmax(axis):
    return {"e": f"exp(x - max(x, axis={axis}))", "y": f"e / sum(e, axis={axis})"}


def pipelines(n, widest="float64"):
    """`n` is the length of the long axis."""
    mixed = {
        "low": "min(x, axis=1)",
        "wide": f'mean(cast(x, "{widest}"), axis=1) + 1',
        "wrapped": 'sum(cast(x * 99, "int8"), axis=1)',
        "y": "x - low",
    }
    loop = {"loop": {"count": 3, "carry": {"x": "y"}}}
    streamed = {"transfer": "tile", "pages": 2}
    return {
        "columns": inline({"x": [n, 3]}, softmax(0)),
        "rows": inline({"x": [3, n]}, softmax(1), tile=[2], **streamed),
        "middle": inline({"x": [3, n, 3]}, mixed, list(mixed)),
        "first": inline({"x": [n, 3, 2]}, {"y": "sum(x * shift(x, 1, -1, 1), axis=0)"}, tile=[5, 2]),
        "looped": inline(
            {"x": [n, 3]}, {"y": "x - mean(x, axis=0) + max(x)"}, tables=loop, tile=[n, 2], scalars="host"
        ),
        "blocks": inline({"x": [19, n], "w": [n, 17], "b": [17]}, {"y": "relu(x @ w + b)"}, tile=[18]),
        "thin": inline({"x": typed("int8", 3, n), "w": typed("int8", n, 2)}, {"y": "x @ w"}),
    }


def run_all(session, target, n):
    for pipeline in pipelines(n, "float64" if target.float64 else "float32").values():
        assert_runs_as_planned(session, pipeline, target)


if __name__ == "__main__":
    with Session(0) as opened:
        print(opened.info.platform, opened.info.kind)
        run_all(opened, target_for(opened.info), 9001)
