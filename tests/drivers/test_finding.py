"""Finding GPUs, telling them apart, and saying why one is not used."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import perfmodel
from microbench import machine
from microbench.base.errors import InputError
from microbench.machine import device_lock
from microbench.opencl import devices, drivers
from microbench.opencl.devices import Listed, choose_device
from perfmodel.workflows.fleet import worker_view
from tests.cli.command import EXAMPLES, document
from tests.microbench.scripted_device import INFO
from tests.workflows.planted import planted

MESA = [Path("/etc/OpenCL/vendors", name) for name in ("rusticl.icd", "mesa.icd")]
needs_mesa = pytest.mark.skipif(not MESA[0].exists(), reason="needs Mesa's rusticl")


@pytest.fixture(autouse=True)
def vendors(tmp_path, monkeypatch):
    """The system's folder of drivers, which has only PoCL. No GPU has a device file."""
    folder = tmp_path / "vendors"
    folder.mkdir()
    (folder / "pocl.icd").symlink_to("/etc/OpenCL/vendors/pocl.icd")
    monkeypatch.setenv("OPENCL_VENDOR_PATH", str(folder))
    monkeypatch.delenv("OCL_ICD_VENDORS", raising=False)
    monkeypatch.delenv("PERFMODEL_DEVICE", raising=False)
    monkeypatch.setattr(drivers, "ROOT", tmp_path)
    return folder


@pytest.fixture
def container(nvidia_library, monkeypatch):
    """NVIDIA's library is there, and its .icd file is not."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvidia_library.parent))


@pytest.fixture
def mock_gpu(nvidia_library, monkeypatch):
    """Makes that library the only driver, with these settings."""
    monkeypatch.setenv("OCL_ICD_VENDORS", str(nvidia_library))

    def listed(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"MOCK_{name.upper()}", str(value))
        (gpu,) = devices._untested()
        return gpu

    return listed


def plug_in(file, module=None):
    node = drivers.ROOT / "dev" / file
    node.parent.mkdir(parents=True, exist_ok=True)
    node.touch()
    if module:
        (card := drivers.ROOT / "sys/class/drm" / node.name / "device").mkdir(parents=True)
        (card / "driver").symlink_to(f"../../bus/pci/drivers/{module}")


def kinds():
    return [device.info.kind for device in devices._untested()]


def test_a_gpu_without_an_icd_file_is_found_and_never_passed_over_in_silence(container):
    warnings = []
    assert choose_device(warn=warnings.append).info.kind == "cpu"
    (warning,) = warnings
    assert "Mock 9000" in warning and "DEVICE_NOT_AVAILABLE" in warning and "exclusive compute" in warning
    assert "OCL_ICD_VENDORS" not in os.environ  # which a recorded program would inherit


@pytest.mark.parametrize("named", ["libnvidia-opencl.so.1", "/not/mounted/libnvidia-opencl.so.1"])
def test_a_gpu_with_an_icd_file_is_listed_once_even_if_that_is_stale(container, vendors, named):
    (vendors / "nvidia.icd").write_text(f"{named}\n")
    assert kinds().count("gpu") == 1


def test_a_driver_that_the_user_leaves_out_stays_out(container, vendors, tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(vendors / "pocl.icd"))
    assert kinds() == ["cpu"]
    (vendors / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert "gpu" not in kinds()


def test_a_worker_opens_the_device_that_was_chosen_beside_such_a_gpu(container):
    result = document("run", EXAMPLES["gelu"], "-p", "n=64", "--repeat", 1)
    assert result["verified"] and any("Mock 9000" in warning for warning in result["warnings"])


VERBS = {
    "run": lambda out, **options: perfmodel.run(EXAMPLES["gelu"], **options),
    "sweep": lambda out, **options: perfmodel.sweep(out, **options),
    "calibrate": lambda out, **options: perfmodel.calibrate(out, **options),
    "demo": lambda out, **options: perfmodel.demo(out, **options),
    "validate": lambda out, **options: perfmodel.validate(**options),
    "diagnose": lambda out, **options: perfmodel.diagnose(EXAMPLES["gelu"], **options),
    "tune": lambda out, **options: perfmodel.tune(EXAMPLES["gelu"], planted(), verify=1, **options),
}


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_that_picks_a_device_names_the_gpu_that_failed(verb, tmp_path, monkeypatch):
    def stop(warning):
        raise InterruptedError(warning)

    monkeypatch.setattr(devices, "_untested", lambda: [Listed(0, INFO), Listed(1, replace(INFO, kind="cpu"))])
    monkeypatch.setattr(devices, "_ask", {"0": "it is on fire"}.get)
    with pytest.raises(InterruptedError, match=r"Device 0, Scripted.*on fire.*The default is device 1"):
        VERBS[verb](tmp_path / "out", on_warning=stop)


@pytest.mark.parametrize(
    ("file", "module", "maker", "vendor"),
    [
        ("nvidia3", None, "NVIDIA", "NVIDIA Corporation"),
        ("kfd", None, "AMD", "Advanced Micro Devices, Inc."),
        ("dri/renderD128", "i915", "Intel", "Intel(R) Corporation"),
    ],
)
def test_a_kernel_driver_without_a_platform_is_reported(file, module, maker, vendor, monkeypatch):
    plug_in(file, module)
    machine = [Listed(0, replace(INFO, kind="cpu", vendor=vendor))]
    monkeypatch.setattr(devices, "_untested", lambda: machine)
    monkeypatch.setattr(devices, "_ask", {}.get)
    warnings = []
    choose_device(0, warnings.append)
    assert not warnings
    choose_device(None, warnings.append)
    perfmodel.devices(on_warning=warnings.append)
    assert len(warnings) == 2 and all(f"GPU from {maker}, but no OpenCL platform" in one for one in warnings)
    with pytest.raises(InputError, match=f"GPU from {maker}"):
        choose_device("gpu")
    machine.append(Listed(1, replace(INFO, vendor=vendor)))
    perfmodel.devices(on_warning=pytest.fail)


def test_a_servers_display_chip_is_no_gpu():
    plug_in("dri/renderD128", "ast")
    plug_in("nvidiactl")
    assert drivers.gpu_makers() == ()


def test_a_recorded_program_is_told_to_lack_an_unregistered_gpu(tmp_path, vendors):
    plug_in("nvidia0")
    with pytest.raises(InputError, match=r"No \.icd file names NVIDIA"):
        perfmodel.record([sys.executable, "-c", ""], tmp_path / "trace.jsonl")
    (vendors / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    assert not drivers.hidden_from_programs()


@pytest.mark.parametrize(
    "extension",
    [
        "cl_khr_device_uuid",
        "cl_khr_pci_bus_info",
        "cl_nv_device_attribute_query",
        "cl_amd_device_attribute_query",
    ],
)
def test_two_workers_that_each_have_gpu_0_are_told_apart(mock_gpu, extension, monkeypatch):
    first = mock_gpu(extensions=extension, card=1).identity
    monkeypatch.setenv("MOCK_CARD", "2")
    (second,) = worker_view().identities
    assert first and second and first != second


def test_two_gpus_of_one_kind_can_be_measured_at_once(tmp_path):
    one, other, same = (device_lock(INFO, pytest.fail, f"{tmp_path} {card}") for card in "ABA")
    with one, other, pytest.raises(pytest.fail.Exception, match="Another measurement"):
        same.__enter__()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")
def test_a_lock_file_that_another_user_left_still_holds_the_device(tmp_path, monkeypatch):
    tmp_path.chmod(0o1777)
    monkeypatch.setattr(machine, "_SHARED_FOLDER", tmp_path)
    with device_lock(INFO, pytest.fail):
        (left,) = tmp_path.glob("*.lock")
    assert left.stat().st_mode & 0o004
    os.chown(left, 65534, 65534)
    first, second = (device_lock(INFO, pytest.fail) for _ in range(2))
    with first, pytest.raises(pytest.fail.Exception, match="Another measurement"):
        second.__enter__()


def test_a_uuid_of_zeros_is_no_identity(mock_gpu):
    assert mock_gpu(extensions="cl_khr_device_uuid", card=0).identity is None


@pytest.mark.parametrize(
    ("extensions", "units", "eus", "expected"),
    [
        ("cl_intel_device_attribute_query", 512, 16, 32),  # Arc A770
        ("cl_intel_device_attribute_query", 23, 8, 3),  # UHD 630 with an EU fused off
        ("cl_amd_device_attribute_query", 40, 16, 40),
    ],
)
def test_a_compute_unit_is_what_runs_a_work_group(mock_gpu, extensions, units, eus, expected):
    assert mock_gpu(extensions=extensions, units=units, eus=eus).info.compute_units == expected


@needs_mesa
def test_mesa_adds_a_device_only_when_asked_and_that_passes_its_self_test(vendors, monkeypatch):
    before = [device.label for device in devices._untested()]
    for file in filter(Path.exists, MESA):
        (vendors / file.name).symlink_to(file)
    assert sorted(device.label for device in devices._untested()) == sorted(before)
    for name, value in {"LP_CL": "1", "RUSTICL_ENABLE": "llvmpipe", "RUSTICL_DEVICE_TYPE": "gpu"}.items():
        monkeypatch.setenv(name, value)
    assert choose_device(warn=pytest.fail).info.platform == "rusticl"
