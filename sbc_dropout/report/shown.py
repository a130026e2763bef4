"""How results look in a terminal or a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from pathlib import Path

import pandas as pd

from sbc_dropout.report.files import PAGE


class ShownAsTable(ABC):
    folder: Path

    @property
    @abstractmethod
    def headline(self) -> pd.DataFrame: ...

    @property
    def footnotes(self) -> Sequence[str]:
        return ()

    def __repr__(self) -> str:
        where = [f"Report: {page}"] if (page := self.folder / PAGE).is_file() else []
        return "\n\n".join([self.headline.to_string(), *self.footnotes, *where])

    def _repr_html_(self) -> str:
        return self.headline.to_html() + "".join(f"<p>{escape(x)}</p>" for x in self.footnotes)
