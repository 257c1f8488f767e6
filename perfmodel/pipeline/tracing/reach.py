"""Reaches the calls that NumPy's protocols do not: `np.zeros(n)`, `np.array([x, y])` and `TABLE[ids]`."""

from __future__ import annotations

import dis
import sys
from abc import ABCMeta
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import lru_cache, partial
from threading import Lock
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from perfmodel.pipeline.tracing.frames import is_users
from perfmodel.pipeline.tracing.standin import (
    HANDLERS,
    StandIn,
    adopted,
    call,
    is_selection,
    leaves,
    library_name,
    plain,
    promoted,
    standin,
    traced,
)
from perfmodel.pipeline.tracing.values import TAPE

_LOCK = Lock()
_LOOK_UPS = ("LOAD_ATTR", "LOAD_METHOD", "EXTENDED_ARG")
_ZEROED: dict[object, Any] = {np.empty: np.zeros, np.ndarray: np.zeros, np.empty_like: np.zeros_like}
_kinds: list[type[ModuleType]] = []
"""The class that NumPy's module had when each of the running traces began."""


class _Called:
    """One of NumPy's or SciPy's functions, or its module, on the way to a call by the user's code."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self.function, np.ufunc) or any(map(is_selection, args)):
            args = tuple(standin(own) if type(own) in (list, tuple) and traced(own) else own for own in args)
            return adopted(self.function(*args, **kwargs), leaves([args, kwargs]))
        return call(_ZEROED.get(self.function, self.function), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.function, name)
        return _Called(found) if callable(found) or isinstance(found, ModuleType) else found


class _Joiner:
    """`np.r_` or `np.c_`"""

    def __init__(self, real: Any, join: Any) -> None:
        self.real, self.join = real, join

    def __getitem__(self, key: Any) -> Any:
        if not traced(key):
            return adopted(self.real[plain(key)], [])
        parts = [
            self.real[own] if isinstance(own, slice) else own
            for own in (key if type(key) is tuple else [key])
        ]
        return self.join([np.atleast_1d(standin(own)) for own in parts], dtype=promoted(*parts))


@lru_cache(maxsize=256)
def _callees(code: CodeType, _file: str, _lines: bytes) -> frozenset[int]:
    """The offsets of the look-ups that start where a call does, and so make what it calls.

    Not of the calls themselves: compiled code, such as `np.random`'s, looks up names in its caller's frame.
    """
    starts = {
        own.offset: (own.opname, own.positions and own.positions[::2]) for own in dis.get_instructions(code)
    }
    calls = {start for name, start in starts.values() if name.startswith("CALL")}
    return frozenset(at for at, (name, start) in starts.items() if name in _LOOK_UPS and start in calls)


class _Watched(ModuleType):
    """NumPy's module during a trace. Only a call in the user's code, in the tracing thread, sees a change."""

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if not TAPE.get():
            return found
        code = (frame := sys._getframe(1)).f_code
        if code.co_name == "<module>" or not is_users(frame.f_globals, code.co_filename):
            return found
        if name in ("r_", "c_"):
            return _Joiner(found, np.concatenate if name == "r_" else HANDLERS[np.column_stack])
        called = frame.f_lasti in _callees(code, code.co_filename, code.co_linetable)
        return _Called(found) if called and (callable(found) or isinstance(found, ModuleType)) else found


@contextmanager
def numpy_watched() -> Iterator[None]:
    with _LOCK:
        _kinds.append(type(np))
        np.__class__ = _Watched
    try:
        yield
    finally:
        with _LOCK:
            np.__class__ = _kinds.pop()


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(own) for own in code.co_consts if isinstance(own, CodeType)))


def with_stand_ins(function: Any) -> Any:
    """A copy of the function that finds stand-ins for the arrays that it has captured, as do its helpers."""
    made: dict[int, tuple[Any, Any]] = {}
    homes: dict[int, Any] = {}

    def of(thing: Any) -> Any:
        if id(thing) not in made:
            made[id(thing)] = thing, thing
            made[id(thing)] = thing, remade(thing)
        return made[id(thing)][1]

    def remade(thing: Any) -> Any:
        kind = type(thing)
        if kind is np.ndarray and thing.dtype.kind in "biuf":
            return StandIn(thing.copy())
        if kind is dict:
            return {key: of(item) for key, item in thing.items()}
        if kind in (list, tuple) or hasattr(kind, "_make"):
            return getattr(kind, "_make", kind)([*map(of, thing)])
        if kind is partial:
            return partial(of(thing.func), *of(thing.args), **of(thing.keywords))
        if kind is MethodType:
            return MethodType(of(thing.__func__), of(thing.__self__))
        if kind is FunctionType and is_users(thing.__globals__, thing.__code__.co_filename):
            return rebound(thing)
        if kind is ModuleType and thing.__name__.partition(".")[0] == "scipy":
            return _Called(thing)
        if callable(thing) and kind not in (type, np.ufunc) and library_name(thing):
            return _Called(thing)
        home = vars(sys.modules.get(kind.__module__, sys))
        own = kind.__module__ == "__main__" or is_users(home, home.get("__file__") or "<frozen")
        plain_class = type(kind) in (type, ABCMeta) and not isinstance(thing, type)
        if not ((own or kind is SimpleNamespace) and plain_class and hasattr(thing, "__dict__")):
            return thing
        made[id(thing)] = thing, (twin := copy(thing))
        if twin is not thing:
            vars(twin).update({name: of(item) for name, item in vars(thing).items()})
        if twin is not thing and own:
            members = {name: item for base in kind.__mro__[::-1] for name, item in vars(base).items()}
            shared = {
                name: of(item) for name, item in members.items() if type(item) in (FunctionType, np.ndarray)
            }
            object.__setattr__(twin, "__class__", type(kind.__name__, (kind,), shared))
        return twin

    def rebound(old: FunctionType) -> FunctionType:
        # Functions that shared globals or cells still do.
        names = homes.setdefault(id(old.__globals__), dict(old.__globals__))
        cells = tuple(homes.setdefault(id(cell), CellType()) for cell in old.__closure__ or ())
        made[id(old)] = old, (new := FunctionType(old.__code__, names, old.__name__, None, cells))
        names.update({name: of(old.__globals__[name]) for name in _names(old.__code__) & names.keys()})
        for cell, given in zip(cells, old.__closure__ or (), strict=True):
            if given != CellType():
                cell.cell_contents = of(given.cell_contents)
        new.__defaults__, new.__kwdefaults__ = of(old.__defaults__), of(old.__kwdefaults__)
        return new

    return of(function)
