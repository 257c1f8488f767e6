import os
import subprocess
import sys
from dataclasses import replace

import pytest

from microbench.base.errors import DeviceError, InputError
from microbench.device import DeviceInfo
from microbench.opencl import devices
from microbench.opencl.devices import Listed, by_preference, choose_device, list_devices, select

POCL = DeviceInfo(
    "pthread-Xeon", "Intel", "Portable Computing Language", "", "3.0", "cpu", *[1] * 8, True, True
)
RTX = replace(POCL, name="GeForce RTX 4090", platform="NVIDIA CUDA", kind="gpu", unified_memory=False)
MACHINE = [
    Listed(0, POCL, embedded=True),
    Listed(1, replace(POCL, driver_version="3.1")),
    Listed(2, replace(RTX, name="Iris Graphics", platform="Intel", unified_memory=True)),
    Listed(3, RTX),
    Listed(4, replace(RTX, name="GeForce RTX 4090 Ti")),
]


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env={**os.environ, **variables}, capture_output=True, text=True, check=True
    )


def test_a_discrete_gpu_is_preferred_and_the_embedded_runtime_comes_last():
    assert [device.index for device in by_preference(MACHINE)] == [3, 4, 2, 1, 0]


@pytest.mark.parametrize(
    ("selector", "index"), [("1", 1), (" IRIS ", 2), ("embedded", 0), ("4090 ti", 4), ("geforce rtx 4090", 3)]
)
def test_a_selector_is_an_index_or_a_unique_part_of_a_name(selector, index):
    assert select(MACHINE, selector).index == index


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("4090", "matches 2 devices"),
        ("nvidea", "Did you mean 'NVIDIA'"),
        ("9", "no device"),
        ("", "no device"),
    ],
)
def test_a_selector_is_never_guessed_at(selector, message):
    with pytest.raises(InputError, match=message):
        select(MACHINE, selector)


def test_devices_are_tested_in_order_of_preference_until_one_works(monkeypatch):
    asked = []
    monkeypatch.delenv("PERFMODEL_DEVICE", raising=False)
    monkeypatch.setattr(devices, "_untested", lambda: MACHINE)
    monkeypatch.setattr(
        devices, "_ask", lambda index: asked.append(index) or {"3": "it is on fire"}.get(index)
    )
    assert choose_device().index == 4
    assert asked == ["3", "4"]
    monkeypatch.setenv("PERFMODEL_DEVICE", "iris")
    assert (choose_device().index, choose_device(0).index) == (2, 0)
    with pytest.raises(DeviceError, match=r"Device 3.*it is on fire\. Update its driver"):
        choose_device(3)


def test_the_chosen_device_is_the_one_that_a_session_opens(device, session):
    assert (session.info.name, session.info.driver_version) == (device.info.name, device.info.driver_version)
    assert list_devices()[device.index].problem is None


def test_choosing_a_device_does_not_load_opencl():
    code = "import sys, microbench.opencl.devices as d; d.choose_device(); print('pyopencl' in sys.modules)"
    assert python(code).stdout == "False\n"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "import os; os.write(2, b'bad driver'); os.abort()",
            r"crashed \(Abort.*bad driver.*OCL_ICD_VENDORS",
        ),
        ("import time; time.sleep(60)", "no answer in 1 s"),
    ],
)
def test_a_driver_that_crashes_or_hangs_gives_a_reason(fault, message, tmp_path, monkeypatch):
    (tmp_path / "pyopencl.py").write_text(fault)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(devices, "TIMEOUT_S", 1 if "sleep" in fault else 60)
    with pytest.raises(DeviceError, match=message):
        choose_device()


def test_a_machine_without_drivers_is_told_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "none.icd"))
    assert list_devices() == ()
    with pytest.raises(DeviceError, match="apt-get install"):
        choose_device()


def test_pocl_without_a_linker_fails_its_self_test_and_other_drivers_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    listed = list_devices()
    assert listed
    for device in listed:
        if device.embedded or device.problem:
            assert "needs a linker" in device.problem


def test_a_cache_that_cannot_be_written_is_replaced_and_then_removed(tmp_path):
    (tmp_path / "file").touch()
    code = (
        "import os, microbench.opencl.binding as b; print(len(b.all_devices()), os.environ['XDG_CACHE_HOME'])"
    )
    count, cache = python(code, XDG_CACHE_HOME=str(tmp_path / "file" / "cache")).stdout.split()
    assert int(count) > 0
    assert "perfmodel-cache-" in cache
    assert not os.path.exists(cache)  # noqa: PTH110


@pytest.mark.skipif(sys.platform != "linux", reason="the default folder is Linux's")
def test_a_relative_cache_gives_way_to_the_default_one(tmp_path):
    code = "import os, microbench.opencl.binding; print(os.environ['XDG_CACHE_HOME'])"
    assert python(code, XDG_CACHE_HOME="cache", HOME=str(tmp_path)).stdout == f"{tmp_path}/.cache\n"


@pytest.mark.parametrize(("temporary_free", "replaced"), [(2**30, True), (0, False)])
def test_a_full_cache_is_replaced_if_the_temporary_folder_has_room(tmp_path, temporary_free, replaced):
    code = f"""
import os, shutil, types
from microbench.opencl.environment import cache_is_full, use_writable_cache

shutil.disk_usage = lambda folder: types.SimpleNamespace(
    total=2**30, free=4096 if folder.name == "full" else {temporary_free}
)
use_writable_cache()
print("perfmodel-cache-" in os.environ["XDG_CACHE_HOME"], cache_is_full())
"""
    assert python(code, XDG_CACHE_HOME=str(tmp_path / "full")).stdout == f"{replaced} {not replaced}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="affinity and default thread attributes are Linux's")
def test_threads_follow_the_affinity_and_get_large_stacks():
    code = """
import ctypes, os, threading
from microbench.opencl.environment import prepare_environment

os.environ.pop("POCL_MAX_PTHREAD_COUNT", None)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
prepare_environment()

def report():
    libc, attributes, size = ctypes.CDLL(None), ctypes.create_string_buffer(256), ctypes.c_size_t()
    libc.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes)
    libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
    print(os.environ["POCL_MAX_PTHREAD_COUNT"], size.value >> 20)

threading.Thread(target=report).start()
"""
    assert python(code).stdout == "1 64\n"
