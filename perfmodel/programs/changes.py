"""What-ifs about the traced program itself: fewer waits, and fused launches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import floor
from statistics import median

from perfmodel.programs.script import Job, Script, Step


def count_waits(script: Script) -> int:
    """Calls that do nothing but wait."""
    return sum(step.waits and not step.enqueues for step in script.steps())


def count_jobs(script: Script, kind: str) -> int:
    return sum(job.kind == kind for job in script.jobs())


def with_fewer_waits(script: Script, share: float) -> Script:
    """Keeps `share` of the waits, evenly spread, as well as those that bring the host data, and the last."""
    return replace(script, hosts=[list(_fewer_waits(steps, share)) for steps in script.hosts])


def _fewer_waits(steps: list[Step], share: float) -> Iterator[Step]:
    final = next((step for step in reversed(steps) if step.awaited), None)
    queue_of = {job.place: job.queue for step in steps for job in step.jobs}
    owed: dict[int, int] = {}
    seen, gap_s, allocating_s = 0, 0.0, 0.0
    for step in steps:
        gap_s, allocating_s = gap_s + step.gap_s, allocating_s + step.allocating_s
        awaited = step.awaited
        owed.update((queue_of[place], place) for place in awaited)
        if step.waits and not step.enqueues and not step.brings_data and step is not final:
            seen += bool(awaited)
            if share < 1 and not (awaited and floor(seen * share + 1e-9) > floor((seen - 1) * share + 1e-9)):
                continue
        if awaited:
            # A wait on one queue leaves the others' work to a later wait.
            queues = list(owed) if step is final else [queue_of[place] for place in awaited]
            awaited = tuple(owed.pop(queue) for queue in queues)
        yield replace(step, gap_s=gap_s, allocating_s=allocating_s, awaited=awaited)
        gap_s = allocating_s = 0.0
    if gap_s:
        yield Step(gap_s, allocating_s, None)


def with_fused_launches(script: Script, most: int) -> Script:
    """Up to `most` launches in a row on one queue become one, which is as long as they were together."""
    return replace(script, hosts=[list(_fused(steps, most)) for steps in script.hosts])


def _fused(steps: list[Step], most: int) -> Iterator[Step]:
    named = {place for step in steps for place in step.awaited}
    named.update(place for step in steps for job in step.jobs for place in job.after)
    gaps = [later.gap_s for step, later in pairwise(steps) if _is_launch(step) and _is_launch(later)]
    usual_gap_s = median(gaps) if gaps else 0.0
    run: list[Step] = []
    for step in steps:
        if run and step.waits and not step.enqueues and not step.awaited:
            yield step
            continue
        if run and not (_is_launch(step) and len(run) < most and _may_follow(run[-1].jobs[0], step, named)):
            yield _as_one(run, usual_gap_s)
            run = []
        if _is_launch(step):
            run.append(step)
        else:
            yield step
    if run:
        yield _as_one(run, usual_gap_s)


def _is_launch(step: Step) -> bool:
    return step.enqueues and not step.waits and len(step.jobs) == 1 and step.jobs[0].kind == "launch"


def _may_follow(last: Job, step: Step, named: set[int]) -> bool:
    return step.jobs[0].queue == last.queue and not step.jobs[0].after and last.place not in named


def _as_one(run: list[Step], usual_gap_s: float) -> Step:
    """A launch that is gone takes the usual gap before it along. Longer work on the host remains."""
    if len(run) == 1:
        return run[0]
    first, last = run[0].jobs[0], run[-1].jobs[0]
    job = replace(
        last,
        name=f"{first.name} and {len(run) - 1} more",
        seconds=sum(step.jobs[0].seconds for step in run),
        after=first.after,
    )
    gap_s = run[0].gap_s + sum(max(step.allocating_s, step.gap_s - usual_gap_s) for step in run[1:])
    return Step(gap_s, sum(step.allocating_s for step in run), run[0].call, (job,), enqueues=True)
