"""`sweep --cluster`: one sweep for each device of a Dask cluster, and a model fitted to each."""

from __future__ import annotations

import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from microbench.base.errors import DeviceError, InputError, PerfmodelError
from microbench.base.files import StrPath
from microbench.measure.sweep import check_budget
from microbench.opencl.devices import Listed
from microbench.samples.records import Failure
from perfmodel.workflows.arguments import OnWarning, Warnings
from perfmodel.workflows.fit import fit
from perfmodel.workflows.fleet import tasks
from perfmodel.workflows.fleet.cluster import Cluster, WorkerLost, WorkerSilent
from perfmodel.workflows.fleet.tasks import View
from perfmodel.workflows.outputs import check_output
from perfmodel.workflows.sweep import DEFAULT_BUDGET_S

VIEW_S = 60.0
GRACE_S = 600.0
"""What a worker may take, beyond twice the budget, to test its devices or to compile a sweep's kernels."""
_MOST_THREADS = 256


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


def sweep_cluster(
    address: str,
    output_dir: StrPath,
    *,
    budget_s: float | None = None,
    only: Sequence[str] = (),
    counts: Sequence[int] = (),
    sizes: Sequence[int] = (),
    volumes: Sequence[int] = (),
    seed: int = 0,
    on_step: Callable[[str], None] | None = None,
    on_warning: OnWarning = None,
) -> FleetResult:
    """Hosts work side by side, each on one device at a time. It raises only if no sweep comes back."""
    folder = Path(output_dir)
    check_budget(budget_s or 0)
    if folder.is_file():
        raise InputError(f"{folder}: this is a file, and a fleet's sweep writes many. Give a folder.")
    first_host = _first_free_host(folder)
    check_output(folder / f"host-{first_host}.jsonl")
    options = {"budget_s": budget_s, "only": only, "counts": counts, "sizes": sizes, "volumes": volumes}
    limit_s = GRACE_S + 2 * (DEFAULT_BUDGET_S if budget_s is None else budget_s)
    # The cluster closes first, which is what ends the threads after Ctrl-C.
    with ThreadPoolExecutor(_MOST_THREADS) as pool, closing(Cluster(address)) as cluster:
        fleet = _Fleet(cluster, options | {"seed": seed}, limit_s, on_step, Warnings(on_warning))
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
            return self.cluster.call(worker, VIEW_S, tasks.view)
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
            twins: Counter[str] = Counter()
            for device in self._listed(workers):
                twins[device.label] += 1
                key = device.label, twins[device.label], () if device.info.kind == "cpu" else view.gpus
                if key not in seen:
                    seen.add(key)
                    yield device, workers

    def _listed(self, workers: Sequence[str]) -> Sequence[Listed]:
        for worker in workers:
            try:
                return self.cluster.call(worker, GRACE_S, tasks.devices)
            except PerfmodelError as error:
                if not isinstance(error, WorkerLost) or worker == workers[-1]:
                    self._miss(worker, None, error)
                    break
        return ()

    def _sweep(self, worker: str, device: Listed, path: Path) -> FleetSweep:
        self._step(f"Sweeping {device.info.name} on {worker}")
        task = partial(tasks.sweep_device, device, self.options)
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
