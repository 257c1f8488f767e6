"""The programs that program models are tried on, with their sizes.

They need gcc, g++, an OpenCL driver, and Debian's ocl-icd-opencl-dev, libclfft-dev, libclblast-dev,
libboost-dev, libviennacl-dev, libopencv-imgproc-dev and ffmpeg. Those in Python need
`pip install tinygrad openmm pyopencl mako`, best in an environment of its own. Each takes the first device of
the first platform, so OCL_ICD_VENDORS chooses the runtime.

One rule gave the sizes, and no prediction was looked at. There are four or five rising sizes, and at the
largest the device is busy for about 0.2 to 0.4 s with PoCL 3.1 on two cores. At `at16` and `at64` the
algorithm's work is as near as its valid sizes allow to 16 and 64 times that of the largest. The problem's
size is what grows: counts of iterations are fixed, except in the two programs that have two params.
"""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True, slots=True)
class Program:
    """`words` are a source file in this folder or an installed command, and then its arguments."""

    name: str
    third_party: bool
    over: dict[str, tuple[int, ...]]
    at16: dict[str, int]
    at64: dict[str, int]
    env: dict[str, str] = field(default_factory=dict)
    words: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    def command(self, folder: Path, python: str | Path) -> list[str]:
        """The command line, with `{n}` and the like for the params. C and C++ are compiled into `folder`."""
        first, *arguments = self.words
        source = HERE / first
        if source.suffix == ".py":
            return [str(python), str(source), *arguments]
        if source.suffix in (".c", ".cpp"):
            return [str(self._compiled(source, Path(folder).resolve())), *arguments]
        return list(self.words)

    def _compiled(self, source: Path, folder: Path) -> Path:
        binary = folder / source.stem
        changed = max(path.stat().st_mtime for path in (source, HERE / "device.h"))
        if not binary.exists() or binary.stat().st_mtime < changed:
            folder.mkdir(parents=True, exist_ok=True)
            compiler = "gcc" if source.suffix == ".c" else "g++"
            options = ["-O2", "-g", "-w", "-o", binary, source, *self.flags, "-lOpenCL", "-lm"]
            subprocess.run([compiler, *options], check=True)
        return binary


def _ffmpeg(frames: str, filters: str) -> tuple[str, ...]:
    return (
        *("ffmpeg", "-nostdin", "-v", "error", "-init_hw_device", "opencl=cl:0.0", "-filter_hw_device", "cl"),
        *("-f", "lavfi", "-i", "testsrc2=size={n}x{n}", "-frames:v", frames),
        *("-vf", f"format=yuv420p,hwupload,{filters},hwdownload,format=yuv420p", "-f", "null", "-"),
    )


PROGRAMS = (
    # Work is n² log n. Only powers of two keep one algorithm, and the nearest give 19 and 83 times.
    Program(
        "clfft",
        third_party=True,
        over={"n": (64, 128, 256, 512, 1024)},
        at16={"n": 4096},
        at64={"n": 8192},
        words=("clfft_2d.cpp", "{n}"),
        flags=("-lclFFT",),
    ),
    # n³
    Program(
        "clblast",
        third_party=True,
        over={"n": (128, 256, 384, 512, 704)},
        at16={"n": 1774},
        at64={"n": 2816},
        words=("clblast_power.cpp", "{n}"),
        flags=("-lclblast",),
    ),
    # n log n
    Program(
        "boost",
        third_party=True,
        over={"n": (2**17, 2**18, 2**19, 2**20, 2**21)},
        at16={"n": 28_460_000},
        at64={"n": 105_700_000},
        words=("boost_sort.cpp", "{n}"),
    ),
    # n²
    Program(
        "viennacl",
        third_party=True,
        over={"n": (50, 100, 150, 200, 250)},
        at16={"n": 1000},
        at64={"n": 2000},
        words=("viennacl_cg.cpp", "{n}"),
    ),
    # n²
    Program(
        "opencv",
        third_party=True,
        over={"n": (200, 300, 400, 500, 600)},
        at16={"n": 2400},
        at64={"n": 4800},
        env={"OPENCV_OPENCL_DEVICE": ":CPU:"},
        words=("opencv_edges.cpp", "{n}"),
        flags=("-I/usr/include/opencv4", "-lopencv_imgproc", "-lopencv_core"),
    ),
    # n² × frames
    Program(
        "ffmpeg",
        third_party=True,
        over={"n": (96, 160, 240, 320), "frames": (2, 4, 6, 10)},
        at16={"n": 640, "frames": 40},
        at64={"n": 1280, "frames": 40},
        words=_ffmpeg("{frames}", "avgblur_opencl=2,unsharp_opencl,sobel_opencl,transpose_opencl"),
    ),
    # n
    Program(
        "tinygrad",
        third_party=True,
        over={"n": (256, 512, 1024, 2048, 4096)},
        at16={"n": 65_536},
        at64={"n": 262_144},
        env={"DEV": "CL"},
        words=("tinygrad_mlp.py", "{n}"),
    ),
    # n, since forces are cut off
    Program(
        "openmm",
        third_party=True,
        over={"n": (500, 1000, 2000, 3000, 4000)},
        at16={"n": 64_000},
        at64={"n": 256_000},
        words=("openmm_argon.py", "{n}"),
    ),
    # n
    Program(
        "pyopencl",
        third_party=True,
        over={"n": (50_000, 100_000, 200_000, 350_000, 500_000)},
        at16={"n": 8_000_000},
        at64={"n": 32_000_000},
        words=("pyopencl_sort.py", "{n}"),
    ),
    # n³
    Program(
        "gauss",
        third_party=False,
        over={"n": (128, 256, 512, 768, 1024)},
        at16={"n": 2580},
        at64={"n": 4096},
        words=("gauss.c", "{n}"),
    ),
    # n³
    Program(
        "gram_schmidt",
        third_party=False,
        over={"n": (120, 240, 360, 480, 600)},
        at16={"n": 1512},
        at64={"n": 2400},
        words=("gram_schmidt.c", "{n}"),
    ),
    # n² × steps
    Program(
        "heat",
        third_party=False,
        over={"n": (256, 512, 768, 1024), "steps": (20, 40, 80, 140)},
        at16={"n": 2048, "steps": 560},
        at64={"n": 4096, "steps": 560},
        words=("heat.py", "{n}", "{steps}"),
    ),
)

HELD_OUT = (
    # n
    Program(
        "pyopencl_arrays",
        True,
        {"n": (30_000, 60_000, 120_000, 200_000, 300_000)},
        {"n": 4_800_000},
        {"n": 19_200_000},
        words=("pyopencl_arrays.py", "{n}"),
    ),
    # n²
    Program(
        "tinygrad_conv",
        True,
        {"n": (64, 96, 128, 192, 256)},
        {"n": 1024},
        {"n": 2048},
        {"DEV": "CL"},
        ("tinygrad_conv.py", "{n}"),
    ),
    # n²
    Program(
        "viennacl_power",
        True,
        {"n": (200, 400, 600, 800, 1000)},
        {"n": 4000},
        {"n": 8000},
        words=("viennacl_power.cpp", "{n}"),
    ),
    # n²
    Program(
        "ffmpeg_edges",
        True,
        {"n": (64, 128, 192, 256, 320)},
        {"n": 1280},
        {"n": 2560},
        words=_ffmpeg("10", "erosion_opencl,dilation_opencl,prewitt_opencl"),
    ),
    # n³
    Program(
        "shortest_paths",
        False,
        {"n": (140, 280, 420, 560, 700)},
        {"n": 1764},
        {"n": 2800},
        words=("shortest_paths.py", "{n}"),
    ),
)
"""No prediction of these was looked at while the program model's form was chosen."""
