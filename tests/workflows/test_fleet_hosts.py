"""Hosts with several devices, which no test machine need have: the cluster here is a script."""

import threading
from collections import Counter
from dataclasses import replace

import pytest

from microbench.base.errors import DeviceError, InputError
from microbench.opencl.devices import Listed
from perfmodel.workflows import fleet
from perfmodel.workflows.fleet import View, WorkerLost, WorkerSilent
from perfmodel.workflows.sweep import SweepResult


class ScriptedCluster:
    closed = False

    def __init__(self, views, devices, faults=(), meet=1):
        self.views, self.devices, self.faults = dict(views), devices, list(faults)
        self.running, self.most = Counter(), Counter()
        self.meeting = threading.Barrier(meet, timeout=20)

    def close(self):
        self.closed = True

    def workers(self):
        return list(self.views)

    def call(self, worker, limit_s, function):
        view = self.views[worker]
        if function is fleet.worker_view:
            return view
        if function is fleet.worker_devices:
            known = dict(enumerate(view.identities))
            return [replace(device, identity=known.get(device.index)) for device in self.devices]
        if self.faults:
            if isinstance(self.faults[0], WorkerLost):
                del self.views[worker]
            raise self.faults.pop(0)
        self.running[view.host] += 1
        self.most |= self.running
        self.meeting.wait()
        self.running[view.host] -= 1
        return SweepResult("", function.args[0].info.name, 1, 1, {}, 1, 1, 0, (), ()), b"samples"


@pytest.fixture
def devices(device):
    cpu, gpu = (replace(device.info, name=kind, kind=kind) for kind in ("cpu", "gpu"))
    return Listed(0, cpu), Listed(1, gpu), Listed(2, gpu)


@pytest.fixture
def swept(monkeypatch, tmp_path):
    def run(cluster):
        monkeypatch.setattr(fleet, "Cluster", lambda address: cluster)
        result = fleet.sweep_cluster("scripted", tmp_path)
        return [(sweep.worker, sweep.device) for sweep in result.sweeps], result.missed

    return run


def on(host, gpus="all"):
    return View(host, (gpus,), ())


def test_hosts_work_at_once_and_each_on_one_device_at_a_time(devices, swept):
    cluster = ScriptedCluster({"a1": on("a"), "a2": on("a"), "b1": on("b")}, devices, meet=2)
    sweeps, missed = swept(cluster)
    assert sweeps == [(worker, name) for worker in ("a1", "b1") for name in ("cpu", "gpu", "gpu")]
    assert not missed
    assert cluster.most == {"a": 1, "b": 1}


def test_workers_with_a_gpu_each_share_only_the_cpu(devices, swept):
    sweeps, _ = swept(ScriptedCluster({"a1": on("a", "0"), "a2": on("a", "1")}, devices[:2]))
    assert sweeps == [("a1", "cpu"), ("a1", "gpu"), ("a2", "gpu")]


@pytest.mark.parametrize(("masks", "cards", "count"), [("00", "AB", 2), ("01", "AA", 1)])
def test_a_gpu_is_known_by_its_identity_whatever_its_number(devices, swept, masks, cards, count):
    views = {f"a{n}": replace(on("a", masks[n]), identities=(None, cards[n])) for n in range(2)}
    sweeps, _ = swept(ScriptedCluster(views, devices[:2]))
    assert Counter(name for _, name in sweeps) == {"cpu": 1, "gpu": count}


def test_a_workers_unlisted_gpu_is_reported(devices, monkeypatch, tmp_path):
    cluster = ScriptedCluster({"a1": replace(on("a"), makers=("NVIDIA",))}, devices[:1])
    monkeypatch.setattr(fleet, "Cluster", lambda address: cluster)
    assert "a1: The system has a kernel driver" in fleet.sweep_cluster("scripted", tmp_path).warnings[0]


def test_another_worker_takes_over_the_rest_of_a_host(devices, swept):
    sweeps, missed = swept(ScriptedCluster({"a1": on("a"), "a2": on("a")}, devices, [WorkerLost("lost")]))
    assert sweeps == [("a2", "gpu"), ("a2", "gpu")]
    assert [own.worker for own in missed] == ["a1"]


def test_nothing_more_starts_on_a_host_that_may_still_be_sweeping(devices, swept):
    cluster = ScriptedCluster({"a1": on("a"), "a2": on("a")}, devices, [WorkerSilent("silent")])
    with pytest.raises(DeviceError, match="may still be running"):
        swept(cluster)
    assert not cluster.most


def test_an_unusable_device_is_reported_and_not_swept(devices, swept):
    sweeps, missed = swept(
        ScriptedCluster({"a1": on("a")}, [replace(devices[0], problem="no ld"), devices[1]])
    )
    assert sweeps == [("a1", "gpu")]
    assert "no ld" in missed[0].reason


def test_a_mistake_that_every_worker_finds_is_the_callers(devices, swept):
    with pytest.raises(InputError, match="no family"):
        swept(ScriptedCluster({"a1": on("a")}, devices[:1], [InputError("there is no family")]))
