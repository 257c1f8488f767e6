"""Advice: the changes of schedule that suit a prediction's causes, each predicted in turn and ranked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from perfmodel.compiler.lower import Lowered, lower
from perfmodel.model.estimate import Estimate
from perfmodel.model.model import Model
from perfmodel.model.prices import simulate_plan
from perfmodel.target import Target
from perfmodel.timeline.causes import Cause
from perfmodel.workflows.settings import schedule_options

LEAST_GAIN = 0.03
EFFORT = 800
"""Nodes and written commands that advice may lower in all. A count, so that the answer is repeatable."""
_GROWTHS = (32, 4, 1024)

Settings = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Advice:
    """`schedule` holds the keys to change, and `options` the same for a command line.

    `seconds` is the prediction with this change alone, and `gain` the fraction of the time that it saves.
    """

    action: str
    gain: float
    seconds: float
    schedule: Settings
    options: str


class _Idea(NamedTuple):
    """A change that can shorten the time of `causes`. Of its `variants` the fastest is advised."""

    action: str
    causes: tuple[Cause, ...]
    variants: list[Settings]


def advise(lowered: Lowered, now: Estimate, model: Model) -> tuple[tuple[Advice, ...], tuple[str, ...]]:
    """The advice, best first, and the options of the ideas that there was no time to try."""

    def at_stake(idea: _Idea) -> float:
        return sum(now.breakdown[cause] for cause in idea.causes)

    ideas = [idea for idea in _ideas(lowered, model) if at_stake(idea) > LEAST_GAIN * now.seconds]
    ideas.sort(key=at_stake, reverse=True)
    # Every idea has its first turn before any has a second.
    trials = [(turn, idea, one) for idea in ideas for turn, one in enumerate(idea.variants)]
    trials.sort(key=lambda trial: trial[0])
    affordable = max(1, EFFORT // (len(lowered.pipeline.graph.nodes) + sum(1 for _ in lowered.plan.steps())))

    found = []
    for _, idea, settings in trials[:affordable]:
        seconds = _seconds(lowered, settings, model)
        if seconds is not None and (gain := 1 - seconds / now.seconds) >= LEAST_GAIN:
            found.append(Advice(idea.action, gain, seconds, settings, schedule_options(settings)))
    best: dict[str, Advice] = {}
    for advice in sorted(found, key=lambda advice: advice.seconds):
        best.setdefault(advice.action, advice)
    return tuple(best.values()), tuple(
        schedule_options(one) for turn, _, one in trials[affordable:] if not turn
    )


def excess_bytes(lowered: Lowered, target: Target) -> int:
    """How far it is from fitting the device."""
    in_buffers = sum(max(0, buffer.nbytes - target.max_buffer_bytes) for buffer in lowered.buffers)
    return in_buffers + max(0, lowered.peak_device_bytes - target.memory_bytes)


def _ideas(lowered: Lowered, model: Model) -> Iterator[_Idea]:
    schedule, loop = lowered.pipeline.schedule, lowered.pipeline.graph.loop
    if schedule.contract == "workspace":
        return
    waiting: tuple[Cause, ...] = ("sync", "launch", "transfer")
    if schedule.sync != "end":
        yield _Idea("wait once at the end", waiting, [{"sync": "end"}])
    if schedule.fusion != "auto":
        yield _Idea("fuse the stages", (*waiting, "memory", "compute", "allocation"), [{"fusion": "auto"}])
    if schedule.scalars == "host":
        yield _Idea("keep scalars on the device", waiting, [{"scalars": "device"}])
    if tiles := _larger_tiles(lowered):
        yield _Idea("use larger tiles", waiting, [{"tile": tile} for tile in tiles])
    if loop and loop.watch and schedule.watch_every < loop.count:
        every = min(loop.count, 10 * schedule.watch_every)
        yield _Idea(f"watch {loop.watch} less often", waiting, [{"watch_every": every}])
    if schedule.contract != "prepared":
        yield _Idea("reuse allocations", ("allocation",), [{"contract": "prepared"}])
    if schedule.transfer == "none":
        return
    yield _Idea("keep the data on the device", ("transfer", "sync"), [{"transfer": "none"}])
    pageable = schedule.host_memory == "pageable"
    if pageable:
        yield _Idea("use pinned host memory", ("transfer",), [{"host_memory": "pinned"}])
    streamed = schedule.transfer == "tile"
    if tiles and streamed:
        yield _Idea("copy whole tensors, not tiles", ("transfer", "sync"), [{"transfer": "whole"}])
    if tiles and (schedule.pages == 1 or not streamed):
        paged: Settings = {"pages": 2} if streamed else {"transfer": "tile", "pages": 2}
        # A copy that holds the host back overlaps nothing.
        if pageable and any(curve.endswith("pageable") for curve in model.held_from_bytes):
            paged["host_memory"] = "pinned"
        yield _Idea("overlap copies and kernels, with two pages", ("transfer",), [paged])


def _larger_tiles(lowered: Lowered) -> list[list[int] | str]:
    """Tiles grow along their rows first, since whole rows are contiguous. None, if nothing is tiled."""
    tile = lowered.pipeline.schedule.tile
    sections = [steps.section for steps in lowered.sections]
    row_tiles, column_tiles = (max((s.tiles(axis) for s in sections), default=1) for axis in (0, 1))
    if row_tiles == column_tiles == 1:
        return []
    larger: list[list[int] | str] = []
    for growth in _GROWTHS:
        if growth < column_tiles:
            larger.append([tile[0], tile[1] * growth])
        elif growth // column_tiles < row_tiles:
            larger.append([tile[0] * (growth // column_tiles)])
    return [*larger[:1], "whole", *larger[1:]]


def _seconds(lowered: Lowered, settings: Settings, model: Model) -> float | None:
    """None if the changed schedule would not fit the device."""
    pipeline = lowered.pipeline
    if "tile" in settings:
        settings = settings | {"tile": () if settings["tile"] == "whole" else tuple(settings["tile"])}
    changed = replace(pipeline, schedule=replace(pipeline.schedule, **settings))
    trial = lower(changed, model.target, kernels=None if "fusion" in settings else lowered.kernels)
    if excess_bytes(trial, model.target):
        return None
    return simulate_plan(trial.plan, model.table.fresh(), breakdown=False).seconds
