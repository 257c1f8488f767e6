"""The ways to fuse one pipeline: each one's kernels, and the explicit groups one step away from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal, TypeVar

from microbench.base.errors import InputError
from perfmodel.compiler.fuse.body import Body
from perfmodel.compiler.fuse.kernels import Fused, Kernels, make_kernels
from perfmodel.pipeline.graph import Pipeline

MAX_MOVES = 12
"""Cuts, and merges, that are tried from one grouping. A long pipeline gets an even sample of them."""

StageGroup = tuple[str, ...]
Fusion = Literal["auto", "none"] | tuple[StageGroup, ...]
T = TypeVar("T")


class Fusions:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._graph = pipeline.graph
        self._kernels: dict[Fusion, Kernels] = {}
        self._bodies: dict[object, Body] = {}
        self._first_with: dict[tuple[Body, ...], Fusion] = {}
        self._near: dict[Fusion, list[Fusion]] = {}

    def kernels(self, fusion: Fusion) -> Kernels:
        if fusion not in self._kernels:
            made = make_kernels(
                replace(self._pipeline, schedule=replace(self._pipeline.schedule, fusion=fusion))
            )
            self._kernels[fusion] = replace(
                made, setup=self._shared(made.setup), body=self._shared(made.body)
            )
        return self._kernels[fusion]

    def canonical(self, fusion: Fusion) -> Fusion:
        """The first fusion that was seen to give the same kernels."""
        kernels = self.kernels(fusion)
        return self._first_with.setdefault(tuple(k.body for k in kernels.setup + kernels.body), fusion)

    def near(self, fusion: Fusion) -> list[Fusion]:
        """Each possible cut of one group in two, and merge of two groups."""
        if fusion not in self._near:
            groups = self._groups(fusion)
            moves = [groups, *_sample(list(_cuts(groups))), *_sample(list(self._merges(groups)))]
            found: dict[Fusion, None] = {}
            for move in moves:
                try:
                    found[self.canonical(self._explicit(move))] = None
                except InputError:
                    continue  # one of the groups cannot be a kernel
            self._near[fusion] = list(found)
        return self._near[fusion]

    def _shared(self, kernels: Sequence[Fused]) -> tuple[Fused, ...]:
        """Source is cached by its body's identity, and a cut or a merge leaves most bodies as they were."""

        def shared(body: Body) -> Body:
            key = (body.form, body.domain, body.axis, body.inner, body.values, body.stores, body.totals)
            return self._bodies.setdefault(key, body)

        return tuple(replace(kernel, body=shared(kernel.body)) for kernel in kernels)

    def _groups(self, fusion: Fusion) -> list[StageGroup]:
        """A stage that several kernels share goes with the one that stores it, or else with the first."""
        kernels = self.kernels(fusion)
        home: dict[str, Fused] = {}
        for kernel in kernels.setup + kernels.body:
            stored = {store.tensor for store in kernel.body.stores + kernel.body.totals}
            for stage in kernel.stages:
                if stage not in home or self._graph.names[stage] in stored:
                    home[stage] = kernel
        groups: dict[Fused, StageGroup] = {}
        for stage in sorted(home, key=self._graph.names.__getitem__):
            groups[home[stage]] = (*groups.get(home[stage], ()), stage)
        return list(groups.values())

    def _merges(self, groups: Sequence[StageGroup]) -> Iterator[list[StageGroup]]:
        """Of a group with one that it reads, or with the next to read the same stage or input."""
        nodes = self._graph.nodes
        number = {stage: place for place, group in enumerate(groups) for stage in group}
        users: dict[str, set[int]] = {}
        for node in nodes:
            for operand in node.inputs if node.stage in number else ():
                users.setdefault(nodes[operand].stage, set()).add(number[node.stage])
        pairs = {pair for readers in users.values() for pair in pairwise(sorted(readers))}
        pairs |= {(number[stage], reader) for stage in number for reader in users.get(stage, ())}
        for first, second in sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}):
            others = [group for place, group in enumerate(groups) if place not in (first, second)]
            yield [*others, groups[first] + groups[second]]

    def _explicit(self, groups: Sequence[StageGroup]) -> Fusion:
        order = self._graph.names.__getitem__
        listed = [tuple(sorted(group, key=order)) for group in groups if len(group) > 1]
        return tuple(sorted(listed, key=lambda group: order(group[0]))) or "none"


def _cuts(groups: Sequence[StageGroup]) -> Iterator[list[StageGroup]]:
    for place, group in enumerate(groups):
        for cut in range(1, len(group)):
            yield [*groups[:place], group[:cut], group[cut:], *groups[place + 1 :]]


def _sample(moves: list[T]) -> list[T]:
    count = min(len(moves), MAX_MOVES)
    return [moves[(2 * number + 1) * len(moves) // (2 * count)] for number in range(count)]
