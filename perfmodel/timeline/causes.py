"""What time goes on. Every breakdown, predicted or traced, is a view of this one list."""

from __future__ import annotations

from typing import Literal, get_args

Cause = Literal["launch", "sync", "transfer", "memory", "compute", "allocation", "compilation", "host"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
PIPELINE_CAUSES = tuple(cause for cause in CAUSES if cause != "compilation")
"""A pipeline's kernels are built before its call is timed."""
IN_A_TRACE = {cause: "kernels" if cause in ("memory", "compute") else str(cause) for cause in CAUSES}
"""Each cause's name in a diagnosis. A trace does not show what bounds a kernel."""
