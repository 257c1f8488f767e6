"""A program's run time as one expression in its params and the machine's specs.

It is the sum that the simulator finds for evenly dealt batches. What never matters is left out, and each
rate's curve is cut down to as few powers as follow it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from math import log2

from microbench.base.errors import InputError
from perfmodel.model.prices.measured import EARLY_SHARE
from perfmodel.programs.scaling.forecast import Forecast, Forecaster
from perfmodel.programs.scaling.laws import ONE, Law, Params, expression, summed, term_value, total, value
from perfmodel.programs.scaling.model import Phase
from perfmodel.programs.scaling.rates import Rates

_TOLERANCE = 0.035
"""Of the whole time, by which one curve may be simplified."""
_SLIGHT = 0.002
"""A term of the device's time that is never this much of the whole is left out."""
_ONE_SPEC = 0.2
"""A kernel that follows a spec less than this follows only the other."""
_FEW = 8
_STEPS, _LONGEST = 24, 1e5
"""Each param is followed for so many half doublings, or until a run is so many times longer."""

_Curve = list[tuple[float, float, float]]
"""Doublings of a group's size, a rate's logarithm to base 2, and how far off that may be."""


class _Sum:
    """Laws, added up for each thing that they are multiplied or divided by, and other parts."""

    def __init__(self) -> None:
        self.laws: dict[str, Law] = defaultdict(dict)
        self.others: list[str] = []

    def add(self, law: Law, weight: float, suffix: str) -> None:
        self.laws[suffix] = total([(self.laws[suffix], 1), (law, weight)])

    def __str__(self) -> str:
        parts = [*(_bracketed(law) + suffix for suffix, law in self.laws.items() if law), *self.others]
        return " + ".join(parts).replace("+ -", "- ") or "0"


def formula(forecaster: Forecaster) -> str:
    program, whole = forecaster.program, _Sum()
    hosts = [*program.serial.values(), *(phase.between for phase in program.phases)]
    shift = {ONE: program.correction_s + sum(forecaster.shifts_s.values())}
    whole.add(summed([shift, *(own.law for own in hosts)]), 1, " / host_speed")
    writer = _Writer(forecaster)
    for phase, rates in zip(program.phases, forecaster.rates, strict=True):
        writer.add_phase(whole, phase, rates)
    return str(whole)


class _Writer:
    def __init__(self, forecaster: Forecaster) -> None:
        self.forecaster, self.largest = forecaster, forecaster.program.largest
        self.specs = {name: figure for name, (figure, _) in forecaster.specs.items()}
        self.samples = list(self._samples())

    def _samples(self) -> Iterator[tuple[Params, Forecast]]:
        """Where the formula is to hold: from the smallest run on, for each param and for all at once."""
        program = self.forecaster.program
        longest_s = _LONGEST * self.forecaster.at(self.largest).seconds
        yield from (
            (own, self.forecaster.at(own)) for own in (*(m.params for m in program.measured), *program.peeked)
        )
        for names in dict.fromkeys([*zip(self.largest), tuple(self.largest)]):
            with suppress(InputError):
                for step in range(1, _STEPS):
                    params = self.largest | {name: program.further(name, 2 ** (step / 2)) for name in names}
                    yield params, (forecast := self.forecaster.at(params))
                    if forecast.seconds > longest_s:
                        break

    def add_phase(self, whole: _Sum, phase: Phase, rates: Sequence[Rates]) -> None:
        """Each batch pays a round trip. Its further commands come at the device's pace or at the host's."""
        costs, largest = self.forecaster.overheads, self.largest
        enqueue, gap = (costs[name] / self.specs["launch_cost"] for name in ("launch.enqueue", "launch.gap"))
        commands = summed(group.count.law for group in phase.groups)
        further = total([(commands, 1), (phase.stops, -1)])
        first = f"{enqueue * (1 - costs[EARLY_SHARE]):.3g} * launch_cost + wait_cost"
        whole.add(phase.stops, 1, f" * max({first}, {_bracketed({'launch_cost': round(gap, 3)})})")
        # What the host does after a batch's last command passes during the round trip.
        stops, overlapped_s = value(phase.stops, largest), value(phase.overlapped.law, largest)
        hidden = min(
            stops / (value(commands, largest) or 1), stops * self.specs["wait_cost"] / (overlapped_s or 1)
        )
        overlapped = total(
            [(phase.overlapped.law, min(1, self.forecaster.program.overhead_share) * (1 - hidden))]
        )
        overlapped = self._notable(overlapped, 1)
        has_pace = overlapped or further.keys() - {ONE} or value(further, largest) > _FEW
        device, host = _Sum() if has_pace else whole, _Sum()
        device.add(further, gap, " * launch_cost")
        for own in rates:
            self._add_group(device, own)
        if has_pace:
            host.add(further, enqueue, " * launch_cost")
            host.add(overlapped, 1, " / host_speed")
            whole.others.append(f"max({device}, {host})")

    def _add_group(self, device: _Sum, rates: Rates) -> None:
        group, shares = rates.group, self._shares(rates)
        curve = self._curve(rates)
        pieces = _simplified(curve)
        middle = min(curve, key=lambda point: point[2])[1]
        is_level = all(abs(rate - middle) <= slack for _, rate, slack in curve)
        fixed = self._notable(group.count.law, rates.fixed_s())
        work = self._notable(group.work.law, 2 ** (middle if is_level else max(own[1] for own in curve)))
        for spec, share in shares.items():
            device.add(work if is_level else {}, 2**middle * share * self.specs[spec], f" / {spec}")
            if group.kind == "kernel":
                device.add(fixed, rates.fixed_s() * share * self.specs[spec], f" / {spec}")
        if group.kind != "kernel":
            device.add(fixed, rates.fixed_s(), "")
        if work and not is_level:
            by_spec = " + ".join(f"{share * self.specs[spec]:.4g} / {spec}" for spec, share in shares.items())
            factors = [_bracketed(total([(work, 2 ** pieces[0][1])])), *self._powers(group.size, pieces)]
            device.others.append(" * ".join([*factors, f"({by_spec})"]))

    def _notable(self, law: Law, weight: float) -> Law:
        return {
            term: own
            for term, own in law.items()
            if any(
                abs(own * weight) * term_value(term, at) > _SLIGHT * one.seconds for at, one in self.samples
            )
        }

    def _shares(self, rates: Rates) -> dict[str, float]:
        """Of a group's time, by the spec that it follows. A kernel's are those at 16 times its size."""
        if rates.group.kind != "kernel":
            return {"memory_bandwidth" if rates.group.kind == "on_device" else "transfer_bandwidth": 1}
        memory = rates.memory_share(4)
        if min(memory, 1 - memory) < _ONE_SPEC:
            return {"memory_bandwidth" if memory > 0.5 else "compute_rate": 1}
        return {"memory_bandwidth": memory, "compute_rate": 1 - memory}

    def _curve(self, rates: Rates) -> _Curve:
        """The less of the time the group has at some size, the more its rate may be off there."""
        shares: dict[float, float] = defaultdict(float)
        for params, forecast in self.samples:
            at, work_s = (
                round(rates.doublings(params), 6),
                value(rates.group.work.law, params) * rates.at(params),
            )
            shares[at] = max(shares[at], work_s / forecast.seconds, 1e-9)
        return [
            (at, log2(max(rates.rate_s(at), 1e-300)), log2(1 + _TOLERANCE / min(1, share)))
            for at, share in sorted(shares.items())
        ]

    def _powers(self, size: Law, pieces: _Curve) -> Iterator[str]:
        """For each piece, a power of the size, which is held between the piece's ends."""
        text, now, power = expression(size), value(size, self.largest), 1.0
        if len(size) == 1 and (found := re.fullmatch(r"(\w+)(?:\*\*([\d.]+))?", next(iter(size)))):
            text, now, power = found[1], self.largest.get(found[1], 1), float(found[2] or 1)
        for (start, first, _), (stop, last, _) in pairwise(pieces):
            low, high = (f"{now * 2 ** (at / power):.4g}" for at in (start, stop))
            if abs(last - first) > log2(1 + _TOLERANCE):
                exponent = power * (last - first) / (stop - start)
                yield f"(min({high}, max({low}, {text})) / {low})**{exponent:.3g}"


def _simplified(curve: _Curve) -> _Curve:
    """Straight pieces, each as long as it can be with no point of the curve too far off."""

    def holds(start: int, stop: int) -> bool:
        (begin, first, _), (end, last, _) = curve[start], curve[stop]
        slope = (last - first) / (end - begin)
        return all(abs(rate - first - slope * (at - begin)) <= slack for at, rate, slack in curve[start:stop])

    kept = [0]
    while kept[-1] < len(curve) - 1:
        kept.append(max(stop for stop in range(kept[-1] + 1, len(curve)) if holds(kept[-1], stop)))
    return [curve[place] for place in kept]


def _bracketed(law: Law) -> str:
    text = re.sub(r"(?<![\w.*-])1 \* ", "", expression(law))
    return f"({text})" if len(law) > 1 else text
