"""A drop-out model as a candidate in a comparison."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from sbc_dropout.comparison.job import Assessment
from sbc_dropout.core.records import Array, Data, Fitter, Posterior, Settings, Values
from sbc_dropout.dropout.generator import draw_prior
from sbc_dropout.dropout.implementations.numpyro import make_potential
from sbc_dropout.dropout.kernels import density
from sbc_dropout.dropout.likelihood import (
    Histogram,
    log_likelihood,
    make_target,
    mean_hazard,
    to_matrix,
)
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.responses.predictive import check_histogram
from sbc_dropout.dropout.tuned.sampler import make_fitter

_CURVE_DRAWS = 500


class DropoutModel:
    def __init__(self, model: Model, histograms: Sequence[Array]) -> None:
        """Each histogram has the people with 0, 1, 2, … answers."""
        self._model = model
        self._histograms = histograms
        self.discrete: tuple[str, ...] = ()
        self.log_effects: tuple[str, ...] = ()
        self.labels: dict[str, str] = {}

    def compile(self, settings: Settings) -> Fitter[Posterior]:
        careful = Settings(None, *settings.lengths(chains=4, warmup=100, draws=1000))
        return make_fitter(self._model, make_potential(self._model), careful)

    def data(self, index: int) -> Data:
        people = self._histograms[index]
        return {"answered": np.repeat(np.arange(people.size), people)}

    def log_density(self, values: Values, data: Data) -> float:
        """Up to the priors, which are in the job's key."""
        return float(log_likelihood(self._model, values, Histogram.of(data["answered"]))[0])

    def assess(self, posterior: Posterior, data: Data, rng: np.random.Generator) -> Assessment:
        """The likelihood has one person's term for each occupied cell."""
        model, draws = self._model, dict(posterior.draws)
        histogram = Histogram.of(data["answered"])
        matrix = to_matrix(model, draws)
        target = make_target(model, histogram)
        terms = np.array([density.log_cell_chances(draw, target) for draw in matrix])
        prior = {name: draw_prior(each, rng, 4000) for name, each in model.priors.items()}
        if model.parts.pages == "weibull":
            for values in (draws, prior):
                values["theta"] = mean_hazard(values["a"], values["b"], model.survey.pages)
        curves = _curves(model, matrix[rng.permutation(len(matrix))[:_CURVE_DRAWS]])
        observed = np.bincount(data["answered"], minlength=model.survey.items + 1)[1:]
        check = check_histogram(observed, curves.pop("chances"), rng)
        return Assessment(
            draws=draws,
            prior=prior,
            log_likelihood=terms.reshape(*draws[model.parameters[0]].shape, -1),
            outcome=histogram.answered,
            weights=histogram.people,
            is_mass=np.full(histogram.answered.size, True),
            checks={"histogram": check.p_value},
            predictions=curves | check.to_arrays(),
        )


def _curves(model: Model, matrix: Array) -> Values:
    """All from the joint law of pages and count, among people who answered something."""
    every_count = np.arange(1, model.survey.items + 1)
    target = make_target(model, Histogram(every_count, np.ones_like(every_count)))
    possible = np.arange(every_count.size) < target.reach[:, None]
    by_draw: dict[str, list[Array]] = {"chances": [], "last_page": [], "psi": []}
    latents = np.zeros((model.survey.pages + 1, every_count.size))
    for draw in matrix:
        log_weights = density.log_page_weights(draw, target)
        joint = np.where(possible, density.log_joint(draw, target, log_weights), -np.inf)
        chances, given_count = softmax(joint), softmax(np.maximum(joint, -1e300), axis=0)
        by_draw["chances"].append(chances.sum(axis=0))
        by_draw["last_page"].append(chances.sum(axis=1))
        by_draw["psi"].append(np.exp(density.log_answer_and_skip(draw, target)[0]))
        latents[:-1] += given_count
        if stop := model.stop_page:
            omega = draw[model.parameters.index("omega")]
            latents[-1] += given_count[stop - 1] * omega / np.exp(log_weights[stop - 1])
    return {name: np.array(rows) for name, rows in by_draw.items()} | {
        "latents": latents.T / len(matrix)
    }
