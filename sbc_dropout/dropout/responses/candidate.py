"""A drop-out model as a candidate in a comparison."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from sbc_dropout.comparison.job import Assessment, Terms
from sbc_dropout.core.records import Array, Data, Fitter, LogEvidence, Posterior, Settings, Values
from sbc_dropout.dropout.generator import draw_parameters, draw_prior, draw_respondents
from sbc_dropout.dropout.implementations.numpyro import make_potential
from sbc_dropout.dropout.kernels import density
from sbc_dropout.dropout.likelihood import (
    Histogram,
    log_likelihood,
    log_prior_constant,
    make_target,
    mean_hazard,
    to_matrix,
    to_points,
)
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.tuned.reference import tempered_evidence
from sbc_dropout.dropout.tuned.sampler import make_fitter
from sbc_dropout.stats.bridge import bridge
from sbc_dropout.stats.predictive import check_histogram

_CURVE_DRAWS = 500
_MOST_TEMPERED = 6  # parameters; beyond them it would take far longer than the fit


class DropoutModel:
    def __init__(self, model: Model, histograms: Sequence[Array]) -> None:
        """Each histogram has the people with 0, 1, 2, … answers."""
        self._model = model
        self._histograms = histograms
        self.discrete: tuple[str, ...] = ()
        self.log_effects: tuple[str, ...] = ()
        self.labels: dict[str, str] = {}
        self.units: Array | None = None
        self.can_refit = True

    def compile(self, settings: Settings) -> Fitter[Posterior]:
        lengths = (
            settings.lengths(4, 100, 1000) if settings.thorough else settings.lengths(2, 50, 500)
        )
        return make_fitter(self._model, make_potential(self._model), Settings(None, *lengths))

    def data(self, index: int) -> Data:
        people = self._histograms[index]
        return {"answered": np.repeat(np.arange(people.size), people)}

    def log_density(self, values: Values, data: Data) -> float:
        """Up to the priors, which are in the job's key."""
        return float(log_likelihood(self._model, values, Histogram.of(data["answered"]))[0])

    def score(self, posterior: Posterior, data: Data) -> Terms:
        """The likelihood has one person's term for each occupied cell."""
        histogram = Histogram.of(data["answered"])
        target = make_target(self._model, histogram)
        matrix = to_matrix(self._model, posterior.draws)
        terms = np.array([density.log_cell_chances(draw, target) for draw in matrix])
        chains = len(posterior.draws[self._model.parameters[0]])
        return Terms(terms.reshape(chains, -1, terms.shape[1]), histogram.people)

    def without(self, data: Data, terms: Array) -> Data:
        answered, people = Histogram.of(data["answered"])
        return {"answered": np.repeat(answered, people - terms)}

    def integrate(self, posterior: Posterior, data: Data, rng: np.random.Generator) -> LogEvidence:
        """One normal proposal may not bridge to several modes or a long ridge; tempering does."""
        target = make_target(self._model, Histogram.of(data["answered"]))
        constant = log_prior_constant(target)
        points = to_points(self._model, posterior.draws)
        found = bridge(points, lambda x: density.log_posteriors(x, target) + constant, rng)
        can_temper = len(self._model.parameters) <= _MOST_TEMPERED
        return tempered_evidence(target, rng) if found.withheld and can_temper else found

    def normalise(self, integral: LogEvidence, posterior: Posterior, data: Data) -> LogEvidence:
        return integral

    def stated_evidence(self, data: Data, seed: int) -> None:
        return None

    def simulate(self, rng: np.random.Generator, size: int | None) -> Array:
        assert size is not None and not self._model.starters_only
        return draw_respondents(self._model, draw_parameters(self._model, rng), size, rng).answered

    def observe(self, outcome: Array) -> Data:
        return {"answered": outcome}

    def assess(self, posterior: Posterior, data: Data, rng: np.random.Generator) -> Assessment:
        model, draws = self._model, dict(posterior.draws)
        histogram = Histogram.of(data["answered"])
        matrix = to_matrix(model, draws)
        prior = {name: draw_prior(each, rng, 4000) for name, each in model.priors.items()}
        if model.parts.pages == "weibull":
            for values in (draws, prior):
                values["theta"] = mean_hazard(values["a"], values["b"], model.survey.pages)
        for values in (draws, prior):
            values |= model.page_hazards(values)
        curves = _curves(model, matrix[rng.permutation(len(matrix))[:_CURVE_DRAWS]])
        observed = np.bincount(data["answered"], minlength=model.survey.items + 1)[1:]
        check = check_histogram(observed, curves.pop("chances"), rng)
        return Assessment(
            draws=draws,
            prior=prior,
            log_likelihood=self.score(posterior, data).log_likelihood,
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
        log_weights = density.log_page_weights(draw, target.laws)
        joint = np.where(possible, density.log_joint(draw, target, log_weights), -np.inf)
        chances, given_count = softmax(joint), softmax(np.maximum(joint, -1e300), axis=0)
        by_draw["chances"].append(chances.sum(axis=0))
        by_draw["last_page"].append(chances.sum(axis=1))
        by_draw["psi"].append(np.exp(density.log_answer_and_skip(draw, target.laws)[0]))
        latents[:-1] += given_count
        if stop := model.stop_page:
            omega = draw[model.parameters.index("omega")]
            latents[-1] += given_count[stop - 1] * omega / np.exp(log_weights[stop - 1])
    return {name: np.array(rows) for name, rows in by_draw.items()} | {
        "latents": latents.T / len(matrix)
    }
