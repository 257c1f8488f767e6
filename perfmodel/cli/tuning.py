"""The command that chooses a schedule: tune."""

from contextlib import nullcontext
from typing import Annotated

from typer import Option

import perfmodel
from perfmodel.cli.options import (
    DeviceOption,
    Json,
    Params,
    PipelinePath,
    ScheduleOption,
    budget_option,
    load_pipelines,
    model_option,
)
from perfmodel.cli.output import emit, measuring, status


def tune(
    pipeline: PipelinePath,
    model: Annotated[str, model_option("A model from `perfmodel fit`.")],
    output: Annotated[
        str | None,
        Option("-o", "--output", metavar="TUNED.toml", help="Save the config with the chosen schedule."),
    ] = None,
    max_memory: Annotated[
        str | None,
        Option("--max-memory", metavar="SIZE", help="Device memory to stay within.  [default: all of it]"),
    ] = None,
    verify: Annotated[
        int, Option("--verify", metavar="N", help="Measure the best N, and pick by the measurement.")
    ] = 0,
    budget: Annotated[float | None, budget_option("10, and 2 for each of N")] = None,
    params: Params = None,
    schedule: ScheduleOption = None,
    device: DeviceOption = None,
    as_json: Json = False,
) -> None:
    """Find the fastest schedule that fits, with no device."""
    from perfmodel.report.tuning import show_tuning

    loaded = load_pipelines([pipeline], params, schedule)[0]
    with measuring() if verify else nullcontext((None, status().warn)) as (on_progress, on_warning):
        result = perfmodel.tune(
            loaded,
            model,
            max_memory=max_memory,
            verify=verify,
            device=device,
            budget_s=budget,
            output=output,
            on_progress=on_progress,
            on_warning=on_warning,
        )
    emit(result, as_json, lambda: show_tuning(result))
