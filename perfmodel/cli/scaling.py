"""The `scale` command."""

import re
import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import perfmodel
from microbench.base.errors import InputError
from microbench.base.units import parse_size
from perfmodel.cli.options import (
    Json,
    Seed,
    Texts,
    check_commas,
    items,
    model_option,
)
from perfmodel.cli.output import emit
from perfmodel.cli.recording import users_environment
from perfmodel.report.page import Status

if TYPE_CHECKING:
    pass

_SAY_EVERY_S = 10.0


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
        env=users_environment(),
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
