"""Runs a function on a chosen worker of a Dask cluster, and never waits for one that is gone."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from microbench.base.errors import DeviceError, InputError, PerfmodelError

T = TypeVar("T")

CONNECT_S = 10.0
_POLL_S = 0.5


class WorkerLost(DeviceError):
    """The worker left the cluster, or the cluster itself is gone."""


class WorkerSilent(DeviceError):
    """The worker is there and has not answered, so it may still be at work."""


class Cluster:
    """Any thread may `call`. Closing it ends the calls in progress."""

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
