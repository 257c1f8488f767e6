"""How much of the gain that `tune` predicts is in `predict`'s advice. It needs no device.

    python benchmarks/advice_gain.py MODEL... [--held-out]

The configs are the examples and the studied workloads, or else the held-out ones. One counts under a model if
`tune` gains at least 5% on it. Its share is the advice's gain over that, and 0 where there is no advice.
"First" is the first piece of advice, which may change what the call does and so pass 100%. "Tunable" is the
first that `tune` could have chosen. A ~ marks a gain that `tune` itself cannot tell from none. Exits 1 if a
model's median tunable share is under 80%.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from time import process_time
from typing import NamedTuple

import perfmodel
from perfmodel.model.model import Model

DATA = Path(__file__).resolve().parents[1] / "data"
MATERIAL_GAIN = 0.05
LEAST_SHARE = 0.8


class Row(NamedTuple):
    first: float
    tunable: float
    tied: bool
    added_s: float


def rows_of(configs: Sequence[Path], model: Model) -> Iterator[Row]:
    print(f"  {'config':<26}{'tune':>6} {'first':>7}{'tunable':>9}{'added':>8}  the tunable advice")
    for config in configs:
        tuned = perfmodel.tune(config, model)
        if (gain := 1 - tuned.seconds / tuned.current.seconds) < MATERIAL_GAIN:
            continue
        start_s = process_time()
        perfmodel.predict(config, model, advice=False)
        plain_s = process_time() - start_s
        advice = perfmodel.predict(config, model).advice
        added_s = process_time() - start_s - 2 * plain_s
        tunable = [one for one in advice if not one.changes_call]
        first, own = (pieces[0].gain / gain if pieces else 0 for pieces in (advice, tunable))
        print(
            f"  {config.stem:<26}{gain:>6.0%}{'~' if tuned.current.tied else ' '}{first:>7.0%}{own:>9.0%}"
            f"{added_s:>6.2f} s  {tunable[0].action if tunable else '-'}",
            flush=True,
        )
        yield Row(first, own, tuned.current.tied, added_s)


def summarise(rows: Sequence[Row]) -> None:
    for label, some in (("all", rows), ("without ~", [row for row in rows if not row.tied])):
        if some:
            first, tunable = [row.first for row in some], [row.tunable for row in some]
            print(
                f"  {label}, {len(some)}: first, median {median(first):.0%} and worst {min(first):.0%}; "
                f"tunable, median {median(tunable):.0%} and worst {min(tunable):.0%}, "
                f"{sum(share >= LEAST_SHARE for share in tunable)} at {LEAST_SHARE:.0%} or more, "
                f"{tunable.count(0)} with none"
            )
    if added_s := [row.added_s for row in rows]:
        print(f"  advice and sensitivities add {median(added_s):.2f} s of CPU, at most {max(added_s):.2f} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--held-out", action="store_true")
    arguments = parser.parse_args()
    folders = ["workloads/held-out"] if arguments.held_out else ["pipelines", "workloads/studied"]
    configs = [config for folder in folders for config in sorted((DATA / folder).rglob("*.toml"))]
    by_model = []
    for path in arguments.models:
        print(f"{path.name}, {len(configs)} configs")
        by_model.append(list(rows_of(configs, perfmodel.load_model(path))))
        summarise(by_model[-1])
    print("All models")
    summarise([row for rows in by_model for row in rows])
    return int(any(median(row.tunable for row in rows) < LEAST_SHARE for rows in by_model if rows))


if __name__ == "__main__":
    sys.exit(main())
