"""Keeps count of the memory that prepared jobs hold, and says which must make way for another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from math import inf
from operator import or_

from microbench.base.errors import InputError
from microbench.device import DeviceInfo
from microbench.job import Job
from microbench.opencl.checks import allocated_in_call, check_device_fits, host_room
from microbench.plan import Buffer, HostArray, Plan, rewritten

_FILL_SHARE = 0.5  # of the device's memory or the host's; the driver and the checks need room too


@dataclass(frozen=True, slots=True)
class _Bytes:
    """In the host's memory, and in a card's own."""

    host: int = 0
    card: int = 0

    def __add__(self, other: _Bytes) -> _Bytes:
        return _Bytes(self.host + other.host, self.card + other.card)

    def __sub__(self, other: _Bytes) -> _Bytes:
        return _Bytes(self.host - other.host, self.card - other.card)

    def __or__(self, other: _Bytes) -> _Bytes:
        """What is enough for either."""
        return _Bytes(max(self.host, other.host), max(self.card, other.card))

    def __le__(self, other: _Bytes) -> bool:
        return self.host <= other.host and self.card <= other.card


def _memory(plan: Plan) -> tuple[set[Buffer | HostArray], int]:
    """What the plan holds between calls, and the bytes that it allocates in a call."""
    in_call = allocated_in_call(plan)
    lasting: set[Buffer | HostArray] = {*plan.buffers(), *plan.host_arrays()}
    return lasting - in_call.keys(), sum(buffer.nbytes * copies for buffer, copies in in_call.items())


class Residency:
    """Jobs are known by their index. `memory_bytes` limits the host's memory, and so leaves out a card's.

    Probes share a pool, in which memory of one name and fill exists once, at the largest size that any
    asks for. A session never frees the pool. So the `sharing` ones are chosen ahead, smallest first, to
    leave room for any other job; the rest have memory of their own, which can be released.
    """

    def __init__(self, jobs: Sequence[Job], device: DeviceInfo, memory_bytes: int | None) -> None:
        self._resident: dict[int, None] = {}
        on_card = device.kind != "cpu" and not device.unified_memory

        def placed(items: Iterable[Buffer | HostArray], in_call: int = 0) -> _Bytes:
            own = [(isinstance(item, Buffer), item.nbytes) for item in items] + [(True, in_call)]
            card = sum(nbytes for is_buffer, nbytes in own if is_buffer and on_card)
            return _Bytes(sum(nbytes for _, nbytes in own) - card, card)

        memories = [_memory(job.plan) for job in jobs]
        sizes = [placed(*memory) for memory in memories]
        self.refusals = {
            key: reason
            for key, job in enumerate(jobs)
            if (reason := _refusal(job.plan, sizes[key], device, memory_bytes))
        }
        runnable = sorted(
            set(range(len(jobs))) - self.refusals.keys(),
            key=lambda key: (sizes[key].host + sizes[key].card, key),
        )
        host_bytes = int(_FILL_SHARE * min(host_room()[0], inf if on_card else device.memory_bytes))
        limit = _Bytes(
            host_bytes if memory_bytes is None else min(host_bytes, memory_bytes),
            int(_FILL_SHARE * device.memory_bytes),
        )

        probes = [key for key in runnable if jobs[key].probe and jobs[key].data is None]
        self.sharing: set[int] = set()
        self._room = limit
        self._jobs = jobs
        self._pool: dict[Buffer | HostArray, int] = {}
        self._pooled: dict[int, Job] = {}
        pool: dict[Buffer | HostArray, Buffer | HostArray] = {}
        most_in_call = 0
        others = reduce(or_, (sizes[key] for key in set(runnable) - set(probes)), _Bytes())
        largest_from = [*accumulate((sizes[key] for key in reversed(probes)), or_, initial=others)][::-1]
        for count, key in enumerate(probes, 1):
            for item in memories[key][0]:
                kind = replace(item, nbytes=0)
                pool[kind] = max(item, pool.get(kind, item), key=lambda one: one.nbytes)
            most_in_call = max(most_in_call, memories[key][1])
            room = limit - placed(pool.values(), most_in_call)
            if largest_from[count] <= room:
                self.sharing, self._room = set(probes[:count]), room
                self._pool = {kind: item.nbytes for kind, item in pool.items()}
        self._own = [_Bytes() if key in self.sharing else size for key, size in enumerate(sizes)]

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
        room = self._room - sum((self._own[key] for key in (first, *self._resident)), _Bytes())
        for key in dict.fromkeys(later):
            if key != first and key not in self._resident and self._own[key] <= room:
                room -= self._own[key]
                batch.append(key)
        return batch

    def admit(self, key: int) -> list[int]:
        """Count the job in, and return those to release first.

        The oldest stay. Every job is wanted once a round, so it pays to keep the same few in place.
        """
        room = (self._room - self._own[key]) | _Bytes()
        victims = []
        for other in list(self._resident):
            if self._own[other] <= room:
                room -= self._own[other]
            else:
                victims.append(other)
                self.discard(other)
        self._resident[key] = None
        return victims

    def discard(self, key: int) -> None:
        self._resident.pop(key, None)

    def clear(self) -> None:
        self._resident.clear()


def _refusal(plan: Plan, size: _Bytes, device: DeviceInfo, memory_bytes: int | None) -> str | None:
    """Why the plan cannot run even alone. The worker judges whether the host has room for it."""
    in_buffers = size.host + size.card - sum(array.nbytes for array in plan.host_arrays())
    try:
        check_device_fits(device, plan.buffers(), in_buffers, 0)
    except InputError as error:
        return str(error)
    if memory_bytes is not None and size.host > memory_bytes:
        return (
            f"It needs {size.host / 2**20:,.1f} MiB of the host's memory, but the measurement may use "
            f"{memory_bytes / 2**20:,.1f} MiB. Use smaller sizes."
        )
    return None
