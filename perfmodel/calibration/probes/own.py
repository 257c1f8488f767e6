"""The user's own kernels as probes: each alone, at other sizes than its config's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING

from microbench.base.errors import InputError
from microbench.job import Job
from microbench.plan import Affine, Launch, Plan, Repeat, Wait, walk
from microbench.probes.kernels import repeats
from perfmodel.compiler.lower import Lowered, lower
from perfmodel.compiler.program import Cursor
from perfmodel.model.model import Model
from perfmodel.model.prices import simulate_plan
from perfmodel.pipeline.config import varied
from perfmodel.pipeline.graph import OpenCL, Pipeline, Schedule

if TYPE_CHECKING:
    from microbench.opencl.executor import Prepared, Session
    from perfmodel.pipeline.ops import Array

FACTORS = (0.5, 2, 0.75, 1.5, 0.25, 0.125, 1 / 16, 1 / 64, 1 / 256)
"""Of a config's sizes, in the order in which they are tried."""
SIZES = 4
LONGEST_S = 0.5
"""A size whose launch is predicted to take longer is passed over."""

Data = Callable[[], Mapping[str, "Array"]]


@dataclass(frozen=True, slots=True)
class _AfterOthers:
    """Prepares `timed` on the memory that `before` leaves, so that the kernel meets its real data."""

    before: Plan
    timed: Plan
    data: Data

    def __call__(self, session: Session) -> Prepared:
        prepared = session.prepare(self.before, self.data())
        prepared.call()
        return session.on_memory_of(prepared, self.timed)


def _stages(pipeline: Pipeline) -> list[OpenCL]:
    return [node.opencl for node in pipeline.graph.nodes if node.opencl]


def _resized(pipeline: Pipeline, names: list[str], factor: float) -> Pipeline:
    return varied(pipeline, {name: max(1, round(pipeline.params[name] * factor)) for name in names})


def _size_params(pipeline: Pipeline) -> list[str]:
    """Those that change a tensor's shape or a grid, and no work-group."""

    def traits(own: Pipeline) -> tuple[object, object]:
        sizes = [node.shape for node in own.graph.nodes], [stage.global_size for stage in _stages(own)]
        return sizes, [stage.local_size for stage in _stages(own)]

    (sizes, groups), found = traits(pipeline), []
    for name in (name for name, value in pipeline.params.items() if value == int(value) > 16):
        with suppress(InputError):
            other_sizes, other_groups = traits(_resized(pipeline, [name], 2))
            found += [name] * (other_sizes != sizes and other_groups == groups)
    return found


def other_sizes(pipeline: Pipeline, model: Model, check: Callable[[Lowered], None]) -> Iterator[tuple[Lowered, float]]:
    """Each comes with the share of its grids that is to be launched. `check` refuses one that cannot run.

    A size at which a kernel leaves its bounds is passed over. With no other size, parts of the grid serve.
    """
    pipeline = replace(pipeline, schedule=Schedule(transfer="none"))
    names, costs, found = _size_params(pipeline), model.table.fresh(), 0
    for factor in FACTORS if names else ():
        with suppress(InputError):
            check(lowered := lower(_resized(pipeline, names, factor), model.target))
            launches = (step for step, _ in lowered.plan.steps() if isinstance(step, Launch))
            if all(simulate_plan(Plan((own, Wait())), costs).seconds <= LONGEST_S for own in launches):
                yield lowered, 1
                if (found := found + 1) == SIZES:
                    return
    if not found:
        check(lowered := lower(pipeline, model.target))
        yield from ((lowered, share) for share in (0.5, 0.75))


def own_jobs(lowered: Lowered, share: float, data: Data, model: Model) -> Iterator[Job]:
    """One for each stage in OpenCL C, or a few if its work changes as the loop goes on."""
    once = [step for step, _ in walk(lowered.plan.commands) if isinstance(step, Launch)]
    launching = lowered.program.launching()
    for step in lowered.program.opencl:
        if (stage := step.stage) is None:
            continue
        spans = len(step.works)
        for turn in sorted({step.works[number][0] for number in (spans // 6, spans // 2, 5 * spans // 6)}):
            cursor, call = Cursor(Affine(turn)), stage.call(turn)
            launch = step.command(cursor)
            # The last axis is the outermost, so a part of it is a run of whole groups.
            *inner, groups = (size // part for size, part in zip(call.global_size, call.local_size, strict=True))
            sizes = (*call.global_size[:-1], max(1, round(groups * share)) * call.local_size[-1])
            launch = replace(launch, global_size=sizes, grids=None, work=stage.work(turn, global_size=sizes))
            starts = [
                own.command(cursor)
                for own in launching[: launching.index(step)]
                if own.stages[0] in step.stages and own not in (*lowered.program.opencl, *lowered.program.resident)
            ]
            first = next(number for number, own in enumerate(once) if own.kernel == launch.kernel)
            each_s = simulate_plan(Plan((launch, Wait())), model.table.fresh()).seconds
            timed = Plan((Repeat(repeats(each_s, most=32), (*starts, launch)), Wait()))
            before = Plan((*once[:first], *starts, launch, Wait()))
            axes = {"kernel": step.name, "groups": prod(inner) * sizes[-1] // call.local_size[-1], "step": turn}
            routine = _AfterOthers(before, timed, _Wanted(data, frozenset(own.name for own in before.buffers())))
            yield Job(lowered.pipeline.name, timed, axes, routine=routine, probe=False)  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True)
class _Wanted:
    data: Data
    names: frozenset[str]

    def __call__(self) -> Mapping[str, Array]:
        return {name: array for name, array in self.data().items() if name in self.names}
