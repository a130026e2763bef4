"""Simulated drop-out surveys, as a study for the engine.

Planning a run imports this file, so SciPy and Numba are imported only where workers use them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sbc_dropout.core.naming import PLAIN, Naming
from sbc_dropout.core.records import Array, Data, Origin, Settings, Simulation, Values
from sbc_dropout.dropout.models import Model


@dataclass(frozen=True, eq=False)
class DropoutStudy:
    """Parameters from the priors; or, given `observed` counts, from their posterior.

    The second is posterior SBC: each data set is the observed people and as many new ones.
    """

    model: Model
    respondents: int
    observed: Array | None = None  # in random order
    discrete: frozenset[str] = frozenset()
    has_user_code: bool = False
    conditions: tuple[str, ...] = ()
    naming: Naming = PLAIN
    variables: tuple[str, ...] = ()

    @property
    def identity(self) -> object:
        return self.model, self.respondents, self.observed

    @property
    def origin(self) -> Origin:
        if self.observed is None:
            return Origin()
        from sbc_dropout.stats.diagnostics import error_of_means

        return Origin(False, error=error_of_means(_posterior_given(self, self.respondents // 2)))

    def people(self, settings: Settings) -> int:
        """How many of a survey's people an approach gets."""
        return settings.size or self.respondents

    def simulate(self, index: int, rng: np.random.Generator, size: int | None) -> Simulation:
        from sbc_dropout.dropout.generator import draw_parameters, draw_respondents

        size = size or self.respondents
        if self.observed is None:
            truth = draw_parameters(self.model, rng)
            answered = draw_respondents(self.model, truth, self.respondents, rng).answered[:size]
        else:
            draws = _posterior_given(self, size // 2)
            chosen = rng.integers(next(iter(draws.values())).size)
            truth = {name: values.flat[chosen] for name, values in draws.items()}
            new = draw_respondents(self.model, truth, size - size // 2, rng).answered
            answered = np.concatenate([self.observed[: size // 2], new])
        return Simulation(
            {name: np.asarray(x) for name, x in truth.items()}, {"answered": answered}
        )

    def record(self, values: Values, data: Data, given: Mapping[str, Array]) -> Values:
        return {}

    def derive(self, values: Values, data: Data) -> Values:
        from scipy.special import expit

        from sbc_dropout.dropout.likelihood import Histogram, log_likelihood

        derived = {
            f"psi_{page}": expit(values["beta0"] + values["beta1"] * page)
            for page in self.model.watched_pages
        }
        histogram = Histogram.of(data["answered"])
        derived |= self.model.page_hazards(values)
        return derived | {"log_likelihood": log_likelihood(self.model, values, histogram)}

    def sketch(self, data: Data) -> dict[str, Array]:
        return {"items answered": data["answered"]}


@lru_cache(maxsize=8)
def _posterior_given(study: DropoutStudy, count: int) -> Values:
    from sbc_dropout.dropout.likelihood import Histogram
    from sbc_dropout.dropout.tuned.reference import sample_reference

    assert study.observed is not None
    histogram = Histogram.of(study.observed[:count])
    return dict(sample_reference(study.model, histogram, np.random.default_rng(0), 4, 5000).draws)
