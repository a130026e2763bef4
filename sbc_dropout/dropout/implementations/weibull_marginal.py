"""The Weibull stand-in, summed out: P(α > k) = exp(−(k/b)^a)."""

from sbc_dropout.core.records import Data, Fitter, Posterior, Settings
from sbc_dropout.dropout.implementations.pymc_histogram import summed_out_potential
from sbc_dropout.dropout.likelihood import mean_hazard
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.dropout.tuned.sampler import make_fitter


def with_theta(model: Model, posterior: Posterior) -> Posterior:
    theta = mean_hazard(posterior.draws["a"], posterior.draws["b"], model.survey.pages)
    return posterior._replace(draws={"theta": theta, **posterior.draws}, internal=("a", "b"))


def prepare(study: DropoutStudy, settings: Settings) -> Fitter:
    model = study.model.as_weibull()
    fitter = make_fitter(model, summed_out_potential(model), settings)

    def fit(data: Data, seed: int) -> Posterior:
        return with_theta(model, fitter.fit(data, seed))

    return Fitter(fit)
