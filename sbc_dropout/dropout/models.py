"""The drop-out models, as plain records of three parts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sbc_dropout.core.records import Values
from sbc_dropout.dropout.priors import PRESETS, Prior, parse_prior
from sbc_dropout.dropout.survey import Survey


class Parts(NamedTuple):
    pages: Literal["geometric", "weibull", "free"]
    instructed_stop: bool
    answering: Literal["constant", "logistic", "beta_binomial"]


MODELS = {
    "model1": Parts("geometric", False, "constant"),
    "model2": Parts("geometric", True, "constant"),
    "model3": Parts("geometric", True, "logistic"),
    "weibull": Parts("weibull", True, "logistic"),
    # A free chance to quit at the stop page already covers those who stop as instructed.
    "free_hazard": Parts("free", False, "logistic"),
    "overdispersed": Parts("geometric", True, "beta_binomial"),
    "free_overdispersed": Parts("free", False, "beta_binomial"),
}
_ANSWER_PARAMETERS = {
    "constant": ("psi",),
    "logistic": ("beta0", "beta1"),
    "beta_binomial": ("beta0", "beta1", "rho"),
}


@dataclass(frozen=True)
class Model:
    name: str
    survey: Survey
    prior_texts: Mapping[str, str]
    starters_only: bool = False  # condition on at least one answer

    @property
    def identity(self) -> object:
        layout = self.survey.items_per_page, self.survey.stop_page
        return self.name, layout, self.priors, self.starters_only

    @property
    def parts(self) -> Parts:
        return MODELS[self.name]

    @property
    def stop_page(self) -> int | None:
        return self.survey.stop_page if self.parts.instructed_stop else None

    @cached_property
    def page_parameters(self) -> tuple[str, ...]:
        """A free hazard is the usual one, shifted on the logit scale."""
        hazards = ("hazard", *(f"shift_{page}" for page in range(1, self.survey.pages)))
        return {"geometric": ("theta",), "weibull": ("a", "b"), "free": hazards}[self.parts.pages]

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """In the order of every parameter vector: pages, instructed stop, answering."""
        stop = ("omega",) if self.stop_page else ()
        return self.page_parameters + stop + _ANSWER_PARAMETERS[self.parts.answering]

    @cached_property
    def priors(self) -> dict[str, Prior]:
        weibull = f"Uniform(0, {max(14, self.survey.pages)})"
        texts = {"a": weibull, "b": weibull, **PRESETS["book"], **self.prior_texts}
        return {name: parse_prior(texts[name.split("_")[0]]) for name in self.parameters}

    def page_hazards(self, values: Mapping[str, ArrayLike]) -> Values:
        """Under free hazards, the chance to quit after each page."""
        if self.parts.pages != "free":
            return {}
        usual, shifts = np.asarray(values["hazard"]), self.page_parameters[1:]
        odds = (usual * np.exp(np.clip(values[name], -500, 500)) for name in shifts)
        return {f"hazard_{page}": x / (x + (1 - usual)) for page, x in enumerate(odds, 1)}

    def as_weibull(self) -> Model:
        return replace(self, name="weibull")

    @property
    def watched_pages(self) -> tuple[int, ...]:
        """The pages whose ψ is a test quantity."""
        if self.parts.answering == "constant":
            return ()
        return tuple(sorted({self.survey.stop_page or self.survey.pages, self.survey.pages}))

    @property
    def symbols(self) -> dict[str, str]:
        """How reports write the quantities."""
        greek = {"theta": "θ", "omega": "ω", "beta0": "β₀", "beta1": "β₁", "psi": "ψ", "rho": "ρ"}
        pages = range(1, self.survey.pages + 1)
        return (
            greek
            | {f"psi_{page}": f"ψ at page {page}" for page in pages}
            | {"hazard": "usual chance to quit"}
            | {f"hazard_{page}": f"quit after page {page}" for page in pages}
        )


def describe_priors(models: Iterable[Model]) -> str:
    priors = {key.partition("_")[0]: prior for each in models for key, prior in each.priors.items()}
    return ", ".join(f"{name} ~ {prior}" for name, prior in priors.items())
