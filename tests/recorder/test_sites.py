"""Call sites and marks, against the programs' own text."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import perfmodel
from perfmodel.timeline.export import write_trace
from perfmodel.timeline.readers import read_trace
from tests.cli import command as cli

HERE = Path(__file__).parent
SCRIPT = """
import threading, pyopencl.array, perfmodel
kernel = cl.Program(context, "kernel void k() {}").build().k  # build
@perfmodel.mark("in\\na thread")
def work():
    kernel(queue, (1,), None)  # thread
with perfmodel.mark("loop é"):
    for _ in range(2):
        kernel(queue, (1,), None)  # launch
        exec("queue.finish()")  # wait
        (thread := threading.Thread(target=work)).start()
        thread.join()
pyopencl.array.to_device(queue, np.zeros(4))  # library
"""


def site(name, text, ending):
    return f"{name}:{next(n for n, line in enumerate(text.split(chr(10)), 1) if line.endswith(ending))}"


def sites(timeline, *kinds):
    return [call.site for call in timeline.calls if call.kind in kinds]


def within(timeline, span):
    own = (call for call in timeline.calls if call.thread == span.thread and call.kind in ("launch", "wait"))
    return [call.kind for call in own if span.start_s <= call.start_s and call.end_s <= span.end_s]


def recorded(folder, *command):
    return read_trace(perfmodel.record(command, folder / "run.jsonl").output)


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    path = tmp_path_factory.mktemp("header") / "perfmodel.h"
    path.write_text(cli.perfmodel("record", "--header").stdout)
    return path


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_cpp_has_its_own_lines_and_its_marks(header, tmp_path, level):
    source, built = HERE / "marked.cpp", tmp_path / "marked"
    subprocess.run(["c++", "-g", level, f"-I{header.parent}", "-o", built, source, "-lOpenCL"], check=True)
    timeline = recorded(tmp_path, built)
    lines = [site(source.name, source.read_text(), f"// {word}") for word in ("first", "second", "wait")]
    assert sites(timeline, "launch", "wait") == lines * 3
    whole, *steps = timeline.ranges
    assert (whole.name, whole.end_s) == ("all of it", timeline.end_s)
    assert whole.start_s < timeline.calls[0].start_s
    assert [(step.name, within(timeline, step)) for step in steps] == [
        ("step", ["launch", "launch", "wait"])
    ] * 3

    write_trace(timeline, tmp_path / "export.json")
    assert [call.site for call in read_trace(tmp_path / "export.json").calls] == [
        call.site for call in timeline.calls
    ]


def test_without_debug_information_a_site_is_a_function_or_an_offset(program, tmp_path):
    timeline = recorded(tmp_path, program, "launch", "2")
    assert (sites(timeline, "launch", "wait"), set(sites(timeline, "build"))) == (["launch"] * 3, {"set_up"})
    subprocess.run(["strip", "-o", tmp_path / "bare", program], check=True)
    first, second, wait = sites(recorded(tmp_path, tmp_path / "bare", "launch", "2"), "launch", "wait")
    assert first == second != wait
    assert re.fullmatch(r"bare\+0x[0-9a-f]+", first)


def test_python_has_the_users_lines_and_its_marks(record_script):
    _, timeline = record_script(SCRIPT)
    build, thread, launch, wait, library = (
        site("script.py", SCRIPT, f"# {word}") for word in ("build", "thread", "launch", "wait", "library")
    )
    assert sites(timeline, "launch", "wait")[:6] == [launch, wait, thread] * 2
    assert set(sites(timeline, "build")) == {build}
    assert set(sites(timeline, "copy", "allocation")) == {library}
    assert [(span.name, within(timeline, span)) for span in timeline.ranges] == [
        ("loop é", ["launch", "wait"] * 2),
        *[("in a thread", ["launch"])] * 2,
    ]


@pytest.mark.parametrize("language", [["-xc", "-std=c99"], ["-xc", "-std=gnu17"], ["-xc++", "-std=c++11"]])
def test_the_header_is_clean_and_does_nothing_unrecorded(header, tmp_path, language):
    text = f'#include "{header}"\nint main(void) {{ perfmodel_begin("a"); perfmodel_end(); return errno; }}'
    flags = [*language, "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-o", tmp_path / "a", "-"]
    subprocess.run(["cc", *flags], input=text, text=True, check=True)
    subprocess.run([tmp_path / "a"], cwd=tmp_path, env={}, check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_marking_in_python_loads_no_library():
    script = "import sys, perfmodel\nwith perfmodel.mark('a'): pass\nassert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
