"""Runs in a subprocess, since a bad driver can crash or hang: lists the devices, or tests one.

The answer is the last line of standard output that starts with ANSWER, because drivers print too.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np

from microbench.base.errors import PerfmodelError
from microbench.base.processes import die_with_parent
from microbench.opencl.devices import ANSWER
from microbench.plan import Buffer, Kernel, Launch, Plan, Wait

if __name__ == "__main__":
    die_with_parent()  # before the imports below, in which a driver may already hang

from microbench.opencl.binding import all_devices, cl, describe
from microbench.opencl.executor import Session

_SOURCE = """
kernel void self_test(global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] = 2.0f * exp(x[i]) + i;
}
"""


def find_problem(index: int) -> str | None:
    x = np.linspace(-1, 1, 64, dtype=np.float32)
    launch = Launch(Kernel("self_test", _SOURCE), (Buffer("x", x.nbytes), Buffer("y", x.nbytes)), (x.size,))
    try:
        prepared = Session(index).prepare(Plan((launch, Wait())), {"x": x})
        prepared.call()
        y = prepared.read("y").view(np.float32)
    except PerfmodelError as error:
        return str(error.__cause__ or error)
    return None if np.allclose(y, 2 * np.exp(x) + np.arange(x.size), 1e-4) else "it returned wrong data"


def _is_embedded(device: cl.Device) -> bool:
    """Whether the driver is the wheel's. Names cannot tell it from a system's PoCL, but its file can."""
    if sys.platform != "linux":
        return False
    library = (ctypes.c_char_p * 4)()
    if not ctypes.CDLL(None).dladdr(ctypes.c_void_p(device.platform.int_ptr), library):
        return False
    return Path(os.fsdecode(library[0] or b"")).resolve().is_relative_to(Path(cl.__file__).resolve().parent)


if __name__ == "__main__":
    answer: object
    if sys.argv[1] == "list":
        answer = [[asdict(describe(device)), _is_embedded(device)] for device in all_devices()]
    else:
        answer = find_problem(int(sys.argv[1]))
    sys.stdout.write(f"\n{ANSWER}{json.dumps(answer)}\n")
