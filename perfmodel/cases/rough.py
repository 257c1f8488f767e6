"""Fixed, rough costs of a small CPU. They draw the random cases, which no model or case's time may steer."""

from __future__ import annotations

from microbench.features import (
    CopyFeatures,
    HostFeatures,
    LaunchFeatures,
    Traffic,
    WaitFeatures,
    features_of,
    flattened,
)
from microbench.plan import Plan
from perfmodel.compiler.weights import lane_counts
from perfmodel.pipeline.graph import Graph
from perfmodel.pipeline.ops import OPS
from perfmodel.target import Target

REGIMES = ("launch", "sync", "transfer", "memory", "compute", "allocation")

MAX_BYTES = 300e6

_COMMAND_S = 5e-6
_WAIT_S = 20e-6
_COPY_S_PER_BYTE = 1 / 12e9
_MEMORY_S_PER_BYTE = 1 / 25e9
_CACHE_S_PER_BYTE = 1 / 80e9
_CACHE_BYTES = 4 << 20
_SPREAD_S = 15e-6
_FIRST_TOUCH_S_PER_BYTE = 0.6e-3 / 2**20
_RECYCLED_BELOW_BYTES = 128 << 10
_CHEAP_OP_NS = 0.012
_OP_NS = {
    "product": 0.033, "div": 0.1, "sqrt": 0.1, "round": 0.05, "exp": 0.25, "log": 0.3, "trig": 0.4,
    "tanh": 0.4, "pow": 1.5, "mod": 1.0, "pack_right": 0.2, "row_start": 2.0, "fold_lanes": 3.0,
}  # fmt: skip

_NUMPY_CALL_S = 8e-6
_NUMPY_ELEMENT_S = 3e-9
_NUMPY_PRODUCT_S = 0.07e-9
_NUMPY_SLOWER = {"gelu": 8, "silu": 4, "sigmoid": 4, "pow": 6, "mod": 8, "floordiv": 8, "sin": 5, "cos": 5}


def rough_times_s(plan: Plan) -> dict[str, float]:
    """Seconds by regime, as if nothing overlapped."""
    times_s = dict.fromkeys(REGIMES, 0.0)
    launches = plan.counts().launches
    for step, times in flattened(features_of(plan)):
        match step:
            case LaunchFeatures(work=work):
                spread = 2 if work.groups == 1 else 1
                counts = lane_counts(work, Target().vector_width)
                compute_s = 1e-9 * sum(count * _op_ns(kind) for kind, count in counts)
                memory_s = sum(map(_traffic_s, step.traffic))
                times_s["launch"] += times * (_COMMAND_S + _SPREAD_S * (work.groups > 1))
                cause = "compute" if compute_s > memory_s else "memory"
                times_s[cause] += times * spread * max(compute_s, memory_s)
            case CopyFeatures():
                times_s["transfer"] += times * (_COMMAND_S + step.nbytes * _COPY_S_PER_BYTE)
                times_s["sync"] += times * step.blocking * _WAIT_S
            case WaitFeatures():
                times_s["sync"] += times * _WAIT_S
            case HostFeatures("create", nbytes):
                touched = launches and nbytes >= _RECYCLED_BELOW_BYTES
                times_s["allocation"] += times * (_COMMAND_S + touched * nbytes * _FIRST_TOUCH_S_PER_BYTE)
    return times_s


def held_bytes(plan: Plan) -> int:
    return sum(buffer.nbytes for buffer in plan.buffers()) + sum(host.nbytes for host in plan.host_arrays())


def _traffic_s(part: Traffic) -> float:
    cached = part.working_set_bytes <= _CACHE_BYTES
    return part.nbytes * part.passes * (_CACHE_S_PER_BYTE if cached else _MEMORY_S_PER_BYTE)


def _op_ns(kind: str) -> float:
    return _OP_NS.get(kind.partition(".")[0], _CHEAP_OP_NS) * (2 if kind.endswith("float64") else 1)


def rough_check_s(graph: Graph) -> float:
    """The time to fill the inputs and to compute the NumPy reference in both precisions."""
    total_s = 0.0
    for node in graph.nodes:
        elements = node.size if node.op in OPS or not node.inputs else graph.nodes[node.inputs[0]].size
        node_s = _NUMPY_CALL_S + elements * _NUMPY_ELEMENT_S * _NUMPY_SLOWER.get(node.op, 1)
        if node.op == "matmul":
            terms = node.size * graph.nodes[node.inputs[0]].shape[-1]
            node_s = _NUMPY_CALL_S + terms * _NUMPY_PRODUCT_S + elements * _NUMPY_ELEMENT_S / 4
        if node.op == "input":
            node_s *= 4
        repeated = graph.loop and node.op != "input" and node.stage not in graph.setup
        total_s += node_s * (graph.loop.count if graph.loop and repeated else 1)
    return total_s + 6 * _NUMPY_ELEMENT_S * sum(graph.node(name).size for name in graph.outputs)
