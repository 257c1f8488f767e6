"""Counts the work of a config with one stage in OpenCL C by running it under Oclgrind, without perfmodel.

    python benchmarks/libraries/oracle.py CONFIG [NAME=VALUE ...]

or `counts(path, params)`. It needs pyopencl and Debian's oclgrind, liboclgrind-dev and llvm-14-dev.

`flops` is the floating-point additions, subtractions and multiplications executed, per vector lane, with fma
and mad as 2 and dot as 2n - 1. They are counted after Oclgrind's optimiser, unless the stage's options have
-cl-opt-disable. `bytes` is the distinct bytes of the buffer arguments read plus the distinct bytes written;
an atomic does both. An invalid access raises RuntimeError with Oclgrind's message.
"""

import ctypes
import functools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl

# Oclgrind's default limits are below what libraries choose on a CPU.
LIMITS = ["--max-wgsize", "4096", "--local-mem-size", str(2**22), "--constant-mem-size", str(2**22)]


def counts(config_path, params=None):
    report = trace(load(config_path, params))
    return {"flops": report["flops"], "bytes": report["bytes"]}


def load(path, params=None):
    """The config with `params` applied, its kernel's text read, and its folder noted."""
    path = Path(path).resolve()
    config = (tomllib.loads if path.suffix == ".toml" else json.loads)(path.read_text())
    ((name, stage),) = config["stages"].items()
    stage.setdefault("entry", name)
    if "source" not in stage:
        stage["source"] = (path.parent / stage["kernel"]).read_text()
    return config | {"params": config.get("params", {}) | (params or {}), "folder": str(path.parent)}


def trace(config):
    """Counts, and the positions of the arguments that are `written` and that are `read_first`."""
    return under_oclgrind("trace", config)


def signature(source, options, entry):
    """For each argument: `pointer`, `struct`, `size`, and its scalar `fields` as (dtype, offset)."""
    stage = {"source": source, "options": options, "entry": entry}
    return under_oclgrind("signature", {"params": {}, "stages": {entry: stage}})


@functools.cache
def scratch():
    """A temporary folder that holds the built plugin."""
    folder = tempfile.TemporaryDirectory()
    llvm = subprocess.check_output(["llvm-config-14", "--includedir", "--libdir"], text=True).split()
    command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-fno-rtti", "-isystem", llvm[0]]
    command += [Path(__file__).with_name("counter.cpp"), "-o", Path(folder.name, "counter.so")]
    subprocess.run([*command, "-loclgrind", "-L", llvm[1], "-lLLVM-14"], check=True)
    return folder


def under_oclgrind(task, config):
    with tempfile.NamedTemporaryFile("r") as report:
        plugin = Path(scratch().name, "counter.so")
        command = ["oclgrind", "--plugins", plugin, "--max-errors", "3", *LIMITS]
        done = subprocess.run(
            [*command, sys.executable, __file__, "--inside", task],
            input=json.dumps(config),
            env=os.environ | {"ORACLE_REPORT": report.name, "PYOPENCL_NO_CACHE": "1"},
            capture_output=True,
            text=True,
        )
        result = None if done.returncode else json.loads(report.read() or "null")
    if result is None or (task == "trace" and result["errors"]):
        raise RuntimeError(f"Oclgrind failed:\n{done.stderr[-3000:]}")
    return result


def evaluate(value, params):
    return eval(value, {"__builtins__": {}}, params) if isinstance(value, str) else value


def build(config):
    """The config's kernel, on the first device of the first platform."""
    (stage,) = config["stages"].values()
    params = config["params"]
    options = re.sub(r"\{(.+?)\}", lambda found: str(evaluate(found[1], params)), stage.get("options", ""))
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    with warnings.catch_warnings(action="ignore"):
        return cl.Kernel(cl.Program(context, stage["source"]).build(options), stage["entry"])


def contents(config, tensor, fill):
    size = math.prod(evaluate(extent, config["params"]) for extent in tensor["shape"])
    dtype = np.dtype(tensor.get("dtype", "float32"))
    if isinstance(fill, str) and fill.endswith(".npy"):
        return np.load(Path(config["folder"], fill)).astype(dtype).reshape(size)
    if isinstance(fill, str) and fill in config.get("inputs", {}):
        return contents(config, tensor, config["inputs"][fill].get("fill", [0.5, 1.5]))
    if fill == "random":
        fill = [0.5, 1.5] if dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    if not isinstance(fill, list):
        return np.full(size, evaluate(fill, config["params"]), dtype)
    low, high = (evaluate(bound, config["params"]) for bound in fill)
    random = np.random.default_rng(0)
    if dtype.kind == "f":
        return random.uniform(low, high, size).astype(dtype)
    return random.integers(math.ceil(low), math.floor(high), size, dtype, endpoint=True)


def packed(numbers, layout):
    data = bytearray(layout["size"])
    for number, (dtype, offset) in zip(numbers, layout["fields"], strict=True):
        field = np.array(number).astype(dtype).tobytes()
        data[offset : offset + len(field)] = field
    return bytes(data)


def launch(config, kernel, layouts):
    """Runs the stage once and returns the launch's seconds."""
    ((name, stage),) = config["stages"].items()
    queue = cl.CommandQueue(kernel.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    fills = {key: (each, each.get("fill", [0.5, 1.5])) for key, each in config.get("inputs", {}).items()}
    fills |= {
        key: (each, each.get("start", 0)) for key, each in ({name: stage} | stage.get("also", {})).items()
    }

    @functools.cache
    def buffer(key):
        return cl.Buffer(kernel.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=contents(config, *fills[key]))

    def numbers(values):
        return [evaluate(value, config["params"]) for value in values]

    for index, (arg, layout) in enumerate(zip(stage["args"], layouts, strict=True)):
        if isinstance(arg, dict):
            kernel.set_arg(index, cl.LocalMemory(*numbers([arg["local_bytes"]])))
        elif layout["pointer"]:
            kernel.set_arg(index, buffer(arg) if arg else None)
        else:
            kernel.set_arg(index, packed(numbers(arg if isinstance(arg, list) else [arg]), layout))
    local = numbers(stage["local"]) if "local" in stage else None
    event = cl.enqueue_nd_range_kernel(queue, kernel, numbers(stage["global"]), local)
    queue.finish()
    return (event.profile.end - event.profile.start) * 1e-9


def inside(task):
    config = json.load(sys.stdin)
    kernel = build(config)
    (bitcode,) = kernel.program.binaries
    describe = ctypes.CDLL(os.environ["OCLGRIND_PLUGINS"]).signature
    describe.restype = ctypes.c_char_p
    layouts = describe(bitcode, ctypes.c_size_t(len(bitcode)), kernel.function_name.encode())
    if task == "signature":
        Path(os.environ["ORACLE_REPORT"]).write_bytes(layouts)
    else:
        launch(config, kernel, json.loads(layouts))


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    if sys.argv[1] == "--inside":
        inside(sys.argv[2])
    else:
        given = {name: json.loads(value) for name, value in (pair.split("=") for pair in sys.argv[2:])}
        print(json.dumps(counts(sys.argv[1], given)))
