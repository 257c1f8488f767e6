"""Keeps the counter's answers on disk, under digests of all that they depend on."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_cache_path
from pydantic import TypeAdapter

from microbench.base.errors import PerfmodelError
from microbench.base.files import StrPath, write_atomic

T = TypeVar("T")


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def file_digest(path: StrPath) -> str:
    """Empty for a file that cannot be read."""
    with suppress(OSError), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
    return ""


@cache
def _version() -> str:
    """Another counter may count otherwise, so each has a folder of its own."""
    own = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".c", ".h"))
    return digest(*map(file_digest, own))


def _folder() -> Path:
    return user_cache_path("perfmodel") / f"counts-{_version()}"


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def recall(key: str, kind: type[T]) -> T | None:
    with suppress(OSError, ValueError, RuntimeError):
        found: T = _adapter(kind).validate_json((_folder() / key).read_bytes())  # type: ignore[arg-type]
        return found
    return None


def keep(key: str, value: object) -> None:
    """A cache that cannot be written only costs time."""
    with suppress(OSError, RuntimeError, PerfmodelError):
        _folder().mkdir(parents=True, exist_ok=True)
        write_atomic(_folder() / key, _adapter(type(value)).dump_json(value))  # type: ignore[arg-type]
