"""The commands that set predictions beside measurements: validate and demo."""

from typing import Annotated

from typer import Argument, Option

import perfmodel
from perfmodel.cli.options import (
    DeviceOption,
    Json,
    Params,
    ScheduleOption,
    Seed,
    Texts,
    budget_option,
    load_pipelines,
    model_option,
)
from perfmodel.cli.output import emit, fail_for, measuring
from perfmodel.report.validation import show_validation

_LEFT_OUT = "The errors are those of the other pipelines."


def validate(
    pipelines: Annotated[
        Texts, Argument(metavar="[PIPELINE]...", help="Without any, random ones are drawn.")
    ] = None,
    model: Annotated[str | None, model_option("Judge this model, instead of calibrating one.")] = None,
    params: Params = None,
    schedule: ScheduleOption = None,
    cases: Annotated[
        int | None, Option("--cases", metavar="N", help="Random pipelines.  [default: 40, or 0 beside yours]")
    ] = None,
    seed: Seed = 0,
    budget: Annotated[float | None, budget_option("90, or 20 with -m, plus 2 a pipeline")] = None,
    save_model: Annotated[
        str | None, Option("--save-model", metavar="FILE", help="Keep the calibrated model.")
    ] = None,
    save_samples: Annotated[
        str | None, Option("--save-samples", metavar="FILE", help="Keep the probes' samples.")
    ] = None,
    html: Annotated[str | None, Option("--html", metavar="FILE", help="Write a page with figures.")] = None,
    device: DeviceOption = None,
    as_json: Json = False,
) -> None:
    """Measure pipelines, and compare them with their predictions."""
    from perfmodel.workflows.outputs import check_output

    if html is not None:
        check_output(html, [model, save_model, save_samples, *(pipelines or ())])
    kept = f"The finished samples are in {save_samples}." if save_samples else ""
    with measuring(kept) as (on_progress, on_warning):
        result = perfmodel.validate(
            load_pipelines(pipelines or (), params, schedule),
            model,
            device=device,
            cases=cases,
            seed=seed,
            budget_s=budget,
            save_model=save_model,
            save_samples=save_samples,
            on_progress=on_progress,
            on_warning=on_warning,
        )
    emit(result, as_json, lambda: show_validation(result))
    if html is not None:
        from perfmodel.report.html import write_validation_page

        write_validation_page(result, html)
    fail_for(result.failures, _LEFT_OUT)


def demo(
    out: Annotated[str, Option("--out", metavar="DIR", help="The folder for the files.")] = "perfmodel-demo",
    budget: Annotated[float | None, budget_option("83")] = None,
    device: DeviceOption = None,
    as_json: Json = False,
) -> None:
    """Calibrate, predict, measure and explain, in about two minutes."""
    from perfmodel.report.validation import show_demo

    with measuring(f"The finished samples are in {out}.") as (on_progress, on_warning):
        result = perfmodel.demo(
            out, device=device, budget_s=budget, on_progress=on_progress, on_warning=on_warning
        )
    emit(result, as_json, lambda: show_demo(result))
    fail_for(result.validation.failures, _LEFT_OUT)
