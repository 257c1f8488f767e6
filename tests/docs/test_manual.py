"""The README and the manual agree with the product."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import perfmodel
from perfmodel.cli import app
from tests.cli.command import perfmodel as command

ROOT = Path(__file__).parents[2]
README, MODEL = ROOT / "README.md", ROOT / "models" / "pocl-xeon.json"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Without these, the README's commands would measure for minutes.
SHORTER = {
    "calibrate": ["--budget", "35"],
    "validate": ["--budget", "1"],
}
APP = """
from microbench.opencl.binding import all_devices, cl
queue = cl.CommandQueue(cl.Context([all_devices()[{}]]))
kernel = cl.Program(queue.context, "kernel void from_python() {{}}").build().from_python
for _ in range(20):
    kernel(queue, (8,), None).wait()
"""


def text_of(page):
    return page.read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.M | re.S)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in ("data/pipelines", "models"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readme_shows_what_predict_prints(clone, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    typed, *shown = blocks(README, "console")[0].splitlines()
    assert command(*shlex.split(typed)[2:]).stdout.splitlines() == shown


def test_the_readmes_commands_run(clone, device):
    (clone / "my.toml").write_text(blocks(README, "toml")[0], "utf-8")
    (clone / "app.py").write_text(APP.format(device.index))
    lines = [
        shlex.split(line, comments=True) for block in blocks(README, "sh") for line in block.splitlines()
    ]
    verbs = []
    for program, verb, *words in lines:
        if program == "make":
            assert re.search(rf"^{verb}:", text_of(ROOT / "Makefile"), re.M)
        else:
            words = [sys.executable if word == "python" else word for word in words]
            command(verb, *SHORTER.get(verb, ()), *words)
            verbs.append(verb)
    assert {"calibrate", "predict", "validate", "record", "diagnose"} <= set(verbs)


def test_the_manuals_python_runs(clone):
    for name in ("model.json", "MODEL.json"):
        shutil.copy(MODEL, name)
    examples = [block for page in PAGES for block in blocks(page, "python")]
    assert examples
    for example in examples:
        exec(example, {})


@each_page
def test_commands_in_the_manual_take_their_options(page):
    for verb, rest in re.findall(
        r"(?:^|`|\$ )perfmodel ([a-z]+)([^`\n]*(?:\n {8,}\[.*)*)", text_of(page), re.M
    ):
        if verb in COMMANDS:
            known = {name for parameter in COMMANDS[verb].params for name in parameter.opts}
            assert set(re.findall(r"(?<=[ \[])--?[a-z][a-z-]*", rest.partition(" -- ")[0])) <= known, verb


def test_every_option_and_public_name_is_in_the_manual():
    words = set(re.findall(r"[\w-]+", " ".join(map(text_of, PAGES))))
    options = {
        name for verb in COMMANDS.values() for one in verb.params for name in one.opts if name[0] == "-"
    }
    assert (options | set(COMMANDS) | set(perfmodel.__all__)) - words == set()


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}
