"""What a card's name and driver tell of it that no published figure does."""

from __future__ import annotations

import re

BANDWIDTH_SHARES = {"fast": 0.92, "usual": 0.85, "slow": 0.77}
"""What streams reach of the published bandwidth. The first and the last are the medians of three and of eight
cards in BabelStream (UoB-HPC/performance-portability) and NeuSight (sitar-lab/NeuSight). The usual one is
that of fourteen GTX, Radeon and FirePro cards in clpeak's results."""
OLDER_WAITS = 2.75
"""Kepler and GCN take so many times the cycles of later cards over a dependent step. OpenDwarfs' crc, which
is one work-item, takes about 18 and 13 cycles an instruction on them, and 5 on Pascal."""

# Servers' cards from before Volta or with error checks in GDDR memory; cards with HBM; integrated GPUs.
_SLOW = {
    "nvidia": r"(?<!quadro )\b[KMP]\d{1,3}[a-z]?\b|tesla [CMSX]\d|\b(T4|L4|L[24]0S?|A(2|10G?|16|40))\b",
    "rocm": r"\bMI ?\d|\bVII\b|vega",
    "intel": r"iris|\bU?HD\b",
}
_BEFORE_MAXWELL = (
    r"\b(GTX|GTS|GT|geforce) ?(?!750\b|745)[1-7]\d\d(?!\d)|\bK\d|tesla [CMSX]\d{3}|titan( black| Z|$)"
)
_BEFORE_VOLTA = (
    rf"{_BEFORE_MAXWELL}|\b(GTX|GTS|GT|MX|geforce) ?G?(\d{{3}}|10\d\d|[89]\d{{3}})(?!\d)|titan X|NVS|\bP10\d|"
    r"quadro (?!RTX|T\d|GV)"
)


def _is(pattern: str, name: str) -> bool:
    return bool(re.search(pattern, name, re.IGNORECASE))


def memory_class(name: str, driver: str) -> str:
    """A key of BANDWIDTH_SHARES."""
    maker = driver.removesuffix("-windows")
    if maker in _SLOW and _is(_SLOW[maker], name):
        return "slow"
    return "fast" if maker == "nvidia" and not _is(_BEFORE_VOLTA, name) else "usual"


def waits_longer(name: str, driver: str | None) -> bool:
    """Whether OLDER_WAITS applies."""
    return driver == "amd-legacy" or (driver in ("nvidia", "nvidia-windows") and _is(_BEFORE_MAXWELL, name))
