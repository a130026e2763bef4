"""How results look in a terminal or a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape

import pandas as pd


class ShownAsTable(ABC):
    @property
    @abstractmethod
    def headline(self) -> pd.DataFrame: ...

    @property
    def footnotes(self) -> Sequence[str]:
        return ()

    def __repr__(self) -> str:
        return "\n\n".join([self.headline.to_string(), *self.footnotes])

    def _repr_html_(self) -> str:
        return self.headline.to_html() + "".join(f"<p>{escape(x)}</p>" for x in self.footnotes)
