"""The page of a diagnosis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from microbench.base.files import StrPath
from perfmodel.report.diagnosis.tables import Room, cause_table, contract_table, evidence, range_tables
from perfmodel.report.diagnosis.terminal import UNLIMITED
from perfmodel.report.diagnosis.words import (
    caveats,
    findings,
    provenance_lines,
    real_bound,
    subtitle,
    verdict,
)
from perfmodel.report.figures.diagnosis import causes_figure, contracts_figure
from perfmodel.report.figures.timeline import MOST_QUEUES, MOST_THREADS, timeline_figure
from perfmodel.report.html.writing import write_page

if TYPE_CHECKING:
    from perfmodel.workflows.diagnose import Diagnosis

_ROOM = Room(rows=30, letters=90)


def write_diagnosis_page(
    result: Diagnosis, path: StrPath, *, only_range: str | None = None, everything: bool = False
) -> None:
    room, timeline = UNLIMITED if everything else _ROOM, result.median_call or result.timeline
    every_call = everything or only_range is not None or result.contract is None
    threads, queues = {call.thread for call in timeline.calls}, {c.queue for c in timeline.commands}
    section = {
        "template": "diagnosis.html",
        "result": result,
        "verdict": verdict(result),
        "bound": real_bound(result.contracts[result.contract]) if result.contract else result.bound,
        "findings": list(findings(result)),
        "caveats": list(caveats(result)),
        "provenance": list(provenance_lines(result)),
        "causes": cause_table(result),
        "contracts": contract_table(result),
        "tables": [
            *evidence(result, room),
            *range_tables(result, room, only=only_range, every_call=every_call),
        ],
        "hidden_lanes": max(0, len(threads) - MOST_THREADS) + max(0, len(queues) - MOST_QUEUES),
        "figures": {
            "causes": causes_figure(result) if result.seconds else None,
            "contracts": contracts_figure(result) if len(result.contracts) > 1 else None,
            "timeline": timeline_figure(timeline, "trace" if result.contract is None else "call"),
        },
    }
    write_page(path, result.name, subtitle(result), [section])
