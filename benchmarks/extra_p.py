"""Extra-P's prediction, in its own environment. The standard input has [[[params, times], ...], params]."""

import json
import sys

from extrap.entities.callpath import Callpath
from extrap.entities.coordinate import Coordinate
from extrap.entities.measurement import Measurement
from extrap.entities.metric import Metric
from extrap.modelers.multi_parameter.multi_parameter_modeler import MultiParameterModeler
from extrap.modelers.single_parameter.basic import SingleParameterModeler

timed, at = json.load(sys.stdin)
measurements = [
    Measurement(Coordinate(*params.values()), Callpath("main"), Metric("time"), times)
    for params, times in timed
]
modeller = SingleParameterModeler() if len(at) == 1 else MultiParameterModeler()
(model,) = modeller.model([measurements])
print(
    float(model.hypothesis.function.evaluate(list(at.values()) if len(at) > 1 else next(iter(at.values()))))
)
