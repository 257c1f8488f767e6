"""What a copy between the host and the device costs."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from microbench.features import CopyFeatures, WaitFeatures
from microbench.plan import Direction
from perfmodel.model.costs import Costs
from perfmodel.model.prices.host import DEVICE, LINK, Parts, claim, price_wait, queued
from perfmodel.simulate.priced import Leaf

COPY_LABELS: dict[Direction, str] = {"to_device": "copy to the device", "to_host": "copy to the host"}


def price_copy(copy: CopyFeatures, costs: Costs) -> Iterator[Leaf]:
    label = COPY_LABELS[copy.direction]
    parts: Parts = (("transfer", copy_time(copy, costs)),)
    yield queued(copy.queueing, label, "transfer", costs["transfer.enqueue"], 0, parts, costs)
    if copy.queueing.overlapped:
        yield claim(DEVICE, label, parts, costs["overlap.copy_share"])
        if not costs.on_cpu:
            yield claim(LINK, label, parts, costs["overlap.link_share"])
    if copy.blocking or copy.nbytes >= costs.held_from_bytes.get(_curve(copy), inf):
        yield price_wait(WaitFeatures((copy.queueing.queue,)), costs)


def copy_time(copy: CopyFeatures, costs: Costs) -> float:
    """The curve holds for bytes that were just copied. Colder ones cost more, and so do short rows."""
    nbytes = max(1, copy.nbytes)
    seconds = costs.seconds(_curve(copy), nbytes)
    for way, working_set in (("read", copy.source_set_bytes), ("write", copy.target_set_bytes)):
        if working_set > 2 * nbytes:
            curve = f"transfer.cold_{way}"
            cold, first = costs.rate(curve, working_set), costs.knots[curve][0]
            if 4 * nbytes > first:
                # The copy's own curve holds this much already. It fades in, so that no size is a step.
                warm = costs.rate(curve, 2 * nbytes) * min(1, 4 * nbytes / first - 1)
                cold = costs.larger(cold, warm) - warm
            seconds += nbytes * cold
    if copy.rows > 1:
        working_set = max(copy.source_set_bytes, copy.target_set_bytes, 1)
        seconds += copy.rows * costs.rate("transfer.per_row", working_set)
    if copy.kernel_groups > 1:
        # The bytes lie in the caches of the cores that ran the kernel.
        seconds += nbytes * costs.rate("transfer.after_kernel", nbytes)
    return seconds


def _curve(copy: CopyFeatures) -> str:
    return f"transfer.{copy.direction}.{'pinned' if copy.pinned else 'pageable'}"
