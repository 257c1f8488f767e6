"""Keeps count of the memory that prepared jobs hold, and says which must make way for another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from microbench.base.errors import InputError
from microbench.device import DeviceInfo
from microbench.job import Job
from microbench.opencl.checks import allocated_in_call, check_device_fits, host_room
from microbench.plan import Buffer, HostArray, Plan, rewritten

_FILL_SHARE = 0.5  # of the device's memory or the host's; the driver and the checks need room too


def _memory(plan: Plan) -> tuple[set[Buffer | HostArray], int]:
    """What the plan holds between calls, and the bytes that it allocates in a call."""
    in_call = allocated_in_call(plan)
    lasting: set[Buffer | HostArray] = {*plan.buffers(), *plan.host_arrays()}
    return lasting - in_call.keys(), sum(buffer.nbytes * copies for buffer, copies in in_call.items())


class Residency:
    """Jobs are known by their index. Buffers and host arrays both count towards `memory_bytes`.

    Probes share a pool, in which memory of one name and fill exists once, at the largest size that any
    asks for. A session never frees the pool. So the `sharing` ones are chosen ahead, smallest first, to
    leave room for any other job; the rest have memory of their own, which can be released.
    """

    def __init__(self, jobs: Sequence[Job], device: DeviceInfo, memory_bytes: int | None) -> None:
        self._resident: dict[int, None] = {}
        memories = [_memory(job.plan) for job in jobs]
        sizes = [in_call + sum(item.nbytes for item in lasting) for lasting, in_call in memories]
        self.refusals = {
            key: reason
            for key, job in enumerate(jobs)
            if (reason := _refusal(job.plan, sizes[key], device, memory_bytes))
        }
        runnable = sorted(set(range(len(jobs))) - self.refusals.keys(), key=lambda key: (sizes[key], key))
        limit_bytes = int(_FILL_SHARE * min(device.memory_bytes, host_room()[0]))
        if memory_bytes is not None:
            limit_bytes = min(limit_bytes, memory_bytes)

        probes = [key for key in runnable if jobs[key].probe and jobs[key].data is None]
        self.sharing: set[int] = set()
        self._room_bytes = limit_bytes
        self._jobs = jobs
        self._pool: dict[Buffer | HostArray, int] = {}
        self._pooled: dict[int, Job] = {}
        pool: dict[Buffer | HostArray, int] = {}
        most_in_call = 0
        for count, key in enumerate(probes, 1):
            for item in memories[key][0]:
                kind = replace(item, nbytes=0)
                pool[kind] = max(item.nbytes, pool.get(kind, 0))
            most_in_call = max(most_in_call, memories[key][1])
            room_bytes = limit_bytes - most_in_call - sum(pool.values())
            sharing = set(probes[:count])
            if room_bytes >= next((sizes[other] for other in reversed(runnable) if other not in sharing), 0):
                self.sharing, self._room_bytes, self._pool = sharing, room_bytes, dict(pool)
        self._own_bytes = [0 if key in self.sharing else nbytes for key, nbytes in enumerate(sizes)]

    def __contains__(self, key: int) -> bool:
        return key in self._resident

    def job(self, key: int) -> Job:
        """The job as a worker is to prepare it: on the pool's memory, if it shares."""
        job = self._jobs[key]
        if key in self.sharing and key not in self._pooled:
            lasting = _memory(job.plan)[0]

            def larger(item: object) -> Buffer | HostArray | None:
                if isinstance(item, Buffer | HostArray) and item in lasting:
                    return replace(item, nbytes=self._pool[replace(item, nbytes=0)])
                return None

            self._pooled[key] = replace(job, plan=rewritten(job.plan, larger))
        return self._pooled.get(key, job)

    def next_batch(self, first: int, later: Iterable[int]) -> list[int]:
        """`first`, and those of the `later` jobs that fit without releasing anything."""
        batch = [first]
        room_bytes = self._room_bytes - sum(self._own_bytes[key] for key in (first, *self._resident))
        for key in dict.fromkeys(later):
            if key != first and key not in self._resident and self._own_bytes[key] <= room_bytes:
                room_bytes -= self._own_bytes[key]
                batch.append(key)
        return batch

    def admit(self, key: int) -> list[int]:
        """Count the job in, and return those to release first.

        The oldest stay. Every job is wanted once a round, so it pays to keep the same few in place.
        """
        room_bytes = max(0, self._room_bytes - self._own_bytes[key])
        victims = []
        for other in list(self._resident):
            if self._own_bytes[other] <= room_bytes:
                room_bytes -= self._own_bytes[other]
            else:
                victims.append(other)
                self.discard(other)
        self._resident[key] = None
        return victims

    def discard(self, key: int) -> None:
        self._resident.pop(key, None)

    def clear(self) -> None:
        self._resident.clear()


def _refusal(plan: Plan, nbytes: int, device: DeviceInfo, memory_bytes: int | None) -> str | None:
    """Why the plan cannot run even alone. The worker judges whether the host has room for it."""
    try:
        check_device_fits(device, plan.buffers(), nbytes - sum(a.nbytes for a in plan.host_arrays()), 0)
    except InputError as error:
        return str(error)
    if memory_bytes is not None and nbytes > memory_bytes:
        return (
            f"It needs {nbytes / 2**20:,.1f} MiB, but the measurement may use {memory_bytes / 2**20:,.1f} "
            "MiB. Use smaller sizes."
        )
    return None
