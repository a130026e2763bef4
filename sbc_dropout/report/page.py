"""HTML pages from templates, with every value escaped."""

import math
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from sbc_dropout.engine.folder import SIGNATURE, write_text
from sbc_dropout.report.wording import duration, number


def _code(text: str) -> Markup:
    """What stands between backticks, as code. All of it stays text."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return escape(text)
    return Markup().join(Markup("<code>%s</code>") % x if k % 2 else x for k, x in enumerate(parts))


_TEMPLATES = Environment(
    loader=PackageLoader("sbc_dropout", ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "code": _code,
    "number": number,
    "duration": duration,
    "whole": lambda value: f"{value:,.0f}",
    "percent": lambda value, places=0: "–" if math.isnan(value) else f"{value:.{places}%}",
    "places": lambda value, places: f"{value:,.{places}f}".replace("-", "−").replace("nan", "–"),
}


def write_page(path: Path, template: str, **context: object) -> None:
    """`template` is a path within the package."""
    write_text(path, _TEMPLATES.get_template(template).render(signature=SIGNATURE, **context))
