"""Model 3 in NumPyro, with z and α summed out.

    P(p pages) = (1 − ω) · P(min(α, last page) = p) + ω · [p = stop page]
    P(y)       = Σₚ P(p pages) · Binomial(y | items on p pages, logistic(β₀ + β₁ p))

People with the same count y share one term, so the cost does not grow with their number.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import log_sigmoid, logsumexp

from sbc_dropout.core.records import Data
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.priors import Centre, Prior

type Named = dict[str, jax.Array]


def summed_out(model: Model, cells: Data, centres: Mapping[str, Centre] | None = None) -> None:
    """`cells` has the distinct `counts`, the `people` with each, and `log_choose` (page, count)."""
    values = declare_priors(model, centres)
    theta, y = values["theta"], cells["counts"]
    pages = np.arange(1, model.survey.pages + 1)[:, None]
    items = np.array(model.survey.items_seen)[:, None]

    # P(α = p) = θ (1 − θ)^(p − 1), but the last page takes all who reach it.
    log_pages = jnp.log1p(-theta) * (pages - 1) + jnp.log(theta) * (pages < model.survey.pages)
    if model.stop_page:
        omega = values["omega"]
        log_free = jnp.log1p(-omega) + log_pages
        log_at_stop = jnp.logaddexp(log_free, jnp.log(omega))
        log_pages = jnp.where(pages == model.stop_page, log_at_stop, log_free)

    logit_psi = values["beta0"] + values["beta1"] * pages
    log_answer, log_skip = log_sigmoid(logit_psi), log_sigmoid(-logit_psi)
    log_binomial = cells["log_choose"] + y * log_answer + (items - y) * log_skip
    numpyro.factor("y", jnp.sum(cells["people"] * logsumexp(log_pages + log_binomial, axis=0)))


def declare_priors(model: Model, centres: Mapping[str, Centre] | None = None) -> Named:
    centres = centres or {}
    return {
        name: numpyro.sample(name, _distribution(prior, centres.get(name)))
        for name, prior in model.priors.items()
    }


def _distribution(prior: Prior, centre: Centre | None) -> dist.Distribution:
    law = getattr(dist, prior.family)(*prior.arguments)
    if centre:
        law.support = _CentredReal(centre)
    return law


class _CentredReal(dist.constraints.Constraint):
    """The real line, with a sampler's origin at the centre and its unit the centre's scale.

    NumPyro starts within ±2 of the origin, which would otherwise throw β₁ into another mode.
    """

    def __init__(self, centre: Centre) -> None:
        self.centre = centre

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.isfinite(x)

    def feasible_like(self, prototype: jax.Array) -> jax.Array:
        return jnp.full_like(prototype, self.centre.location)

    def tree_flatten(self) -> tuple[tuple[()], tuple[tuple[()], dict[str, Centre]]]:
        return (), ((), {"centre": self.centre})


@dist.transforms.biject_to.register(_CentredReal)
def _from_centre(support: _CentredReal) -> dist.transforms.Transform:
    return dist.transforms.AffineTransform(*support.centre)
