"""A GPU's datasheet as plain data: its keys, its text, and where a model keeps it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perfmodel.model.model import Model

Sheet = Mapping[str, int | float | str]
TABLE = "datasheet"


def sheet_of(model: Model) -> Sheet:
    """Empty unless the model was made from one."""
    context = dict(model.fingerprint.context)
    return context if context.pop("source", None) == TABLE else {}


def sheet_text(sheet: Sheet) -> str:
    import tomlkit  # slow to import

    return tomlkit.dumps({TABLE: dict(sheet)})
