"""The measuring harness on the real device."""

from functools import partial
from operator import methodcaller

import numpy as np

from microbench.job import Job
from microbench.measure.single import run_once
from microbench.measure.sweep import measure
from microbench.plan import Buffer, Kernel, Launch, Plan, Repeat, Wait
from microbench.samples.reading import read_sweeps

VALUES = np.arange(64, dtype=np.float32)
X, Y = Buffer("x", VALUES.nbytes), Buffer("y", VALUES.nbytes)


def plan_of(statement, count=1):
    source = (
        f"kernel void k(global float *x, global float *y) {{ size_t i = get_global_id(0); {statement}; }}"
    )
    return Plan((Repeat(count, (Launch(Kernel("k", source), (X, Y), (64,), (8,)),)), Wait()))


DOUBLE = Job(
    "double",
    plan_of("y[i] = 2 * x[i]"),
    data=partial(dict, x=VALUES),
    check=methodcaller("read", "y"),
    probe=False,
)


def test_probes_and_a_case_are_measured_together_past_a_kernel_that_does_not_compile(tmp_path, device):
    probes = [Job("launch.burst", plan_of("y[i] = x[i]", count), {"count": count}) for count in (1, 50)]
    jobs = [*probes, Job("op.broken", plan_of("y[i] = nonsense")), DOUBLE]
    path = tmp_path / "run.jsonl"
    result = measure(jobs, device, budget_s=600, processes=2, max_rounds=4, output=path)
    np.testing.assert_array_equal(result.cases[0].checked.view(np.float32), 2 * VALUES)
    assert [len(each.visits) for each in (*result.sweep.probes, *result.cases)] == [4, 4, 4]
    assert [(failure.name, failure.kind) for failure in result.sweep.failures] == [("op.broken", "failed")]
    assert "nonsense" in result.sweep.failures[0].reason
    assert read_sweeps([path]) == result.sweep
    assert result.sweep.fingerprint.device == device.info
    assert "/" not in result.sweep.failures[0].reason


def test_run_once_returns_the_output_and_the_calls_asked_for(device):
    run = run_once(DOUBLE, device, 9)
    np.testing.assert_array_equal(run.checked.view(np.float32), 2 * VALUES)
    assert len(run.seconds) == 9
    assert run.compile_s > 0
