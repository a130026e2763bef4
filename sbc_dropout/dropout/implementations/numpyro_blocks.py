"""All the summed-out models in NumPyro, with a gradient that visits only the occupied cells."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.nn import log_sigmoid, sigmoid
from jax.scipy.special import logsumexp

import sbc_dropout.frameworks.jax_setup  # noqa: F401
from sbc_dropout.core.records import Array
from sbc_dropout.dropout.cells import Cells
from sbc_dropout.dropout.implementations.numpyro_summed_out import Named, declare_priors
from sbc_dropout.dropout.kernels.density import LOGIT_LIMIT
from sbc_dropout.dropout.models import Model

type LogJoint = Callable[[jax.Array, Array], jax.Array]  # (terms by page, counts) → (page, cell)


def summed_out_in_blocks(model: Model, cells: Cells) -> None:
    """P(y) = Σₚ P(p pages | θ, ω) · Binomial(y | items on p pages, logistic(β₀ + β₁ p))."""
    numpyro.factor("answered", log_likelihood(model, declare_priors(model), cells))


def log_likelihood(model: Model, values: Named, cells: Cells) -> jax.Array:
    items = np.array(model.survey.items_seen, dtype=float)
    log_weights, logits = _log_page_weights(model, values), _logits(model, values)
    if model.parts.answering == "beta_binomial":
        total = (1 - values["rho"]) / values["rho"]
        a, b = total * sigmoid(logits), total * sigmoid(-logits)
        by_page = log_weights - _log_rising(total, items), a, b
        log_joint = _beta_binomial
    else:
        by_page = log_weights, log_sigmoid(logits), log_sigmoid(-logits)
        log_joint = _binomial
    result = _log_mixture(partial(log_joint, items[:, None]), jnp.stack(by_page), cells)
    if model.starters_only:
        log_starts = jnp.log(-jnp.expm1(_log_no_answer(model, values, logits, items)))
        result -= cells.people.sum() * logsumexp(log_weights + log_starts)
    return result


def _log_page_weights(model: Model, values: Named) -> jax.Array:
    pages = model.survey.pages
    if model.parts.pages == "geometric":
        log_reach = jnp.log1p(-values["theta"]) * np.arange(pages)
        log_weights = log_reach + (np.arange(pages) < pages - 1) * jnp.log(values["theta"])
    else:
        if model.parts.pages == "weibull":
            exponent = values["a"] * jnp.log(np.arange(1, pages) / values["b"])
            log_stay = -jnp.diff(jnp.exp(jnp.clip(exponent, -600, 600)), prepend=0.0)
            log_quit = jnp.log(-jnp.expm1(jnp.minimum(log_stay, -1e-300)))
        else:
            usual, *shifts = (values[name] for name in model.page_parameters)
            logits = jnp.log(usual) - jnp.log1p(-usual) + jnp.array(shifts)
            log_stay, log_quit = log_sigmoid(-logits), log_sigmoid(logits)
        log_weights = jnp.append(0.0, jnp.cumsum(log_stay)) + jnp.append(log_quit, 0.0)
    if model.stop_page is None:
        return log_weights
    log_weights += jnp.log1p(-values["omega"])
    at_stop = jnp.logaddexp(log_weights[model.stop_page - 1], jnp.log(values["omega"]))
    return jnp.where(np.arange(1, pages + 1) == model.stop_page, at_stop, log_weights)


def _logits(model: Model, values: Named) -> jax.Array:
    pages = np.arange(1, model.survey.pages + 1)
    if model.parts.answering == "constant":
        return jnp.full(pages.size, jnp.log(values["psi"]) - jnp.log1p(-values["psi"]))
    logits = values["beta0"] + values["beta1"] * pages
    if model.starters_only or model.parts.answering == "beta_binomial":
        return jnp.clip(logits, -LOGIT_LIMIT, LOGIT_LIMIT)
    return logits


def _log_no_answer(model: Model, values: Named, logits: jax.Array, items: Array) -> jax.Array:
    if model.parts.answering != "beta_binomial":
        return log_sigmoid(-logits) * items
    total, item = (1 - values["rho"]) / values["rho"], np.arange(model.survey.items)
    chances = jnp.minimum(sigmoid(logits)[:, None] * total / (total + item), 1 - 1e-15)
    return jnp.sum((item < items[:, None]) * jnp.log1p(-chances), axis=1)


def _binomial(items: Array, by_page: jax.Array, y: Array) -> jax.Array:
    log_weights, log_answer, log_skip = by_page[..., None]
    return log_weights + y * log_answer + (items - y) * log_skip


def _beta_binomial(items: Array, by_page: jax.Array, y: Array) -> jax.Array:
    log_weights, a, b = by_page[..., None]
    return log_weights + _log_rising(a, y) + _log_rising(b, jnp.maximum(items - y, 0))


def _log_rising(a: jax.Array, count: jax.Array | Array) -> jax.Array:
    """log Γ(a + count) − log Γ(a), by Stirling's series at a + 6.

    Two calls of `gammaln` would cancel as ρ nears 0, and are slower.
    """

    def series(x: jax.Array) -> jax.Array:
        square = (1 / x) ** 2
        return (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / x

    far = a + 6
    stirling = (far - 0.5) * jnp.log1p(count / far) + count * (jnp.log(far + count) - 1)
    skipped = math.prod(1 + count * (1 / (a + i)) for i in range(1, 6))
    first = jnp.log(jnp.where(count > 0, a + count, 1.0)) - (count > 0) * jnp.log(a)
    return stirling + series(far + count) - series(far) - jnp.log(skipped) - first


def _sum_blocks(
    log_joint: LogJoint, by_page: jax.Array, cells: Cells
) -> tuple[jax.Array, jax.Array]:
    """Σ people · log Σₚ exp(joint), and its gradient, which reuses the mixture weights."""

    def add_block(
        block: jax.Array, sums: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        joint, pull_back = jax.vjp(lambda p: log_joint(p, cells.counts[block]), by_page)
        joint += cells.log_choose[block]
        peak = joint.max(axis=0)
        shares = jnp.exp(joint - peak)
        total, people = shares.sum(axis=0), cells.people[block]
        value = jnp.sum(people * (peak + jnp.log(total)))
        return sums[0] + value, sums[1] + pull_back(shares * (people / total))[0]

    return jax.lax.fori_loop(0, cells.used, add_block, (0.0, jnp.zeros_like(by_page)))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _log_mixture(log_joint: LogJoint, by_page: jax.Array, cells: Cells) -> jax.Array:
    return _sum_blocks(log_joint, by_page, cells)[0]


_log_mixture.defvjp(_sum_blocks, lambda _, gradient, scale: (scale * gradient, None))
