import threading
from collections import Counter
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest

from microbench.base.errors import InputError
from microbench.factors.design import PLAIN, Batch, factor_jobs
from microbench.factors.host import WakeUps
from tests.microbench.scripted_device import INFO


def test_each_pair_differs_in_its_own_factor_alone():
    paired = {job.name: job.axes for job in factor_jobs(INFO) if "count" in job.axes and "paired" in job.axes}
    changed = {
        name.removeprefix("factors."): {axis for axis, level in asdict(PLAIN).items() if axes[axis] != level}
        for name, axes in paired.items()
    }
    assert changed.pop("wait_interval") == changed.pop("queue_depth") == {"count", "wait_every"}
    assert len(changed) == 11 and all(axes == {name} for name, axes in changed.items())


def test_there_are_few_kernels_to_compile_and_their_plans_can_run(session):
    plans = {job.plan for job in factor_jobs(INFO)}
    assert len({(step.kernel, step.local_size) for plan in plans for step, _ in plan.steps()}) <= 6
    for plan in plans:
        session.prepare(plan, {}, share=False).close()


def test_a_pair_is_the_ratio_of_two_launches_whatever_state_the_machine_is_in(session, monkeypatch):
    from microbench.factors import routines

    routine, order = routines.Contrast(session, Batch(flush=1, count=8, wait_every=8)), []

    def batch_s(self):
        order.append(self.batch.flush)
        return (1 + (len(order) - 1) // 2) * self.batch.count * (6e-6 if self.batch.flush else 4e-6)

    monkeypatch.setattr(routines.Batches, "batch_s", batch_s)
    monkeypatch.setattr(routines, "perf_counter", lambda: 0)
    assert routine.call() == pytest.approx(1.5)
    assert order[:4] == [0, 1, 1, 0]


def test_the_thread_that_is_woken_ends_with_its_job():
    before, routine = threading.active_count(), WakeUps()
    assert routine.call() > 0 and threading.active_count() == before + 1
    routine.close()
    assert threading.active_count() == before


def test_the_levels_fit_a_small_device():
    rows = [job.axes for job in factor_jobs(replace(INFO, max_group_size=16, local_memory_bytes=1024))]
    assert max(row.get("group_size", 0) for row in rows) == 16
    assert max(row.get("local_memory", 0) for row in rows) <= 1024


def test_a_batch_issues_what_its_axes_say(session, monkeypatch):
    from microbench.factors import routines

    batch = Batch(groups=3, group_size=2, switching=1, wait_list=1, flush=1, count=12, wait_every=4)
    routine = routines.Batches(session, batch)
    queue, enqueue, calls, launches = routine.queue, routines.cl.enqueue_nd_range_kernel, Counter(), []

    def launch(_, kernel, global_size, local_size, offset, after):
        event = enqueue(queue, kernel, global_size, local_size, offset, after)
        launches.append((kernel.function_name, global_size, local_size, after, event))
        return event

    monkeypatch.setattr(routines.cl, "enqueue_nd_range_kernel", launch)
    routine.queue = SimpleNamespace(
        flush=lambda: calls.update(["flush"]), finish=lambda: calls.update(["wait"])
    )
    routine.batch_s()
    queue.finish()
    names, global_sizes, local_sizes, afters, events = zip(*launches, strict=True)
    assert calls == {"flush": 12, "wait": 3}
    assert names == names[:2] * 6 and names[0] != names[1]
    assert set(zip(global_sizes, local_sizes, strict=True)) == {((6,), (2,))}
    assert list(afters) == [None, *([event] for event in events[:-1])]


def test_every_cold_kernel_is_new(session, monkeypatch):
    from microbench.factors import routines

    routine, launched = routines.ColdKernels(session, "first_launch"), []
    monkeypatch.setattr(routine, "_round_trip_s", lambda kernel: launched.append(kernel.function_name) or 1)
    for _ in range(10):
        routine.call()
    assert list(Counter(launched).values()) == [2] * 10


def test_a_device_without_out_of_order_queues_gives_the_reason():
    from microbench.factors.routines import Batches

    in_order = SimpleNamespace(context=SimpleNamespace(devices=[SimpleNamespace(queue_properties=2)]))
    with pytest.raises(InputError, match="no out-of-order queues"):
        Batches(in_order, Batch(out_of_order=1))


@pytest.mark.parametrize(("caller", "launches"), [("pyopencl", True), ("ctypes", True), ("refused", False)])
def test_the_call_through_ctypes_reaches_the_same_driver(session, caller, launches):
    from microbench.factors import routines

    routine, cl = routines.EnqueueCalls(session), routines.cl
    source = "__kernel void tally(__global int *total) { total[0] += 1; }"
    routine.kernels = [cl.Kernel(cl.Program(session.context, source).build(), "tally")]
    total = np.zeros(1, "int32")
    buffer = cl.Buffer(session.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=total)
    routine.kernels[0].set_args(buffer)
    routine.call_s(caller)
    cl.enqueue_copy(routine.queue, total, buffer)
    assert total[0] == 1 + 64 * launches


@pytest.mark.parametrize(("kind", "gates"), [("cpu", 3), ("gpu", 0)])
def test_only_a_cpus_queue_is_held_while_its_calls_are_timed(session, kind, gates, monkeypatch):
    from microbench.factors import routines

    made, new = [], routines.cl.UserEvent
    monkeypatch.setattr(routines.cl, "UserEvent", lambda context: made.append(new(context)) or made[-1])
    monkeypatch.setattr(session, "info", replace(session.info, kind=kind))
    assert routines.EnqueueCalls(session).call() > 0
    assert len(made) == gates
