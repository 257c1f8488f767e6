"""The recording's file. The fixtures are real recordings of each version, and must open for ever."""

import gzip
import json
import struct
from pathlib import Path

import pytest

from microbench.base.errors import InputError
from perfmodel.timeline.recording import is_recording, read_recording
from perfmodel.timeline.timeline import Call, DeviceCommand, LaunchShape, Use

FIXTURE = Path(__file__).parents[1] / "fixtures" / "recording-v1.jsonl"
TEXT = FIXTURE.read_text()
LINES = TEXT.splitlines(keepends=True)
SECOND = FIXTURE.with_name("recording-v2.jsonl")


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_recording(tmp_path / "trace")

    return read


def test_version_1_opens_with_its_values():
    timeline = read_recording(FIXTURE)
    assert (len(timeline.calls), len(timeline.commands), timeline.end_s) == (33, 8, 0.067070627)
    assert (timeline.unmatched, timeline.bad_stamps, timeline.notes) == (0, 0, ())
    assert timeline.calls[10] == Call(
        "clEnqueueWriteBuffer", "copy", 0.059611997, 0.059681831, 0, 0, True, 0, 1024
    )
    assert (timeline.calls[22].status, timeline.calls[17].awaits) == (-53, 16)
    shape = LaunchShape((16, 8), (4, 2), (2048, 1024), (b"\7\0\0\0",))
    assert timeline.commands[:2] == (
        DeviceCommand("clEnqueueWriteBuffer", "copy", 0.059673820, 0.059675192, 0, 10, 1024, "to_device"),
        DeviceCommand("add", "launch", 0.059881029, 0.059894509, 1, 16, shape=shape),
    )


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TEXT.encode()),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        TEXT.rstrip().encode(),
        "".join(json.dumps(json.loads(line), sort_keys=True) + "\n" for line in LINES).encode(),
    ],
    ids=["gzip", "utf-16", "mark and blank lines", "no last line end", "spaced and sorted"],
)
def test_it_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == read_recording(FIXTURE)
    assert is_recording(gzip.decompress(content) if content[0] == 0x1F else content)


def test_other_files_are_not_recordings():
    assert is_recording(TEXT[:64].encode())
    for head in (
        b"",
        b"\xff\x00",
        b'{"format":"perfmodel-samples"}',
        b'{"traceEvents":["perfmodel-recording"]}',
    ):
        assert not is_recording(head)


@pytest.mark.parametrize("kept", ["".join(LINES[:20]), "".join(LINES[:20]) + LINES[20][:17]])
def test_a_cut_tail_is_read_with_a_note(read, kept):
    for content in (kept, gzip.compress(kept.encode())[:-8]):
        timeline = read(content)
        assert timeline.notes == ("The file is cut short: it holds 18 of 33 calls.",)
        assert (len(timeline.commands), timeline.end_s) == (2, 0.059902891)


def test_commands_without_times_are_counted(read):
    text = TEXT.replace("[59673820,1372]", '"bad"').replace("[59933948,2343]", '"unfinished"')
    timeline = read(text.replace("[59964944,641]", '"failed"'))
    assert (len(timeline.calls), len(timeline.commands), timeline.unmatched, timeline.bad_stamps) == (
        33,
        5,
        2,
        1,
    )
    assert len(timeline.notes) == 3


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"version":1', '"version":3', "perfmodel-recording of version 3, and this perfmodel reads up to 2"),
        ('"calls":33', '"calls":"33"', "line 1: 'calls' is missing or not valid"),
        ('"calls":33', '"calls":-1', "line 1: 'calls' is missing or not valid"),
        ('"version":1,', "", "line 1: 'version' is missing or not valid"),
        ('"version":1', '"version":3,"new":0', "Upgrade perfmodel"),
        ('"perfmodel-recording"', '"other"', "first line"),
        ('"calls":33', '"calls":32', "more calls than"),
        ('["wait",null]', '["nap",null]', "'functions'"),
        (LINES[3], "{oops\n", "line 4: this is not JSON"),
        (LINES[3], "[]\n", "line 4: this is not a whole call"),
        (LINES[3], '{"span":[]}\n', "line 4: there is no kind of line named 'span'"),
        ("30254438,2373", "30254438,-2373", "line 4: .* negative"),
        ("30254438,2373", "30254438,NaN", "line 4"),
        ("30254438,2373", "3,2373", "line 4: this call starts before"),
        ('["clCreateContext",0', '["clCreate",0', "line 3: the function 'clCreate'"),
        ("false,1,[", "false,2,[", "no line above defines shape 2"),
        (",null,[16]]", ",null,[17]]", "line 20: this call waits for one that is not above"),
        (LINES[-1], LINES[-1].replace("]}", "],}"), "line 36: this is not JSON"),
        ('"07000000"', '"xyz"', "line 18"),
        (LINES[-1], LINES[-1] + TEXT, "cannot be joined"),
        (TEXT, "", "first line"),
        (TEXT, TEXT[:100], "first line"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_is_refused_with_the_place(read, old, new, why):
    assert old in TEXT
    with pytest.raises(InputError, match=why):
        read(TEXT.replace(old, new))


def test_version_2_opens_with_its_values():
    timeline = read_recording(SECOND)
    write, launch, read, again, _, _ = timeline.commands
    uses = Use(0, 0, 16, writes=False), Use(1, 0, 16, writes=False), Use(2, 0, 16, reads=False)
    assert (launch.uses, launch.shape.arguments) == (uses, (*uses, struct.pack("<f", 1)))
    assert (launch.shape.global_offset, launch.shape.data) == ((2,), ((0, struct.pack("<4i", 3, 2, 1, 0)),))
    assert (launch.shape.code.options, launch.shape.code.text[:18]) == (("-DBY=2",), "kernel void gather")
    assert (write.content, again.content, read.content, read.uses) == (
        0,
        0,
        None,
        (Use(2, 8, 8, True, False),),
    )
    assert (timeline.calls[launch.call].after, timeline.calls[launch.call].site) == (
        (write.call,),
        "gather.c:22",
    )
    assert (timeline.calls[-1].name, timeline.calls[-1].buffer) == ("clReleaseMemObject", 1)
    assert (timeline.processes, timeline.built) == ((("gather", 0, (0,)),), (("source", 156, 1),))
    assert (timeline.unordered, timeline.devices[0].compute_units, timeline.complete) == ((0,), 2, True)
    assert [span.name for span in timeline.ranges] == ["solve"]


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"compute_units":2', '"compute_units":"two"', "line 1: 'fingerprints' is missing or not valid"),
        ('["source",156,1]', '["source",-1,1]', "line 1: 'built'"),
        ('["solve",0', '["solve",-1', "line 2: a range is"),
        (',"gather.c:26"', "", "the first line has no site 10"),
        ('[2,8,8,"r"]', '[2,8,-8,"r"]', "a buffer's use is not"),
        ('[2,0,16,"w"]', '[2,0,16,"x"]', "a buffer's use is not"),
        ('"w"]],0]', '"w"]],"0"]', "content is not a number"),
        ('{"code":[0', '{"code":[1', "code 0 should come next"),
        ('["-DBY=2"]', '"-DBY=2"', "a list of options"),
        ("AAAA==", "AAA?==", "is not a whole"),
        (",0,[[0,0]]]", ",1,[[0,0]]]", "no line above defines code 1"),
        (",0,[[0,0]]]", ",0,[[0,1]]]", "no line above defines data 1"),
        (",0,[[0,0]]]", ",0,[[9,0]]]", "it has no argument 9"),
        (",0,[[0,0]]]", ",0,[[3,0]]]", "that is no buffer"),
    ],
)
def test_a_faulty_file_of_version_2_is_refused(read, old, new, why):
    assert old in SECOND.read_text()
    with pytest.raises(InputError, match=why):
        read(SECOND.read_text().replace(old, new))
