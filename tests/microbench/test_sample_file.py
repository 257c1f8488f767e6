import getpass
import gzip
import json
import platform
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from microbench.base.errors import InputError
from microbench.features import LaunchFeatures, LoopFeatures, Traffic, features_of, flattened
from microbench.samples.fingerprint import kernels_hash, scrub, take_fingerprint
from microbench.samples.reading import read_sweeps
from microbench.samples.records import Failure, Fingerprint, ProbeSamples, Visit
from microbench.samples.writing import SampleWriter
from microbench.work import Access, OpCount, Work
from perfmodel.compiler.lower import lower
from tests.compiler.harness import GPU, inline
from tests.microbench.scripted_device import INFO, job

FINGERPRINT = Fingerprint(INFO, "Test CPU", 2, "Linux x86_64", {"numpy": "2.0"}, {"generator": 1})
WORK = Work(4, 1, (OpCount("exp", "float32", 1e6),), accesses=(Access(0, False, 8), Access(1, True, 4)))
FEATURES = (LoopFeatures(3, (LaunchFeatures("k", WORK, (Traffic(False, 8.5, 12),), 2, 1),)),)
PROBES = (
    ProbeSamples("launch.burst", {"count": 10}, None, (), "aa"),
    ProbeSamples("op.exp", {"type": "flöat", "share": 0.5}, FEATURES, (), "bb"),
)
VISITS = (Visit(0, 0, 0.5, (1e-5, 2e-5)), Visit(1, 1, 2.25, (0.125,)))
FAILURE = Failure("copy.flat", {"bytes": 4}, "crashed", "signal 11")
HEADER_LINES = 3


def write(path, fingerprint=FINGERPRINT, probes=PROBES, **mode):
    writer = SampleWriter(path, fingerprint, probes, **mode)
    try:
        writer.add_failure(FAILURE)
        writer.add_visits([(probe.label, visit) for visit in VISITS for probe in probes])
    finally:
        writer.close()
    return path


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "my rün.jsonl")


def test_what_is_written_is_read_back(path):
    sweep = read_sweeps([path])
    assert sweep.probes == tuple(replace(probe, visits=VISITS) for probe in PROBES)
    assert (sweep.fingerprint, sweep.failures, sweep.warnings) == (FINGERPRINT, (FAILURE,), ())


def test_every_kind_of_feature_is_read_back(tmp_path):
    schedule = {"tile": [4], "transfer": "tile", "pages": 2, "contract": "fresh", "scalars": "host"}
    features = features_of(lower(inline({"x": [20, 9]}, {"y": "x / sum(x)"}, **schedule), GPU).plan)
    assert {one.kind for one, _ in flattened(features)} == {"launch", "copy", "wait", "touch", "host"}
    path = write(tmp_path / "run.jsonl", probes=[replace(PROBES[1], features=features)])
    assert read_sweeps([path]).probes[0].features == features


def test_whole_numbers_in_features_may_have_a_point(path):
    clean = read_sweeps([path])
    path.write_text(
        path.read_text()
        .replace('"version":2', '"version":2.0')
        .replace('"groups":4', '"groups":4.0')
        .replace("[0,false,8", "[0,false,8e0")
    )
    assert read_sweeps([path]) == clean


def test_medians_count_each_visit_once():
    seconds = [(1, 1, 9), (2,), (4, 4, 4, 4, 4), (8,), (3, 7)]
    probe = replace(PROBES[0], visits=tuple(Visit(n // 3, n, n, s) for n, s in enumerate(seconds)))
    assert probe.median_s == 4
    assert probe.process_medians_s() == {0: 2, 1: 6.5}
    assert probe.odd_even_medians_s() == (5, 4)
    assert replace(probe, visits=probe.visits[::2]).odd_even_medians_s() is None


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", " \r\n\r\n").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: "\n".join(
            json.dumps(json.loads(line), sort_keys=True, ensure_ascii=False) for line in text.splitlines()
        ).encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(path, save):
    clean = read_sweeps([path])
    path.write_bytes(save(path.read_text()))
    assert read_sweeps([path]) == clean


def test_a_file_cut_at_any_byte_keeps_its_whole_visits(path):
    data = path.read_bytes()
    first_end = data.index(b"]]}") + 3
    for size in range(first_end, len(data)):
        path.write_bytes(data[:size])
        sweep = read_sweeps([path])
        assert sweep.sample_count == data[:size].count(b"]]}")
        assert bool(sweep.warnings) != data[:size].rstrip().endswith(b"}")


@pytest.mark.parametrize(("cut", "kept"), [(0, 4), (1, 4), (9, 3)])
def test_resuming_mends_the_last_line_and_numbers_on(path, cut, kept):
    path.write_bytes(path.read_bytes()[: path.stat().st_size - cut])
    added = ProbeSamples("new.probe", {}, None, (), "cc")
    sweep = read_sweeps([write(path, probes=(added, PROBES[0]), resume=True)])
    later = (Visit(2, 2, 2.75, (1e-5, 2e-5)), Visit(3, 3, 4.5, (0.125,)))
    assert (sweep.probes[0].visits, sweep.probes[2].visits) == (VISITS + later, later)
    assert (sweep.sample_count, sweep.warnings) == (kept + 4, ())


def test_samples_are_overwritten_only_on_request(path):
    before = path.read_bytes()
    with pytest.raises(InputError, match=r"exists already.*--resume"):
        write(path)
    assert path.read_bytes() == before
    assert read_sweeps([write(path, probes=PROBES[:1], overwrite=True)]).sample_count == 2


OTHERS = [
    ({"fingerprint": replace(FINGERPRINT, device=replace(INFO, name="Other"))}, "device name.*Other"),
    ({"fingerprint": replace(FINGERPRINT, device=replace(INFO, driver_version="2"))}, "driver version.*'2'"),
    ({"fingerprint": replace(FINGERPRINT, host_cores=1)}, "usable cores"),
    ({"fingerprint": replace(FINGERPRINT, context={"generator": 2})}, "generator"),
    ({"probes": [replace(PROBES[0], kernels_hash="zz")]}, r"launch.burst\[count=10\].*other kernels"),
    ({"probes": [replace(PROBES[1], features=FEATURES * 2)]}, r"op.exp\[.*other work"),
]


@pytest.mark.parametrize(("other", "message"), OTHERS)
def test_another_device_or_other_kernels_are_neither_resumed_nor_merged(path, other, message):
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        write(path, **other, resume=True)
    assert path.read_bytes() == before
    with pytest.raises(InputError, match=message):
        read_sweeps([path, write(path.with_name("other.jsonl"), **other)])


@pytest.mark.parametrize("encode", [lambda t: t.encode("utf-16"), lambda t: gzip.compress(t.encode())])
def test_a_file_that_appending_would_spoil_is_not_resumed(path, encode):
    data = encode(path.read_text())
    path.write_bytes(data)
    with pytest.raises(InputError, match="plain UTF-8"):
        write(path, resume=True)
    assert path.read_bytes() == data


def test_two_sweeps_cannot_write_one_file(path):
    first = SampleWriter(path, FINGERPRINT, PROBES, resume=True)
    with pytest.raises(InputError, match="another sweep is writing"):
        write(path, overwrite=True)
    first.close()
    assert read_sweeps([path]).sample_count == 4


def test_a_path_that_cannot_hold_samples_is_refused(path):
    for bad, message in (
        (path.parent, "not a plain file"),
        (path / "x", "cannot write"),
        (f"{path}.gz", "compressed"),
    ):
        with pytest.raises(InputError, match=message):
            write(bad)


def test_merged_or_joined_files_keep_their_processes_apart(path):
    newer = replace(FINGERPRINT, libraries={"numpy": "2.1"}, device=replace(INFO, memory_bytes=2**29))
    other = write(path.with_name("other.jsonl"), newer, PROBES[::-1])
    joined = path.with_name("joined.jsonl")
    joined.write_bytes(path.read_bytes() + other.read_bytes())
    sweep = read_sweeps([path, other])
    assert [[visit.process for visit in probe.visits] for probe in sweep.probes] == [[0, 1, 2, 3]] * 2
    assert "numpy '2.1' against '2.0'" in sweep.warnings[0]
    assert read_sweeps([joined]).probes == sweep.probes
    with pytest.raises(InputError, match="count twice"):
        read_sweeps([path, joined])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":2', '"version":3', ":1: .*format version 3.*Upgrade"),
        ('"version":2', '"version":1', ":3: probe.features is not a key of version 1"),
        ('"format":"perfmodel-samples"', '"format":"other"', ":1: this is not a samples file"),
        ('"host_cpu"', '"host_cpus"', ":1: fingerprint.host_cpus .*Did you mean 'host_cpu'"),
        ("1e-05", "NaN", ":5: visit.seconds.0 is nan"),
        ("1e-05", "-1e-05", ":5: visit.seconds.0 is -1e-05"),
        ("1e-05", '"1e-05"', ":5: visit.seconds.0 is '1e-05'"),
        ("[1e-05,2e-05]", "[]", r":5: visit.seconds is \[\]"),
        ("[1e-05,2e-05]]}", "[1e-0", ":5: expected a JSON object"),
        ("[1,1,1,2.25,[0.125]]", "[1,1,1,2.25,[0.125],]", ":8: expected a JSON object"),
        ('"visit":[0', '"visit":[7', ":5: no line above describes probe 7"),
        ('"visit"', '"visits"', ":5: .*Did you mean 'visit'"),
        ('"id":1', '"id":0', ":3: .*already describes probe 0"),
        ('"count":10', '"count":10,"count":11', ":2: the key 'count' appears twice"),
        ('"count":10', '"count":NaN', ":2: probe.axes.count"),
        ('"count":10', '"count":-10', ":2: probe.axes.count is negative"),
        ("8.5", "-8.5", ":3: probe.features.0.body.0.traffic.0.1 is negative"),
        ("8.5", "Infinity", ":3: probe.features.0.body.0.traffic.0.1 is inf"),
        ('"groups":4', '"groups":1e30', ":3: probe.features.0.body.0.work.groups is negative or impossibly"),
        ('"groups":4', '"groups":4.5', ":3: probe.features.0.body.0.work.groups is 4.5"),
        ('"groups":4', '"gruops":4', ":3: probe.features.0.body.0.work.gruops .*Did you mean 'groups'"),
        ('"buffers":2,', "", ":3: probe.features.0.body.0.buffers is missing"),
        ('["exp"', '["epx"', ":3: probe.features.0.body.0.work.ops.0.0 is 'epx'.*Did you mean 'exp'"),
        ('"kind":"launch"', '"kind":"lunch"', ":3: probe.features.0.body.0 .*'lunch'"),
        ('"features":null', '"work":{}', ":2: probe.work is not a key of version 2"),
    ],
)
def test_a_bad_record_is_named_by_file_and_line(path, old, new, message):
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=f"my rün.jsonl{message}"):
        read_sweeps([path])


@pytest.mark.parametrize(("lines", "message"), [(0, "is empty"), (HEADER_LINES, "no samples")])
def test_a_file_without_samples_is_refused_but_can_be_resumed(path, lines, message):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:lines]))
    with pytest.raises(InputError, match=message):
        read_sweeps([path])
    assert read_sweeps([write(path, resume=True)]).sample_count == 4


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    st.floats(0, 1),
    st.integers(0, 12),
    st.sampled_from(
        ["", "null", "[", "]", "}", '"', "-", ",0", "1e999", "9" * 5000, "\n", "\\ud800", "[" * 3000]
    ),
)
def test_damage_gives_a_message_or_sound_samples(tmp_path_factory, where, length, junk):
    path = write(tmp_path_factory.getbasetemp() / "damaged.jsonl", overwrite=True)
    text = path.read_text()
    at = int(where * len(text))
    path.write_text(text[:at] + junk + text[at + length :])
    try:
        sweep = read_sweeps([path])
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert all(0 < probe.median_s < float("inf") for probe in sweep.probes)


def test_the_fingerprint_names_no_user_host_or_path():
    text = repr(replace(take_fingerprint(INFO, {}), host_cpu=""))
    assert "pyopencl" in text
    assert "/" not in text
    assert not {getpass.getuser(), platform.node()} & set(text.split("'"))


def test_the_hash_follows_the_kernel_sources():
    assert kernels_hash(job("a").plan) == kernels_hash(job("a", buffers=[("x", 4)]).plan)
    assert kernels_hash(job("a").plan) != kernels_hash(job("b").plan)


def test_reasons_lose_paths_and_names_but_keep_their_sense(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ann Smith")
    monkeypatch.setenv("LOGNAME", "ann")
    monkeypatch.setattr(platform, "node", lambda: "anns-pc")
    text = f"ann@anns-pc: {Path.home()}/.cache/k.cl:3: cannot open '/mnt/my disk/x' or ./y (9 GB/s, a / b)"
    assert scrub(text) == "<user>@<host>: <path>:3: cannot open '<path>' or <path> (9 GB/s, a / b)"
