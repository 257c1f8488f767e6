"""JSON that people may have edited: no key counts twice, and a fault is told by its place and its cause."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from microbench.base.errors import InputError
from microbench.base.files import did_you_mean
from microbench.base.units import parse_size

if TYPE_CHECKING:
    from pydantic import BaseModel
    from pydantic_core import ErrorDetails

Schema = TypeVar("Schema", bound="BaseModel")
Steps = Sequence[str | int]

_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class Misfit(InputError):
    """The value that `steps` lead to does not fit the format. The message goes on from that place's name."""

    def __init__(self, steps: Steps, cause: str) -> None:
        super().__init__(cause)
        self.steps = tuple(steps)


def parse_json(text: str) -> Any:
    """Bad syntax raises JSONDecodeError, and any other fault InputError, to which the caller adds a place."""
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
        if _ESCAPED_SURROGATE.search(text):
            json.dumps(document, ensure_ascii=False).encode()
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise InputError("lists or objects nest too deeply.") from None
    except UnicodeEncodeError:
        raise InputError("a \\u escape stands for half a character.") from None
    except ValueError:
        raise InputError("a number has thousands of digits.") from None
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"the key {key[:60]!r} appears twice in one object.")
        found[key] = value
    return found


def line_of(text: str, steps: Steps) -> int:
    """The line of valid JSON on which the place's value starts, or else that of the nearest around it."""
    from pydantic_core import from_json

    def steps_within(length: int) -> int:
        found = 0
        with suppress(ValueError, LookupError, TypeError):
            value = from_json(text[:length], allow_partial=True)
            for step in steps:
                value, found = value[step], found + 1
        return found

    ends = [line_end.end() for line_end in re.finditer("\n", text)]
    return bisect_left(ends, steps_within(len(text)), key=steps_within) + 1


def validate(kind: type[Schema], text: str) -> Schema:
    """Strictly, except that a whole number may be written 1e6 or "4MiB", and a choice in any letter case."""
    from pydantic import ValidationError

    try:
        return kind.model_validate_json(text, strict=True)
    except ValidationError as error:
        document = json.loads(text)
        for problem in error.errors():
            _respell(document, problem)
    try:
        return kind.model_validate_json(json.dumps(document), strict=True)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the more helpful of the two.
        problem = min(error.errors(), key=lambda problem: problem["type"] not in _UNKNOWN_KEY)
        raise Misfit(_untagged(document, problem["loc"]), _cause(kind, problem)) from None


def _untagged(document: Any, location: Steps) -> Steps:
    """Pydantic counts an object's "kind" as a step, if that tells it from the others in a union."""
    steps = []
    for step in location:
        if not (isinstance(document, dict) and document.get("kind") == step):
            steps.append(step)
            with suppress(LookupError, TypeError):
                document = document[step]
    return steps


def _respell(document: Any, problem: ErrorDetails) -> None:
    value = problem["input"]
    with suppress(InputError, LookupError, TypeError, ValueError):
        *steps, key = _untagged(document, problem["loc"])
        for step in steps:
            document = document[step]
        if document[key] != value:
            return
        if problem["type"] == "literal_error" and isinstance(value, str):
            document[key] = value.strip().lower()
        elif problem["type"] == "int_type" and isinstance(value, str):
            document[key] = parse_size(value)
        elif problem["type"] == "int_type" and isinstance(value, float) and value.is_integer():
            document[key] = int(value)


def _cause(kind: type[BaseModel], problem: ErrorDetails) -> str:
    value, context = problem["input"], problem.get("ctx", {})
    if problem["type"] in _UNKNOWN_KEY:
        key = str(problem["loc"][-1])
        known = set(_keys(kind.model_json_schema())) - {key}
        return f"is not a key of this format.{did_you_mean(key, known)}"
    if problem["type"] == "missing":
        return "is missing."
    if problem["type"] == "value_error":
        return f"is not valid ({context['error']})."
    choices = re.findall("'(.*?)'", context.get("expected", ""))
    hint = did_you_mean(value, choices) if isinstance(value, str) else ""
    return f"is {repr(value)[:60]} ({problem['msg'][0].lower()}{problem['msg'][1:]}).{hint}"


def _keys(schema: dict[str, Any]) -> Iterator[str]:
    for part in (schema, *schema.get("$defs", {}).values()):
        yield from part.get("properties", ())


def dotted(steps: Steps) -> str:
    """A place's name in a message: short, and with control characters escaped."""
    return ".".join(repr(str(step)[:60])[1:-1] for step in steps)
