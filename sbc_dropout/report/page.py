"""HTML pages from templates, with every value escaped."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sbc_dropout.calibration.wording import duration, number
from sbc_dropout.engine.folder import SIGNATURE, write_text

_TEMPLATES = Environment(
    loader=PackageLoader("sbc_dropout.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "number": number,
    "duration": duration,
    "whole": lambda value: f"{value:,.0f}",
    "percent": lambda value, places=0: f"{value:.{places}%}",
}


def write_page(path: Path, template: str, **context: Any) -> None:
    write_text(path, _TEMPLATES.get_template(template).render(signature=SIGNATURE, **context))
