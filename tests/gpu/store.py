"""Builds the simulator's C, and keeps results on disk for other test processes until its text changes."""

import ctypes
import os
import pickle
import subprocess
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
_TEXT = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.*")) if "test_" not in path.name)
_FOLDER = HERE / "__pycache__" / sha256(_TEXT + version("ziglang").encode()).hexdigest()[:16]


def _kept(name, write):
    if not (path := _FOLDER / name).exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        write(own := path.with_suffix(f".{os.getpid()}"))
        own.replace(path)
    return path


def remembered(function):
    @cache
    def remembering(*args):
        name = sha256(repr((function.__name__, args)).encode()).hexdigest()
        path = _kept(name, lambda own: own.write_bytes(pickle.dumps(function(*args))))
        return pickle.loads(path.read_bytes())

    return remembering


@cache
def _library():
    command = ["cc", "-O3", "-shared", "-fPIC", *HERE.glob("*.c"), "-lm", "-o"]
    library = ctypes.CDLL(_kept("library.so", lambda path: subprocess.run([*command, path], check=True)))
    library.schedule.restype = ctypes.c_double
    return library


def call(name, *args):
    """Its arguments are ints and contiguous arrays."""
    passed = (ctypes.c_void_p(arg.ctypes.data) if isinstance(arg, np.ndarray) else arg for arg in args)
    return getattr(_library(), name)(*passed)
