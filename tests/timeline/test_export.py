"""The exported Chrome trace: what Perfetto needs of it, and that it reads back."""

import gzip
import json
from collections import defaultdict
from itertools import combinations

import pytest

from microbench.base.errors import InputError
from perfmodel.timeline.export import write_trace
from perfmodel.timeline.readers import read_trace
from perfmodel.timeline.timeline import Call, DeviceCommand, LaunchShape, NamedRange, Timeline

SHAPE = LaunchShape((64, 2), (8, 1), (4096, 16), (b"\0\1", b""))
TIMELINE = Timeline(
    (
        Call("launch", "launch", 0.0, 2e-6, queue=1, status=0),
        Call("read", "copy", 3e-6, 9e-6, 0, 0, True, -5, 4096),
        Call("instant", "launch", 3e-6, 3e-6, queue=1),
        Call("wait", "wait", 4e-6, 12.345e-6, thread=3, awaits=0),
    ),
    (
        DeviceCommand('k "ñ" </script>\n', "launch", 1e-6, 6e-6, 1, 0, shape=SHAPE),
        DeviceCommand("overlapping", "launch", 5e-6, 7e-6, 1, 2),
        DeviceCommand("read", "copy", 7e-6, 8e-6, 0, 1, 4096, "to_host"),
        DeviceCommand("alone", "other", 10e-6, 20e-6, 0),
    ),
    15e-6,
    complete=False,
    ranges=(NamedRange("outer", 0.0, 10e-6), NamedRange("crossing", 1e-6, 11e-6)),
    source="a test",
    unmatched=1,
    bad_stamps=2,
    notes=("One note.",),
)


@pytest.mark.parametrize("name", ["trace.json", "trace.json.GZ"])
def test_every_field_reads_back(name, tmp_path):
    write_trace(TIMELINE, tmp_path / name)
    assert read_trace(tmp_path / name) == TIMELINE
    data = (tmp_path / name).read_bytes()
    assert json.loads(gzip.decompress(data) if name.endswith("GZ") else data)["traceEvents"]


def test_slices_on_a_track_nest_and_each_arrow_joins_a_call_to_its_command(tmp_path):
    write_trace(TIMELINE, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks, arrows = defaultdict(list), defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[event["pid"], event["tid"]].append(
                (event["ts"], event["ts"] + event["dur"], event["name"])
            )
    for slices in tracks.values():
        assert not any(a[0] < b[0] < a[1] < b[1] for a, b in combinations(sorted(slices), 2))
    for event in events:
        if event["ph"] in "sf":
            around = [s for s in tracks[event["pid"], event["tid"]] if s[0] <= event["ts"] <= s[1]]
            arrows[event["id"]].append(min(around, key=lambda s: s[1] - s[0])[2])
    assert sorted(arrows.values()) == sorted(
        [TIMELINE.calls[c.call].name, c.name] for c in TIMELINE.commands if c.call is not None
    )
    assert {(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name"} == set(tracks)


def test_a_newer_version_is_refused_by_name(tmp_path):
    write_trace(TIMELINE, path := tmp_path / "trace.json")
    path.write_text(path.read_text().replace('"version":2', '"version":3'))
    with pytest.raises(InputError, match="version 3"):
        read_trace(path)
