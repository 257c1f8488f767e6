"""Captures kernels as third-party libraries launch them, and writes each as a config with one stage.

    python benchmarks/libraries/harvest.py FOLDER [PREFIX ...]

Each program in drivers/ calls one library on the first OpenCL platform, under the layer in capture.cpp.
FOLDER receives LIBRARY_KERNEL.json with its .cl and .npy files; FOLDER/small receives an instance of each
that Oclgrind can run, and their counts in oracle.json. PREFIX selects kernels by name, as in `clfft` or
`opencv_resize`. The kernels are under their libraries' licences, so keep FOLDER out of the repository.

A config has the param `n` if the source is the same at 1/2, 1, 3/2 and 2 times the default size, and every
number of the launch follows one polynomial. Other values of `n` may break the kernel's rules of divisibility.

It needs g++, what oracle.py needs, and the packages in LIBRARIES. A missing library is skipped.
"""

import argparse
import contextlib
import importlib.util
import itertools
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
import oracle

HERE = Path(__file__).resolve().parent
M = 2**20

# Debian package, a header that shows it is installed, and the compiler's flags.
LIBRARIES = {
    "clblast": ("libclblast-dev", "clblast.h", ["-lclblast"]),
    "clfft": ("libclfft-dev", "clFFT.h", ["-lclFFT"]),
    "viennacl": ("libviennacl-dev", "viennacl/version.hpp", []),
    "boost": ("libboost-dev", "boost/compute/version.hpp", []),
    "opencv": (
        "libopencv-imgproc-dev",
        "opencv4/opencv2/imgproc.hpp",
        ["-I/usr/include/opencv4", "-lopencv_imgproc", "-lopencv_core"],
    ),
    "pyopencl": ("python3-mako (mako on PyPI)", None, []),
}
# A library that loads a cached binary shows no source.
CACHE_PATHS = ("VIENNACL_CACHE_PATH", "CLFFT_CACHE_PATH")
SETTINGS = {
    "PYOPENCL_NO_CACHE": "1",
    "OPENCV_OPENCL_CACHE_ENABLE": "0",
    "OPENCV_OPENCL_DEVICE": os.environ.get("OPENCV_OPENCL_DEVICE", ":CPU:"),
}


@dataclass(frozen=True)
class Case:
    library: str
    operation: str
    entry: str  # A regular expression for the kernel's name.
    size: int
    small: int
    structured: tuple[str, ...] = ()  # Arguments whose contents are kept in files.
    skip: int = 0  # Matching launches before the wanted one.

    @property
    def name(self):
        return f"{self.library}_{self.operation}"


CASES = [
    Case("clblast", "gemm", "Xgemm", 256, 64),
    Case("clblast", "gemm_direct", "XgemmDirect.*", 256, 48),
    Case("clblast", "gemv", "Xgemv.*", 2048, 256),
    Case("clblast", "axpy", "Xaxpy.*", 4 * M, 16384),
    Case("clblast", "dot", "Xdot", 2 * M, 32768),
    Case("clblast", "transpose", "Transpose.*", 1024, 128),
    Case("clfft", "radix2", "fft_fwd", 512, 4),
    Case("clfft", "mixed_radix", "fft_fwd", 512, 4),
    Case("clfft", "real", "fft_fwd", 256, 8, ("cb",)),
    Case("clfft", "double", "fft_fwd", 512, 8),
    Case("clfft", "columns", "fft_fwd", 64, 1, ("cb",), skip=1),
    Case("viennacl", "csr_spmv", "vec_mul.*", 512, 48, ("row_indices", "column_indices", "row_blocks")),
    Case("viennacl", "ell_spmv", "vec_mul.*", 512, 48, ("coords", "elements")),
    Case("viennacl", "axpby", "avbv.*", M // 2, 16384),
    Case("viennacl", "dot", "inner_prod1", 2 * M, 16384),
    Case("viennacl", "gemv", "vec_mul", 1024, 128),
    Case("boost", "transform", "copy", 2 * M, 16384),
    Case("boost", "reduce", "reduce_on_cpu", 4 * M, 131072),
    Case("boost", "scan", "scan_on_cpu_block_scan", 4 * M, 65536),
    Case("boost", "radix_count", "count", M, 4096),
    Case("boost", "radix_scatter", "scatter", M // 4, 1024, ("input", "counts", "global_offsets")),
    Case("opencv", "rgb_to_gray", "RGB2Gray", 1024, 128),
    Case("opencv", "resize", "resize.*", 256, 64),
    Case("opencv", "median", "medianFilter3.*", 1024, 64),
    Case("opencv", "histogram", "calculate_histogram", 1024, 128),
    Case("opencv", "filter", "filter2D.*", 128, 32),
    Case("pyopencl", "multiply", "multiply", 2 * M, 16384),
    Case("pyopencl", "exp", "exp_kernel", M, 16384),
    Case("pyopencl", "sum", "reduce_kernel_stage1", 2 * M, 16384),
    Case("pyopencl", "scan", ".*_lev1", M, 16384),
    Case("pyopencl", "philox", "rng_gen.*", M, 16384),
    Case("clblast", "ger", "Xger", 1536, 128),
    Case("clblast", "amax", "Xamax", 2 * M, 32768),
    Case("clfft", "inverse_real", "fft_back", 512, 8, ("cb",)),
    Case("viennacl", "matmul", ".*prod.*", 256, 64),
    Case("viennacl", "norm", "norm", 2 * M, 16384),
    Case("boost", "gather", "gather", M, 16384, ("buf2",)),
    Case("boost", "count_if", "count_if.*", 4 * M, 65536),
    Case("opencv", "threshold", "threshold", 4096, 128),
    Case("opencv", "warp_affine", "warpAffine", 512, 64, ("M",)),
    Case("opencv", "erode", "morph", 512, 64),
    Case("pyopencl", "if_positive", "if_positive", 2 * M, 16384),
    Case("pyopencl", "take", "take", M, 16384, ("idx__base",)),
]


def driver(library, work):
    """The command of a library's driver, or None if the library is missing."""
    _, header, flags = LIBRARIES[library]
    if library == "pyopencl":
        return importlib.util.find_spec("mako") and [sys.executable, HERE / "drivers/arrays.py"]
    probe = subprocess.run(
        ["g++", "-xc++", "-MM", "-MG", "-"],
        input=f"#if !__has_include(<{header}>)\n#error\n#endif\n",
        capture_output=True,
        text=True,
    )
    if probe.returncode:
        return None
    source = HERE / f"drivers/{library}.cpp"
    subprocess.run(["g++", "-std=c++14", "-w", source, "-o", work / library, *flags, "-lOpenCL"], check=True)
    return [work / library]


def inlined(source, folders):
    """The source with the text of the headers that it includes from `folders`."""

    def text(found):
        for path in (folder / found[1] for folder in folders):
            if path.is_file():
                return inlined(path.read_text(), [path.parent, *folders])
        return found[0]

    return re.sub(r'(?m)^[ \t]*#\s*include\s*[<"](.+?)[>"]', text, source)


def capture(case, size, command, work):
    """The launch that the layer saved, with `source`, `options` and the `folder` of its buffers."""
    folder = work / case.name / str(size)
    folder.mkdir(parents=True)
    env = {key: value for key, value in os.environ.items() if key not in CACHE_PATHS} | SETTINGS
    env |= {"OPENCL_LAYERS": str(work / "capture.so"), "CAPTURE_FOLDER": str(folder)}
    env |= {"CAPTURE_KERNEL": case.entry, "CAPTURE_SKIP": str(case.skip)}
    done = subprocess.run([*command, case.operation, str(size)], env=env, capture_output=True, text=True)
    if not (folder / "launch.json").exists():
        raise RuntimeError(f"no launch of {case.entry} at size {size}:\n{done.stderr[-1000:]}")
    options = (folder / "options.txt").read_text()
    include = r'(?<!\S)-I\s*(?:"(.+?)"|(\S+))'
    folders = [Path(quoted or plain) for quoted, plain in re.findall(include, options)]
    return json.loads((folder / "launch.json").read_text()) | {
        "source": inlined((folder / "source.cl").read_text(), folders),
        "options": " ".join(re.sub(include, "", options).split()),
        "folder": folder,
    }


def buffers(launch):
    return sorted({arg["buffer"] for arg in launch["args"] if "buffer" in arg})


def data(launch, index, when="before"):
    return (launch["folder"] / f"{index}.{when}").read_bytes()


def dtype_of(layout):
    kinds = {"f2": "float16", "f4": "float32", "f8": "float64", "i2": "int16", "i4": "int32", "i8": "int32"}
    return "uint8" if layout["struct"] else kinds.get(layout["fields"][0][0].replace("u", "i"), "uint8")


def fill_of(values):
    values = np.nan_to_num(values, posinf=0, neginf=0)  # An output may hold anything before its launch.
    low, high = values.min().item(), values.max().item()
    if low == high:
        return low
    return [float(f"{low:.2g}"), float(f"{high:.2g}")] if isinstance(low, float) else [low, high]


def config_of(case, launch, layouts, written, read_first, folder):
    """The launch as a config of plain numbers. Its .cl and .npy files go to `folder`."""
    inputs, outputs, names = {}, {}, {}
    for index in buffers(launch):
        name, dtype = launch["args"][index]["name"].strip("_"), dtype_of(layouts[index])
        values = np.frombuffer(data(launch, index), dtype)
        tensor = {"shape": [values.size], "dtype": dtype}
        names[index] = f"out_{name}" if index in written else f"in_{name}"
        if index in written:
            outputs[names[index]] = tensor | ({"start": f"in_{name}"} if index in read_first else {})
        if index in written and index not in read_first:
            continue
        if name in case.structured:
            fill = f"{case.name}_{name}.npy"
            np.save(folder / fill, values)
        else:
            fill = fill_of(values) if index in read_first else 0
        inputs[f"in_{name}"] = tensor | {"fill": fill}

    def argument(arg, layout):
        if "local_bytes" in arg:
            return {"local_bytes": arg["local_bytes"]}
        if layout["pointer"]:
            return names.get(arg.get("buffer"), 0)
        fields = [np.frombuffer(bytes(arg["bytes"]), kind, 1, at).item() for kind, at in layout["fields"]]
        return fields if layout["struct"] or len(fields) > 1 else fields[0]

    (folder / f"{case.name}.cl").write_text(launch["source"])
    first, *others = outputs
    stage = {"kernel": f"{case.name}.cl"} | {key: launch[key] for key in ("entry", "options") if launch[key]}
    stage["args"] = [argument(*pair) for pair in zip(launch["args"], layouts, strict=True)]
    stage |= {key: launch[key] for key in ("global", "local") if launch[key]} | outputs[first]
    if others:
        stage["also"] = {name: outputs[name] for name in others}
    config = {"name": case.name, "outputs": list(outputs), "inputs": inputs, "stages": {first: stage}}
    return config | {"schedule": {"transfer": "none"}}


class NoLaw(Exception):
    """Captures at different sizes differ in a way that a config cannot express."""


def law(sizes, values):
    """The quadratic in n through the first three values, if the others lie on it too."""
    (x, y, z), (u, v, w) = sizes[:3], values[:3]
    slope = Fraction(v - u, y - x)
    a = (Fraction(w - v, z - y) - slope) / (z - x)
    b = slope - a * (x + y)
    c = u - a * x * x - b * x
    if [a * n * n + b * n + c for n in sizes] != list(values):
        raise NoLaw
    divisor = math.lcm(a.denominator, b.denominator, c.denominator)
    terms = [f"{k * divisor}{power}" for k, power in ((a, "*n*n"), (b, "*n"), (c, "")) if k]
    text = re.sub(r"\b1\*", "", " + ".join(terms)).replace("+ -", "- ")
    return text if divisor == 1 else f"({text})//{divisor}" if len(terms) > 1 else f"{text}//{divisor}"


def merged(sizes, values, key=None):
    """What gives each of `values` at its size: they are configs, or the same part of each."""
    first = values[0]
    if key == "fill" or all(value == first for value in values):
        return first
    if key == "options":
        parts = [[int(p) if p.isdigit() else p for p in re.split(r"(?<==)(\d+)\b", v)] for v in values]
        pairs = list(zip(parts[0], merged(sizes, parts), strict=True))
        if all(new in (old, "n") for old, new in pairs):
            return "".join(str(old) if new == old else "{n}" for old, new in pairs)
    if isinstance(first, dict) and all(value.keys() == first.keys() for value in values):
        return {key: merged(sizes, [value[key] for value in values], key) for key in first}
    if isinstance(first, list) and all(len(value) == len(first) for value in values):
        return [merged(sizes, items) for items in zip(*values, strict=True)]
    if isinstance(first, int):
        return law(sizes, values)
    raise NoLaw


def uses(case, launch, layouts):
    """Which buffers a small launch writes, and which it reads before writing, from a run under Oclgrind."""
    every = buffers(launch)
    path = save(config_of(case, launch, layouts, every, every, launch["folder"]), launch["folder"])
    report = oracle.trace(oracle.load(path))
    return set(report["written"]), set(report["read_first"])


def save(config, folder):
    path = folder / f"{config['name']}.json"
    path.write_text(json.dumps(config, indent=1) + "\n")
    return path


def harvest(case, command, work, folder):
    """Writes and checks both instances of a case, and returns the small one's counts."""
    small, full = (capture(case, size, command, work) for size in (case.small, case.size))
    if small["entry"] != full["entry"]:
        raise RuntimeError(f"the small instance runs {small['entry']}, the full one {full['entry']}")
    layouts = oracle.signature(small["source"], small["options"], small["entry"])
    written, read_first = uses(case, small, layouts)
    if any(data(full, index) != data(full, index, "after") for index in set(buffers(full)) - written):
        raise RuntimeError("the full instance writes a buffer that the small one does not")

    def described(launch, where):
        return config_of(case, launch, layouts, written, read_first, where)

    config = described(full, folder)
    if not case.structured:
        sizes = [case.size, case.size // 2, case.size * 2, case.size * 3 // 2]
        others = [capture(case, size, command, work) for size in sizes[1:]]
        if all(other["source"] == full["source"] for other in others):
            with contextlib.suppress(NoLaw):
                configs = [config, *(described(other, other["folder"]) for other in others)]
                config = merged(sizes, configs) | {"params": {"n": case.size}}

    loaded = oracle.load(save(config, folder))
    seconds = oracle.launch(loaded, oracle.build(loaded), layouts)
    report = oracle.trace(oracle.load(save(described(small, folder / "small"), folder / "small")))
    notes = ["parametric" if "params" in config else "fixed size"]
    notes += [f"{report['instructions']:,} instructions in the small instance"]
    if not 0.3e-3 < seconds < 30e-3:
        notes += ["too short to time well" if seconds < 1e-3 else "slow on this device"]
    print(f"{case.name}: {full['entry']}, {', '.join(notes)}", flush=True)
    return {"flops": report["flops"], "bytes": report["bytes"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prefixes", nargs="*", default=[""])
    args = parser.parse_args()
    cases = [case for case in CASES if case.name.startswith(tuple(args.prefixes))]
    if not cases:
        parser.error(f"no such kernel; there are {', '.join(case.name for case in CASES)}")
    (args.folder / "small").mkdir(parents=True, exist_ok=True)
    counted, failed = args.folder / "small/oracle.json", []
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        layer = ["g++", "-std=c++17", "-shared", "-fPIC", HERE / "capture.cpp", "-o", work / "capture.so"]
        subprocess.run(layer, check=True)
        for library, group in itertools.groupby(cases, lambda case: case.library):
            if not (command := driver(library, work)):
                print(f"{library}: skipped; install Debian's {LIBRARIES[library][0]}")
                continue
            for case in group:
                try:
                    found = {case.name: harvest(case, command, work, args.folder)}
                    known = json.loads(counted.read_text()) if counted.exists() else {}
                    counted.write_text(json.dumps(known | found, indent=1, sort_keys=True) + "\n")
                except RuntimeError as error:
                    print(f"{case.name}: {error}", file=sys.stderr)
                    failed.append(case.name)
                shutil.rmtree(work / case.name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
