"""Applies a schedule's `fusion` to a graph, and names the kernels that result."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass

from microbench.base.errors import InputError
from perfmodel.compiler.fuse.body import Body, build_body
from perfmodel.compiler.fuse.fusion import Boundary, Group, fuse
from perfmodel.compiler.fuse.inlining import Rules
from perfmodel.compiler.fuse.naming import Namer
from perfmodel.compiler.fuse.phases import Phases, split_phases
from perfmodel.pipeline.graph import Graph, Pipeline


@dataclass(frozen=True, eq=False, slots=True)
class Fused:
    """One kernel. The `finish_` fields are for the kernel that folds its partial totals, if it needs one."""

    name: str
    stages: tuple[str, ...]
    body: Body
    finish_name: str
    finish_stages: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Kernels:
    """A graph's kernels in order of creation. They do not depend on the device or on the tiles."""

    phases: Phases
    setup: tuple[Fused, ...]
    body: tuple[Fused, ...]
    boundaries: tuple[Boundary, ...]


def make_kernels(pipeline: Pipeline) -> Kernels:
    graph, fusion = pipeline.graph, pipeline.schedule.fusion
    phases = split_phases(graph)
    explicit = () if isinstance(fusion, str) else fusion
    # A space is in no stage's name, so these labels cannot meet those of stages left on their own.
    labels = {stage: f"group {number}" for number, stages in enumerate(explicit) for stage in stages}
    forced = {labels[stages[0]] for stages in explicit if len(stages) > 1}
    rules = Rules() if fusion == "auto" else Rules(labels, forced)

    setup, setup_boundaries = fuse(graph.nodes, phases.setup, phases.kept, rules)
    body, boundaries = fuse(graph.nodes, phases.body, phases.kept, rules)
    boundaries = setup_boundaries + boundaries
    for stages in explicit:
        if reason := _obstacle(graph, stages, setup + body, boundaries):
            raise InputError(
                f"{pipeline.origin or pipeline.name}: schedule.fusion: the group {list(stages)} cannot be "
                f'one kernel: {reason}. Split the group, or use fusion = "auto".'
            )
    named = _named(graph, setup + body)
    return Kernels(phases, named[: len(setup)], named[len(setup) :], tuple(boundaries))


def _named(graph: Graph, groups: Sequence[Group]) -> tuple[Fused, ...]:
    stages = [tuple(dict.fromkeys(graph.nodes[node].stage for node in group.members)) for group in groups]

    def precedence(number: int) -> int:
        """Fused kernels choose first, then the kernel that completes a stage, then its helpers."""
        if len(stages[number]) > 1:
            return 0
        return 1 if graph.names[stages[number][0]] in groups[number].members else 2

    namer = Namer()
    names = {
        number: namer.claim("fusion" if len(stages[number]) > 1 else stages[number][0])
        for number in sorted(range(len(groups)), key=precedence)
    }
    kernels = []
    for number, group in enumerate(groups):
        body = build_body(graph.nodes, group)
        totals = tuple(dict.fromkeys(graph.nodes[total.tensor].stage for total in body.totals))
        finish_name = namer.claim(f"{names[number]}_finish") if totals else ""
        kernels.append(Fused(names[number], stages[number], body, finish_name, totals))
    return tuple(kernels)


def _obstacle(
    graph: Graph, stages: Sequence[str], groups: Sequence[Group], boundaries: Sequence[Boundary]
) -> str:
    """Why the stages of an explicit group did not become one kernel, or "" if they did."""
    wanted = {graph.names[stage] for stage in stages}
    holders = [wanted.intersection(group.members) for group in groups] if len(wanted) > 1 else []
    results = set().union(*holders)
    if len(results) < 2:
        return ""
    if len({graph.nodes[result].stage in graph.setup for result in results}) > 1:
        return "some run once, in [setup], and others in the loop"
    if between := _stage_between(graph, stages, results):
        return f"{between!r} lies between them, so fusing them would make a cycle"
    if results in holders:
        return ""
    for boundary in reversed(boundaries):
        producer, consumer = graph.nodes[boundary.producer].stage, graph.nodes[boundary.consumer].stage
        if producer in stages and consumer in stages:
            return f"{consumer!r} reads {producer!r}, and {boundary.reason}"
    return "they compute or reduce different shapes, or need too many buffers"


def _stage_between(graph: Graph, stages: Sequence[str], results: Set[int]) -> str:
    """A stage outside the group that depends on one of `results`, and that another one depends on."""
    inside, after = set(stages), set(results)
    for index in range(min(results), max(results) + 1):
        node = graph.nodes[index]
        reached = [graph.nodes[operand].stage for operand in node.inputs if operand in after]
        if node.stage not in inside:
            after.update([index] if reached else [])
        elif graph.names[node.stage] in results and (outside := set(reached) - inside):
            return min(outside)
    return ""
