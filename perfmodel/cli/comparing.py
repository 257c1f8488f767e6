"""The `compare` command."""

from typing import Annotated

from typer import Argument, Option

import perfmodel
from microbench.base.errors import CheckError
from perfmodel.cli.options import (
    Json,
    Params,
    ScheduleOption,
    load_pipelines,
)
from perfmodel.cli.output import emit
from perfmodel.report.models import listed, show_comparison


def compare(
    models: Annotated[
        list[str], Argument(metavar="MODEL MODEL...", help="The others are compared with the first.")
    ],
    pipeline: Annotated[
        str | None, Option("--pipeline", metavar="PIPELINE", help="Compare this pipeline's time too.")
    ] = None,
    params: Params = None,
    schedule: ScheduleOption = None,
    threshold: Annotated[
        float, Option("--threshold", metavar="FRACTION", help="The least difference that matters.")
    ] = 0.15,
    fail_on_regression: Annotated[
        bool, Option("--fail-on-regression", help="Exit with 1 if a model is really slower than the first.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Set models side by side, and say which differences are real."""
    loaded = load_pipelines([] if pipeline is None else [pipeline], params, schedule)
    result = perfmodel.compare(models, pipeline=loaded[0] if loaded else None, threshold=threshold)
    emit(result, as_json, lambda: show_comparison(result), result.warnings)
    if fail_on_regression and result.regressions:
        slower = result.regressions[0].model
        where = listed(own for own in result.regressions if own.model == slower)
        raise CheckError(
            f"{slower} is slower than {models[0]}: {where}. "
            "Look for what changed, or make it the new first model if that was meant."
        )
