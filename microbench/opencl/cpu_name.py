"""Tells PoCL 3.0 which CPU to compile for, where its compiler is too old to recognise this one.

LLVM 14 calls a newer CPU, such as a Zen 5, "generic", and then refuses that name as a target. It takes a
Zen 4 for a Zen 3, and then crashes on some AVX-512 code. No option or variable overrides the name, so it is
replaced in the driver's record of the device.
"""

from __future__ import annotations

import ctypes
import os
import struct
from contextlib import suppress
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")
_TRIPLE = "x86_64-unknown-linux-gnu"
_RECORD_BYTES = 1024
# PoCL picks its library of builtins by these flags, and the target must pass vectors as that library does.
_TARGETS = (("avx512f", b"skylake-avx512"), ("avx2", b"haswell"))


def name_unknown_cpu(driver_version: str, device_version: str, record: int) -> None:
    """`record` is the address of the `cl_device_id`. Any other driver, or a known CPU, is left alone."""
    given = device_version.partition(f"{_TRIPLE}-")[2]
    if not (driver_version.startswith("3.0") and given in ("generic", "znver3")):
        return
    with suppress(OSError):  # The self-test then reports the device as unusable.
        flags = set(_CPU_INFO.read_text().split())
        target = next((name for flag, name in _TARGETS if flag in flags), None)
        if target and (given == "generic" or "avx512f" in flags) and (field := _find_name(record, given)):
            strdup = ctypes.CDLL(None).strdup
            strdup.restype = ctypes.c_void_p
            ctypes.c_void_p.from_address(field).value = strdup(target)


def _find_name(record: int, name: str) -> int | None:
    """The address of the pointer to the CPU's name, which follows the one to the target triple."""
    # Through this file, a word that is no pointer gives an error and not a crash.
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:

        def holds(address: int, text: str) -> bool:
            try:
                return os.pread(memory.fileno(), len(text) + 1, address) == text.encode() + b"\0"
            except (OSError, OverflowError):
                return False

        words = [
            word for (word,) in struct.iter_unpack("Q", os.pread(memory.fileno(), _RECORD_BYTES, record))
        ]
        for place in range(1, len(words)):
            if holds(words[place], name) and holds(words[place - 1], _TRIPLE):
                return record + 8 * place
    return None
