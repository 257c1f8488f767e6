"""What timings depend on, taken and compared without naming a user, a host or a path."""

from __future__ import annotations

import getpass
import hashlib
import platform
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from microbench.device import DeviceInfo
from microbench.machine import usable_cores
from microbench.plan import Plan, program_source
from microbench.samples.records import Fingerprint

_LIBRARIES = ("perfmodel", "numpy", "pyopencl")
# Not its memory: a CPU runtime derives that from what happens to be free.
_DEVICE_IDENTITY = ("name", "vendor", "platform", "platform_version", "driver_version", "compute_units")
_PATH = re.compile(r"""(?<=['"])/[^'"\n]+(?=['"])|(?<![\w/])(?:~|\.{1,2})?/[^\s/'":,;)][^\s'":,;)]*""")


def take_fingerprint(device: DeviceInfo, context: Mapping[str, int | float | str]) -> Fingerprint:
    libraries = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            libraries[name] = metadata.version(name)
    system = f"{platform.system()} {platform.machine()}"
    return Fingerprint(device, _cpu_model(), len(usable_cores()), system, libraries, dict(context))


def _cpu_model() -> str:
    with suppress(OSError):
        if platform.system() == "Darwin":
            query = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()
        text = Path("/proc/cpuinfo").read_text(errors="replace")
        if found := re.search(r"^(?:model name|CPU part)\s*:\s*(.+)$", text, re.MULTILINE):
            return found[1].strip()
    return platform.machine()


def kernels_hash(plan: Plan) -> str:
    return hashlib.sha256(program_source(plan.kernels()).encode()).hexdigest()[:12]


def differences(one: Fingerprint, other: Fingerprint) -> list[str]:
    """Why samples with these two fingerprints cannot be pooled. Library versions are no such reason."""
    return _differing(_identity(one), _identity(other))


def library_differences(one: Fingerprint, other: Fingerprint) -> list[str]:
    return _differing(one.libraries, other.libraries)


def _identity(fingerprint: Fingerprint) -> dict[str, object]:
    return {
        **{f"device {key}".replace("_", " "): getattr(fingerprint.device, key) for key in _DEVICE_IDENTITY},
        "host CPU": fingerprint.host_cpu,
        "usable cores": fingerprint.host_cores,
        "operating system": fingerprint.os,
        **fingerprint.context,
    }


def _differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    keys = (key for key in {**one, **other} if one.get(key) != other.get(key))
    return [f"{key} {one.get(key)!r} against {other.get(key)!r}" for key in keys]


def scrub(text: str) -> str:
    """`text` without paths, the user's name or the host's, so that it can go in a file that is shared."""
    # These folders go first, since their names may hold spaces, at which the pattern stops.
    for folder in sorted(_own_folders(), key=len, reverse=True):
        text = text.replace(folder, "/folder")
    text = _PATH.sub("<path>", text)
    names = {platform.node(): "<host>"}
    with suppress(OSError, KeyError):
        names[getpass.getuser()] = "<user>"
    for name, mask in names.items():
        if name:
            text = re.sub(rf"(?<![\w<]){re.escape(name)}(?!\w)", mask, text)
    return text


def _own_folders() -> set[str]:
    folders = {sys.prefix, str(Path(__file__).parents[2])}
    for find in (Path.home, Path.cwd):
        with suppress(OSError, RuntimeError):
            folders.add(str(find()))
    return folders - {"/"}
