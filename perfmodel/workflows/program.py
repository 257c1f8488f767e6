"""`predict` and `explain` of a program model: its time at any size on any machine, and its formula."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from microbench.base.errors import InputError
from microbench.base.files import StrPath
from perfmodel.model.specs import least
from perfmodel.model.what_if import CHANGES, WhatIfs, spelt
from perfmodel.programs.carry import Carried, Uncarried, uncarried
from perfmodel.programs.scaling import laws, notation
from perfmodel.programs.scaling.forecast import Forecast, Forecaster, Spent
from perfmodel.programs.scaling.formula import formula
from perfmodel.programs.scaling.laws import Params, value
from perfmodel.programs.scaling.model import ProgramModel, load_program
from perfmodel.result import Result, remember
from perfmodel.timeline.causes import bound_of
from perfmodel.workflows.arguments import ModelLike, as_model
from perfmodel.workflows.predict import WhatIf

ProgramLike: TypeAlias = "ProgramModel | StrPath"
NEGLIGIBLE = 0.1
"""The share of launches and waits, in their time and the device's, below which they stop mattering."""
_NOTABLE = 0.1
_FAR = 4096
"""Times the largest run's size, as far as a break-even point is looked for."""


@dataclass(frozen=True, slots=True)
class ProgramKernel:
    """`seconds` is the device's time for all of its launches. `flops` and `bytes` are the mean launch's, and
    None for a kernel that was not counted."""

    name: str
    launches: int
    seconds: float
    flops: float | None
    bytes: float | None
    bound: str
    carried: Carried


@dataclass(frozen=True, slots=True)
class ProgramPrediction(Result, shown="name params device seconds bound", table="kernels"):
    """One run's wall time. `breakdown` sums to `seconds`, and `interval` should hold nine runs in ten."""

    name: str
    device: str
    params: dict[str, float]
    seconds: float
    interval: tuple[float, float]
    bound: str
    breakdown: dict[str, float]
    kernels: tuple[ProgramKernel, ...]
    launches: int
    copies: int
    waits: int
    blocking_calls: int
    peak_device_bytes: int
    recorded_on: str
    not_carried: tuple[Uncarried, ...]
    what_if: WhatIf | None
    specs: dict[str, float]
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Threshold:
    """With the other params as in the largest run, launches and waits are `half` of their time and the
    device's at one size, and `negligible` from another. None if they are so at every size, or at none."""

    param: str
    share: float
    half: float | None
    negligible: float | None


@dataclass(frozen=True, slots=True)
class ProgramExplanation(Result, shown="name device formula", table="break_even"):
    """`formula` is a Python expression in seconds. `spreadsheet` reads the `params` from A1, B1 and C1.

    `laws` are those of the counts, by what is counted. `largest` is the prediction at the largest run's size.
    """

    name: str
    device: str
    params: dict[str, float]
    formula: str
    latex: str
    spreadsheet: str
    specs: dict[str, float]
    units: dict[str, str]
    laws: dict[str, str]
    break_even: tuple[Threshold, ...]
    largest: ProgramPrediction
    warnings: tuple[str, ...]
    forecaster: Forecaster = field(repr=False, compare=False)


def as_program(program: ProgramLike) -> ProgramModel:
    return program if isinstance(program, ProgramModel) else load_program(program)


def predict_program(
    program: ProgramLike,
    params: Params | None = None,
    model: ModelLike | None = None,
    *,
    what_if: WhatIfs | None = None,
) -> ProgramPrediction:
    """The program's wall time at `params`, on the device of `model` or else on its own. Nothing is run."""
    program = as_program(program)
    plain, changed = _forecasters(program, model, what_if)
    return remember(prediction_of(changed, program.at(params or {}), plain), forecaster=changed)


def _forecasters(
    program: ProgramModel, model: ModelLike | None, what_if: WhatIfs | None
) -> tuple[Forecaster, Forecaster]:
    """Without the what-ifs, and with them."""
    refuse_edits(what_if)
    loaded = None if model is None else as_model(model)
    plain = Forecaster(program, loaded)
    return plain, Forecaster(program, loaded, what_if) if what_if else plain


def refuse_edits(what_if: WhatIfs | None) -> None:
    for name in CHANGES.keys() & map(spelt, what_if or ()):
        raise InputError(
            f"--what-if {name} needs the order of the calls, which a program model does not keep. "
            "Record one size, and give that trace to `perfmodel predict`."
        )


def prediction_of(
    forecaster: Forecaster, params: dict[str, float], plain: Forecaster | None = None
) -> ProgramPrediction:
    program, move, forecast = forecaster.program, forecaster.move, forecaster.at(params)
    before = plain.at(params) if plain and plain is not forecaster else None
    kernels = [own for own in forecast.groups if own.rates.group.kind == "kernel"]
    lost = uncarried((own.rates.group.name, own.rates.way, own.seconds) for own in kernels)
    peak = round(value(program.peak_bytes, params))
    return ProgramPrediction(
        program.name,
        (move.away.fingerprint.device if move.away and move.moved else program.device).name,
        params,
        forecast.seconds,
        forecast.interval,
        bound_of(forecast.breakdown),
        forecast.breakdown,
        tuple(sorted((_kernel(own, forecaster, params) for own in kernels), key=lambda own: -own.seconds)),
        round(value(program.launches(), params)),
        sum(own.times for own in forecast.groups if own.rates.group.kind not in ("kernel", "map")),
        round(value(program.waits, params)),
        round(value(program.blocking_calls, params)),
        peak,
        program.device.name,
        (*lost, *forecaster.runtime.lost),
        WhatIf(forecaster.changes, before.seconds, before.breakdown) if before else None,
        {name: figure for name, (figure, _) in forecaster.specs.items()},
        tuple(_assumptions(forecaster)),
        (*program.warnings, *_warnings(forecaster, forecast, params, peak)),
    )


def _kernel(spent: Spent, forecaster: Forecaster, params: Params) -> ProgramKernel:
    rates, flops, nbytes = spent.rates, None, None
    if rates.is_counted and (launches := rates.launches(0)):
        work = value(rates.group.work.law, params) / (spent.times * launches.traits().work or 1)
        flops = work * launches.mean(own.flops for _, own in launches.works)
        nbytes = launches.traits().footprint * 2 ** (rates.doublings(params) * rates.group.growth.footprint)
    is_brief = spent.seconds <= spent.times * (forecaster.specs["launch_cost"][0] + 2 * rates.fixed_s())
    bound = "launch" if is_brief else "memory" if spent.is_memory_bound else "compute"
    return ProgramKernel(rates.group.name, spent.times, spent.seconds, flops, nbytes, bound, rates.way)


def _assumptions(forecaster: Forecaster) -> Iterator[str]:
    program, move = forecaster.program, forecaster.move
    yield "The kernel cache is warm, and the machine is as busy as it was during these runs."
    yield "The program keeps its algorithm, and host work and queues that overlapped the device's still do."
    yield (
        "Past the largest run, commands slow down as the model prices their strides and footprints."
        if move.home
        else "Past the largest run, commands slow down as on a typical device. `scale -m MODEL` knows better."
    )
    yield "The interval has an assumed allowance for what small runs cannot show, which widens with distance."
    if program.range is not None:
        yield f"Only the ranges named {program.range!r} are timed, and with the recorder's own cost."
    yield from move.assumptions()


def _warnings(forecaster: Forecaster, forecast: Forecast, params: Params, peak: int) -> Iterator[str]:
    program, move = forecaster.program, forecaster.move
    device, place = move.away.fingerprint.device if move.away else program.device, f"At {laws.named(params)}"
    buffers = f"{place} the buffers, {peak / 2**20:,.0f} MiB,"
    is_peeked = params in program.peeked
    if peak > device.memory_bytes:
        yield f"{buffers} exceed the device's {device.memory_bytes / 2**20:,.0f} MiB. It may not run."
    elif value(program.peak_bytes, program.largest) <= program.device.cache_bytes < peak and not is_peeked:
        yield (
            f"{buffers} outgrow the cache of {program.device.cache_bytes / 2**20:,g} MiB, which held them "
            "in every run. The slowdown is priced and not measured; `scale --peek` measures it."
        )
    for spent in forecast.groups:
        count = spent.rates.group.count
        if spent.seconds >= _NOTABLE * forecast.seconds and value(count.high or {}, params) > 2 * spent.times:
            yield f"The count of {spent.rates.group.name!r} follows no exact law, and is unsure here."
        if spent.seconds >= _NOTABLE * forecast.seconds and not is_peeked and spent.rates.is_strided(params):
            yield (
                f"{place} {spent.rates.group.name!r} leaps through more memory than in any run. Its time "
                "may jump, most of all where a row is a power of two long; `scale --peek` measures it."
            )
    ends = ((size, program.smallest()[name], program.largest[name]) for name, size in params.items())
    if not is_peeked and any((size - first) * (last - first) < 0 for size, first, last in ends):
        yield "A size to predict is below all that were run, where the formulas fit least well."
    if move.moved and move.away:
        yield from move.away.warnings


def explain_program(
    program: ProgramLike, model: ModelLike | None = None, *, what_if: WhatIfs | None = None
) -> ProgramExplanation:
    """The run time as a formula in the program's params, and the specs of `model`'s device or of its own."""
    return explanation_of(_forecasters(as_program(program), model, what_if)[1])


def explanation_of(forecaster: Forecaster) -> ProgramExplanation:
    program = forecaster.program
    largest, line = prediction_of(forecaster, program.largest), formula(forecaster)
    specs = largest.specs | {"host_speed": 1.0}
    names = {name: f"{own:.4G}" for name, own in specs.items()}
    copies = laws.summed(group.count.law for group in program.groups() if group.kind not in ("kernel", "map"))
    counts = {
        "launches": program.launches(),
        "waits": program.waits,
        "blocking calls": program.blocking_calls,
    }
    return ProgramExplanation(
        program.name,
        largest.device,
        program.largest,
        line,
        notation.latex(line),
        notation.spreadsheet(line, names | dict(zip(program.largest, ("A1", "B1", "C1"), strict=False))),
        specs,
        {name: unit for name, (_, unit) in forecaster.specs.items()} | {"host_speed": "x"},
        {
            name: laws.text(law)
            for name, law in (counts | {"copies": copies, "bytes held": program.peak_bytes}).items()
        },
        tuple(_threshold(forecaster, name) for name in program.largest),
        largest,
        largest.warnings,
        forecaster,
    )


def _threshold(forecaster: Forecaster, name: str) -> Threshold:
    program = forecaster.program

    def share(size: float) -> float:
        try:
            spent = forecaster.breakdown(program.largest | {name: size})
        except InputError:
            return 0
        overhead_s = spent["launch"] + spent["sync"]
        return overhead_s / (overhead_s + spent["memory"] + spent["compute"] + spent["transfer"] or 1)

    def size_at(limit: float) -> float | None:
        first, high = program.smallest()[name], program.further(name, _FAR)
        low = max(first * program.largest[name] / program.further(name, 4), min(1, first))
        if not share(low) > limit > share(high):
            return None
        return float(f"{least(lambda size: share(size) <= limit, low, high):.3g}")

    return Threshold(name, share(program.largest[name]), size_at(0.5), size_at(NEGLIGIBLE))
