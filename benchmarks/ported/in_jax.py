"""Runs a workload's own function under `jax.jit`: NumPy's calls go to `jax.numpy`, an assignment to a slice
becomes `.at[].set`, and `repeat` becomes `fori_loop`."""

import sys
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import tree_map

jax.config.update("jax_enable_x64", True)


class _Mutable(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, array: jax.Array) -> None:
        self.array = array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None) -> Any:
        result = _call(getattr(jnp, ufunc.__name__), *args)
        if out:
            out[0].array = result.array
        return out[0] if out else result

    def __array_function__(self, function: Any, types: Any, args: Any, words: Any) -> Any:
        return _call(
            getattr(jnp.linalg if "linalg" in function.__module__ else jnp, function.__name__), *args, **words
        )

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.array, name)
        return (lambda *args, **words: _call(found, *args, **words)) if callable(found) else _wrapped(found)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Any:
        return map(_Mutable, self.array)

    def __getitem__(self, key: Any) -> Any:
        return _Mutable(self.array[_plain(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array = self.array.at[_plain(key)].set(_plain(value))


def _wrapped(tree: Any) -> Any:
    return tree_map(lambda leaf: _Mutable(leaf) if isinstance(leaf, jax.Array) else leaf, tree)


def _plain(tree: Any) -> Any:
    return tree_map(lambda leaf: leaf.array if isinstance(leaf, _Mutable) else leaf, tree)


def _call(function: Callable[..., Any], *args: Any, **words: Any) -> Any:
    return _wrapped(function(*_plain(args), **_plain(words)))


def _repeat(count: int, step: Callable[[Any], Any], state: Any) -> Any:
    return _wrapped(jax.lax.fori_loop(0, count, lambda _, own: _plain(step(_wrapped(own))), _plain(state)))


def jitted(function: Callable[..., Any], arrays: dict[str, np.ndarray]) -> Callable[[], Any]:
    """Compiled, with its data resident."""
    resident = jax.device_put(arrays)
    with patch.object(sys.modules[function.__module__], "repeat", _repeat, create=True):
        compiled = jax.jit(lambda own: _plain(function(**_wrapped(own)))).lower(resident).compile()
    return lambda: jax.block_until_ready(compiled(resident))
