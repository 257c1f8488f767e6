"""The commands that take one pipeline: run and plan."""

from typing import Annotated

from typer import Option

import perfmodel
from microbench.base.errors import InputError
from perfmodel.cli.options import (
    DeviceOption,
    Json,
    Params,
    PipelinePath,
    ScheduleOption,
    Seed,
    Texts,
    latest,
    load_pipelines,
    model_option,
)
from perfmodel.cli.output import emit, status
from perfmodel.report.pipelines import show_plan, show_run


def run(
    pipeline: PipelinePath,
    params: Params = None,
    schedule: ScheduleOption = None,
    inputs: Annotated[Texts, Option("--input", metavar="NAME=FILE.npy", help="Data for an input.")] = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE.npz", help="Save the outputs.")
    ] = None,
    repeat: Annotated[int, Option("--repeat", metavar="N", help="Timed calls.")] = 10,
    trace: Annotated[bool, Option("--trace", help="Also report what a call really issued and held.")] = False,
    seed: Seed = 0,
    device: DeviceOption = None,
    as_json: Json = False,
) -> None:
    """Check a pipeline against NumPy on a device, then time it."""
    result = perfmodel.run(
        load_pipelines([pipeline], params, schedule)[0],
        device=device,
        inputs=latest("--input", map(_named_file, inputs or ())),
        output=output,
        seed=seed,
        repeat=repeat,
        trace=trace,
        on_warning=status().warn,
    )
    emit(result, as_json, lambda: show_run(result))


def plan(
    pipeline: PipelinePath,
    model: Annotated[str | None, model_option("Plan for this model's device, not for a typical CPU.")] = None,
    params: Params = None,
    schedule: ScheduleOption = None,
    source: Annotated[bool, Option("--source", help="Also print the OpenCL C.")] = False,
    as_json: Json = False,
) -> None:
    """Show a pipeline's kernels, tiles and ranges, with no device."""
    result = perfmodel.plan(load_pipelines([pipeline], params, schedule)[0], model, source=source)
    emit(result, as_json, lambda: show_plan(result), result.warnings)


def _named_file(text: str) -> tuple[str, str]:
    from perfmodel.pipeline.config import composed

    name, _, path = text.partition("=")
    if not name.strip() or not path:
        raise InputError(f"--input: cannot read {text!r}. Write NAME=FILE.npy, as in img=photo.npy.")
    return composed(name.strip()), path
