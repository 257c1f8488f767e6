"""What `predict` and `explain` do with a program model."""

import perfmodel
from microbench.base.errors import InputError
from perfmodel.cli.options import latest, size_of
from perfmodel.cli.output import emit
from perfmodel.report.scaling import show_program, show_program_explanation
from perfmodel.workflows.outputs import check_output


def params_of(texts: list[str] | None) -> dict[str, float]:
    pairs = [text.partition("=") for text in texts or ()]
    for name, _, size in pairs:
        if not (name.strip() and size.strip()):
            raise InputError(f"-p: cannot read {name + size!r}. Write NAME=VALUE, as in n=4096.")
    return latest("-p", ((name.strip(), size_of("-p", size.strip())) for name, _, size in pairs))


def predict_program(
    path: str,
    model: str | None,
    params: dict[str, float],
    specs: dict[str, str],
    html: str | None,
    as_json: bool,
) -> None:
    result = perfmodel.predict_program(path, params, model, what_if=specs)
    if html is not None:
        result.to_html(html)
    emit(result, as_json, lambda: show_program(result), result.warnings)


def explain_program(path: str, model: str | None, html: str | None, as_json: bool) -> None:
    check_output(html, [path, model])
    result = perfmodel.explain_program(path, model)
    if html is not None:
        result.to_html(html)
    emit(result, as_json, lambda: show_program_explanation(result), result.warnings)
