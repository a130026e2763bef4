"""The break-off model, in NumPyro.

    P(leave after step s | reach it) = 1 − exp(−exp(log_hazard[s] + x · effect))
    P(routed past step s)            = routed[s]
    P(answer item j | shown)         = logistic(answering[j] + spread · u)

u is a person's thoroughness, on a grid with normal weights. It is summed out, and so is the step
after which they left. The likelihood is conditioned on at least one answer.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import logsumexp, softplus

from sbc_dropout.dropout.breakoff.cells import Cells, Layout

type Named = dict[str, jax.Array]

THOROUGHNESS = np.linspace(-3, 3, 11)
LOG_SHARES = -(THOROUGHNESS**2) / 2 - np.log(np.exp(-(THOROUGHNESS**2) / 2).sum())
_EXACT_PATTERNS = 24  # of covariates; between more, the tables are interpolated


def breakoff(layout: Layout, cells: Cells) -> None:
    values = declare_priors(layout, cells.covariates.shape[1])
    numpyro.factor("answers", log_likelihood(values, layout, cells))


def declare_priors(layout: Layout, columns: int) -> Named:
    """The logistic law's tails let one step lose far more than the usual share."""
    usual = numpyro.sample("usual_log_hazard", dist.Normal(np.log(0.2 / layout.steps), 1.5))
    centre, scale = np.where(layout.is_sure, [[9.0], [1.0]], [[2.0], [2.5]])
    laws = {
        "log_hazard": dist.Logistic(usual, 0.7).expand([layout.hazards]),
        "effect": dist.Normal(0, 1.5).expand([columns]),
        "routed": dist.Beta(1, 9).expand([layout.routable.size]),
        "answering": dist.Normal(centre, scale),
        "spread": dist.Gamma(3, 3),
    }
    return {
        name: jnp.zeros(0) if 0 in law.batch_shape else numpyro.sample(name, law)
        for name, law in laws.items()
    }


class Tables(NamedTuple):
    """Logarithms, by (step, hazard ratio, thoroughness), given that a person reached the step."""

    shown: jax.Array  # they are shown it and answer nothing
    blank: jax.Array  # that, or they are routed past it
    stay: jax.Array  # they go on to the next
    finish: jax.Array  # they answer nothing after it, and finish
    leave: jax.Array  # they answer nothing after it, and leave there or later
    start: jax.Array  # by hazard ratio alone: they answer anything at all


def tabulate(values: Named, layout: Layout, log_ratios: jax.Array) -> Tables:
    logits = values["answering"][:, None] + values["spread"] * THOROUGHNESS
    shown = -jax.ops.segment_sum(softplus(logits), layout.step_of, layout.steps, True)[:, None]
    blank = shown
    if layout.routable.size:
        routed = values["routed"][:, None, None]
        shown = shown.at[layout.routable].add(jnp.log1p(-routed))
        blank = shown.at[layout.routable].set(
            jnp.logaddexp(shown[layout.routable], jnp.log(routed))
        )
    stay = -jnp.exp(values["log_hazard"][:, None, None] + log_ratios[:, None])
    stay = jnp.pad(stay, ((0, layout.steps - layout.hazards), (0, 0), (0, 0)))
    silent = stay + jnp.pad(blank[1:], ((0, 1), (0, 0), (0, 0)))  # they go on, and answer nothing

    def step_back(
        later: tuple[jax.Array, jax.Array], here: tuple[jax.Array, jax.Array, jax.Array]
    ) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
        (finish, leave), (log_silent, chance_silent, quit) = later, here
        now = log_silent + finish, quit + chance_silent * leave
        return now, now

    steps, nothing = (silent, jnp.exp(silent), -jnp.expm1(stay)), jnp.zeros(silent.shape[1:])
    finish, leave = jax.lax.scan(step_back, (nothing, nothing), steps, reverse=True)[1]
    never = jnp.exp(LOG_SHARES + blank[0]) * (jnp.exp(finish[0]) + leave[0])
    return Tables(shown, blank, stay, finish, jnp.log(leave + 1e-300), jnp.log1p(-never.sum(1)))


def log_cell_chances(values: Named, layout: Layout, cells: Cells) -> jax.Array:
    """Of one person in each cell, but for the term in which the items' logits enter linearly."""
    log_ratios = jnp.dot(cells.covariates, values["effect"])
    is_exact = len(log_ratios) <= _EXACT_PATTERNS
    nodes = jnp.linspace(log_ratios.min() - 1e-6, log_ratios.max() + 1e-6, _EXACT_PATTERNS)
    tables = tabulate(values, layout, log_ratios if is_exact else nodes)
    endings = [jnp.logaddexp(tables.finish, tables.leave), tables.finish, tables.leave]
    endings.append(jnp.broadcast_to(jnp.log(1e-300 - jnp.expm1(tables.stay)), tables.leave.shape))
    table = jnp.stack(endings) + tables.shown.cumsum(axis=0) + LOG_SHARES - tables.start[:, None]
    if is_exact:
        joint = table[cells.ending, cells.step, cells.pattern]
    else:
        below, part = jnp.divmod((log_ratios[cells.pattern] - nodes[0]) / (nodes[1] - nodes[0]), 1)
        low, high = (table[cells.ending, cells.step, below.astype(int) + k] for k in (0, 1))
        joint = low + part[:, None] * (high - low)
    # As (thoroughness, cell), the sum below is twice as quick.
    joint = joint.T + values["spread"] * THOROUGHNESS[:, None] * cells.answers
    if layout.routable.size:
        joint += (tables.blank - tables.shown)[layout.routable, 0].T @ cells.blank.T
    before = jnp.append(0, jnp.exp(values["log_hazard"]).cumsum())
    return logsumexp(joint, axis=0) - before[cells.step] * jnp.exp(log_ratios)[cells.pattern]


def log_likelihood(values: Named, layout: Layout, cells: Cells) -> jax.Array:
    by_cell = log_cell_chances(values, layout, cells)
    return cells.answered @ values["answering"] + cells.people @ by_cell
