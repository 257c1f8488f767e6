"""Small cases under Oclgrind, which sees the stray accesses and races that a CPU runtime hides."""

import subprocess
import sys

from tests.compiler.harness import ROOT


def complaints(tmp_path, *arguments, options=()):
    log = tmp_path / "oclgrind.log"
    script = [sys.executable, "-m", "tests.compiler.under_oclgrind", *map(str, arguments)]
    child = subprocess.run(
        ["oclgrind", "--data-races", *options, "--log", log, *script],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert child.returncode == 0, child.stderr
    return log.read_text()


def test_streamed_examples_are_clean(tmp_path):
    assert complaints(tmp_path, "examples") == ""


def test_random_pipelines_are_clean(tmp_path):
    assert complaints(tmp_path, "random", *range(16)) == ""


def test_random_data_movement_is_clean(tmp_path):
    assert complaints(tmp_path, "moves", *range(24)) == ""


def test_split_reductions_and_products_are_clean(tmp_path):
    assert complaints(tmp_path, "split") == ""


def test_types_are_clean_at_their_extremes(tmp_path, monkeypatch):
    # Oclgrind gets a vector's remainder wrong once its compiler has optimised the guard against 0.
    monkeypatch.setenv("PYOPENCL_NO_CACHE", "1")
    assert complaints(tmp_path, "types", options=["--build-options", "-cl-opt-disable"]) == ""


def test_a_write_past_the_end_is_noticed(tmp_path):
    assert "Invalid write" in complaints(tmp_path, "overrun")
