"""`predict TRACE`: a traced program's time from its gaps and durations, on its own machine or another."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf
from pathlib import Path

from microbench.base.errors import InputError, show
from microbench.base.files import StrPath
from perfmodel.model.model import Model
from perfmodel.model.what_if import CHANGES, NAMES, SpecChange, WhatIfs, by_name
from perfmodel.programs.caveats import assumptions, misfit
from perfmodel.programs.changes import count_jobs, count_waits, with_fewer_waits, with_fused_launches
from perfmodel.programs.constants import Constant, fit_constants
from perfmodel.programs.machine import Setting, model_setting, own_setting
from perfmodel.programs.script import Script, script_of
from perfmodel.programs.simulation import Replayed, held_out
from perfmodel.timeline.export import write_trace
from perfmodel.timeline.readers import collector_paused, read_trace
from perfmodel.timeline.timeline import Timeline
from perfmodel.workflows.arguments import ModelLike, as_model
from perfmodel.workflows.outputs import check_output
from perfmodel.workflows.predict import WhatIf


@dataclass(frozen=True, slots=True)
class Replay:
    """`seconds` covers the whole trace, and `device_span` its first command to its last. Each has its
    `measured` twin. `breakdown` sums to `seconds`, with all kernel time under "compute".

    `held_out_error` is that of the span of the last three quarters of the commands, replayed unchanged with
    constants from the first quarter. It is None with a model, or for too short a trace.
    """

    name: str
    source: str
    device: str | None
    seconds: float
    measured: float
    device_span: float
    measured_device_span: float
    held_out_error: float | None
    bound: str
    breakdown: dict[str, float]
    launches: int
    copies: int
    waits: int
    constants: tuple[Constant, ...]
    what_if: WhatIf | None
    assumptions: tuple[str, ...]
    unmatched: int
    bad_stamps: int
    warnings: tuple[str, ...]


def replay(
    trace: StrPath,
    model: ModelLike | None = None,
    *,
    what_if: WhatIfs | None = None,
    perfetto: StrPath | None = None,
) -> Replay:
    """Simulate a trace's calls and commands, with a model's costs or with constants fitted on the trace.

    `what_if` takes `predict`'s specs, `{"waits": "none"}` or a share such as "0.1x", and `{"fuse": 4}` or
    "all". `perfetto` names a file for the simulated timeline.
    """
    asked = by_name(what_if or {}, (*NAMES, *CHANGES))
    share = _share_of_waits(asked["waits"]) if "waits" in asked else None
    most = _most_fused(asked["fuse"]) if "fuse" in asked else None
    if perfetto is not None:
        check_output(perfetto, [trace, None if isinstance(model, Model) else model])
    loaded = None if model is None else as_model(model)
    with collector_paused():
        return _replay(trace, read_trace(trace), loaded, asked, share, most, perfetto)


def replay_unchanged(trace: StrPath, timeline: Timeline, model: Model) -> Replay:
    """For a caller that has already read `trace`."""
    with collector_paused():
        return _replay(trace, timeline, model, {}, None, None, None)


def _replay(
    trace: StrPath,
    timeline: Timeline,
    model: Model | None,
    asked: WhatIfs,
    share: float | None,
    most: int | None,
    perfetto: StrPath | None,
) -> Replay:
    _check_replayable(trace, timeline)
    script = script_of(timeline)
    fitted = () if model else fit_constants(timeline, script)

    def setting(of: Script, specs: Mapping[str, str | float]) -> Setting:
        return model_setting(model, of, specs) if model else own_setting(fitted, of, specs)

    changed, changes = _changed(script, share, most)
    chosen = setting(changed, {name: value for name, value in asked.items() if name in NAMES})
    check = None if model else held_out(timeline, script)
    measured_span_s = max(command.end_s for command in timeline.commands) - timeline.commands[0].start_s
    replayed = Replayed(script, setting(script, {}).machine)
    before, span_s = replayed.breakdown(), replayed.device_span()
    warnings = [*timeline.notes, *(model.warnings if model else ())]
    warnings += misfit(timeline, span_s, measured_span_s, model)
    breakdown, what_if = before, None
    if asked:
        del replayed
        replayed = Replayed(changed, chosen.machine)
        breakdown, span_s = replayed.breakdown(), replayed.device_span()
        what_if = WhatIf((*chosen.specs, *changes), sum(before.values()), before)
        warnings += _without_effect(changes)
    if perfetto is not None:
        write_trace(replayed.timeline(timeline), perfetto)
    return Replay(
        Path(trace).name,
        timeline.source,
        model.fingerprint.device.name if model else None,
        sum(breakdown.values()),
        timeline.end_s,
        span_s,
        measured_span_s,
        check.error if check else None,
        max(breakdown, key=breakdown.__getitem__),
        breakdown,
        count_jobs(changed, "launch"),
        count_jobs(changed, "copy"),
        count_waits(changed),
        chosen.constants,
        what_if,
        tuple(assumptions(script, chosen.constants, asked, model)),
        timeline.unmatched,
        timeline.bad_stamps,
        tuple(warnings),
    )


def _check_replayable(trace: StrPath, timeline: Timeline) -> None:
    if not timeline.commands:
        raise InputError(
            f"{trace}: the trace has no device commands, so there is nothing to replay. "
            "Trace the device's activity as well as the host's."
        )
    if all(command.call is None for command in timeline.commands):
        raise InputError(
            f"{trace}: no device command has a record of the call that enqueued it, so the host cannot be "
            "replayed. Trace the API calls too, or use `perfmodel diagnose`."
        )


def _changed(script: Script, share: float | None, most: int | None) -> tuple[Script, list[SpecChange]]:
    """Waits go first, since launches cannot be fused across one."""
    changed, changes = script, []
    if share is not None:
        changed = with_fewer_waits(changed, share)
        changes.append(SpecChange("waits", "count", count_waits(script), count_waits(changed), True))
    if most is not None:
        changed = with_fused_launches(changed, most)
        launches = count_jobs(script, "launch"), count_jobs(changed, "launch")
        changes.append(SpecChange("launches", "count", *launches, True))
    return changed, changes


def _without_effect(changes: list[SpecChange]) -> Iterator[str]:
    for change in changes:
        if change.before == change.after and change.spec == "waits":
            yield "No wait was removed. Blocking copies, waits that bring data and the last wait always stay."
        elif change.before == change.after:
            yield "No launches were fused, as none follows another on its queue. Add --what-if waits=none."


def _share_of_waits(given: str | float) -> float:
    text = str(given).strip().lower()
    if text in ("none", "end", "0"):
        return 0.0
    found = re.fullmatch(r"(\d{1,9}\.?\d*|\.\d+)\s*[x×]", text, re.ASCII)
    share = float(found[1]) if found else inf if isinstance(given, str) else given
    if not 0 <= share <= 1:
        raise InputError(
            f"--what-if waits: cannot use {show(given)}. Write none, or the share to keep, as in 0.1x."
        )
    return share


def _most_fused(given: str | float) -> int:
    text = str(given).strip().lower()
    if text == "all":
        return 2**62
    if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < 2:
        raise InputError(
            f"--what-if fuse: cannot use {show(given)}. Write all, or how many become one, from 2 up."
        )
    return int(text)
