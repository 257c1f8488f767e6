"""The pages about a model: its predictions, its launch overhead and its validation."""

from __future__ import annotations

from microbench.base.files import StrPath
from microbench.samples.records import Sweep
from perfmodel.compiler.lower import lower
from perfmodel.model.model import Model
from perfmodel.pipeline.config import schedule_to_dict
from perfmodel.pipeline.graph import Pipeline
from perfmodel.programs.window import predicted_timeline
from perfmodel.report.figures.accuracy import accuracy_figure
from perfmodel.report.figures.breakdown import breakdown_figure
from perfmodel.report.figures.curves import device_curves
from perfmodel.report.figures.device import bandwidth_figure, factor_figure, launch_figure
from perfmodel.report.figures.roofline import roofline_figure
from perfmodel.report.figures.timeline import timeline_figure
from perfmodel.report.html.writing import PageSection, write_page
from perfmodel.report.prediction import kernel_rates
from perfmodel.workflows.arguments import ModelLike, PipelineLike, as_model, as_pipeline
from perfmodel.workflows.explain import Explanation, explain
from perfmodel.workflows.predict import Prediction, predict
from perfmodel.workflows.scores import Validation


def write_prediction_page(
    prediction: Prediction, pipeline: PipelineLike, model: ModelLike, path: StrPath
) -> None:
    """`model` is the one behind `prediction`, with any what-if applied, since the timeline comes from it."""
    model = as_model(model)
    write_page(path, prediction.name, model, [_prediction(prediction, as_pipeline(pipeline), model)])


def write_explanation_page(explanation: Explanation, model: ModelLike, path: StrPath) -> None:
    model = as_model(model)
    write_page(path, "Launch overhead", model, [_explanation(explanation, model, None)])


def write_validation_page(validation: Validation, path: StrPath) -> None:
    write_page(path, "Validation", validation.model, [_validation(validation)])


def write_demo_page(validation: Validation, sweep: Sweep, example: Pipeline, path: StrPath) -> None:
    model = validation.model
    sections = [
        _validation(validation),
        _prediction(predict(example, model), example, model),
        _explanation(explain(model), model, sweep),
    ]
    write_page(path, "Demo", model, sections)


def _prediction(prediction: Prediction, pipeline: Pipeline, model: Model) -> PageSection:
    timeline = predicted_timeline(lower(pipeline, model.target).plan, model)
    return {
        "template": "prediction.html",
        "result": prediction,
        "params": pipeline.params,
        "schedule": schedule_to_dict(pipeline.schedule),
        "timeline": timeline,
        "rates": kernel_rates(prediction, prediction.kernels),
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
