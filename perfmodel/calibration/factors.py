"""Analyses the factor experiment: the anatomy of a launch, and the effect of each factor on its cost.

A worker process is a block. It gives one estimate of every figure from its own samples, and the scatter
between blocks gives the intervals. A factor is timed as a ratio to a plain batch beside it, so the machine's
state cannot fake an effect.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, product
from math import ceil, exp, sqrt
from statistics import median
from typing import NamedTuple, cast

import numpy as np
from scipy.special import stdtr, stdtrit
from statsmodels.stats.multitest import multipletests

from microbench.base.errors import InputError
from microbench.factors.design import COLD_STEPS, CONTRASTS, CROSSED, DEEP_QUEUE, NO_TIME_S, PLAIN, SPANS
from microbench.job import label
from microbench.samples.records import Failure, ProbeSamples, Sweep
from perfmodel.model.model import Effect, Findings, HostUnit, Model, PartName, Timing
from perfmodel.target import GENERATOR_VERSION, target_for

ALPHA = 0.05
TRIMMED = 0.15
"""The share of blocks set aside at each end, so that one that met a busy host hides nothing."""
BLOCKS = 8
"""With too few processes, each one's visits are cut into runs, to make this many blocks."""
_ENOUGH_PROCESSES = 4
_CROSSED_BATCHES = 32
_WIDEST = 20
"""A limit on the logarithm of an interval's factor, which two wild samples could make overflow."""

CHANGES = {
    "buffers": "{high} buffer arguments, not {low}",
    "scalars": "{high} scalar arguments, not {low}",
    "set_arguments": "setting the arguments again",
    "groups": "{high} work-groups, not {low}",
    "group_size": "{high} work-items a group, not {low}",
    "local_memory": "{high:,} B of local memory, not {low}",
    "switching": "two kernels in turn",
    "wait_list": "the last event in a wait list",
    "profiling": "a profiling queue",
    "flush": "a flush after each launch",
    "wait_interval": "a wait after each launch",
    "queue_depth": "{high:,} launches queued, not {low}",
    "out_of_order": "an out-of-order queue",
    "build": "building a new program",
    "first_launch": "a new kernel's first launch",
}
_HOST: dict[HostUnit, str] = {"python_call": "python", "thread_wake_up": "thread"}

ByBlock = Mapping[tuple[int, int], float]


class _Estimate(NamedTuple):
    """A trimmed mean, its 95% interval, and the uncorrected p-value of there being no effect."""

    value: float
    interval: tuple[float, float] | None = None
    p_value: float | None = None

    def times(self, ratio: _Estimate, less: float = 0, sign: int = 1) -> _Estimate:
        """This time by `sign * (ratio - less)`. The interval holds zero only if the ratio's holds `less`."""
        value = self.value * sign * (ratio.value - less)
        if not (self.interval and ratio.interval):
            return _Estimate(value)
        ends = [own * sign * (other - less) for own, other in product(self.interval, ratio.interval)]
        return _Estimate(value, (min(ends), max(ends)), ratio.p_value)

    def timing(self) -> Timing:
        interval = self.interval and (_rounded(self.interval[0]), _rounded(self.interval[1]))
        return Timing(_rounded(self.value), interval)


def analyse(sweep: Sweep) -> Findings:
    """Reads the sweep's factor probes, and no others."""
    probes = [probe for probe in sweep.probes if probe.family == "factors"]
    failures = [failure for failure in sweep.failures if failure.name.startswith("factors.")]
    # Once a span's stamps have proved implausible, its earlier samples are not trusted either.
    doubted = {label(failure.name, failure.axes) for failure in failures if failure.name == "factors.span"}
    blocks: dict[str, ByBlock] = {}
    for probe in (probe for probe in probes if probe.label not in doubted):
        blocks[_subject(probe)] = {**blocks.get(_subject(probe), {}), **_blocks(probe)}
    typical = {subject: _typical(own) for subject, own in blocks.items()}

    names = {"steady": "plain", "round_trip": "wait_interval", "enqueue": "pyopencl"} | {s: s for s in SPANS}
    launch = {part: typical[subject] for part, subject in names.items() if subject in typical}
    parts, effects = _unpaired(probes, blocks)
    launch |= parts
    effects |= {step: _once(blocks[step]) for step in COLD_STEPS if step in blocks}
    if steady := typical.get("plain"):
        ratios = {name: typical[f"{name}/"] for name in CONTRASTS if f"{name}/" in typical}
        effects |= {name: steady.times(ratio, less=1) for name, ratio in ratios.items()}
        if "wait_interval" in ratios:
            launch["round_trip"] = steady.times(ratios["wait_interval"])
    if (enqueue := typical.get("pyopencl")) and (share := typical.get("ctypes/")):
        launch |= {"driver": enqueue.times(share), "binding": enqueue.times(share, less=1, sign=-1)}

    processes = len({visit.process for probe in probes for visit in probe.visits})
    return Findings(
        processes,
        {cast(PartName, name): own.timing() for name, own in launch.items()},
        tuple(_effects(effects, probes)),
        tuple(_notes(failures, [name for name in CHANGES if name not in effects], processes)),
        {unit: typical[caller].timing() for unit, caller in _HOST.items() if caller in typical},
    ).judged()


def _subject(probe: ProbeSamples) -> str:
    """What it times: a factor, a step, a caller or a span. A ratio has a slash at the end."""
    named = (level for level in probe.axes.values() if isinstance(level, str))
    return next(named, probe.name.removeprefix("factors.")) + "/" * ("paired" in probe.axes)


def _blocks(probe: ProbeSamples) -> ByBlock:
    """The median of each block: a ratio, or the seconds of one launch or call."""
    count = probe.axes.get("count", 1)
    levels = [probe.axes.get(name) for name in CROSSED] if probe.name == "factors.crossed" else []
    if not all(isinstance(number, int) for number in (count, *levels)) or int(count) < 1:
        raise InputError(f"The probe {probe.label} has axes that it cannot have. Sweep again.")
    visits = sorted(probe.visits, key=lambda visit: visit.process)
    by_process = {key: [v.median_s for v in own] for key, own in groupby(visits, lambda v: v.process)}
    runs = 1 if len(by_process) >= _ENOUGH_PROCESSES else ceil(BLOCKS / len(by_process))
    return {
        (process, number): float(median(run)) / (1 if "paired" in probe.axes else int(count))
        for process, own in by_process.items()
        for number, run in enumerate(np.array_split(own, min(len(own), runs)))
    }


def _mean(estimates: Sequence[float]) -> _Estimate:
    """Tukey and McLaughlin's interval, which is Student's while there are too few to trim."""
    values, count = np.sort(estimates), len(estimates)
    cut = int(TRIMMED * count)
    kept = values[cut : count - cut]
    mean, freedom = float(kept.mean()), len(kept) - 1
    if not freedom:
        return _Estimate(mean)
    error = sqrt(count * values.clip(kept[0], kept[-1]).var() / (len(kept) * freedom))
    margin = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    p_value = 2 * float(stdtr(freedom, -abs(mean) / error)) if error else float(not mean)
    return _Estimate(mean, (mean - margin, mean + margin), p_value)


def _typical(blocks: ByBlock) -> _Estimate:
    """Of a time or a ratio, which scatters by factors. The p-value is that of a ratio's being 1."""
    value, interval, p_value = _mean(np.log(list(blocks.values())).tolist())
    low, high = (exp(min(end, value + _WIDEST)) for end in interval or (0, 0))
    return _Estimate(exp(value), interval and (low, high), p_value)


def _once(blocks: ByBlock) -> _Estimate:
    """A first launch may take no longer than the next, and then its samples have no useful logarithm."""
    plain = _mean(list(blocks.values()))
    return _typical(blocks)._replace(p_value=plain.p_value) if min(blocks.values()) > NO_TIME_S else plain


def _unpaired(
    probes: Sequence[ProbeSamples], blocks: Mapping[str, ByBlock]
) -> tuple[dict[str, _Estimate], dict[str, _Estimate]]:
    """The parts and the effects in older samples, in which each batch and each caller was timed alone."""

    def less(first: ByBlock, subject: str) -> ByBlock:
        second = blocks.get(subject, {})
        return {block: first[block] - second[block] for block in first if block in second}

    def means(estimates: Mapping[str, ByBlock]) -> dict[str, _Estimate]:
        return {name: _mean(list(own.values())) for name, own in estimates.items() if own}

    driver = less(blocks.get("ctypes", {}), "refused")
    binding = {block: -seconds for block, seconds in less(driver, "pyopencl").items()}
    effects = {name: less(blocks[name], "plain") for name in CONTRASTS if name in blocks}
    crossed = [(probe.axes, _blocks(probe)) for probe in probes if probe.name == "factors.crossed"]
    if len(crossed) >= _CROSSED_BATCHES:
        # The design is orthogonal, but only in a block that timed all of it.
        whole = [block for block in crossed[0][1] if all(block in own for _, own in crossed)]
        for name in CROSSED:
            signs = [(1 if axes[name] != getattr(PLAIN, name) else -1, own) for axes, own in crossed]
            effects[name] = {b: 2 * sum(sign * own[b] for sign, own in signs) / len(signs) for b in whole}
    return means({"driver": driver, "binding": binding}), means(effects)


def _effects(estimates: Mapping[str, _Estimate], probes: Sequence[ProbeSamples]) -> Iterator[Effect]:
    """Their verdicts are left to `Findings.judged`. The p-values get Holm's correction."""
    raw = {name: own.p_value for name, own in estimates.items() if own.p_value is not None}
    raised = multipletests(list(raw.values()), method="holm")[1] if raw else ()
    corrected = dict(zip(raw, map(_rounded, raised), strict=True))
    for name, estimate in estimates.items():
        axis, kinds = "count" if name == "queue_depth" else name, ("plain", "crossed", name)
        own = [probe for probe in probes if probe.name.removeprefix("factors.") in kinds]
        levels = [int(probe.axes.get(axis, 0)) for probe in own] or [0]
        change, timing = CHANGES[name].format(low=min(levels), high=max(levels)), estimate.timing()
        yield Effect(
            name,
            change,
            timing.seconds,
            timing.interval,
            corrected.get(name),
            False,
            "cannot tell",
            name in COLD_STEPS,
        )


def _notes(failures: Sequence[Failure], missing: Sequence[str], processes: int) -> Iterator[str]:
    left_out: dict[str, dict[str, None]] = {}
    for failure in failures:
        kind, reason = failure.name.removeprefix("factors."), failure.reason.rstrip(".")
        if kind == "stamps":
            yield f"A check found that {reason}. Such launches are left out of the anatomy."
        else:
            named = (f"{axis}={level}" for axis, level in failure.axes.items() if isinstance(level, str))
            left_out.setdefault(reason, {})[next(named, kind).removeprefix("span=")] = None
    for reason, names in left_out.items():
        yield f"Left out: {', '.join(names)}, because {reason}."
    if unexplained := [name for name in missing if not any(name in names for names in left_out.values())]:
        yield f"No process measured all that is needed for: {', '.join(unexplained)}."
    if processes < _ENOUGH_PROCESSES:
        yield (
            f"The factor experiment ran {processes} of the {_ENOUGH_PROCESSES} processes that it needs, so "
            "its intervals may miss what differs from one process to the next. Use a longer --budget."
        )


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def unfitted_model(sweep: Sweep, findings: Findings) -> Model:
    """For a sweep that holds the factor experiment alone. Every cost is absent, and so assumed."""
    return Model(
        fingerprint=sweep.fingerprint,
        target=target_for(sweep.fingerprint.device),
        generator_version=int(sweep.fingerprint.context.get("generator_version", GENERATOR_VERSION)),
        costs={},
        curves={},
        queue_depth=None,
        held_from_bytes={},
        most_launches=DEEP_QUEUE,
        quality={},
        sentinels={},
        warnings=(
            "The samples hold the factor experiment alone, so every cost for predictions is assumed. "
            "Give `perfmodel fit` the file of an ordinary sweep too.",
        ),
        findings=findings,
    )
