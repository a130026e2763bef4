"""The schema of experiments on drop-out surveys."""

import re
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from sbc_dropout.calibration.settings import CalibrationSection
from sbc_dropout.comparison.settings import FittingSection
from sbc_dropout.core import limits
from sbc_dropout.dropout.models import MODELS
from sbc_dropout.dropout.priors import PRESETS, SUPPORT, check_prior
from sbc_dropout.dropout.survey import SAPA, SAPA_RESPONDENTS, Survey
from sbc_dropout.experiment.document import PlacedError, at
from sbc_dropout.experiment.fields import (
    Header,
    LengthsSection,
    OneOrMany,
    People,
    Section,
    Simulations,
    between,
    choose,
    one_of,
)
from sbc_dropout.report.files import COMPARISON_FILES

ANALYSIS_FILES = COMPARISON_FILES | {
    "respondents.csv": "row,answered,people,",
    "breakoff.csv": "group,step,",
}
NEEDS_PAGES = (
    "the items on each page. Give `pages` (--pages, or `survey.items_per_page`); SAPA's are "
    "18x4,25x10."
)


def _pages(value: object) -> object:
    """A list, or text such as 18x4,25x10: four pages of 18 items, then ten of 25."""
    if isinstance(value, str):
        runs = [
            re.fullmatch(r"\s*(\d+)\s*(?:[x×]\s*(\d+)\s*)?", p) for p in value.lower().split(",")
        ]
        if not all(runs):
            raise ValueError(f"can't read {value!r}. Write items × pages, like 18x4,25x10.")
        most = limits.PAGES + 1
        value = [int(run[1]) for run in runs if run for _ in range(min(int(run[2] or 1), most))]
    if isinstance(value, list | tuple) and len(value) > limits.PAGES:
        raise ValueError(f"that is over the limit of {limits.PAGES} pages.")
    return value


def _priors(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        return PRESETS[choose(value, "priors", PRESETS)]
    texts = dict(PRESETS["book"])
    for name, text in value.items():
        with at(str(name)):
            parameter = choose(name, "parameter", SUPPORT)
            check_prior(parameter, str(text))
        texts[parameter] = text
    return texts


Priors = Annotated[dict[str, str], BeforeValidator(_priors)]
ModelName = Annotated[str, one_of("model", MODELS)]


class SurveySection(Section):
    items_per_page: Annotated[
        tuple[Annotated[int, between(1, limits.ITEMS)], ...],
        Field(min_length=1),
        BeforeValidator(_pages),
    ] = SAPA.items_per_page
    stop_page: Annotated[int, between(1, limits.PAGES)] | None = None

    @property
    def layout(self) -> Survey:
        usual = self.items_per_page == SAPA.items_per_page
        stated = "stop_page" in self.model_fields_set
        return SAPA if usual and not stated else Survey(self.items_per_page, self.stop_page)

    @model_validator(mode="after")
    def _check(self) -> Self:
        layout = self.layout
        if layout.items > limits.ITEMS:
            cause = f"{layout.items:,} items are over the limit of {limits.ITEMS:,}."
            raise PlacedError(("items_per_page",), cause)
        if (layout.stop_page or 0) > layout.pages:
            raise PlacedError(("stop_page",), f"the survey has only {layout.pages} pages.")
        return self


class SurveyHeader(Header):
    survey: SurveySection = Field(default_factory=SurveySection)
    priors: Priors = PRESETS["book"]


class SimulatedSurveys(SurveyHeader):
    model: ModelName = "model3"
    respondents: People = SAPA_RESPONDENTS


class SimukSection(LengthsSection):
    simulations: Simulations = 20
    subsample: People = 200


def _switch(value: object) -> object:
    """`true` stands for a section with its defaults."""
    return {} if value is True else None if value is False else value


class SurveyCalibration(SimulatedSurveys, CalibrationSection):
    simuk: Annotated[SimukSection | None, BeforeValidator(_switch)] = None


def _with_baselines(value: object) -> object:
    """Columns, each perhaps as column=baseline; or a mapping from columns to baselines."""
    if isinstance(value, Mapping):
        return value
    names = value if isinstance(value, list | tuple) else [value]
    pairs = (str(name).partition("=") for name in names)
    return {column: baseline or None for column, _, baseline in pairs}


class DataSection(Section):
    path: object  # or a DataFrame
    items: Annotated[tuple[str, ...], OneOrMany] = ()
    exclude: Annotated[tuple[str, ...], OneOrMany] = ()
    count: str | None = None
    weight: str | None = None
    group: str | None = None
    order: Annotated[str, one_of("order", ("fixed", "random"))] | None = None
    finished: str | None = None  # a column, or column=value
    last_page: str | None = None
    covariates: Annotated[dict[str, str | None], BeforeValidator(_with_baselines)] = Field(
        default_factory=dict
    )
    drop: dict[str, Annotated[tuple[str, ...], OneOrMany]] = Field(default_factory=dict)
    missing: Annotated[tuple[str, ...], OneOrMany] | None = None
    sheet: str | None = None
    encoding: str | None = None
    source: str = ""  # what the data are and where to get them

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.items) == bool(self.count):
            raise ValueError(
                "give either `items` (the columns of a wide table, as in --items Q1:Q40) or "
                "`count` (a column of how many items each person answered)."
            )
        if self.count and self.order == "fixed":
            raise PlacedError(("order",), "a count does not show where anyone left. Give `items`.")
        return self


ModelNames = Annotated[tuple[ModelName, ...], OneOrMany]


class ComparedSurveys(SurveyHeader, FittingSection):
    def _or_all(self, names: tuple[str, ...]) -> list[str]:
        """Without an instructed stop, model2 would be model1 again."""
        stop = self.survey.layout.stop_page
        return list(dict.fromkeys(names or (m for m in MODELS if stop or m != "model2")))


class Analysis(ComparedSurveys):
    data: DataSection
    models: ModelNames = ()
    posterior_sbc: CalibrationSection | None = None

    @property
    def model_names(self) -> list[str]:
        return self._or_all(self.models)

    @property
    def stated_layout(self) -> Survey | None:
        """SAPA's is never assumed for a user's file."""
        return self.survey.layout if "items_per_page" in self.survey.model_fields_set else None

    @property
    def asks_for_count_models(self) -> bool:
        return bool(self.models or self.posterior_sbc or self.survey.stop_page)

    @model_validator(mode="after")
    def _check(self) -> Self:
        by_counts = self.data.count or self.data.order == "random" or self.asks_for_count_models
        if by_counts and not self.stated_layout:
            raise PlacedError(("survey",), f"the count models need {NEEDS_PAGES}")
        return self


class RecoverySection(Section):
    models: ModelNames = ()
    recovery: Simulations


class SurveyRecovery(ComparedSurveys):
    compare: RecoverySection
    respondents: Annotated[tuple[People, ...], OneOrMany, Field(min_length=1, max_length=10)] = (
        SAPA_RESPONDENTS,
    )

    @property
    def model_names(self) -> list[str]:
        return self._or_all(self.compare.models)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.model_names) < 2:
            raise PlacedError(("compare", "models"), "a recovery study needs two or more.")
        return self
