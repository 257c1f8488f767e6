"""Turns features into priced commands. Every prediction, and the fit, goes through here.

Prices are plain arithmetic on `Costs`, and never branch on a cost's value, since the fit traces them once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from microbench.features import (
    CopyFeatures,
    Features,
    HostFeatures,
    LaunchFeatures,
    LoopFeatures,
    TouchFeatures,
    WaitFeatures,
    features_of,
)
from microbench.plan import HostTime, Plan, TracedCall
from perfmodel.model.costs import Costs
from perfmodel.model.prices import copy, host, launch, measured
from perfmodel.simulate.priced import Priced, PricedLoop, Simulated
from perfmodel.simulate.simulator import simulate


def price(features: Sequence[Features], costs: Costs) -> tuple[Priced, ...]:
    return tuple(command for one in features for command in price_one(one, costs))


def simulate_plan(plan: Plan, costs: Costs, *, breakdown: bool = True) -> Simulated:
    return simulate(price(features_of(plan), costs), costs.queue_depth, breakdown=breakdown)


def price_one(features: Features, costs: Costs) -> Iterator[Priced]:
    match features:
        case HostTime():
            yield measured.price_host_time(features, costs)
        case TracedCall():
            yield from measured.price_call(features, costs)
        case LaunchFeatures():
            yield from launch.price_launch(features, costs)
        case CopyFeatures():
            yield from copy.price_copy(features, costs)
        case WaitFeatures():
            yield host.price_wait(features, costs)
        case TouchFeatures():
            yield host.price_touch(features, costs)
        case HostFeatures():
            yield host.price_host(features, costs)
        case LoopFeatures(count, body):
            yield PricedLoop(count, price(body, costs))
