"""What `fit` prints: its quality and a few figures, and every cost only on request."""

import perfmodel
from perfmodel.report.calibration import show_model
from tests.cli.command import perfmodel as command
from tests.workflows.calibrated import SHIPPED
from tests.workflows.planted import planted


def shown(model, capsys):
    show_model(model, "model.json")
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_a_whole_model_takes_one_screen_with_its_quality_first(capsys):
    lines = shown(perfmodel.load_model(SHIPPED), capsys)
    figures = lines.index("quantity value")
    assert lines.index("family probes median error 90th percentile held out") < figures
    assert len(lines[figures + 1 : lines.index("", figures)]) == 12
    assert len(lines) <= 29


def test_figures_are_those_planted_and_only_of_measured_families(capsys):
    copies = {f"transfer.to_host.pageable@{size}": size / 5e9 for size in (4, 1 << 20, 1 << 28)}
    lines = shown(planted(families=["transfer"], values=copies), capsys)
    assert {"transfer 9 2.0% 10% unknown", "copy bandwidth to the host 5.00 GB/s"} <= set(lines)
    assert not any(line.startswith(("launch", "memory", "float32")) for line in lines)


def test_all_adds_the_costs_to_the_same_page(tmp_path):
    samples = SHIPPED.parents[1] / "tests" / "fixtures" / "samples-v2.jsonl"
    brief, full = (command("fit", samples, "-o", tmp_path / "m.json", *own).stdout for own in ([], ["--all"]))
    assert "launch.enqueue" in full and "launch.enqueue" not in brief
    assert set(brief.splitlines()) < set(full.splitlines())
