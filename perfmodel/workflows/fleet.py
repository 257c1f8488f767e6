"""`sweep --cluster`: one sweep for each device of a Dask cluster, and a model fitted to each."""

from __future__ import annotations

import itertools
import os
import platform
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from microbench.base.errors import DeviceError, InputError, PerfmodelError
from microbench.base.files import StrPath
from microbench.measure.sweep import check_budget
from microbench.opencl.devices import Listed, choose_device, identities, list_devices
from microbench.opencl.drivers import gpu_makers, unlisted
from microbench.samples.records import Failure
from perfmodel.workflows.arguments import OnWarning, Warnings
from perfmodel.workflows.fit import fit
from perfmodel.workflows.outputs import check_output
from perfmodel.workflows.sweep import DEFAULT_BUDGET_S, SweepResult, sweep

VIEW_S = 120.0
GRACE_S = 600.0
"""What a worker may take, beyond twice the budget, to test its devices or to compile a sweep's kernels."""
_MOST_THREADS = 256
HOST_VARIABLE = "PERFMODEL_HOST"
_GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
)
_DRIVER_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")
T = TypeVar("T")

CONNECT_S = 10.0
_POLL_S = 0.5


@dataclass(frozen=True, slots=True)
class FleetSweep:
    """`worker` is the only link from the files to a machine. `model` is None if the fit failed."""

    worker: str
    device: str
    output: str
    model: str | None
    samples: int
    failures: tuple[Failure, ...]


@dataclass(frozen=True, slots=True)
class Missed:
    """A device that was not swept, or with no `device`, a worker that did not say what it has."""

    worker: str
    device: str | None
    reason: str


@dataclass(frozen=True, slots=True)
class FleetResult:
    samples: int
    sweeps: tuple[FleetSweep, ...]
    missed: tuple[Missed, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class View:
    """A worker's machine, and the settings that decide which of its devices the worker sees.

    Under Slurm every job has GPU "0", so the settings count only for a device that has no identity.
    """

    host: str
    gpus: tuple[str, ...]
    drivers: tuple[str, ...]
    identities: tuple[str | None, ...] = ()
    makers: tuple[str, ...] = ()


def sweep_cluster(
    address: str,
    output_dir: StrPath,
    *,
    budget_s: float | None = None,
    on_step: Callable[[str], None] | None = None,
    on_warning: OnWarning = None,
    **options: Any,
) -> FleetResult:
    """Hosts work side by side, each on one device at a time. It raises only if no sweep comes back.

    `options` are those of `sweep`.
    """
    folder = Path(output_dir)
    check_budget(budget_s or 0)
    if folder.is_file():
        raise InputError(f"{folder}: this is a file, and a fleet's sweep writes many. Give a folder.")
    first_host = _first_free_host(folder)
    check_output(folder / f"host-{first_host}.jsonl")
    limit_s = GRACE_S + 2 * (DEFAULT_BUDGET_S if budget_s is None else budget_s)
    # The cluster closes first, which is what ends the threads after Ctrl-C.
    with ThreadPoolExecutor(_MOST_THREADS) as pool, closing(Cluster(address)) as cluster:
        fleet = _Fleet(cluster, options | {"budget_s": budget_s}, limit_s, on_step, Warnings(on_warning))
        workers = cluster.workers()
        if not workers:
            raise DeviceError(f"The cluster at {address} has no workers. Start some with `dask worker`.")
        hosts: dict[str, dict[View, list[str]]] = defaultdict(lambda: defaultdict(list))
        for worker, view in zip(workers, pool.map(fleet.view, workers), strict=True):
            if view:
                hosts[view.host][view].append(worker)
        stems = (folder / f"host-{number}" for number in itertools.count(first_host))
        swept = [own for host in pool.map(fleet.sweep_host, stems, hosts.values()) for own in host]
    if not swept:
        raise type(fleet.errors[-1])(f"No device was swept. {fleet.errors[-1]}")
    # Not sooner: this machine may be one of those that were being timed.
    fitted = tuple(map(fleet.fitted, swept))
    return FleetResult(sum(own.samples for own in swept), fitted, tuple(fleet.missed), fleet.warn.messages)


def _first_free_host(folder: Path) -> int:
    """Numbers go on from those of an earlier sweep into the folder."""
    numbers = (path.name.split("-")[1] for path in folder.glob("host-*-*"))
    return 1 + max((int(number) for number in numbers if number.isdecimal()), default=0)


@dataclass(slots=True)
class _Fleet:
    cluster: Cluster
    options: Mapping[str, Any]
    limit_s: float
    on_step: Callable[[str], None] | None
    warn: Warnings
    missed: list[Missed] = field(default_factory=list)
    errors: list[PerfmodelError] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def view(self, worker: str) -> View | None:
        try:
            return self.cluster.call(worker, VIEW_S, worker_view)
        except PerfmodelError as error:
            self._miss(worker, None, error)
            return None

    def sweep_host(self, stem: Path, views: Mapping[View, Sequence[str]]) -> list[FleetSweep]:
        swept: list[FleetSweep] = []
        silent = False
        for number, (device, workers) in enumerate(list(self._devices(views))):
            there = self.cluster.workers()
            worker = next((worker for worker in workers if worker in there), workers[0])
            try:
                if device.problem:
                    raise DeviceError(f"It cannot be used: {device.problem}")
                if silent:
                    raise DeviceError("An earlier sweep may still be running on its host. Sweep it later.")
                swept.append(self._sweep(worker, device, Path(f"{stem}-device-{number}.jsonl")))
            except PerfmodelError as error:
                silent |= isinstance(error, WorkerSilent)
                self._miss(worker, device.label, error)
        return swept

    def _devices(self, views: Mapping[View, Sequence[str]]) -> Iterator[tuple[Listed, Sequence[str]]]:
        """Each of a host's devices once, with the workers that see it."""
        seen = set()
        for view, workers in views.items():
            twins: Counter[object] = Counter()
            if listed := self._listed(workers):
                with self.lock:
                    missing = unlisted(view.makers, [device.info for device in listed])
                    self.warn(*(f"{workers[0]}: {warning}" for warning in missing))
            for device in listed:
                known_by = device.label, () if device.info.kind == "cpu" else device.identity or view.gpus
                twins[known_by] += 1
                if (key := (known_by, twins[known_by])) not in seen:
                    seen.add(key)
                    yield device, workers

    def _listed(self, workers: Sequence[str]) -> Sequence[Listed]:
        for worker in workers:
            try:
                return self.cluster.call(worker, GRACE_S, worker_devices)
            except PerfmodelError as error:
                if not isinstance(error, WorkerLost) or worker == workers[-1]:
                    self._miss(worker, None, error)
                    break
        return ()

    def _sweep(self, worker: str, device: Listed, path: Path) -> FleetSweep:
        self._step(f"Sweeping {device.info.name} on {worker}")
        task = partial(_sweep_device, device, self.options)
        result, samples = self.cluster.call(worker, self.limit_s, task)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as stream:
                stream.write(samples)
        except OSError as error:
            raise InputError(f"{path}: cannot write it ({error.strerror}). Choose another folder.") from None
        with self.lock:
            self.warn(*(f"{path}: {warning}" for warning in result.warnings))
        self._step(f"Saved {path}")
        return FleetSweep(worker, result.device, str(path), None, result.samples, result.failures)

    def fitted(self, swept: FleetSweep) -> FleetSweep:
        self._step(f"Fitting {swept.output}")
        path = Path(swept.output).with_suffix(".model.json")
        try:
            fit(swept.output, path, on_warning=lambda warning: self.warn(f"{path}: {warning}"))
        except PerfmodelError as error:
            self.warn(f"{swept.output} has no model: {error}")
            return swept
        return replace(swept, model=str(path))

    def _step(self, words: str) -> None:
        with self.lock:
            if self.on_step:
                self.on_step(words)

    def _miss(self, worker: str, device: str | None, error: PerfmodelError) -> None:
        with self.lock:
            if not self.cluster.closed:
                self.missed.append(Missed(worker, device, str(error)))
                self.errors.append(error)
                self.warn(f"{device or 'Any device'} on {worker} was not swept. {error}")


def worker_view() -> View:
    host = platform.node()
    # Containers on one machine have names and addresses of their own, but share its kernel.
    with suppress(OSError):
        host = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    seen: tuple[str | None, ...] = ()
    with suppress(DeviceError):  # `worker_devices` reports it
        seen = identities()
    masks = (os.environ.get(name, "all") for name in _GPU_VARIABLES)
    return View(
        os.environ.get(HOST_VARIABLE) or host,
        # Dask-CUDA shows each worker every GPU, in an order of its own.
        tuple(",".join(sorted(mask.split(","))) for mask in masks),
        tuple(os.environ.get(name, "") for name in _DRIVER_VARIABLES),
        seen,
        gpu_makers(),
    )


def worker_devices() -> tuple[Listed, ...]:
    return list_devices() or (choose_device(),)


def _sweep_device(device: Listed, options: Mapping[str, Any]) -> tuple[SweepResult, bytes]:
    """The result and the samples file, since the worker may share no disk with the caller."""
    with tempfile.TemporaryDirectory(prefix="perfmodel-") as folder:
        path = Path(folder, "samples.jsonl")
        return sweep(path, device=device, **options), path.read_bytes()


class WorkerLost(DeviceError):
    """The worker left the cluster, or the cluster itself is gone."""


class WorkerSilent(DeviceError):
    """The worker is there and has not answered, so it may still be at work."""


class Cluster:
    """Runs a function on a chosen worker, and never waits for one that is gone.

    Any thread may `call`. Closing it ends the calls in progress.
    """

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "--cluster needs Dask, which is not installed. Run `pip install 'perfmodel[cluster]'`."
            ) from None
        remedy = "Give the address of a running Dask scheduler, as in tcp://10.0.0.5:8786."
        if not address.strip():
            raise InputError(f"--cluster: the address is empty. {remedy}")
        connect: Any = distributed.Client
        try:
            self._client = connect(address.strip(), timeout=CONNECT_S, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"--cluster: cannot reach {address!r} ({_brief(error)}). {remedy}") from None
        self.closed = False

    def close(self) -> None:
        self.closed = True
        self._client.close()

    def workers(self) -> list[str]:
        """The addresses of the workers that are there now."""
        try:
            return [] if self.closed else sorted(self._client.nthreads())
        except Exception:  # a client that has lost its scheduler fails in many ways
            return []

    def call(self, worker: str, limit_s: float, function: Callable[..., T], *arguments: object) -> T:
        """The task is tied to the worker, or else Dask would run it again on some other machine."""
        deadline_s, future = time.monotonic() + limit_s, None
        try:
            future = self._client.submit(function, *arguments, workers=[worker], pure=False)
            while time.monotonic() < deadline_s:
                try:
                    return cast(T, future.result(timeout=_POLL_S))
                except TimeoutError:
                    if worker not in self.workers():
                        break
        except PerfmodelError:
            raise
        except Exception as error:
            if worker in self.workers():
                raise DeviceError(
                    f"Dask could not run the task ({_brief(error)}). Install this version of perfmodel for "
                    "the scheduler and for every worker."
                ) from None
        finally:
            if future is not None:
                future.release()
        if worker in self.workers():
            raise WorkerSilent(f"The worker gave no answer in {limit_s:.0f} s. Free it, or restart it.")
        raise WorkerLost("The worker was lost. Look at its log, and sweep again.")


def _brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
