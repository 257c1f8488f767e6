"""The parts of a program's wall time, each as a formula, and their sum and interval at each target size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from microbench.base.errors import InputError
from perfmodel.programs.scaling import observe
from perfmodel.programs.scaling.laws import DRAWS, ONE, Fit, Fitter, Law, N, relative_noise, typical
from perfmodel.programs.scaling.observe import GroupKey, Observation, Runs, Totals
from perfmodel.timeline.analysis.arrays import Floats

if TYPE_CHECKING:
    from perfmodel.model.model import Model

SOME_SIZES = "those that only some sizes use"
CORRECTION = "recorded to unrecorded runs"
CACHE = "outgrowing the cache"

_KINDS = {
    observe.LAUNCH: "launch",
    observe.FEEDING: "launch",
    observe.ALLOCATION: "allocation",
    observe.BUILD: "build",
}
_CURVES = {
    "copies to the device": "transfer.to_device.pageable",
    "copies to the host": "transfer.to_host.pageable",
}
_SIGNIFICANT = 3.0
_BULK = 0.02
_IN_LOOP = (observe.BETWEEN, observe.LAUNCH, observe.FEEDING)

PART_KINDS = ("kernel", "transfer", "launch", "allocation", "build", "host", "cache", "correction")

_SLOWER, _FASTER = 0.10, 0.04
"""For each doubling past what was recorded, the assumed standard deviation of the growth's logarithm. Caches
and memory run out at sizes that no small run shows, so slower is likelier."""
_POOR_FIT = 3.0
_NOISY = 0.15
_MATTERS = 0.1


@dataclass(frozen=True, slots=True)
class Component:
    """Its time is the `law`, or the `floor` if that is more, unless a `rule` in words changes it."""

    kind: str
    name: str
    law: Law
    seconds: Floats
    draws: Floats
    misfit: float = 0
    count: Fit | None = None
    nbytes: Law | None = None
    floor: Law | None = None
    rule: str = ""


@dataclass(frozen=True, slots=True)
class ScalePrediction:
    """`interval` is meant to hold 90% of single runs. `breakdown` sums to `seconds`."""

    at: float
    seconds: float
    interval: tuple[float, float]
    launches: int
    peak_device_bytes: int
    breakdown: dict[str, float]


@dataclass(frozen=True, slots=True)
class ScalePart:
    """The formulas give seconds, commands and bytes in all. `seconds` has a value for each prediction."""

    kind: str
    name: str
    formula: str
    count_formula: str | None
    bytes_formula: str | None
    seconds: tuple[float, ...]


def forecast(
    runs: Runs,
    name: str,
    targets: Sequence[float],
    model: Model | None,
    seed: int,
    warn: Callable[[str], None],
) -> tuple[list[ScalePrediction], list[ScalePart], str]:
    """The predictions, their parts, and the formula for the number of launches."""
    sizes = sorted(runs.recorded)
    recorded, plain = [runs.recorded[size] for size in sizes], [runs.plain[size] for size in sizes]
    fitter = Fitter(np.array(sizes, float), recorded, np.array(targets, float), np.random.default_rng(seed))
    with np.errstate(over="ignore", invalid="ignore"):
        parts = _components(fitter, plain, model)
        launches = fitter.amount(lambda run: run.launches).law
        peak = fitter.amount(lambda run: run.peak_bytes).law.at(fitter.targets)
        seconds = np.sum([part.seconds for part in parts], 0)
        low, high = _interval(fitter, parts, seconds, plain)
        counts = launches.at(fitter.targets)
    for place in np.flatnonzero(~np.isfinite(high + peak + counts) | (seconds <= 0)).tolist():
        raise InputError(
            f"The formulas give no usable time at {name}={targets[place]}. Give --at a nearer size."
        )
    predictions = [
        ScalePrediction(
            at=target,
            seconds=float(seconds[place]),
            interval=(float(low[place]), float(high[place])),
            launches=round(counts[place]),
            peak_device_bytes=round(peak[place]),
            breakdown={
                kind: float(sum(part.seconds[place] for part in parts if part.kind == kind))
                for kind in PART_KINDS
            },
        )
        for place, target in enumerate(targets)
    ]
    for message in _doubts(fitter, parts, seconds, plain, name):
        warn(message)
    ranked = sorted(parts, key=lambda part: (PART_KINDS.index(part.kind), -part.seconds.max()))
    shown = [_described(part, name) for part in ranked if part.law.terms or part.seconds.any()]
    return predictions, shown, launches.text(name, _count)


def _components(fitter: Fitter, plain: Sequence[Sequence[float]], model: Model | None) -> list[Component]:
    """`plain` has the wall times of the unrecorded runs at each size."""
    fitter = replace(fitter, runs=_pooled(fitter.runs))
    keys = sorted({key for own in fitter.runs for run in own for key in run.groups})
    groups = list(_with_floors(fitter, [_group(fitter, key) for key in keys]))
    commands = Law.sum((group.count.law, 1) for group in groups if group.count)
    idle = list(_idle(fitter, groups, commands))
    around_s = np.sum([part.seconds for part in idle if part.name in _IN_LOOP], 0)
    parts = [*groups, *idle, _correction(fitter, plain, around_s)]
    return [*parts, _cache(fitter, groups, model)] if model else parts


def _pooled(runs: Sequence[Sequence[Observation]]) -> list[list[Observation]]:
    """A generated kernel may have the size in its name, and then has no history of its own."""
    everywhere = set.intersection(*({key for run in own for key in run.groups} for own in runs))

    def pool(run: Observation) -> Observation:
        groups: dict[GroupKey, Totals] = {}
        for key, totals in run.groups.items():
            home = key if key in everywhere else (key[0], SOME_SIZES)
            groups[home] = groups.get(home, Totals()) + totals
        return replace(run, groups=groups)

    return [[pool(run) for run in own] for own in runs]


def _of(run: Observation, key: GroupKey) -> Totals:
    return run.groups.get(key) or Totals()


def _group(fitter: Fitter, key: GroupKey) -> Component:
    count = fitter.amount(lambda run: _of(run, key).count)
    nbytes = fitter.amount(lambda run: _of(run, key).nbytes).law
    items = fitter.amount(lambda run: _of(run, key).items).law.leading if key[0] == "kernel" else None
    time = fitter.commands(lambda run: _of(run, key).seconds, count.law, nbytes.leading, items)
    # Doubt about the count is doubt about the time.
    counts = count.law.at(fitter.targets)
    draws = time.draws * np.divide(count.draws, counts, out=np.ones_like(count.draws), where=counts > 0)
    return Component(*key, time.law, time.law.at(fitter.targets), draws, time.misfit, count, nbytes)


def _with_floors(fitter: Fitter, groups: list[Component]) -> Iterator[Component]:
    """A kernel whose time is level while its buffers grow may be hiding its work under a fixed cost.

    If it has been slow enough to pass over its buffers at the best rate that the other kernels showed, it is
    taken to do so. One that has been faster does not touch them all, and is left level.
    """
    largest = fitter.sizes[-1:]
    growing = [
        group
        for group in groups
        if group.kind == "kernel"
        and group.count
        and group.nbytes
        and group.nbytes.leading.order > group.count.law.leading.order
    ]
    rates = [
        dict(group.law.terms)[group.nbytes.leading] / dict(group.nbytes.terms)[group.nbytes.leading]
        for group in growing
        if group.nbytes and group.law.leading == group.nbytes.leading != ONE
    ]
    for group in groups:
        if rates and group.nbytes and any(group is other for other in growing):
            floor = Law.sum([(group.nbytes, min(rates))])
            seconds = np.maximum(group.seconds, floor.at(fitter.targets))
            level = group.law.leading.order < group.nbytes.leading.order
            if level and floor.at(largest) <= group.law.at(largest) and (seconds > group.seconds).any():
                # The truth may be anywhere from level to growing in step from the largest recorded size.
                most = group.law.at(largest) * group.nbytes.at(fitter.targets) / group.nbytes.at(largest)
                extra = fitter.random.random((DRAWS, 1)) ** 0.5 * np.maximum(most - group.seconds, 0)
                group = replace(group, floor=floor, seconds=seconds, draws=group.draws + extra)
        yield group


def _idle(fitter: Fitter, groups: list[Component], commands: Law) -> Iterator[Component]:
    allocated = fitter.amount(lambda run: run.allocated_bytes).law.leading
    # A program that streams its data allocates little, and copies a good part of that each time.
    largest, least_bytes = fitter.sizes[-1:], _BULK * fitter.last(lambda run: run.peak_bytes)
    copied = [
        group.nbytes.leading
        for group in groups
        if group.kind == "transfer" and group.nbytes and group.count
        if group.nbytes.at(largest) >= least_bytes * group.count.law.at(largest)
    ]
    likely = [term for term in (allocated, *copied) if term != ONE] or [N]
    for name in fitter.runs[0][0].idle:

        def seconds(run: Observation, name: str = name) -> float:
            return run.idle[name]

        in_loop = name in _IN_LOOP
        follows_data = name not in (observe.BUILD, observe.LAUNCH)
        open_ended = name not in (observe.ALLOCATION, observe.LAUNCH)
        fit = fitter.host(seconds, likely if follows_data else (), commands if in_loop else None, open_ended)
        part = Component(
            _KINDS.get(name, "host"), name, fit.law, fit.law.at(fitter.targets), fit.draws, fit.misfit
        )
        if name == observe.FEEDING and fit.law.leading.order <= commands.leading.order:
            part = _hidden(fitter, part, groups, commands)
        yield part


def _hidden(fitter: Fitter, part: Component, groups: list[Component], commands: Law) -> Component:
    """The host enqueues at its own pace, so the device's wait for it shrinks as the commands get longer."""
    largest = fitter.sizes[-1:]
    waits_s = fitter.data(lambda run: run.idle[observe.FEEDING]).values
    waited_s = float(waits_s[-1])
    device_s = sum(group.law.at(largest)[0] for group in groups)
    if not (device_s and commands.at(largest)[0]):
        return part
    more = commands.at(fitter.targets) / commands.at(largest)
    longer = np.maximum(sum(group.seconds for group in groups) / device_s - more, 0)
    seconds = np.maximum(waited_s * more - fitter.last(lambda run: run.paced_s) * longer, 0)
    between = np.interp(fitter.targets, fitter.sizes, waits_s)
    beyond = fitter.targets > largest
    spread = relative_noise([[run.idle[observe.FEEDING] for run in fitter.runs[-1]]])
    draws = seconds * np.exp(spread * fitter.random.standard_normal((DRAWS, 1)))
    return replace(
        part,
        law=Law.sum([(commands, waited_s / commands.at(largest)[0])]),
        seconds=np.where(beyond, seconds, between),
        draws=np.where(beyond, draws, between),
        misfit=0,
        rule="less what longer commands hide",
    )


def _correction(fitter: Fitter, plain: Sequence[Sequence[float]], around_s: Floats) -> Component:
    """Unrecorded less recorded wall time: a constant, and a cost for each call if one clearly shows.

    Recording cannot have cost more than all the time around the commands, which is `around_s` at the targets.
    """
    recorded = [[run.seconds for run in own] for own in fitter.runs]
    typical_s = np.array([typical(own) for own in recorded])
    gains = np.array([typical(own) for own in plain]) - typical_s
    noise = np.hypot(relative_noise(recorded), relative_noise(plain)) / len(plain[0]) ** 0.5
    errors = typical_s * max(noise, 0.005)
    calls = fitter.amount(lambda run: run.calls).law
    most_s = fitter.last(lambda run: sum(run.idle[name] for name in _IN_LOOP) / run.calls)
    for columns in ([Law.of(ONE), calls], [Law.of(ONE)])[calls.leading == ONE :]:
        solve = np.linalg.pinv(np.stack([column.at(fitter.sizes) / errors for column in columns], 1))
        weights = solve @ (gains / errors)
        if _SIGNIFICANT * np.linalg.norm(solve[-1]) < -weights[-1] < most_s:
            break
    law = Law.sum(zip(columns, weights.tolist(), strict=True), signed=True)
    moved = weights + (solve @ fitter.random.standard_normal((len(errors), DRAWS))).T
    draws = moved @ np.stack([column.at(fitter.targets) for column in columns])
    seconds = np.maximum(law.at(fitter.targets), weights[0] - around_s)
    return Component("correction", CORRECTION, law, seconds, draws + seconds - law.at(fitter.targets))


def _cache(fitter: Fitter, groups: list[Component], model: Model) -> Component:
    """What each byte costs more, by the model's curves, in the larger working set or the larger copy."""
    costs, largest = model.table, fitter.sizes[-1:]
    peak = fitter.amount(lambda run: run.peak_bytes).law

    def memory(sizes: Floats) -> Floats:
        ways = ("memory.read", "memory.write")
        return np.array([np.mean([costs.rate(way, max(size, 1)) for way in ways]) for size in peak.at(sizes)])

    def copying(group: Component, sizes: Floats) -> Floats:
        assert group.nbytes and group.count
        each = np.maximum(group.nbytes.at(sizes) / np.maximum(group.count.law.at(sizes), 1), 1)
        return np.array([costs.seconds(_CURVES[group.name], size) / size for size in each])

    seconds = np.zeros(len(fitter.targets))
    for group in groups:
        if not group.nbytes or (group.kind, group.name) == ("transfer", "maps"):
            continue
        is_copy = group.kind == "transfer" and group.name in _CURVES
        before, after = (copying(group, at) if is_copy else memory(at) for at in (largest, fitter.targets))
        # No more bytes are touched than there was time for.
        touched = np.minimum(group.nbytes.at(fitter.targets), group.seconds / before)
        seconds += touched * np.maximum(after - before, 0) * (fitter.targets > largest)
    draws = seconds * 2 * fitter.random.random((DRAWS, 1))
    return Component(
        "cache", CACHE, Law(), seconds, draws, rule="bytes × the rise in the model's cost per byte"
    )


def _interval(
    fitter: Fitter, parts: list[Component], seconds: Floats, plain: Sequence[Sequence[float]]
) -> tuple[Floats, Floats]:
    """The fits' own doubt, an allowance on the growth past the largest size, and the noise of one run."""
    last_s = typical(plain[-1])
    device_s = sum(part.seconds for part in parts if part.count)
    last_device_s = fitter.last(lambda run: sum(totals.seconds for totals in run.groups.values()))
    doublings = np.log2(np.maximum(np.maximum(device_s / max(last_device_s, 1e-9), seconds / last_s), 1))
    bend, noise = fitter.random.standard_normal((2, DRAWS, 1))
    draws = np.sum([part.draws for part in parts], 0)
    draws += np.maximum(draws - last_s, 0) * np.expm1(bend * np.where(bend > 0, _SLOWER, _FASTER) * doublings)
    draws *= np.exp(noise * max(relative_noise(plain), 0.02))
    low, high = np.quantile(draws, (0.05, 0.95), axis=0)
    return np.clip(low, 0, seconds), np.maximum(high, seconds)


def _doubts(
    fitter: Fitter, parts: list[Component], seconds: Floats, plain: Sequence[Sequence[float]], name: str
) -> Iterator[str]:
    if all(part.law.leading == ONE for part in parts):
        yield (
            f"No time grew with {name} by more than the noise, so the prediction is level. Check that the "
            "program uses the value, or record larger sizes."
        )
    for part in parts:
        if (part.seconds < _MATTERS * seconds).all():
            continue
        label = f"{part.kind} {part.name!r}"
        if part.name == SOME_SIZES:
            yield f"Much of the time is in {part.kind}s that only some sizes use. They are fitted as one."
        if part.count and part.count.misfit > _POOR_FIT:
            yield f"No formula fits the count of {label} well. It may change in steps; record more sizes."
        elif part.misfit > _POOR_FIT:
            yield f"No formula fits the time of {label} well. Drop the smallest sizes, or add larger ones."
        if part.floor:
            yield (
                f"The time of {label} grew more slowly than its buffers. It is assumed to pass over them at "
                "the best rate of the other kernels; larger sizes would show whether it does."
            )
    if (noise := relative_noise(plain)) > _NOISY:
        yield f"Repeats of one size differ by {noise:.0%}. Raise --repeat, or stop other programs."
    if (fitter.targets < fitter.sizes[0]).any():
        yield "A size to predict is below all that were run, where the formulas fit least well."


def _count(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= value < 1e9 else f"{value:.4g}"


def _described(part: Component, name: str) -> ScalePart:
    formula = part.law.text(name, "{:.3g}".format)
    if part.floor:
        formula = f"max({formula}, {part.floor.text(name, '{:.3g}'.format)})"
    if part.rule:
        formula = f"{formula}, {part.rule}" if part.law.terms else part.rule
    return ScalePart(
        part.kind,
        part.name,
        formula,
        part.count.law.text(name, _count) if part.count else None,
        part.nbytes.text(name, _count) if part.nbytes else None,
        tuple(part.seconds.tolist()),
    )
