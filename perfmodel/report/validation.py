"""The terminal page of a validation."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from perfmodel.report.page import Page
from perfmodel.report.units import change, counted, duration, percent

if TYPE_CHECKING:
    from perfmodel.workflows.demo import DemoResult
    from perfmodel.workflows.validate import Validation


def show_validation(result: Validation) -> None:
    page, cases = Page(), result.cases
    page.line(
        f" over {counted(len(cases), 'pipeline')} on {result.device}",
        lead=f"Median error {percent(result.median_error)}",
    )
    page.line(
        f"The 90th percentile is {percent(result.p90_error)}, the textbook baseline's median "
        f"{percent(result.baseline_median_error)}, and the noise floor {percent(result.noise_floor)}."
    )
    page.line(f"The 90% intervals hold {sum(case.covered for case in cases)} of {len(cases)} measurements.")
    if result.drift:
        moves = ", ".join(f"{family} {change(ratio)}" for family, ratio in result.drift.items())
        page.line(f"Drift since the model was measured: {moves}.")
    page.table(
        (
            "pipeline",
            "regime",
            ">launches",
            ">reads",
            ">predicted",
            ">measured",
            ">error",
            ">baseline",
            ">noise",
        ),
        (
            (
                case.name,
                case.regime,
                f"{case.launches:,}",
                f"{case.blocking_reads:,}",
                duration(case.predicted),
                duration(case.measured),
                change(case.predicted / case.measured) + (" " if case.covered else "*"),
                change(case.baseline / case.measured),
                percent(case.noise),
            )
            for case in cases
        ),
    )
    if result.coverage < 1:
        page.line("  * measured outside the prediction's interval", "dim")
    if len(cases) >= 2 * len(result.regimes) > 2:
        page.table(
            ("regime", ">pipelines", ">median error", ">90th percentile", ">baseline"),
            (
                (name, str(e.cases), *map(percent, (e.median_error, e.p90_error, e.baseline_median_error)))
                for name, e in result.regimes.items()
            ),
        )
    page.table(("not measured", "why"), ((failure.name, failure.reason) for failure in result.failures))


def show_demo(result: DemoResult) -> None:
    show_validation(result.validation)
    page = Page()
    page.line()
    files = {
        "samples": result.samples,
        "factors": result.factors,
        "model": result.model,
        "plot": result.figure,
        "page": result.page,
    }
    for label, path in files.items():
        page.line(f"  {label:8} {path}")
    page.next_step(shlex.join(["perfmodel", "predict", str(result.pipelines[0]), "-m", str(result.model)]))
