#!/bin/sh
# Creates .venv, installs the package (with the extra for kernels, and that named by $1) and makes sure that a device works.
# PYTHON chooses the interpreter. PERFMODEL_NO_INSTALL=1 forbids installing an OpenCL runtime.
set -eu
cd "$(dirname "$0")/.."

extra=${1:-}
python=.venv/bin/python

fail() {
    printf 'set-up: %s\n' "$1" >&2
    exit "$2"
}

has() { command -v "$1" >/dev/null 2>&1; }

find_python() {
    for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    fail "Python 3.11 or newer is needed. Install it, or name it: make demo PYTHON=/path/to/python" 2
}

create_venv() {
    [ -x .venv/bin/pip ] && [ -x "$python" ] && return
    base=$(find_python)
    "$base" -m venv --clear .venv ||
        fail "Python cannot create an environment. On Debian and Ubuntu: sudo apt-get install python3-venv" 2
}

pip_install() { "$python" -m pip install --quiet --disable-pip-version-check "$@"; }

requirements_without_pocl() {
    "$python" - "$extra" <<'EOF'
import sys, tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
wanted = project["dependencies"] + [*(extras := project["optional-dependencies"])["kernels"], *extras.get(sys.argv[1], [])]
print(*(line for line in wanted if not line.startswith("pocl-")), sep="\n")
EOF
}

install_package() {
    installed=.venv/installed-${extra:-base}.toml
    cmp -s pyproject.toml "$installed" && return
    echo "set-up: installing into .venv"
    if ! pip_install --editable ".[kernels${extra:+,$extra}]"; then
        echo "set-up: trying again without the embedded OpenCL runtime"
        requirements_without_pocl >.venv/requirements.txt
        pip_install --requirement .venv/requirements.txt && pip_install --no-deps --editable . ||
            fail "pip could not install the package. Its reason is above." 2
    fi
    cp pyproject.toml "$installed"
}

device_works() {
    "$python" - <<'EOF'
import sys

from microbench.base.errors import PerfmodelError
from microbench.opencl.devices import choose_device

try:
    print("set-up: using", choose_device().label)
except PerfmodelError as error:
    sys.exit(f"set-up: {error}")
EOF
}

# PoCL links each kernel, so gcc comes with it.
system_command() {
    if has apt-get; then
        echo "apt-get update -qq && apt-get install -y -qq --no-install-recommends gcc libc6-dev pocl-opencl-icd"
    elif has dnf; then
        echo "dnf install -y gcc pocl"
    elif has pacman; then
        echo "pacman -S --needed --noconfirm gcc pocl"
    fi
}

install_from_system() {
    command=$(system_command)
    [ -n "$command" ] || return 1
    if [ "$(id -u)" = 0 ]; then
        sudo=
    elif sudo -n true 2>/dev/null; then
        sudo="sudo -n"
    else
        return 1
    fi
    echo "set-up: running $command"
    $sudo env DEBIAN_FRONTEND=noninteractive sh -c "$command"
}

# Needs no privileges, and is new enough for recent CPUs. pyopencl's loader also reads its own folder.
install_from_conda() {
    for conda in micromamba mamba conda; do
        has "$conda" || continue
        echo "set-up: installing PoCL from conda-forge into .venv"
        "$conda" create -y -q -p "$PWD/.venv/pocl" --override-channels -c conda-forge pocl-cpu || continue
        loader=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/pyopencl/.libs
        cp .venv/pocl/etc/OpenCL/vendors/pocl.icd "$loader/conda-pocl.icd" && return
    done
    return 1
}

ensure_device() {
    device_works && return
    [ -z "${PERFMODEL_DEVICE:-}" ] || fail "Correct PERFMODEL_DEVICE, or unset it." 3
    if [ -z "${PERFMODEL_NO_INSTALL:-}" ]; then
        install_from_system && device_works && return
        install_from_conda && device_works && return
    fi
    command=$(system_command)
    [ -n "$command" ] || fail "No OpenCL device works. Install your GPU's OpenCL driver, or PoCL and gcc." 3
    fail "No OpenCL device works. Run this, then try again:
    sudo sh -c '$command'" 3
}

create_venv
install_package
# Where Python may not write bytecode as it goes, every start would compile the package again.
"$python" -m compileall -q perfmodel microbench || true
ensure_device
