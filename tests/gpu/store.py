"""Keeps results on disk for tests that run side by side, until the simulator's own text changes."""

import os
import pickle
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
_TEXT = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.*")) if "test_" not in path.name)
_FOLDER = HERE / "__pycache__" / sha256(_TEXT + version("ziglang").encode()).hexdigest()[:16]


def kept(name, write):
    if not (path := _FOLDER / name).exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        write(own := path.with_suffix(f".{os.getpid()}"))
        own.replace(path)
    return path


def remembered(function):
    @cache
    def remembering(*args):
        name = sha256(repr((function.__name__, args)).encode()).hexdigest()
        path = kept(name, lambda own: own.write_bytes(pickle.dumps(function(*args))))
        return pickle.loads(path.read_bytes())

    return remembering
