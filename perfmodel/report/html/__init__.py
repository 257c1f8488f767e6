"""Self-contained HTML pages. This imports seaborn, which takes seconds, so import it only to write one.

Every value is escaped and every figure embedded, so a page loads and runs nothing.
"""

from __future__ import annotations

from base64 import b64encode
from typing import TYPE_CHECKING, Any

import jinja2
from matplotlib.figure import Figure

from microbench.base.files import StrPath, write_atomic
from microbench.samples.records import Sweep
from perfmodel.compiler.lower import lower
from perfmodel.model.model import Model
from perfmodel.pipeline.config import schedule_to_dict
from perfmodel.pipeline.graph import Pipeline
from perfmodel.programs.scaling.laws import named
from perfmodel.programs.window import predicted_timeline
from perfmodel.report import scaling, units
from perfmodel.report.diagnosis.tables import (
    Room,
    advice_table,
    cause_table,
    contract_table,
    evidence,
    range_tables,
)
from perfmodel.report.diagnosis.terminal import UNLIMITED
from perfmodel.report.diagnosis.words import (
    caveats,
    findings,
    later_limit,
    limit_of,
    provenance_lines,
    real_bound,
    subtitle,
    verdict,
)
from perfmodel.report.figures.accuracy import accuracy_figure
from perfmodel.report.figures.device import bandwidth_figure, device_curves, factor_figure, launch_figure
from perfmodel.report.figures.prediction import breakdown_figure, roofline_figure
from perfmodel.report.figures.program import program_figure
from perfmodel.report.figures.style import image
from perfmodel.report.figures.timeline import (
    MOST_QUEUES,
    MOST_THREADS,
    causes_figure,
    contracts_figure,
    timeline_figure,
)
from perfmodel.report.page import printable
from perfmodel.report.prediction import kernel_rates, roofline_place, sensitivity_table, spec_text
from perfmodel.workflows.explain import Explanation, explain
from perfmodel.workflows.predict import Prediction, predict
from perfmodel.workflows.program import ProgramExplanation, ProgramPrediction
from perfmodel.workflows.validate import Validation

if TYPE_CHECKING:
    from perfmodel.workflows.diagnose import Diagnosis

_ROOM = Room(rows=30, letters=90)
PageSection = dict[str, Any]


def write_prediction_page(prediction: Prediction, pipeline: Pipeline, model: Model, path: StrPath) -> None:
    """`model` is the one behind `prediction`, with any what-if applied, since the timeline comes from it."""
    _write_page(path, prediction.name, model, [_prediction(prediction, pipeline, model)])


def write_explanation_page(explanation: Explanation, model: Model, path: StrPath) -> None:
    _write_page(path, "Launch overhead", model, [_explanation(explanation, model, None)])


def write_program_page(explanation: ProgramExplanation, prediction: ProgramPrediction, path: StrPath) -> None:
    section = {
        "template": "program.html",
        "result": prediction,
        "size": named(prediction.params),
        "largest": named(explanation.params),
        "kernels": scaling.kernel_table(prediction),
        "thresholds": list(scaling.thresholds(explanation)),
        "laws": list(explanation.laws.items()),
        "notations": scaling.notations(explanation),
        "specs": scaling.spec_table(explanation),
        "figures": {"program": program_figure(explanation)},
    }
    _write_page(path, prediction.name, f"A model of the program, on {prediction.device}", [section])


def write_validation_page(validation: Validation, path: StrPath) -> None:
    _write_page(path, "Validation", validation.model, [_validation(validation)])


def write_demo_page(validation: Validation, sweep: Sweep, example: Pipeline, path: StrPath) -> None:
    model = validation.model
    sections = [
        _validation(validation),
        _prediction(predict(example, model), example, model),
        _explanation(explain(model), model, sweep),
    ]
    _write_page(path, "Demo", model, sections)


def _prediction(prediction: Prediction, pipeline: Pipeline, model: Model) -> PageSection:
    timeline = predicted_timeline(lower(pipeline, model.target).plan, model)
    return {
        "template": "prediction.html",
        "result": prediction,
        "params": pipeline.params,
        "schedule": schedule_to_dict(pipeline.schedule),
        "timeline": timeline,
        "rates": kernel_rates(prediction, prediction.kernels),
        "sensitivity": sensitivity_table(prediction),
        "figures": {
            "breakdown": breakdown_figure(prediction),
            "roofline": roofline_figure(prediction),
            "timeline": timeline_figure(timeline),
        },
    }


def _explanation(explanation: Explanation, model: Model, sweep: Sweep | None) -> PageSection:
    curves = device_curves(model, sweep)
    each_launch = [effect for effect in explanation.factors if not effect.once]
    return {
        "template": "explanation.html",
        "result": explanation,
        "sampled": sweep is not None,
        "figures": {
            "launches": launch_figure(curves.launches),
            "bandwidth": bandwidth_figure(curves.copies, curves.kernels),
            "factors": factor_figure(each_launch) if each_launch else None,
        },
    }


def _validation(validation: Validation) -> PageSection:
    figures = {"accuracy": accuracy_figure(validation)}
    return {"template": "validation.html", "result": validation, "figures": figures}


def write_diagnosis_page(
    result: Diagnosis, path: StrPath, *, only_range: str | None = None, everything: bool = False
) -> None:
    room, timeline = UNLIMITED if everything else _ROOM, result.median_call or result.timeline
    every_call = everything or only_range is not None or result.contract is None
    threads, queues = {call.thread for call in timeline.calls}, {c.queue for c in timeline.commands}
    bound = real_bound(result.contracts[result.contract]) if result.contract else result.bound
    section = {
        "template": "diagnosis.html",
        "result": result,
        "verdict": verdict(result),
        "limit": limit_of(bound, result.breakdown),
        "later": later_limit(result),
        "findings": list(findings(result)),
        "caveats": list(caveats(result)),
        "provenance": list(provenance_lines(result)),
        "causes": cause_table(result),
        "advice": advice_table(result, room),
        "contracts": contract_table(result),
        "tables": [
            *evidence(result, room),
            *range_tables(result, room, only=only_range, every_call=every_call),
        ],
        "hidden_lanes": max(0, len(threads) - MOST_THREADS) + max(0, len(queues) - MOST_QUEUES),
        "figures": {
            "causes": causes_figure(result) if result.seconds else None,
            "contracts": contracts_figure(result) if len(result.contracts) > 1 else None,
            "timeline": timeline_figure(timeline, "trace" if result.contract is None else "call"),
        },
    }
    _write_page(path, result.name, subtitle(result), [section])


def _write_page(path: StrPath, title: str, subject: Model | str, sections: list[PageSection]) -> None:
    """The line under the title describes a model's device, or else is `subject` itself."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = (units.change, units.counted, units.duration, units.percent, units.size, units.span)
    environment.filters |= {function.__name__: function for function in formats}
    environment.filters |= {"embedded": _embedded, "signed": _signed, "spec_text": spec_text}
    environment.filters["roofline_place"] = roofline_place
    page = environment.get_template("page.html").render(title=title, subject=subject, sections=sections)
    write_atomic(path, printable(page))


def _embedded(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{b64encode(image(figure, 'svg')).decode()}"


def _signed(seconds: float) -> str:
    return f"{'−' if seconds < 0 else '+'}{units.duration(abs(seconds))}"
