"""A result's tables as pandas DataFrames, in seconds and bytes, with the names that its JSON has."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import pandas as pd
from pydantic import BaseModel

from microbench.base.errors import InputError, show
from microbench.base.files import did_you_mean
from perfmodel.model.model import Model
from perfmodel.pipeline.graph import Pipeline
from perfmodel.result import Result
from perfmodel.workflows.accepting import accepting
from perfmodel.workflows.over import Grid, Series
from perfmodel.workflows.tune import TuneResult

Record = dict[str, Any]
_HOLDERS = ("model", "validation", "largest")
"""Attributes that may be results themselves, whose tables are then also their holder's."""


@accepting
def to_frame(result: Result, table: str) -> pd.DataFrame:
    tables = _tables(result)
    if table not in tables:
        raise InputError(
            f"to_frame(): a {type(result).__name__} has no table {show(table)}.{did_you_mean(table, tables)} "
            f"Its tables: {', '.join(tables)}."
        )
    if not (content := tables[table]):
        return pd.DataFrame(columns=_columns(result, table))
    if isinstance(content, Mapping):
        return pd.DataFrame([{"name": name} | _record(item, "value") for name, item in content.items()])
    return pd.DataFrame([_record(item, "seconds" if table == "samples" else "value") for item in content])


def tensors(pipeline: Pipeline) -> list[Record]:
    """The inputs and the stages."""
    graph = pipeline.graph
    inputs = {node.stage for node in graph.nodes if node.op == "input"}
    return [
        {
            "name": name,
            "role": "input" if name in inputs else "output" if name in graph.outputs else "stage",
            "shape": graph.node(name).shape,
            "dtype": graph.node(name).dtype,
            "bytes": graph.node(name).nbytes,
        }
        for name in graph.names
    ]


def _tables(result: Result) -> dict[str, Any]:
    if isinstance(result, tuple):
        return {"devices": result}
    own = _attributes(result)
    single = {name: value for name, value in own.items() if name == "interval" or not _is_nested(value)}
    tables = {"summary": [single]}
    tables |= {n: own[n] for n in own if n not in single and isinstance(own[n], Mapping | tuple)}
    for held in (getattr(result, name, None) for name in _HOLDERS):
        if isinstance(held, Result):
            tables |= {name: table for name, table in _tables(held).items() if name not in tables}
    match result:
        case Model():
            tables["costs"] = [{"name": name} | _attributes(own) for name, own in result.coefficients()]
            del tables["curves"]
        case Pipeline():
            tables["tensors"] = tensors(result)
        case Series() | Grid():
            tables["predictions"] = _points(result)
        case TuneResult():
            current = _attributes(result.current)
            tables["schedules"] = [
                {"role": "pick"} | {name: own.get(name) for name in current} | {"fits": True, "tied": True},
                *({"role": "runner-up"} | _attributes(other) for other in result.runners_up),
                {"role": "current"} | current,
            ]
    return tables


def _points(result: Series | Grid) -> list[Record]:
    """Each key that varies is a column. One that has a figure's name is written with its table's."""
    axes, records = (result,) if isinstance(result, Series) else result.axes, []
    for point in result.predictions:
        figures = {name: own for name, own in _attributes(point).items() if name not in ("value", "spec")}
        taken = {*figures, "low", "high"} | (
            {axes[0].key} if len({a.key for a in axes}) < len(axes) else set()
        )
        names = [f"{axis.table}.{axis.key}" if axis.key in taken else axis.key for axis in axes]
        values = (point.value,) if isinstance(result, Series) else point.value
        records.append(dict(zip(names, map(_hashable, values), strict=True)) | figures)
    return records


def _hashable(value: object) -> object:
    """So that a table can be pivoted on a tile."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _attributes(value: Any) -> Record:
    """Those that JSON has. `value` may be a class."""
    kind = value if isinstance(value, type) else type(value)
    if is_dataclass(kind):
        return {one.name: getattr(value, one.name, None) for one in fields(kind) if one.repr}
    if issubclass(kind, BaseModel):
        return {name: getattr(value, name, None) for name, one in kind.model_fields.items() if one.repr}
    return {}


def _is_nested(value: object) -> bool:
    return isinstance(value, Mapping | tuple | BaseModel) or is_dataclass(value)


def _record(item: object, column: str) -> Record:
    """An interval becomes `low` and `high`, and what has names of its own becomes columns like "a.b"."""
    record: Record = {}
    for name, value in (item if isinstance(item, Mapping) else _attributes(item) or {column: item}).items():
        if name == "interval":
            record["low"], record["high"] = value or (None, None)
        elif name != "config" and (isinstance(value, Mapping) or _attributes(value)):
            record |= {f"{name}.{key}": own for key, own in _record(value, column).items()}
        else:
            record[name] = value
    return record


def _columns(result: Result, table: str) -> list[str]:
    """Of a table with no rows, from the class that its annotation names."""
    for owner in type(result).__mro__:
        annotation = str(vars(owner).get("__annotations__", {}).get(table))
        if found := re.fullmatch(r"tuple\[(\w+), \.\.\.]|dict\[\w+, (\w+)]", annotation):
            names = _attributes(getattr(sys.modules[owner.__module__], found[1] or found[2], None))
            return ["name"] * bool(found[2]) + list(_record(dict.fromkeys(names or ["value"]), "value"))
    return []
