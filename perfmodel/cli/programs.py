"""The commands about the user's own program: record, scale and diagnose."""

import os
import re
import shlex
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import perfmodel
from microbench.base.errors import InputError
from microbench.base.files import open_binary
from microbench.base.units import parse_size
from perfmodel.cli.options import (
    DeviceOption,
    Json,
    Params,
    ScheduleOption,
    Seed,
    Texts,
    check_commas,
    items,
    load_pipelines,
    model_option,
)
from perfmodel.cli.output import emit
from perfmodel.report.page import Status
from perfmodel.report.units import counted, duration

if TYPE_CHECKING:
    from perfmodel.pipeline.graph import Pipeline

_SAY_EVERY_S = 10.0


def record(
    output: Annotated[
        str,
        Option("-o", "--output", metavar="TRACE", help="The recording to write; gzipped if it ends in .gz."),
    ],
    command: Annotated[
        Texts,
        Argument(metavar="COMMAND", help="After --, the program and its arguments.", show_default=False),
    ] = None,
) -> None:
    """Record the OpenCL calls of an unmodified program."""
    result = perfmodel.record(command or (), output, env=_users_environment())
    shown = Status()
    for warning in result.warnings:
        shown.warn(warning)
    shown.say(
        f"Recorded {counted(result.launches, 'launch')} among {counted(result.calls, 'call')} in "
        f"{duration(result.seconds)}. Next: perfmodel diagnose {shlex.quote(result.output)}"
    )
    raise Exit(result.exit_status)


def scale(
    over: Annotated[
        list[str], Option("--over", metavar="n=V1,V2,...", help="The parameter, and at least 3 sizes to run.")
    ],
    at: Annotated[list[str], Option("--at", metavar="n=V,...", help="The sizes to predict.")],
    command: Annotated[
        Texts,
        Argument(
            metavar="COMMAND", help="After --, the program, with {n} where the size goes.", show_default=False
        ),
    ] = None,
    model: Annotated[str | None, model_option("Allow for buffers that outgrow this device's cache.")] = None,
    repeat: Annotated[
        int, Option("--repeat", metavar="N", help="Runs of each size, with and without the recorder.")
    ] = 5,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Predict a program's time at large sizes from small runs."""
    from perfmodel.report.programs import show_scale

    name = over[0].partition("=")[0].strip()
    shown, said_s = Status(), time.monotonic()

    def on_progress(done: int, total: int) -> None:
        nonlocal said_s
        if time.monotonic() - said_s >= _SAY_EVERY_S:
            said_s = time.monotonic()
            shown.say(f"run {done} of {total}")

    result = perfmodel.scale(
        command or (),
        name,
        _values("--over", name, over),
        _values("--at", name, at),
        model=model,
        repeat=repeat,
        seed=seed,
        env=_users_environment(),
        on_progress=on_progress,
        on_warning=shown.warn,
    )
    emit(result, as_json, lambda: show_scale(result))


def _values(option: str, name: str, texts: list[str]) -> list[float]:
    values: list[float] = []
    for text in texts:
        own, equals, listed = text.partition("=")
        if not equals:
            raise InputError(f"{option}: {text!r} names no parameter. Write it like n=1000,2000,4000.")
        if own.strip() != name:
            raise InputError(
                f"{option}: only one parameter can vary, and that is {name!r}, not {own.strip()!r}."
            )
        check_commas(option, text)
        for item in items([listed]):
            try:
                values.append(float(item) if re.fullmatch(r"\d*\.\d+", item) else parse_size(item))
            except InputError as error:
                raise InputError(f"{option}: {error}") from None
    return values


def _users_environment() -> dict[str, str]:
    """Without what Python and `main` have added for themselves, such as a limit on BLAS threads."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def diagnose(
    subject: Annotated[
        str,
        Argument(
            metavar="TRACE|PIPELINE",
            help="A recording or a profiler's file; or a pipeline config, which is run instrumented.",
        ),
    ],
    only_range: Annotated[
        str | None, Option("--range", metavar="TEXT", help="Show in full the ranges with this in their name.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Cut no table and no name.")] = False,
    group_fusions: Annotated[
        bool, Option("--group-fusions", help="Take XLA's fusion.1, fusion.2, ... as one kernel.")
    ] = False,
    model: Annotated[str | None, model_option("Also give this model's prediction.")] = None,
    params: Params = None,
    schedule: ScheduleOption = None,
    contracts: Annotated[
        bool, Option("--contracts", help="Run the pipeline under all four contracts, side by side.")
    ] = False,
    repeat: Annotated[
        int | None, Option("--repeat", metavar="N", help="Calls of the pipeline to time.  [default: 11]")
    ] = None,
    seed: Annotated[int | None, Option("--seed", metavar="S", help="Fixes all that is random.")] = None,
    device: DeviceOption = None,
    html: Annotated[str | None, Option("--html", metavar="FILE", help="Also write a page.")] = None,
    perfetto: Annotated[
        str | None, Option("--perfetto", metavar="FILE.json", help="Also write a trace that Perfetto opens.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say where the time of a trace or a pipeline goes."""
    from perfmodel.report.diagnosis.terminal import show_diagnosis
    from perfmodel.timeline.readers import is_trace
    from perfmodel.workflows.outputs import check_output

    check_output(html, [subject, model, perfetto])
    check_output(perfetto, [subject, model, html])
    traced = is_trace(subject)
    if traced and (params or schedule):
        raise InputError(f"{subject}: this is a trace, and -p and -s change a pipeline. Leave them out.")
    result = perfmodel.diagnose(
        subject if traced else _pipeline(subject, params, schedule),
        model=model,
        group_fusions=group_fusions,
        only_range=only_range,
        everything=everything,
        contracts=contracts,
        repeat=repeat,
        seed=seed,
        device=device,
        on_warning=Status().warn,
    )
    if perfetto is not None:
        from perfmodel.timeline.export import write_trace

        write_trace(result.timeline, perfetto)
    if html is not None:
        from perfmodel.report.html import write_diagnosis_page

        write_diagnosis_page(result, html, only_range=only_range, everything=everything)
    emit(result, as_json, lambda: show_diagnosis(result, only_range=only_range, everything=everything))


def _pipeline(path: str, params: Params, schedule: ScheduleOption) -> "Pipeline":
    """A file that is no config at all was more likely meant as a trace."""
    from perfmodel.pipeline.config import read_config
    from perfmodel.timeline.readers import FORMATS

    if not path.lower().endswith(".toml") and not _is_stream(path):
        with open_binary(path, "trace or pipeline"):
            pass  # for its errors
        try:
            problem = "" if {"stages", "outputs"} & read_config(path).keys() else "It has no stages."
        except InputError as error:
            problem = f"As a config: {str(error).removeprefix(path).lstrip(':, ')}"
        if problem:
            raise InputError(
                f"{path}: this is neither a trace nor a pipeline. A trace is {FORMATS}. {problem}"
            )
    return load_pipelines([path], params, schedule)[0]


def _is_stream(path: str) -> bool:
    """Such a file can be read only once."""
    with suppress(OSError, ValueError):
        return Path(path).is_fifo() or Path(path).is_char_device()
    return False
