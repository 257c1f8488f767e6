"""Rough costs of operations, in simple operations. They steer fixed rules; predictions never use them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from microbench.work import Work
from perfmodel.compiler.dialect import cost, specialised
from perfmodel.pipeline.graph import Node
from perfmodel.pipeline.ops import OPS

_WEIGHTS = {
    "div": 6,
    "sqrt": 6,
    "exp": 14,
    "log": 20,
    "trig": 20,
    "tanh": 20,
    "pow": 60,
    "mod": 40,
    "round": 4,
}


def weight(costs: Iterable[tuple[str, float]]) -> float:
    return sum(
        count * _WEIGHTS.get(kind.removeprefix("const_").partition(".")[0], 1) for kind, count in costs
    )


def lane_counts(work: Work, vector_width: int) -> Iterator[tuple[str, float]]:
    """A launch's operations and loop events, with a scalar operation as half of a vector's."""
    for ops, times in ((work.ops, 1), (work.unvectorised, max(1, vector_width // 2) - 1)):
        for kind, dtype, count in ops:
            if kind in ("load", "store"):
                yield kind, times * count * (2 if dtype == "float64" else 1)
            else:
                yield kind if kind == "gather" else f"{kind}.{dtype}", times * count
    yield from work.detail


def node_weight(nodes: Sequence[Node], node: Node) -> float:
    if node.op not in OPS:
        return {"arange": 1, "take": 8}.get(node.op, 0)
    last = nodes[node.inputs[-1]]
    op = specialised(node.op, node.dtype, last.value if last.op == "const" else None)
    return weight(cost(op, [nodes[operand].dtype for operand in node.inputs], node.dtype))
