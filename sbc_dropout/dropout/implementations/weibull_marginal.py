"""The Weibull stand-in, summed out: P(α > k) = exp(−(k/b)^a)."""

from dataclasses import replace
from functools import partial

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Fitter, Posterior, Settings
from sbc_dropout.dropout.implementations.pymc_marginal import prepare_tuned, summed_out_target
from sbc_dropout.dropout.likelihood import mean_hazard
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy


def with_theta(model: Model, posterior: Posterior) -> Posterior:
    theta = mean_hazard(posterior.draws["a"], posterior.draws["b"], model.survey.pages)
    return posterior._replace(draws={"theta": theta, **posterior.draws}, internal=("a", "b"))


def state(study: DropoutStudy, settings: Settings) -> Target:
    model = study.model.as_weibull()
    target = summed_out_target(model, study.people(settings))
    return replace(target, finish=partial(with_theta, model))


def prepare(study: DropoutStudy, settings: Settings) -> Fitter[Posterior]:
    model = study.model.as_weibull()
    fitter = prepare_tuned(model, settings)
    return Fitter(lambda data, seed: with_theta(model, fitter.fit(data, seed)))
