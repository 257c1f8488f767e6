"""What a runtime takes to start in a fresh process, and to build a program's kernels on its second run."""

from __future__ import annotations

from collections.abc import Sequence

from perfmodel.model.model import Model
from perfmodel.timeline.timeline import Built


def start_s(model: Model) -> float | None:
    """None if the model did not measure it."""
    return None


def builds_s(model: Model, built: Sequence[Built], launched: int) -> float | None:
    """With the first launch of each of `launched` kernels. None if the model did not measure it."""
    return None
