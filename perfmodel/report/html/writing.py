"""Fills the templates. Every value is escaped and every figure embedded, so a page loads and runs nothing."""

from __future__ import annotations

from base64 import b64encode
from typing import Any

import jinja2
from matplotlib.figure import Figure

from microbench.base.files import StrPath, write_atomic
from perfmodel.model.model import Model
from perfmodel.report import units
from perfmodel.report.figures.style import image
from perfmodel.report.page import printable
from perfmodel.report.prediction import spec_text

PageSection = dict[str, Any]


def write_page(path: StrPath, title: str, subject: Model | str, sections: list[PageSection]) -> None:
    """The line under the title describes a model's device, or else is `subject` itself."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = (units.change, units.counted, units.duration, units.percent, units.size, units.span)
    environment.filters |= {function.__name__: function for function in formats}
    environment.filters |= {"embedded": _embedded, "signed": _signed, "spec_text": spec_text}
    page = environment.get_template("page.html").render(title=title, subject=subject, sections=sections)
    write_atomic(path, printable(page))


def _embedded(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{b64encode(image(figure, 'svg')).decode()}"


def _signed(seconds: float) -> str:
    return f"{'−' if seconds < 0 else '+'}{units.duration(abs(seconds))}"
