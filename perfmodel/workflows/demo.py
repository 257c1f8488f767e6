"""`demo`: validates a few examples, runs a short factor experiment, and leaves the results in a folder."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from itertools import count
from math import inf
from pathlib import Path

from microbench.base.files import StrPath, write_atomic
from microbench.samples.reading import read_sweeps
from perfmodel.model.file import save_model
from perfmodel.pipeline.config import load_pipeline, parse_override
from perfmodel.pipeline.examples import example_paths
from perfmodel.pipeline.graph import Pipeline
from perfmodel.workflows.arguments import DeviceLike, OnProgress, OnWarning
from perfmodel.workflows.sweep import sweep
from perfmodel.workflows.validate import Validation, validate

DEFAULT_FOLDER = "perfmodel-demo"
DEFAULT_BUDGET_S = 83.0
"""With starting up, fitting and drawing, the command then ends within two minutes."""

_FACTORS_SHARE = 1 / 7
_FILES = (
    "samples{}.jsonl",
    "factors{}.jsonl",
    "model{}.json",
    "predicted-vs-measured{}.png",
    "report{}.html",
)
_SHOWN = ("gelu", "-s sync=tile")
_VARIANTS = {
    "gelu": ("", "-s fusion=none", "-s sync=tile", "-s tile=whole -s transfer=none", "-p n=262144"),
    "unsharp": ("", "-s tile=whole -s transfer=none", "-s tile=whole -s contract=fresh", "-p h=256 -p w=512"),
    "harris": ("", "-s fusion=none -s tile=whole", "-p h=480 -p w=640"),
}


@dataclass(frozen=True, slots=True)
class DemoResult:
    """The validation, and the files that were written. `pipelines` are copies of the examples, to edit."""

    validation: Validation
    samples: Path
    factors: Path
    model: Path
    figure: Path
    page: Path
    pipelines: tuple[Path, ...]


def demo(
    out: StrPath | None = None,
    *,
    device: DeviceLike = None,
    budget_s: float | None = None,
    on_progress: OnProgress = None,
    on_warning: OnWarning = None,
) -> DemoResult:
    """No file in `out` is replaced: a second demo numbers its own, as in model-2.json."""
    folder = Path(DEFAULT_FOLDER if out is None else out)
    samples, factors, model, figure, page = unused_paths(folder)
    budget_s = DEFAULT_BUDGET_S if budget_s is None else budget_s
    factors_s = _FACTORS_SHARE * budget_s
    validation = validate(
        [_variant(name, options) for name, variants in _VARIANTS.items() for options in variants],
        device=device,
        budget_s=budget_s - factors_s if 0 < budget_s < inf else budget_s,  # a bad one is refused as typed
        save_model=model,
        save_samples=samples,
        on_progress=_as_part(on_progress, 0, budget_s),
        on_warning=on_warning,
    )
    sweep(
        factors,
        device=device,
        budget_s=factors_s,
        only=["factors"],
        on_progress=_as_part(on_progress, budget_s - factors_s, budget_s),
        on_warning=on_warning,
    )
    # These take seconds to import, so not before a refusal.
    from perfmodel.calibrate.factors import analyse
    from perfmodel.report.figures.accuracy import accuracy_figure
    from perfmodel.report.figures.style import image
    from perfmodel.report.html import write_demo_page

    explained = validation.model.model_copy(update={"findings": analyse(read_sweeps([factors]))})
    validation = replace(validation, model=explained)
    save_model(explained, model)
    write_atomic(figure, image(accuracy_figure(validation), "png"))
    write_demo_page(validation, read_sweeps([samples]), _variant(*_SHOWN), page)
    copies = tuple(folder / f"{name}.toml" for name in _VARIANTS)
    for copy in copies:
        if not os.path.lexists(copy):
            write_atomic(copy, example_paths()[copy.stem].read_bytes())
    return DemoResult(validation, samples, factors, model, figure, page, copies)


def unused_paths(folder: Path) -> list[Path]:
    """For each of the demo's files, under the first number that is free for all of them."""
    numbered = ([folder / name.format(f"-{n}" * (n > 1)) for name in _FILES] for n in count(1))
    return next(paths for paths in numbered if not any(map(os.path.lexists, paths)))


def _as_part(on_progress: OnProgress, before_s: float, budget_s: float) -> OnProgress:
    """Shows one measurement's progress against the budget of the whole demo."""
    if on_progress is None:
        return None
    return lambda now: on_progress(replace(now, elapsed_s=before_s + now.elapsed_s, budget_s=budget_s))


def _variant(name: str, options: str) -> Pipeline:
    words = options.split()
    params, schedule = (
        dict(
            parse_override(text) for flag, text in zip(words[::2], words[1::2], strict=True) if flag == wanted
        )
        for wanted in ("-p", "-s")
    )
    return replace(load_pipeline(example_paths()[name], params, schedule), name=" ".join([name, *words]))
