"""What an analysis finds."""

from __future__ import annotations  # or `inspect.signature` would fail on the lazy imports

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sbc_dropout.calibration.results import Results
from sbc_dropout.comparison.results import ComparisonResults, FittedModel, Run
from sbc_dropout.core.records import Array
from sbc_dropout.dropout.breakoff.findings import Breakoff
from sbc_dropout.dropout.breakoff.job import NAME
from sbc_dropout.dropout.breakoff.wording import answers, cautions
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.reading.reader import Responses
from sbc_dropout.report.shown import ShownAsTable
from sbc_dropout.stats.predictive import Check

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class SurveyFit(FittedModel):
    model: Model

    @property
    def check(self) -> Check:
        return Check.from_arrays(self.fit.predictions)

    @property
    def last_page(self) -> Array:
        """(draw, page): the share of starters who saw exactly that many pages."""
        return self.fit.predictions["last_page"]

    @property
    def psi(self) -> Array:
        """(draw, page)."""
        return self.fit.predictions["psi"]

    @property
    def latents(self) -> Array:
        """(count − 1, pages + 1): P(pages seen | count), then P(instructed stop | count)."""
        return self.fit.predictions["latents"]

    @property
    def retention(self) -> Array:
        """(draw, page): the share of starters who reach the page."""
        return self.last_page[:, ::-1].cumsum(axis=1)[:, ::-1]

    @property
    def remaining(self) -> Array:
        """(draw, page): the share of starters who go on after the page, or finish."""
        return np.column_stack([self.retention[:, 1:], self.retention[:, -1]])

    @property
    def worst_pages(self) -> list[int]:
        """From 0. Only a model with a hazard for each page can learn them from the data."""
        losses = self.last_page[:, :-1].mean(axis=0)
        return np.argsort(-losses)[:3].tolist() if self.model.parts.pages == "free" else []

    @property
    def hazard(self) -> Array:
        """(draw, page but the last): the chance to quit after a page, for those who reach it."""
        return (self.last_page / np.maximum(self.retention, 1e-300))[:, :-1]


@dataclass(frozen=True, repr=False)
class AnalysisResults(ComparisonResults):
    """The count models, and the break-off beside them if the order of items is fixed."""

    fits: dict[str, SurveyFit]
    responses: Responses
    groups: dict[str, SurveyFit]  # the chosen model, fitted to each group
    differences: pd.DataFrame  # each group less the first
    posterior_sbc: Results | None
    breakoff: Breakoff | None

    @property
    def unmet(self) -> list[str]:
        return self.posterior_sbc.unmet if self.posterior_sbc else []

    @property
    def latent_model(self) -> str:
        """The chosen model or, if that has no instructed stop, the best one that has."""
        names = [self.chosen, *self.models.index]
        return next((name for name in names if self.fits[name].model.stop_page), self.chosen)

    def respondents(self, model: str | None = None) -> pd.DataFrame:
        """For each input row, P(pages seen) and P(instructed stop). Blank for non-starters."""
        name = model or self.latent_model
        fit, rows = self.fits[name], self.responses.rows
        columns = [f"p_pages_{page + 1}" for page in range(fit.model.survey.pages)]
        by_count = pd.DataFrame(fit.latents, columns=[*columns, "p_instructed_stop"])
        by_count.index += 1
        return rows.assign(model=name).join(by_count, on="answered")


@dataclass(frozen=True, repr=False)
class BreakoffResults(ShownAsTable):
    """A survey in a fixed order, under the break-off model alone."""

    breakoff: Breakoff
    responses: Responses
    run: Run
    folder: Path
    chosen: str = NAME

    @property
    def unmet(self) -> list[str]:
        return []

    @property
    def models(self) -> pd.DataFrame:
        found = self.breakoff
        row = {
            "converged": found.converged,
            "fits_data": found.fits_data,
            "check_p_value": found.check.p_value if found.chains else np.nan,
            "divergences": sum(chain.divergences for chain in found.chains),
        }
        return pd.DataFrame(row, pd.Index([NAME], name="model"))

    @property
    def parameters(self) -> pd.DataFrame:
        return pd.concat({NAME: self.breakoff.parameters}, names=["model"])

    def to_datatree(self, model: str | None = None) -> xr.DataTree:
        from arviz_base import from_dict

        return from_dict({"posterior": self.breakoff.draws})

    def respondents(self) -> pd.DataFrame:
        """For each input row, the last item answered and P(finished). Blank for non-starters."""
        design = self.breakoff.design
        names = np.array([*design.items.names, None], dtype=object)
        return self.responses.rows.assign(
            model=NAME,
            last_item=names[design.last_answer],
            p_finished=self.breakoff.chance_finished,
        )

    @property
    def headline(self) -> pd.DataFrame:
        return self.breakoff.worst.set_index("step")

    @property
    def footnotes(self) -> list[str]:
        return [*cautions(self.breakoff), *map(" ".join, answers(self.breakoff).items())]
