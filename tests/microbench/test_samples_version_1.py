"""Samples of version 1 are read as features, and pool and resume with those of version 2."""

import json
from dataclasses import asdict, replace

import pytest

from microbench.base.errors import InputError
from microbench.features import flattened
from microbench.samples.reading import read_sweeps
from microbench.samples.records import ProbeSamples
from tests.microbench.test_sample_file import FEATURES, FINGERPRINT, write

AXES = {"count": 5, "buffers": 2, "scalars": 1}
SETS = {"up_host_set": 11, "up_buffer_set": 12, "down_buffer_set": 13, "down_host_set": 14}
THROUGH = {"kernel": "copy", "nbytes": 64}
# 160 elements in vectors and 5 singly, which counted 8 times over, each with one load and one addition.
WORK = {
    "groups": 2,
    "ops": [["load", 200], ["add.float32", 200], ["scalar", 80], ["step", 10], ["chain.add.float32", 16]],
    "traffic": [
        {"read_bytes": 660, "written_bytes": 0, "working_set_bytes": 900, "runs": 3},
        {"read_bytes": 0, "written_bytes": 4, "working_set_bytes": 700, "runs": 1},
    ],
}
OLD = [
    ("compute.chain", AXES, WORK),
    ("transfer.through", AXES | SETS | THROUGH | {"count": 1}, WORK),
    ("launch.call", {"rows": 4}, None),
]
NEW = (
    ProbeSamples("compute.chain", AXES, FEATURES, (), "aa"),
    ProbeSamples("transfer.through", THROUGH, FEATURES, (), "aa"),
    ProbeSamples("launch.call", {"rows": 4}, FEATURES, (), "aa"),
)
CPU = replace(FINGERPRINT, device=replace(FINGERPRINT.device, kind="cpu"))


@pytest.fixture
def old(tmp_path):
    lines = [{"format": "perfmodel-samples", "version": 1, "id": "1", "fingerprint": asdict(CPU)}]
    for number, (name, axes, work) in enumerate(OLD):
        lines.append(
            {"probe": {"id": number, "name": name, "axes": axes, "work": work, "kernels_hash": "aa"}}
        )
        lines.append({"visit": [number, 0, 0, 1.0, [0.5]]})
    (path := tmp_path / "old.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_a_launchs_work_becomes_features(old):
    chain, through, call = read_sweeps([old]).probes
    ((launch, times),) = (pair for pair in flattened(chain.features) if pair[0].kind == "launch")
    work = launch.work
    assert (times, launch.buffers, launch.scalars, work.groups, work.nbytes) == (5, 2, 1, 2, 664)
    assert {op.kind: op.count for op in work.ops} == pytest.approx({"load": 165, "add": 165})
    assert {op.kind: op.count for op in work.unvectorised} == pytest.approx({"load": 5, "add": 5})
    assert (work.chain, work.detail) == ((("add", "float32", 8),), (("vector_step", 10),))
    assert [part[:4] for part in launch.traffic] == [(False, 660, 900, 3), (True, 4, 700, 1)]
    copies = [one for one, _ in flattened(through.features) if one.kind == "copy"]
    assert [(one.direction, one.nbytes, one.source_set_bytes, one.target_set_bytes) for one in copies] == [
        ("to_device", 64, 11, 12),
        ("to_host", 64, 13, 14),
    ]
    assert call.features is None


@pytest.mark.parametrize("order", [1, -1])
def test_the_versions_pool_in_either_order_under_the_newer_features(old, order):
    sweep = read_sweeps([old, write(old.with_name("new.jsonl"), CPU, NEW)][::order])
    assert [replace(probe, visits=()) for probe in sweep.probes] == list(NEW)
    assert [[visit.process for visit in probe.visits] for probe in sweep.probes] == [[0, 1, 2]] * 3


def test_an_old_file_hides_no_difference_between_new_ones(old):
    same = write(old.with_name("same.jsonl"), CPU, NEW)
    for change in ({"features": FEATURES * 2}, {"kernels_hash": "zz"}):
        other = write(old.with_name("other.jsonl"), CPU, [replace(NEW[0], **change)], overwrite=True)
        with pytest.raises(InputError, match="other kernels or other work"):
            read_sweeps([old, same, other])
    with pytest.raises(InputError, match=r"cannot resume.*other kernels"):
        write(old, CPU, [replace(NEW[0], kernels_hash="zz")], resume=True)


def test_resuming_appends_one_header_however_often(old):
    before = old.read_text()
    write(old, CPU, NEW[:1], resume=True)
    write(old, CPU, NEW, resume=True)
    text = old.read_text()
    assert text.startswith(before)
    assert [line["version"] for line in map(json.loads, text.splitlines()) if "format" in line] == [1, 2]
    processes = [[visit.process for visit in probe.visits] for probe in read_sweeps([old]).probes]
    assert processes == [[0, 1, 2, 3, 4], [0, 3, 4], [0, 3, 4]]


@pytest.mark.parametrize(
    ("was", "now", "message"),
    [
        ('"read_bytes": 660', '"read_bytes": -8', ":2: probe.work.traffic.0.read_bytes is negative"),
        ('"read_bytes": 660', '"read_bytes": Infinity', ":2: probe.work.traffic.0.read_bytes is inf"),
        ('"load"', '"lode"', ":2: .*operation 'lode'"),
        ('"up_host_set"', '"up_set"', ":4: .*axis 'up_host_set'"),
    ],
)
def test_bad_work_is_named_by_line_and_key(old, was, now, message):
    old.write_text(old.read_text().replace(was, now, 1))
    with pytest.raises(InputError, match=f"old.jsonl{message}"):
        read_sweeps([old])
