"""A model's JSON: it reads back as it was, and a damaged one is refused with the place of the fault."""

import gzip
import json

import pytest

from microbench.base.errors import InputError
from perfmodel.model.file import VERSION, load_model, save_model
from tests.model.sweeps import gpu_model

CURVE = "transfer.to_host.pinned"


@pytest.fixture
def path(tmp_path):
    save_model(gpu_model(), tmp_path / "model.json")
    return tmp_path / "model.json"


def refusal(path):
    with pytest.raises(InputError) as raised:
        load_model(path)
    assert path.name in str(raised.value)
    return str(raised.value)


def edit(path, place, change):
    """Calls `change` with the table that holds the last key of `place`, and with that key."""
    table = document = json.loads(path.read_text())
    *outer, key = place.split("/")
    for name in outer:
        table = table[name]
    change(table, key)
    path.write_text(json.dumps(document))


def test_a_saved_model_reads_back_the_same(path):
    loaded = load_model(path)
    assert loaded.model_dump() == gpu_model().model_dump()
    assert loaded.table.values == gpu_model().table.values


def test_every_coefficient_has_a_unit_an_interval_and_a_fitted_range(path):
    coefficients = dict(load_model(path).coefficients())
    assert len(coefficients) > 100
    for name, cost in coefficients.items():
        assert cost.unit, name
        assert cost.interval[0] <= cost.value <= cost.interval[1], name
        assert 0 < cost.fitted_range[0] <= cost.fitted_range[1], name


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    ],
    ids=["windows", "utf-16", "gzip", "sorted"],
)
def test_a_model_saved_again_by_another_tool_is_the_same(path, resave):
    path.write_bytes(resave(path.read_text()))
    assert load_model(path).model_dump() == gpu_model().model_dump()


@pytest.mark.parametrize("text", ["", "[]", "{}", "null", '{"format": "perfmodel-model"', "[" * 100_000])
def test_another_kind_of_file_is_refused(path, text):
    path.write_text(text)
    assert "perfmodel fit" in refusal(path)


def test_a_missing_model_suggests_its_neighbour(path):
    assert "Did you mean 'model.json'" in refusal(path.with_name("modle.json"))


def test_a_key_given_twice_is_refused(path):
    path.write_text(path.read_text().replace('"queue_depth":', '"queue_depth": 5, "queue_depth":'))
    assert "'queue_depth' appears twice" in refusal(path)


@pytest.mark.parametrize(
    ("place", "value", "named"),
    [
        ("version", VERSION + 1, "Upgrade"),
        ("version", 0, "version"),
        ("queue_depth", 0, "queue_depth"),
        ("costs/launch.enqueue/value", -1e-6, "launch.enqueue.value"),
        ("costs/launch.enqueue/value", 0, "launch.enqueue.value"),
        ("costs/launch.enqueue/value", float("nan"), "launch.enqueue.value"),
        ("costs/launch.enqueue/value", "4 us", "launch.enqueue.value"),
        (f"curves/{CURVE}/at_bytes", [8, 4], CURVE),
        ("target/flavour", "fpga", "flavour"),
        ("target/compute_units", 0, "target.compute_units"),
        ("costs/launch.enqueue/value", True, "launch.enqueue.value"),
        ("costs/launch.enqueue/value", 1e308, "launch.enqueue.value"),
        ("costs/launch.enqueue/unit", "us", "launch.enqueue"),
        ("held_from_bytes/transfer.to_hots.pinned", 1, f"Did you mean {CURVE!r}"),
        ("baseline", 3, "baseline"),
    ],
)
def test_a_bad_value_is_refused_by_its_place(path, place, value, named):
    edit(path, place, lambda table, key: table.update({key: value}))
    assert named in refusal(path)


@pytest.mark.parametrize(
    "place",
    [
        "queue_depth",
        "warnings",
        "costs/launch.enqueue",
        "costs/launch.enqueue/value",
        f"curves/{CURVE}",
        "target/compute_units",
    ],
)
def test_a_misspelt_key_is_refused_by_its_name(path, place):
    edit(path, place, lambda table, key: table.update({key + "x": table.pop(key)}))
    assert place.rpartition("/")[2] in refusal(path)
