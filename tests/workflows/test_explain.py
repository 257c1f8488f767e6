import json
from dataclasses import replace

import pytest

import perfmodel
from microbench.plan import Plan, Repeat, Wait
from microbench.probes.kernels import spin
from microbench.probes.transfer import flat
from microbench.samples.reading import read_sweeps
from microbench.work import Access, Work
from perfmodel.calibrate.factors import CHANGES
from perfmodel.model.estimate import estimate
from perfmodel.report.document import to_json
from perfmodel.report.models import show_explanation
from perfmodel.workflows.explain import explain

MIB = 1 << 20


@pytest.fixture(scope="module")
def factor_samples(device, tmp_path_factory):
    path = tmp_path_factory.mktemp("factors") / "factors.jsonl"
    for resume in (False, True):
        perfmodel.sweep(path, device=device, budget_s=0, only="factors", resume=resume)
    return path


@pytest.fixture(scope="module")
def model(model_path):
    return perfmodel.load_model(model_path)


def test_the_experiment_alone_explains_a_launch(factor_samples, tmp_path, capsys):
    assert {failure.kind for failure in read_sweeps([factor_samples]).failures} <= {"skipped"}
    fitted = perfmodel.fit(factor_samples, tmp_path / "model.json")
    explanation = explain(tmp_path / "model.json")
    assert explanation == explain(fitted)
    assert explanation.processes == 2
    assert CHANGES.keys() - {effect.name for effect in explanation.factors} <= {"out_of_order"}
    assert {explanation.launch[name].source for name in ("steady", "round_trip", "binding")} == {"measured"}
    assert "typical values" in explanation.warnings[0]
    assert json.loads(to_json(explanation))["factors"][0].keys() >= {"name", "seconds", "interval", "verdict"}
    show_explanation(explanation)
    shown = capsys.readouterr().out
    assert all(effect.change in shown for effect in explanation.factors)


def test_merging_the_experiment_leaves_the_costs_alone(factor_samples, sync_samples):
    merged = perfmodel.fit([sync_samples, factor_samples])
    assert merged.findings.factors
    assert (
        merged.model_copy(update={"findings": None}).model_dump() == perfmodel.fit(sync_samples).model_dump()
    )


def test_without_the_experiment_it_says_how_to_get_the_rest(model):
    explanation = explain(model)
    assert explanation.factors == ()
    assert {part.source for part in explanation.launch.values()} == {"model"}
    assert "sweep --only factors" in explanation.notes[0]


def by_formula(explanation, **values):
    values = dict.fromkeys(("launches", "bytes", "flops", "waits", "copies", "copied"), 0) | values
    symbols = {symbol.name: symbol.value for symbol in explanation.formula.symbols}
    seconds = eval(explanation.formula.text.removeprefix("T = "), symbols | values)
    pasted = eval(explanation.formula.spreadsheet.removeprefix("="), {"MAX": max} | values)
    assert pasted == pytest.approx(seconds, rel=0.01)
    return seconds


def stream(model, nbytes):
    accesses = Access(0, False, nbytes // 2), Access(1, True, nbytes // 2)
    return replace(spin(), work=Work(4 * model.target.compute_units, accesses=accesses))


def test_the_formula_agrees_with_the_simulator(model):
    explanation, kernel = explain(model), stream(model, 64 * MIB)
    for waits in (1, 100):
        plan = Plan((Repeat(waits, (Repeat(100 // waits, (kernel,)), Wait())),))
        seconds = by_formula(explanation, launches=100, bytes=64 * MIB, waits=waits)
        assert seconds == pytest.approx(estimate(plan, model).seconds, rel=0.05)
    copies = estimate(flat("to_device", "pageable", 64 * MIB, 100, 0), model)
    assert by_formula(explanation, copies=100, copied=6400 * MIB, waits=1) == pytest.approx(
        copies.seconds, rel=0.05
    )


def test_at_break_even_overhead_is_half_the_time(model):
    points = {point.case: point for point in explain(model).break_even}
    batch, waited = (stream(model, points[f"kernel, {case}"].nbytes) for case in ("in a batch", "waited for"))
    for body in ((batch,), (waited, Wait())):
        work_s = 256 * estimate(Plan((body[0],)), model).breakdown["memory"]
        assert estimate(Plan((Repeat(256, body), Wait())), model).seconds == pytest.approx(
            2 * work_s, rel=0.06
        )
    for case, blocking in (("in a batch", 0), ("waited for", 1)):
        tiny_s, even_s = (
            estimate(flat("to_host", "pageable", nbytes, 256, blocking), model).seconds
            for nbytes in (1, points[f"copy to the host, {case}"].nbytes)
        )
        assert even_s == pytest.approx(2 * tiny_s, rel=0.03)
