"""Naming the CPU for PoCL 3.0, on a device record that is laid out as that driver's is."""

import ctypes
import platform
import sys

import pytest

from microbench.opencl import cpu_name
from microbench.opencl.devices import list_devices

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the embedded runtime exists only for Linux")

TRIPLE = b"x86_64-unknown-linux-gnu"
UNKNOWN = "OpenCL 1.2 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"


class Record:
    """Numbers, wild pointers and a decoy come before the target triple and the CPU's name."""

    def __init__(self, triple=TRIPLE, name=b"generic"):
        self.texts = (ctypes.c_char_p * 128)()
        self.words = (ctypes.c_uint64 * 128).from_buffer(self.texts)
        self.words[:4] = [0, 7, 2**64 - 1, 2**46]
        self.texts[5], self.texts[40], self.texts[41] = name, triple, name

    def changed_by(self, driver="3.0-rc2", version=UNKNOWN):
        before = list(self.words)
        cpu_name.name_unknown_cpu(driver, version, ctypes.addressof(self.texts))
        return {place: self.texts[place] for place, word in enumerate(before) if self.words[place] != word}


@pytest.fixture
def cpu(tmp_path, monkeypatch):
    path = tmp_path / "cpuinfo"
    path.write_text("flags\t: sse2 avx avx2 avx512f\n")
    monkeypatch.setattr(cpu_name, "_CPU_INFO", path)
    return path


@pytest.mark.parametrize(
    ("flags", "changes"),
    [("avx2 avx512f", {41: b"skylake-avx512"}), ("avx avx2 avx512fp16", {41: b"haswell"}), ("sse2 avx", {})],
)
def test_only_the_name_changes_and_it_follows_the_vector_flags(cpu, flags, changes):
    cpu.write_text(f"processor\t: 0\nflags\t: {flags}\n")
    assert Record().changed_by() == changes


def test_another_driver_a_known_cpu_or_another_layout_is_left_alone(cpu):
    assert not Record().changed_by(driver="3.1+debian")
    assert not Record().changed_by(version=UNKNOWN.replace("generic", "icelake-server"))
    assert not Record(triple=TRIPLE + b"x32").changed_by()


def test_a_zen_4_is_renamed_and_a_zen_3_is_not(cpu):
    version = UNKNOWN.replace("generic", "znver3")
    assert Record(name=b"znver3").changed_by(version=version) == {41: b"skylake-avx512"}
    cpu.write_text("flags\t: sse2 avx avx2\n")
    assert not Record(name=b"znver3").changed_by(version=version)


def test_without_proc_nothing_changes(cpu):
    cpu.unlink()
    assert not Record().changed_by()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the embedded runtime exists only for x86-64")
def test_the_embedded_runtime_passes_its_self_test_on_this_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    problems = [device.problem for device in list_devices() if device.embedded]
    if not problems:
        pytest.skip("the embedded runtime is not installed")
    assert problems == [None]
