import subprocess
import sys
from pathlib import Path

import pytest

import perfmodel
from perfmodel.timeline.recording import read_recording

PREAMBLE = """import sys, numpy as np; from microbench.opencl.binding import all_devices, cl; \
context = cl.Context([all_devices()[int(sys.argv[1])]]); queue = cl.CommandQueue(context); F = cl.mem_flags"""


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    """It uses the system's loader and driver."""
    built = tmp_path_factory.mktemp("program") / "program"
    source = Path(__file__).with_name("program.c")
    subprocess.run(["cc", "-w", "-pthread", "-o", built, source, "-lOpenCL"], check=True)
    return str(built)


@pytest.fixture(scope="session")
def record_script(device, tmp_path_factory):
    """Records Python that finds a `context` and a `queue` made for it, on its first line."""

    def record(text, folder=None, **options):
        script = (folder or tmp_path_factory.mktemp("script")) / "script.py"
        script.write_text(PREAMBLE + text)
        result = perfmodel.record(
            [sys.executable, script, device.index], script.with_name("run.jsonl"), **options
        )
        assert result.exit_status == 0
        return result, read_recording(result.output)

    return record
