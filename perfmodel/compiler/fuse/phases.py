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
    """Splits the nodes that matter into those that run once and those that the loop repeats."""
    wanted = [*graph.outputs, graph.loop.watch] if graph.loop and graph.loop.watch else graph.outputs
    live = graph.ancestors(wanted)
    inputs = tuple(node for node in sorted(live) if graph.nodes[node].op == "input")
    setup = tuple(node for node in sorted(live.difference(inputs)) if graph.loop and graph.runs_once(node))
    body = tuple(sorted(live.difference(inputs, setup)))

    carry = {key: value for key, value in graph.carry.items() if key in live}
    read_in_body = {operand for node in body for operand in graph.nodes[node].inputs}
    results = (graph.names[name] for name in wanted)
    kept = {*results, *carry, *carry.values(), *read_in_body.intersection(setup)}
    unused = tuple(name for name, node in graph.names.items() if node not in live)
    return Phases(inputs, setup, body, frozenset(kept), carry, unused)
