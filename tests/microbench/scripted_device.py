"""A device whose behaviour is written in its Plans, for testing the measuring harness with real processes."""

import ctypes
import gc
import json
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from microbench.base.errors import CheckError, DeviceError
from microbench.device import DeviceInfo
from microbench.job import Device, Job
from microbench.plan import Buffer, Kernel, Launch, Plan, Wait

INFO = DeviceInfo(
    name="Scripted",
    vendor="Tests",
    platform="Scripted platform",
    platform_version="1",
    driver_version="1.0",
    kind="gpu",
    compute_units=8,
    clock_mhz=1000,
    vector_width=1,
    max_group_size=256,
    local_memory_bytes=2**15,
    memory_bytes=2**28,
    max_buffer_bytes=2**26,
    cache_bytes=2**20,
    unified_memory=False,
    float64=True,
)


def scripted_device(folder, **info):
    """It logs to `folder`, and is named after it, so that tests do not wait for each other's lock."""
    info = replace(INFO, **{"name": f"Scripted {Path(folder).name}", **info})
    return Device(info, partial(Session, Path(folder, "device.log")))


def job(name, *, seconds=1e-3, sleep_s=0, fault=None, at_call=0, buffers=(), **fields):
    """Each call claims `seconds` and takes `sleep_s`. `fault` strikes in a build, or at call `at_call`."""
    script = {"name": name, "seconds": seconds, "sleep_s": sleep_s, "fault": fault, "at_call": at_call}
    args = tuple(Buffer(*buffer) for buffer in buffers)
    return Job(name, Plan((Launch(Kernel("k", json.dumps(script)), args), Wait())), **fields)


def logged(folder, event):
    path = Path(folder, "device.log")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if entry["event"] == event]


def report_state(prepared):
    prepared.session.log("check", name=prepared.script["name"])
    return {"calls": prepared.calls, "data": prepared.data, "share": prepared.share, "pid": os.getpid()}


def reject(prepared):
    raise CheckError("out[3] is 7, not 8")


def crash_once(folder, opener):
    try:
        Path(folder, "crashed").touch(exist_ok=False)
    except FileExistsError:
        return opener()
    return os.kill(os.getpid(), 9)


class Session:
    def __init__(self, path):
        self.path = path
        self.held = []
        self.pool = set()  # never freed, like the executor's
        self.log("open", blas_threads=os.environ.get("OPENBLAS_NUM_THREADS"))

    def log(self, event, **fields):
        with self.path.open("a") as stream:
            stream.write(
                json.dumps({"event": event, "pid": os.getpid(), "at": time.monotonic(), **fields}) + "\n"
            )

    def hang(self):
        self.log("hang")
        ctypes.PyDLL(None).sleep(600)  # holds the interpreter lock, as a driver may

    def build(self, kernels):
        self.log("build", sources=[kernel.source for kernel in kernels])
        if any(json.loads(kernel.source)["fault"] == "hang in build" for kernel in kernels):
            self.hang()
        if any(json.loads(kernel.source)["fault"] == "build" for kernel in kernels):
            raise DeviceError("syntax error")

    def prepare(self, plan, data, *, share):
        if json.loads(plan.kernels()[0].source)["fault"] == "build":
            raise DeviceError("syntax error")
        prepared = Prepared(self, plan, data, share)
        self.held.append(prepared)
        self.pool.update(prepared.buffers if share else ())
        buffers = [*self.pool, *(buffer for each in self.held if not each.share for buffer in each.buffers)]
        self.log("prepare", name=prepared.script["name"], held_bytes=sum(b.nbytes for b in buffers))
        return prepared


class Prepared:
    compile_s = 0.25

    def __init__(self, session, plan, data, share):
        self.session, self.data, self.share = session, dict(data), share
        self.script = json.loads(plan.kernels()[0].source)
        self.buffers = plan.buffers()
        self.calls = 0

    def call(self):
        script = self.script
        self.session.log("call", name=script["name"], gc=gc.isenabled())
        fault = script["fault"] if self.calls == script["at_call"] else None
        self.calls += 1
        if fault == "crash":
            os.write(2, f"cannot map {Path.home()}/cache/kernel.so\n".encode())
            os.kill(os.getpid(), 11)
        elif fault == "hang":
            self.session.hang()
        elif fault == "raise":
            raise RuntimeError("OUT_OF_RESOURCES")
        time.sleep(script["sleep_s"])
        # The first call is slow, as on a real device, so it would show if it were ever timed.
        return script["seconds"] * (1 if self.calls > 1 else 100)

    def close(self):
        self.session.held.remove(self)
