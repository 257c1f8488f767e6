"""What the factor experiment found, as a model stores it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

EffectVerdict = Literal["slower", "faster", "paid once", "no detectable effect", "cannot tell"]
PartName = Literal[
    "steady",
    "round_trip",
    "enqueue",
    "binding",
    "driver",
    "queued_to_start",
    "queued_to_submit",
    "submit_to_start",
    "execution",
    "wake_up",
]


@dataclass(frozen=True, slots=True)
class Timing:
    """A trimmed mean over worker processes. Its 95% `interval` is None if there was only one."""

    seconds: float
    interval: tuple[float, float] | None


@dataclass(frozen=True, slots=True)
class Effect:
    """What `change` adds to each launch, or if `once`, to a kernel's first use only.

    `interval` is at 95%, and `p_value` is corrected for the number of factors; both are None if only one
    process measured the factor. An effect is `detected` if it is significant and large enough to matter.
    """

    name: str
    change: str
    seconds: float
    interval: tuple[float, float] | None
    p_value: float | None
    detected: bool
    verdict: EffectVerdict
    once: bool = False


@dataclass(frozen=True, slots=True)
class Findings:
    """`launch` has the parts of a launch by name, and `factors` is ranked. `notes` say what is left out."""

    processes: int
    launch: dict[PartName, Timing]
    factors: tuple[Effect, ...]
    notes: tuple[str, ...]
