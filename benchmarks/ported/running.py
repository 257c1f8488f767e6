"""Turns a workload into a pipeline, and compares results with those of the function itself."""

from typing import Any

import numpy as np

import perfmodel
from benchmarks.ported import WORKLOADS
from microbench.base.errors import CheckError

TOLERANCE = {"float32": 2e-4, "float64": 1e-10}


def pipeline_of(name: str, size: int = 0) -> perfmodel.Pipeline:
    """Its fills have the ranges of the workload's inputs."""
    workload = WORKLOADS[name]
    traced = perfmodel.from_numpy(workload.function, workload.arrays(size), schedule={"transfer": "none"})
    inputs = dict(traced.config["inputs"])
    for key, (_, dtype, low, high) in workload.inputs(size or workload.size).items():
        inputs[key] = inputs[key] | {"fill": [low, high - ("int" in dtype)]}
    return perfmodel.load_pipeline(traced.config | {"inputs": inputs}, schedule={"transfer": "none"})


def listed(result: Any) -> list[np.ndarray]:
    return [np.asarray(own) for own in (result if isinstance(result, tuple | list) else [result])]


def check(name: str, results: list[np.ndarray], size: int = 0) -> None:
    """Shapes and types are NumPy's, integers are equal, and floats are near, for their largest magnitude."""
    expected = listed(WORKLOADS[name].function(**WORKLOADS[name].arrays(size)))
    for got, wanted in zip(results, expected, strict=True):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise CheckError(f"{name} gives {got.dtype} {got.shape}, and NumPy {wanted.dtype} {wanted.shape}")
        error = np.max(np.abs(got.astype(float) - wanted)) / np.max(np.abs(wanted))
        if not error <= TOLERANCE.get(wanted.dtype.name, 0):
            raise CheckError(f"{name} is {error:.2g} from NumPy's result")
