"""Traces as people save them, cut short, damaged, and past the limits."""

import gzip
import os
import sqlite3

import pytest

from microbench.base.errors import InputError
from perfmodel.timeline import readers
from perfmodel.timeline.export import write_trace
from perfmodel.timeline.readers import events, is_trace, read_trace
from perfmodel.timeline.timeline import Call, DeviceCommand, Timeline
from tests.timeline import damage, profilers
from tests.timeline.profilers import WRITERS, loop

OPS = list(loop(12, wait_every=5))
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "blank lines": lambda text: f"\n\n{text}\n\n".encode(),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("tool", ["kineto", "tau"])
def test_a_file_as_an_editor_saves_it_gives_the_same(tool, form, tmp_path):
    clean = WRITERS[tool](tmp_path / "clean", OPS)
    (path := tmp_path / "mi traza ñ.toml").write_bytes(SAVED[form](clean.read_text("utf-8")))
    assert is_trace(path) and read_trace(path) == read_trace(clean)


def test_a_database_is_read_compressed_or_under_any_name_and_never_written_to(tmp_path):
    clean = profilers.nsight(tmp_path / "clean", OPS)
    sqlite3.connect(clean).execute("PRAGMA journal_mode = WAL").connection.close()
    (folder := tmp_path / "my traces").mkdir()
    files = {
        folder / "é 100%?#.sqlite": clean.read_bytes(),
        folder / "packed": gzip.compress(clean.read_bytes()),
    }
    for path, data in files.items():
        path.write_bytes(data)
        assert read_trace(path) == read_trace(clean)
    assert {path: path.read_bytes() for path in folder.iterdir()} == files


def test_events_may_straddle_chunks_and_follow_a_long_header(tmp_path, monkeypatch):
    clean = profilers.kineto(tmp_path / "clean", OPS)
    wanted = read_trace(clean)
    text = clean.read_text("utf-8").replace("0.25", "inf").replace('"ms"', f'"{"m" * 50_000}"')
    (path := tmp_path / "trace").write_text(text.replace("ñ", r"\u00f1", 3), "utf-8")
    for size in (7, 64, 1001):
        monkeypatch.setattr(events, "_CHUNK_BYTES", size)
        assert read_trace(path) == wanted


def test_a_file_cut_at_any_byte_keeps_its_whole_events_and_says_so(tmp_path):
    data = profilers.intercept(tmp_path / "whole", OPS[:3]).read_bytes()
    path = tmp_path / "cut"
    for length in range(data.index(b"}},") + 2, data.rindex(b"]")):
        path.write_bytes(data[:length])
        timeline = read_trace(path)
        assert len(timeline.calls) + len(timeline.commands) == data[:length].count(b"}}") - 1
        assert "unterminated" in timeline.notes[0]
        assert ("cut off" in timeline.notes[0]) != data[:length].rstrip(b",\n").endswith(b"}}")


def test_a_compressed_file_that_is_cut_short_is_read_as_far_as_it_goes(tmp_path):
    packed = gzip.compress(profilers.kineto(tmp_path / "whole", loop(2000)).read_bytes())
    (path := tmp_path / "cut").write_bytes(packed[: len(packed) // 2])
    timeline = read_trace(path)
    assert 800 < len(timeline.commands) < 1200 and "unterminated" in timeline.notes[0]


@pytest.mark.parametrize("fault", ["oops", "]", "7", "[" * 100_000, '{"ts": ' + "9" * 5000 + "}"], ids=len)
def test_damage_in_the_middle_is_refused_with_its_line(fault, tmp_path):
    path = profilers.intercept(tmp_path / "trace", OPS)
    lines = path.read_text("utf-8").split("\n")
    path.write_text("\n".join([*lines[:5], fault, *lines[5:]]), "utf-8")
    with pytest.raises(InputError, match="line 6, after 4 events: the trace is damaged"):
        read_trace(path)


def test_two_traces_joined_are_refused(tmp_path):
    for tool in ("kineto", "intercept"):
        path = WRITERS[tool](tmp_path / tool, OPS)
        path.write_bytes(path.read_bytes() * 2)
        with pytest.raises(InputError, match="more follows"):
            read_trace(path)


def test_past_a_limit_a_trace_is_refused(tmp_path, monkeypatch):
    with (huge := tmp_path / "huge").open("wb") as file:
        file.write(b"[{" + b" " * 5000)
        file.truncate(readers.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 4 GiB"):
        read_trace(huge)
    (endless := tmp_path / "endless").write_bytes(gzip.compress(b'[{"name": "' + b"a" * (20 << 20), 1))
    with pytest.raises(InputError, match="limit of 16 MiB"):
        read_trace(endless)
    monkeypatch.setattr(readers, "MAX_BYTES", 1 << 20)
    with pytest.raises(InputError, match="GiB, uncompressed"):
        read_trace(endless)
    monkeypatch.setattr(readers, "MAX_EVENTS", 20)
    for tool in ("nsight", "kineto"):
        with pytest.raises(InputError, match="limit of 20 events"):
            read_trace(WRITERS[tool](tmp_path / tool, OPS))


def test_a_pipe_a_folder_and_a_missing_file_are_not_traces(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, words in ((tmp_path / "pipe", "pipe"), (tmp_path, "folder"), (tmp_path / "none", "no such")):
        assert not is_trace(path)
        with pytest.raises(InputError, match=words):
            read_trace(path)


def test_an_exported_command_that_starts_the_trace_is_not_taken_for_a_missing_stamp(tmp_path):
    commands = (DeviceCommand("k", "launch", 0.0, 5e-6, 0, 0),)
    write_trace(Timeline((Call("launch", "launch", 1e-6, 2e-6, 0, 0),), commands, 5e-6), tmp_path / "trace")
    assert read_trace(tmp_path / "trace").commands == commands


def test_a_damaged_trace_is_read_or_refused_cleanly(tmp_path):
    traces = damage.originals(tmp_path)
    outcomes = [damage.check(seed, traces, tmp_path) for seed in range(200)]
    assert 20 < sum(outcomes) < 190
