"""The layer's source against Khronos's headers, and its compilation on first use."""

import os
import re
import subprocess
import sys

import pytest

from microbench.base.errors import InputError
from perfmodel.timeline.recorder.build import FLAGS, SOURCES, layer_library
from perfmodel.timeline.recorder.spool import functions

AGAINST_HEADERS = """
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_ext.h>
#include <CL/cl_layer.h>
%s
#define USED(slot, name, role, type, parameters) \\
    _Static_assert(offsetof(cl_icd_dispatch, name) == slot * sizeof(void *), "slot of " #name); \\
    _Static_assert(__builtin_types_compatible_p(__typeof__(((cl_icd_dispatch *)0)->name), \\
                                                type(*) parameters), "type of " #name);
#define CUSTOM USED
#define CALL(slot, name, role, parameters, ...) USED(slot, name, role, cl_int, parameters)
#define COMMAND CALL
#define CREATE(slot, name, role, type, parameters, ...) USED(slot, name, role, type, parameters)
#include "functions.h"
"""


def test_every_slot_type_and_constant_is_as_in_the_opencl_headers():
    ours = (SOURCES / "opencl.h").read_text()
    checked, constants = re.subn(r"#define (\w+) (.+)", r'_Static_assert(\1 == (\2), "\1");', ours)
    assert constants > 15
    done = subprocess.run(
        ["cc", "-std=gnu11", "-fsyntax-only", f"-I{SOURCES}", "-xc", "-"],
        input=AGAINST_HEADERS % checked,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr


def test_a_row_passes_its_parameters_on_in_their_order():
    table = (SOURCES / "functions.h").read_text()
    rows = re.findall(r"^(?:CALL|CREATE|COMMAND)\(\d+, [\w, ]+,\s*\(([^)]*)\),\s*\(([^)]*)\)", table, re.M)
    assert len(rows) == len(functions()) - table.count("\nCUSTOM(")
    bundles = {"DEVICES": ["count", "devices"], "QUERY": ["what", "size", "value", "size_ret"]}
    for parameters, arguments in rows:
        names = [
            name for word in re.findall(r"(\w+)(?:,|$)", parameters) for name in bundles.get(word, [word])
        ]
        assert names == [word.strip().removesuffix("_") for word in arguments.split(",")]


def test_the_layer_needs_no_opencl_header_and_gives_no_warning():
    command = ["cc", *FLAGS[:2], "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-H", SOURCES / "layer.c"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "stdint.h" in done.stderr
    assert "/CL/" not in done.stderr


def test_it_is_compiled_once_and_again_only_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    library = layer_library(tmp_path)
    assert library.parent == tmp_path / "cache" / "perfmodel"
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert layer_library(tmp_path) == library
    library.write_bytes(library.read_bytes()[:5000])
    with pytest.raises(InputError, match="no C compiler on the PATH"):
        layer_library(tmp_path)


def test_a_home_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # root may write anywhere, but not below a file
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    library = layer_library(tmp_path)
    assert library.parent == tmp_path
    exports = "clGetLayerInfo", "clInitLayer", "clInitLayerWithProperties", "clDeinitLayer"
    load = f"import ctypes; [ctypes.CDLL({str(library)!r})[name] for name in {exports}]"
    subprocess.run([sys.executable, "-c", load], check=True, env=os.environ)


@pytest.mark.parametrize(("compiler", "said"), [("false", "could not compile"), ("no-such-cc", "Cannot run")])
def test_a_compiler_that_fails_is_named(tmp_path, monkeypatch, compiler, said):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(InputError, match=said) as caught:
        layer_library(tmp_path)
    assert compiler in str(caught.value)
