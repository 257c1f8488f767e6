"""Splits the nodes that matter into those that run once and those that the loop repeats."""

from __future__ import annotations

from dataclasses import dataclass

from perfmodel.pipeline.graph import Graph


@dataclass(frozen=True, slots=True)
class Phases:
    """`kept` nodes must outlive their phase. `carry` maps a key's node to the node that it takes next."""

    inputs: tuple[int, ...]
    setup: tuple[int, ...]
    body: tuple[int, ...]
    kept: frozenset[int]
    carry: dict[int, int]
    unused: tuple[str, ...]


def split_phases(graph: Graph) -> Phases:
    loop = graph.loop
    carry = {graph.names[key]: graph.names[name] for key, name in loop.carry.items()} if loop else {}
    wanted = [graph.names[name] for name in graph.outputs]
    if loop and loop.watch:
        wanted.append(graph.names[loop.watch])

    live: set[int] = set()
    pending = list(wanted)
    while pending:
        node = pending.pop()
        if node not in live:
            live.add(node)
            pending.extend(graph.nodes[node].inputs)
            if node in carry:
                pending.append(carry[node])

    inputs: list[int] = []
    setup: list[int] = []
    body: list[int] = []
    for node in sorted(live):
        if graph.nodes[node].op == "input":
            inputs.append(node)
        else:
            (setup if loop and graph.nodes[node].stage in graph.setup else body).append(node)

    carry = {key: value for key, value in carry.items() if key in live}
    read_in_body = {operand for node in body for operand in graph.nodes[node].inputs}
    kept = {*wanted, *carry, *carry.values(), *read_in_body.intersection(setup)}
    unused = tuple(name for name, node in graph.names.items() if node not in live)
    return Phases(tuple(inputs), tuple(setup), tuple(body), frozenset(kept), carry, unused)
