"""How results look in a terminal or a notebook."""

from abc import ABC, abstractmethod

import pandas as pd


class ShownAsTable(ABC):
    @property
    @abstractmethod
    def headline(self) -> pd.DataFrame: ...

    def __repr__(self) -> str:
        return self.headline.to_string()

    def _repr_html_(self) -> str:
        return self.headline.to_html()
