"""Predict how long launch-heavy OpenCL work takes on a device, and why.

The names in `__all__` are the public API, and all else is private. Each is imported on first use, so that a
prediction does not wait for the libraries that fit and plot.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from microbench.base.errors import CheckError, DeviceError, InputError, PerfmodelError
    from perfmodel.compiler.fuse.analyzer import FusionAnalyzer, FusionResult
    from perfmodel.model.file import load_model
    from perfmodel.model.model import Model
    from perfmodel.pipeline.config import load_pipeline
    from perfmodel.pipeline.graph import Pipeline
    from perfmodel.workflows.compare import Comparison, compare
    from perfmodel.workflows.demo import DemoResult, demo
    from perfmodel.workflows.devices import DeviceReport, devices
    from perfmodel.workflows.diagnose import Diagnosis, diagnose
    from perfmodel.workflows.explain import Explanation, explain
    from perfmodel.workflows.fit import fit
    from perfmodel.workflows.plan import PlanReport, plan
    from perfmodel.workflows.predict import Prediction, predict
    from perfmodel.workflows.record import RecordResult, record
    from perfmodel.workflows.replay import Replay, replay
    from perfmodel.workflows.run import RunResult, run
    from perfmodel.workflows.scale import ScaleResult, scale
    from perfmodel.workflows.scores import Validation
    from perfmodel.workflows.sweep import SweepResult, sweep
    from perfmodel.workflows.tune import TuneResult, tune
    from perfmodel.workflows.validate import validate

_HOMES = {
    "microbench.base.errors": ("CheckError", "DeviceError", "InputError", "PerfmodelError"),
    "perfmodel.compiler.fuse.analyzer": ("FusionAnalyzer", "FusionResult"),
    "perfmodel.model.file": ("load_model",),
    "perfmodel.model.model": ("Model",),
    "perfmodel.pipeline.config": ("load_pipeline",),
    "perfmodel.pipeline.graph": ("Pipeline",),
    "perfmodel.workflows.demo": ("DemoResult", "demo"),
    "perfmodel.workflows.compare": ("Comparison", "compare"),
    "perfmodel.workflows.devices": ("DeviceReport", "devices"),
    "perfmodel.workflows.diagnose": ("Diagnosis", "diagnose"),
    "perfmodel.workflows.explain": ("Explanation", "explain"),
    "perfmodel.workflows.fit": ("fit",),
    "perfmodel.workflows.plan": ("PlanReport", "plan"),
    "perfmodel.workflows.predict": ("Prediction", "predict"),
    "perfmodel.workflows.record": ("RecordResult", "record"),
    "perfmodel.workflows.replay": ("Replay", "replay"),
    "perfmodel.workflows.run": ("RunResult", "run"),
    "perfmodel.workflows.scale": ("ScaleResult", "scale"),
    "perfmodel.workflows.scores": ("Validation",),
    "perfmodel.workflows.sweep": ("SweepResult", "sweep"),
    "perfmodel.workflows.tune": ("TuneResult", "tune"),
    "perfmodel.workflows.validate": ("validate",),
}

__all__ = [
    "CheckError",
    "Comparison",
    "DemoResult",
    "DeviceError",
    "DeviceReport",
    "Diagnosis",
    "Explanation",
    "FusionAnalyzer",
    "FusionResult",
    "InputError",
    "Model",
    "PerfmodelError",
    "Pipeline",
    "PlanReport",
    "Prediction",
    "RecordResult",
    "Replay",
    "RunResult",
    "ScaleResult",
    "SweepResult",
    "TuneResult",
    "Validation",
    "compare",
    "demo",
    "devices",
    "diagnose",
    "explain",
    "fit",
    "load_model",
    "load_pipeline",
    "plan",
    "predict",
    "record",
    "replay",
    "run",
    "scale",
    "sweep",
    "tune",
    "validate",
]

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'perfmodel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
