"""A program's forecasts part by part, each with its law, as `scale` lists them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from perfmodel.programs.scaling.forecast import Forecaster
from perfmodel.programs.scaling.laws import ONE, Law, Params, summed, text, total, value
from perfmodel.programs.scaling.model import ALLOCATION, BUILDS

PART_KINDS = ("kernel", "transfer", "launch", "allocation", "build", "host", "cache", "correction")
_SERIAL_KINDS = {ALLOCATION: "allocation", BUILDS: "build"}


@dataclass(frozen=True, slots=True)
class ScalePart:
    """The formulas give seconds, commands and bytes in all. `seconds` has a value for each prediction."""

    kind: str
    name: str
    formula: str
    count_formula: str | None
    bytes_formula: str | None
    seconds: tuple[float, ...]


def parts_of(forecaster: Forecaster, targets: Sequence[Params]) -> list[ScalePart]:
    """They sum to each forecast. The longest of each kind comes first."""
    program, forecasts = forecaster.program, [forecaster.at(params) for params in targets]

    def part(kind: str, name: str, law: Law | str, seconds: Sequence[float]) -> ScalePart:
        return ScalePart(
            kind, name, law if isinstance(law, str) else text(law, 3), None, None, tuple(seconds)
        )

    parts = list(_groups(forecaster, targets))
    device_s = [sum(own.seconds for own in forecast.groups) for forecast in forecasts]
    slower_s = [whole_s - sum(own.seconds[place] for own in parts) for place, whole_s in enumerate(device_s)]
    parts += [
        part(_SERIAL_KINDS.get(name, "host"), name, fitted.law, [own.serial[name] for own in forecasts])
        for name, fitted in program.serial.items()
    ]
    between = summed(phase.between.law for phase in program.phases)
    hosts_s = [sum(own.serial.values()) + own.between_s for own in forecasts]
    gains_s = [program.correction_s] * len(targets)
    overheads_s = [
        own.seconds - sum(rest) for own, *rest in zip(forecasts, device_s, hosts_s, gains_s, strict=True)
    ]
    correction = {ONE: program.correction_s} if program.correction_s else {}
    parts += [
        part("host", "between commands", between, [own.between_s for own in forecasts]),
        part("launch", "launch and sync", "simulated from the counts", overheads_s),
        part("cache", "outgrowing the cache", "priced from strides and footprints, or peeked at", slower_s),
        part("correction", "recorded to unrecorded runs", correction, gains_s),
    ]
    shown = (
        own
        for own in parts
        if own.count_formula
        or (any(abs(part_s) > 1e-9 for part_s in own.seconds) if own.kind == "cache" else own.formula != "0")
    )
    return sorted(shown, key=lambda own: (PART_KINDS.index(own.kind), -max(own.seconds, default=0)))


def _groups(forecaster: Forecaster, targets: Sequence[Params]) -> Iterator[ScalePart]:
    """At the rates of the largest run. Groups of one name in several phases are added up."""
    groups = list(forecaster.program.groups())
    for kind, name in dict.fromkeys((group.kind, group.name) for group in groups):
        own = [group for group in groups if (group.kind, group.name) == (kind, name)]
        law = total(pair for g in own for pair in ((g.count.law, g.fixed_s), (g.work.law, g.rate_s)))
        yield ScalePart(
            "kernel" if kind == "kernel" else "transfer",
            name,
            text(law, 3),
            text(summed(group.count.law for group in own)),
            text(summed(group.nbytes for group in own)),
            tuple(value(law, params) for params in targets),
        )
