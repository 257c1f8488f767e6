"""NumPy's functions, without its import until one is called. A prediction names many and calls none."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["np"]

if TYPE_CHECKING:
    import numpy as np
else:

    class _Functions:
        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return lambda *args, **keywords: getattr(import_module("numpy"), name)(*args, **keywords)

    np = _Functions()
