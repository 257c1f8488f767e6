import gzip
import os

import pytest

from microbench.base.errors import InputError
from microbench.base.files import did_you_mean, read_text, write_atomic
from microbench.base.units import parse_size, read_value

TEXT = 'name = "café"\nn = 1\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end, pack):
    path = tmp_path / "é b.txt"
    path.write_bytes(pack(TEXT.replace("\n", line_end).encode(encoding)))
    assert read_text(path, "config", 1000) == TEXT


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a\ncaf\xe9\n", "line 2.*Save it as UTF-8"),
        (gzip.compress(b"a" * 500, mtime=0)[:-9], "cut short"),
        (gzip.compress(b"a" * 10**7, mtime=0), "larger than the limit"),
    ],
    ids=["latin-1", "truncated", "bomb"],
)
def test_unreadable_content_is_refused_with_its_cause(tmp_path, data, message):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "f", "config", 1000)


def test_a_wrong_path_is_explained(tmp_path):
    (tmp_path / "harris.toml").touch()
    with pytest.raises(InputError, match=r"no such config.*Did you mean 'harris\.toml'"):
        read_text(tmp_path / "haris.toml", "config", 1000)
    with pytest.raises(InputError, match="folder"):
        read_text(tmp_path, "config", 1000)


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    write_atomic(tmp_path / "new" / "f", "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        write_atomic(tmp_path / "new" / "f", b"new")
    assert [path.read_text() for path in (tmp_path / "new").iterdir()] == ["old"]


def test_a_write_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(mode=0o600)
    link.symlink_to(real)
    write_atomic(link, "é")
    assert link.is_symlink()
    assert real.read_bytes() == "é".encode()
    assert real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("text", "size"),
    [("4MiB", 4 << 20), (" 1.5 kib", 1536), ("2GB", 2 * 10**9), ("1e6", 10**6), ("1_000", 1000), ("4B", 4)],
)
def test_sizes_are_read_in_everyday_spellings(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "text", ["", "-1", "1.5", "1,000", "4 miles", "1e999999", "nan", "4iB", "1e999", "4ms"]
)
def test_doubtful_sizes_are_refused(text):
    with pytest.raises(InputError):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        ("1_500 µs", "s", 0.0015),
        (".5MS", "s", 0.0005),
        ("1.5KiB/s", "B/s", 1536),
        ("2e-3 GB/s", "B/s", 2e6),
        ("3 MFLOPS", "flop/s", 3e6),
        ("2×", "x", 20),
    ],
)
def test_times_and_rates_are_spelt_as_sizes_are(text, unit, value):
    assert read_value("spec", text, unit, "", 10) == pytest.approx(value)


def test_a_suggestion_is_made_only_when_one_is_close():
    assert did_you_mean("TILES", ["tile", "sync"]) == " Did you mean 'tile'?"
    assert did_you_mean("zebra", ["tile", "sync"]) == ""
