"""A faulty kernel or stage gets a message with its place, and the counter goes on working."""

import json
import subprocess
import sys

import pytest

import perfmodel
from perfmodel.kernels import counter
from tests.cli.command import EXAMPLES, perfmodel as command
from tests.kernels.stages import MODEL, config, pipeline, work


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("\ny[i] = undefined;", r"y:3:\d+: error: use of undeclared identifier 'undefined'"),
        ("\n\ny[i + 1] = 0;", r"y:4: work-item \[4095\] writes out of bounds: 4 bytes at byte 16,384 of 'y'"),
        ("y[i] = x[i - 1];", r"y:2: work-item \[0\] reads out of bounds: 4 bytes at byte -4 of 'x'"),
        ("y[i] = x[i << 50];", r"y:2: work-item \[1\] reads"),
        ("vstore4(1.f, i, y);", r"y:2: .* writes out of bounds: 16 bytes"),
        ("atomic_inc((__global int *)y + n);", r"y:2: .* writes out of bounds"),
        ("__local float t[60];\nt[i % 64] = x[i]; y[i] = t[0];", r"y:3: work-item \[60\] .* local array 't'"),
        ("float t[8] = {0};\nt[i % 9] = x[i]; y[i] = t[n % 8];", r"y:3: work-item \[8\] .* private"),
        ("((__global float *)x)[i] = 0;", r"y:2: .* writes to 'x', which is not this stage's output"),
        ("y[i] = *(__global float *)n;", r"y:2: .* leads to no memory"),
        (
            "float missing(float);\ny[i] = missing(x[i]);",
            r"y:3: the counter does not have the function missing",
        ),
    ],
)
def test_a_fault_names_its_line(body, message):
    with pytest.raises(perfmodel.InputError, match=message):
        work(body)
    assert work("y[i] = x[i] + 1;").flops == 4096


def test_a_nul_byte_is_named_and_does_not_cut_the_source(tmp_path):
    own = config("y[i] = x[i];")
    (tmp_path / "y.cl").write_text("\n// \0\n" + own["stages"]["y"].pop("source"))
    own["stages"]["y"]["kernel"] = "y.cl"
    (tmp_path / "own.json").write_text(json.dumps(own))
    with pytest.raises(perfmodel.InputError, match=r"y\.cl:2 has a NUL byte"):
        perfmodel.load_pipeline(tmp_path / "own.json")


@pytest.mark.parametrize(
    ("inside", "line"),
    [("", 3), ("barrier(CLK_LOCAL_MEM_FENCE);", 3), ("for (int k = 0; k < n; k++)\ny[k] += 1;", "[34]")],
)
def test_an_endless_loop_is_stopped(monkeypatch, inside, line):
    """The compiler may merge nested loops into one."""
    monkeypatch.setenv("PERFMODEL_COUNT_SECONDS", "3")
    with pytest.raises(perfmodel.InputError, match=rf"y:{line}: this loop has not ended after 3 s"):
        work(f"y[i] = 0;\nwhile (n > 0) {{\n{inside}\n}}")


def test_recursion_is_refused():
    head = "int f(int n) { return n < 2 ? 1 : f(n - 1) + f(n - 2); } "
    with pytest.raises(perfmodel.InputError, match="no recursion"):
        work("y[i] = f(n);", head=head)


def test_a_division_by_zero_is_no_fault():
    assert work("y[i] = (LONG_MIN + n - 4096) / (i - 1) + 7 % (uint)i;").nbytes == 4 * 4096


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"entry": "z"}, "no kernel named 'z'.*: y"),
        ({"args": [1]}, r"takes 3 arguments \(x, y, n\), but `args` has 4"),
        ({"parameters": ", int m", "args": [0.5]}, "0.5 is not a whole number"),
        ({"parameters": ", int m", "args": [2**31]}, "does not fit `int m`"),
        ({"parameters": ", float m", "args": ["x"]}, "take a pointer"),
        ({"parameters": ", float4 m", "args": [[1, 2]]}, r"a list of 4 numbers \(4 float32\)"),
        ({"parameters": ", __local float *m", "args": [4]}, "local_bytes"),
        ({"parameters": ", __global int *m", "args": ["x"]}, "'x' is float32, but is given for `int. m`"),
        ({"parameters": ", int m", "args": ["step"]}, r"inside a \[loop\]"),
        ({"parameters": ", int m", "args": ["xx"]}, "Did you mean 'x'"),
        ({"local": [60]}, "no multiple of the local size"),
        ({"local": [8, 8]}, "Give as many"),
        ({"global_": [0]}, "global: found 0"),
        ({"global_": None}, "there is no global"),
        ({"shape": None}, "the output's shape"),
        ({"kernel": "y.cl"}, "give one of these"),
        ({"source": None, "kernel": "absent.cl"}, "absent.cl: there is no such"),
        ({"options": "-DN={m}"}, "'m' is not a number or a param"),
        ({"start": "x", "dtype": "float64"}, "same shape and type"),
        ({"reference": "sum(x) + z"}, "reference: unknown name 'z'"),
        ({"also": {"x": {"shape": [1]}}}, "already has this name"),
        ({"also": {"z": {"shape": [1]}}}, "'z' is not among them"),
        ({"head": "__attribute__((reqd_work_group_size(32, 1, 1))) "}, "requires the local size"),
        ({"globl": [1]}, "Did you mean 'global'"),
    ],
)
def test_a_faulty_stage_is_refused(keys, message):
    with pytest.raises(perfmodel.InputError, match=message):
        work("y[i] = x[i];", **keys)


def test_the_line_is_that_of_the_kernels_file_or_of_the_config(tmp_path):
    own = config("\ny[i + 1] = 0;")
    source = own["stages"]["y"].pop("source")
    (tmp_path / "own.cl").write_bytes(b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode())
    own["stages"]["y"]["kernel"] = "own.cl"
    (tmp_path / "own.json").write_text(json.dumps(own))
    assert "own.cl:3: work-item" in command("plan", tmp_path / "own.json", status=2).stderr
    lines = ['outputs = ["y"]', "inputs.x.shape = [64]", "[stages.y]", f"source = '''\n{source}'''"]
    lines += ['args = ["x", "y", 64]', "global = [64]", "shape = [64]"]
    (tmp_path / "own.toml").write_text("\n".join(lines))
    assert "own.toml:7: work-item" in command("run", tmp_path / "own.toml", status=2).stderr


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    counter.release()
    monkeypatch.setattr(counter, "find_spec", lambda name: None)
    with pytest.raises(perfmodel.InputError, match=r"pip install '\.\[kernels\]'"):
        work("y[i] = x[i] * 23.5f; // never counted")


def test_a_prediction_without_such_a_stage_imports_no_counter():
    script = (
        f"import sys, perfmodel; perfmodel.predict({str(EXAMPLES['gelu'])!r}, {str(MODEL)!r});"
        "print([name for name in sys.modules if name.startswith(('llvmlite', 'perfmodel.kernels.counter'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_barrier_that_some_skip_gets_a_warning():
    body = "if (i % 64 >= {}) return;\nbarrier(CLK_LOCAL_MEM_FENCE); y[i] = 0;"
    (warning,) = perfmodel.plan(pipeline(body.format("n / 128"))).warnings
    assert "y:3: some work-items of a group skip this barrier" in warning
    assert not perfmodel.plan(pipeline(body.format("n"))).warnings


def test_a_prediction_says_that_the_device_cannot_launch_it():
    warnings = perfmodel.predict(pipeline("y[i] = 0;", 2**15, local=[2**15]), MODEL).warnings
    assert any("needs 32,768 work-items in a group" in warning for warning in warnings)


def test_an_option_that_the_driver_refuses_is_blamed(device):
    with pytest.raises(perfmodel.DeviceError, match="Check the stage's `options`"):
        perfmodel.run(pipeline("y[i] = 0;", options="-cl-fastest"), device=device)
