"""Model 3 in PyMC, with z and α summed out.

    P(p pages) = (1 − ω) · P(min(α, last page) = p) + ω · [p = stop page]
    P(y)       = Σₚ P(p pages) · Binomial(y | items on p pages, logistic(β₀ + β₁ p))

People with the same count y share one term, so the cost does not grow with their number.
"""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.gradient import disconnected_grad

from sbc_dropout.core.records import Data
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.priors import Centre, Prior
from sbc_dropout.dropout.survey import Survey

type Tensor = pt.TensorVariable
type Named = dict[str, Tensor]


def summed_out(model: Model, cells: Data, centres: Mapping[str, Centre] | None = None) -> pm.Model:
    """`cells` has the distinct `counts`, the `people` with each, and `log_choose` (page, count)."""
    with pm.Model() as pymc_model:
        values = declare_priors(model, centres)
        counts = pm.Data("counts", cells["counts"])
        people = pm.Data("people", cells["people"])
        log_choose = pm.Data("log_choose", cells["log_choose"])
        pm.Potential("y", pt.sum(people * log_chances(model, values, counts, log_choose)))
    return pymc_model


def log_chances(model: Model, values: Named, y: Tensor, log_choose: Tensor) -> Tensor:
    """log P(y), for each y. Pages run down the first axis."""
    pages = np.arange(1.0, model.survey.pages + 1)[:, None]
    items = np.array(model.survey.items_seen, dtype=float)[:, None]
    logit_psi = values["beta0"] + values["beta1"] * pages
    log_answer, log_skip = -pt.softplus(-logit_psi), -pt.softplus(logit_psi)
    log_binomial = log_choose + y * log_answer + (items - y) * log_skip
    return _log_sum_exp(log_page_weights(model, values)[:, None] + log_binomial)


def log_page_weights(model: Model, values: Named) -> Tensor:
    """log P(p pages), for each p."""
    if model.parts.pages == "geometric":
        log_quits_at = _geometric(values["theta"], model.survey)
    else:
        log_quits_at = _weibull(values["a"], values["b"], model.survey)
    if model.stop_page is None:
        return log_quits_at
    omega = values["omega"]
    log_free = pt.log1p(-omega) + log_quits_at
    log_at_stop = pt.log(pt.exp(log_free[model.stop_page - 1]) + omega)
    return pt.switch(np.arange(1, model.survey.pages + 1) == model.stop_page, log_at_stop, log_free)


def _geometric(theta: Tensor, survey: Survey) -> Tensor:
    """P(α = p) = θ (1 − θ)^(p − 1), but the last page takes all who reach it."""
    pages = np.arange(1.0, survey.pages + 1)
    return (pages - 1) * pt.log1p(-theta) + (pages < survey.pages) * pt.log(theta)


def _weibull(a: Tensor, b: Tensor, survey: Survey) -> Tensor:
    """The stand-in's law: P(α > p) = exp(−(p / b)^a)."""
    exponent = a * pt.log(np.arange(1.0, survey.pages) / b)
    log_reach = pt.concatenate([[0.0], -pt.exp(pt.clip(exponent, -600, 600))])
    log_quit = pt.log(-pt.expm1(pt.minimum(log_reach[1:] - log_reach[:-1], -1e-150)))
    return log_reach + pt.concatenate([log_quit, [0.0]])


def _log_sum_exp(terms: Tensor) -> Tensor:
    peak = disconnected_grad(terms.max(axis=0))
    return peak + pt.log(pt.exp(terms - peak).sum(axis=0))


def declare_priors(model: Model, centres: Mapping[str, Centre] | None = None) -> Named:
    centres = centres or {}
    return {name: _declare(name, prior, centres.get(name)) for name, prior in model.priors.items()}


def _declare(name: str, prior: Prior, centre: Centre | None) -> Tensor:
    # As float64 tensors: PyTensor would keep a number such as 0.5 in float32.
    arguments = [pt.constant(value, dtype="float64") for value in prior.arguments]
    start = {"transform": _Centred(centre), "initval": centre.location} if centre else {}
    if prior.family == "StudentT":
        return pm.StudentT(name, nu=arguments[0], mu=arguments[1], sigma=arguments[2], **start)
    return getattr(pm, prior.family)(name, *arguments, **start)


class _Centred(Transform):
    """Makes a sampler's unit the centre's scale, so that its jittered starts stay near it.

    An `initval` alone would not: PyMC adds up to ±1, which throws β₁ into another mode.
    """

    name = "centred"

    def __init__(self, centre: Centre) -> None:
        self._location, self._scale = centre

    def forward(self, value: Tensor, *_: Tensor) -> Tensor:
        return (value - self._location) / self._scale

    def backward(self, value: Tensor, *_: Tensor) -> Tensor:
        return self._location + self._scale * value

    def log_jac_det(self, value: Tensor, *_: Tensor) -> Tensor:
        return pt.full_like(value, np.log(self._scale))
