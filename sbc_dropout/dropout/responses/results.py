"""What an analysis finds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbc_dropout.calibration.results import Results
from sbc_dropout.comparison.results import ComparisonResults, FittedModel
from sbc_dropout.core.records import Array
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.responses.predictive import Check
from sbc_dropout.dropout.responses.reading import Responses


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
    def hazard(self) -> Array:
        """(draw, page but the last): the chance to quit after a page, for those who reach it."""
        return (self.last_page / np.maximum(self.retention, 1e-300))[:, :-1]


@dataclass(frozen=True, repr=False)
class AnalysisResults(ComparisonResults):
    fits: dict[str, SurveyFit]
    responses: Responses
    groups: dict[str, SurveyFit]  # the chosen model, fitted to each group
    differences: pd.DataFrame  # each group less the first
    posterior_sbc: Results | None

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
