"""Analyses the factor experiment: the anatomy of a launch, and the effect of each factor on its cost.

A worker process is a block. It gives one estimate of every figure from its own samples, so a process that
is slow throughout cannot fake an effect, and the scatter between processes gives the intervals.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from math import isnan
from typing import cast

import numpy as np
from scipy.stats import t as student
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.robust_compare import TrimmedMean

from microbench.base.errors import InputError
from microbench.factors.design import COLD_STEPS, CONTRASTS, CROSSED, CROSSED_BATCHES, PLAIN, SPANS
from microbench.job import label
from microbench.samples.records import Failure, ProbeSamples, Sweep
from perfmodel.model.model import Effect, EffectVerdict, Findings, Model, PartName, Timing
from perfmodel.target import GENERATOR_VERSION, target_for

ALPHA = 0.05
"""The chance of calling any of the factors that do nothing significant."""
FLOOR = 0.03
"""The least effect that matters, as a share of a plain launch. Mere layout in memory moves that much."""
TRIMMED = 0.15
"""The share of processes set aside at each end, so that one that met a busy host hides nothing."""
FEW_PROCESSES = 5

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
    "queue_depth": f"{CONTRASTS['queue_depth'].count:,} launches queued, not {PLAIN.count}",
    "out_of_order": "an out-of-order queue",
    "build": "building a new program",
    "first_launch": "a new kernel's first launch",
}

ByProcess = Mapping[int, float]


def analyse(sweep: Sweep) -> Findings:
    """Reads the sweep's factor probes, and no others."""
    probes = [probe for probe in sweep.probes if probe.family == "factors"]
    failures = [failure for failure in sweep.failures if failure.name.startswith("factors.")]
    # Once a span's stamps have proved implausible, its earlier samples are not trusted either.
    doubted = {label(failure.name, failure.axes) for failure in failures if failure.name == "factors.span"}
    times_s = {probe.label: _each_s(probe) for probe in probes if probe.label not in doubted}

    def of(kind: str, **axes: int | str) -> ByProcess:
        return times_s.get(label(f"factors.{kind}", axes), {})

    plain = of("plain", **asdict(PLAIN))
    driver = _less(of("call", caller="ctypes"), of("call", caller="refused"))
    parts: dict[PartName, ByProcess] = {
        "steady": plain,
        "round_trip": of("wait_interval", **asdict(CONTRASTS["wait_interval"])),
        "enqueue": of("call", caller="pyopencl"),
        "binding": _less(of("call", caller="pyopencl"), driver),
        "driver": driver,
    }
    parts |= {cast(PartName, span): of("span", span=span) for span in SPANS}
    launch = {name: _timing(own)[0] for name, own in parts.items() if own}

    crossed = [probe for probe in probes if probe.name == "factors.crossed"]
    estimates = _main_effects(crossed)
    estimates |= {name: _less(of(name, **asdict(batch)), plain) for name, batch in CONTRASTS.items()}
    estimates |= {step: of("cold", step=step) for step in COLD_STEPS}
    floor_s = FLOOR * launch["steady"].seconds if plain else 0.0
    effects = _effects({name: own for name, own in estimates.items() if own}, crossed, floor_s)

    processes = len({visit.process for probe in probes for visit in probe.visits})
    missing = [name for name in CHANGES if not estimates.get(name)]
    return Findings(processes, launch, effects, tuple(_notes(failures, missing, processes)))


def _each_s(probe: ProbeSamples) -> ByProcess:
    count = probe.axes.get("count", 1)
    levels = [probe.axes.get(name) for name in CROSSED] if probe.name == "factors.crossed" else []
    if not all(isinstance(number, int) for number in (count, *levels)) or int(count) < 1:
        raise InputError(f"The probe {probe.label} has axes that it cannot have. Sweep again.")
    return {process: seconds / int(count) for process, seconds in probe.process_medians_s().items()}


def _less(first: ByProcess, second: ByProcess) -> ByProcess:
    return {process: first[process] - second[process] for process in first if process in second}


def _main_effects(crossed: Sequence[ProbeSamples]) -> dict[str, ByProcess]:
    """Only from processes that timed the whole design: a gap would let interactions pass for effects."""
    if len(crossed) < CROSSED_BATCHES:
        return {}
    times_s = [_each_s(probe) for probe in crossed]
    plain = asdict(PLAIN)
    design = np.array(
        [[1, *(probe.axes[name] != plain[name] for name in CROSSED)] for probe in crossed], float
    )
    fits = {
        process: OLS(np.array([own[process] for own in times_s]), design).fit().params
        for process in times_s[0]
        if all(process in own for own in times_s)
    }
    return {
        name: {process: float(params[column]) for process, params in fits.items()}
        for column, name in enumerate(CROSSED, 1)
    }


def _timing(estimates: ByProcess) -> tuple[Timing, float | None]:
    """The trimmed mean, and the uncorrected p-value of its being zero."""
    values = np.array(list(estimates.values()))
    if len(values) < 2:
        return Timing(_rounded(values[0]), None), None
    stats = TrimmedMean(values, TRIMMED)
    with np.errstate(divide="ignore", invalid="ignore"):
        _, p_value, freedom = stats.ttest_mean()
    mean, margin = stats.mean_trimmed, student.isf(ALPHA / 2, freedom) * stats.std_mean_trimmed
    interval = _rounded(mean - margin), _rounded(mean + margin)
    return Timing(_rounded(mean), interval), 1.0 if isnan(p_value) else float(p_value)


def _effects(
    estimates: Mapping[str, ByProcess], crossed: Sequence[ProbeSamples], floor_s: float
) -> tuple[Effect, ...]:
    tests = {name: _timing(own) for name, own in estimates.items()}
    raw = {name: p_value for name, (_, p_value) in tests.items() if p_value is not None}
    corrected = (
        dict(zip(raw, multipletests(list(raw.values()), method="holm")[1], strict=True)) if raw else {}
    )
    effects = []
    for name, (timing, _) in tests.items():
        p_value, once = _rounded(corrected[name]) if name in corrected else None, name in COLD_STEPS
        detected = p_value is not None and p_value < ALPHA and abs(timing.seconds) >= floor_s
        verdict: EffectVerdict = "cannot tell" if p_value is None else "no detectable effect"
        if detected:
            verdict = "paid once" if once else "slower" if timing.seconds > 0 else "faster"
        levels = [int(probe.axes.get(name, 0)) for probe in crossed] or [0]
        change = CHANGES[name].format(low=min(levels), high=max(levels))
        effects.append(
            Effect(name, change, timing.seconds, timing.interval, p_value, detected, verdict, once)
        )
    return tuple(sorted(effects, key=lambda effect: (not effect.detected, -abs(effect.seconds))))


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
    if processes < FEW_PROCESSES:
        yield (
            f"The factor experiment ran {processes} of the {FEW_PROCESSES} or more processes that it "
            "needs, so it misses all but large effects. Use a longer --budget."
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
        most_launches=CONTRASTS["queue_depth"].count,
        quality={},
        sentinels={},
        warnings=(
            "The samples hold the factor experiment alone, so every cost for predictions is assumed. "
            "Give `perfmodel fit` the file of an ordinary sweep too.",
        ),
        findings=findings,
    )
