"""The break-off model, in NumPyro.

    P(leave after step s | reach it) = 1 − exp(−exp(log_hazard[s] + x · effect))
    P(routed past step s)            = routed[s]
    P(answer item j | shown)         = logistic(answering[j] + spread · u)

u is a person's thoroughness, on a grid with normal weights. It is summed out, and so is the step
after which they left. The likelihood is conditioned on at least one answer.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import logsumexp, softplus

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.breakoff.cells import FINISHED, LEFT_THERE, Cells, Layout

type Named = dict[str, jax.Array]
type LookUp = Callable[[Callable[[jax.Array], jax.Array]], jax.Array]

THOROUGHNESS = np.linspace(-3, 3, 11)
LOG_SHARES = -(THOROUGHNESS**2) / 2 - np.log(np.exp(-(THOROUGHNESS**2) / 2).sum())
# A far wider spread can mimic leaving, in a minor mode that traps chains.
_WIDEST = 4.0
_EXACT_PATTERNS = 12  # of covariates; between more, the tables are interpolated


def breakoff(layout: Layout, cells: Cells) -> None:
    values = declare_priors(layout, cells.covariates.shape[1])
    numpyro.factor("answers", log_likelihood(values, layout, cells))


def declare_priors(layout: Layout, columns: int) -> Named:
    """The logistic law's tails let one step lose far more than the usual share."""
    usual = numpyro.sample("usual_log_hazard", dist.Normal(np.log(0.2 / layout.steps), 1.5))
    centre, scale = np.where(layout.is_sure, [[9.0], [1.0]], [[2.0], [2.5]])
    up_to_widest = dist.transforms.AffineTransform(0, _WIDEST, dist.constraints.unit_interval)
    laws = {
        "log_hazard": dist.Logistic(usual, 0.7).expand([layout.hazards]),
        "effect": dist.Normal(0, 1.5).expand([columns]),
        "routed": dist.Beta(1, 9).expand([layout.routable.size]),
        "answering": dist.Normal(centre, scale),
        "spread": dist.TransformedDistribution(dist.Beta(3, 9), up_to_widest),
    }
    return {
        name: jnp.zeros(0) if 0 in law.batch_shape else numpyro.sample(name, law)
        for name, law in laws.items()
    }


class Tables(NamedTuple):
    """Given that a person reached a step. All but `silent` are logarithms."""

    shown: jax.Array  # (step, thoroughness): they are shown it, and answer nothing
    blank: jax.Array  # (step, thoroughness): that, or they are routed past it
    stay: jax.Array  # (step, hazard ratio): they go on to the next
    # (step, hazard ratio, thoroughness): they answer nothing after it, and are not marked finished
    silent: jax.Array
    start: jax.Array  # (hazard ratio): they answer anything at all


def tabulate(values: Named, layout: Layout, log_ratios: jax.Array) -> Tables:
    logits = values["answering"][:, None] + values["spread"] * THOROUGHNESS
    blank = shown = -jax.ops.segment_sum(softplus(logits), layout.step_of, layout.steps, True)
    if (routable := layout.routable).size:
        routed = values["routed"][:, None]
        shown = shown.at[routable].add(jnp.log1p(-routed))
        blank = shown.at[routable].set(jnp.logaddexp(shown[routable], jnp.log(routed)))
    stay = -jnp.exp(values["log_hazard"][:, None] + log_ratios)
    stay = jnp.pad(stay, ((0, layout.steps - layout.hazards), (0, 0)))

    def step_back(
        later: jax.Array, here: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        hazard, next_is_blank = here
        silent = hazard[:, None] + (1 - hazard[:, None]) * next_is_blank * later
        return silent, silent

    at_end = jnp.full((log_ratios.size, THOROUGHNESS.size), float(not layout.has_marker))
    steps = -jnp.expm1(stay), jnp.exp(jnp.pad(blank[1:], ((0, 1), (0, 0))))
    silent = jax.lax.scan(step_back, at_end, steps, reverse=True)[1]
    never = jnp.exp(blank[0]) * silent[0]
    if layout.has_marker:
        never += jnp.exp(stay.sum(axis=0)[:, None] + blank.sum(axis=0))
    return Tables(shown, blank, stay, silent, jnp.log1p(-never @ np.exp(LOG_SHARES)))


def log_cell_chances(values: Named, layout: Layout, cells: Cells) -> jax.Array:
    """Of one person in each cell, but for the term in which the items' logits enter linearly."""
    log_ratios = jnp.dot(cells.covariates, values["effect"])
    nodes, look_up = _interpolation(log_ratios, cells.pattern)
    tables = tabulate(values, layout, nodes)
    is_finished, is_left = cells.ending == FINISHED, cells.ending == LEFT_THERE
    so_far = tables.shown.cumsum(axis=0) + LOG_SHARES
    by_end = [
        so_far[:, None] + jnp.log(tables.silent + 1e-300),
        (so_far + tables.blank.sum(axis=0) - tables.blank.cumsum(axis=0))[:, None],
        so_far[:, None],
    ]
    table = jnp.concatenate(by_end, axis=1)
    own = nodes.size + is_left  # where no hazard ratio enters
    joint = look_up(lambda node: table[cells.step, jnp.where(is_finished | is_left, own, node)])
    # As (thoroughness, cell), the sum below is twice as quick.
    joint = joint.T + values["spread"] * THOROUGHNESS[:, None] * cells.answers
    if layout.routable.size:
        joint += (tables.blank - tables.shown)[layout.routable].T @ cells.blank.T
    rates, ratios = jnp.exp(values["log_hazard"]), jnp.exp(log_ratios)[cells.pattern]
    survived = jnp.append(0, rates.cumsum())[jnp.where(is_finished, layout.hazards, cells.step)]
    left = jnp.log(-jnp.expm1(-jnp.append(rates, 1)[cells.step] * ratios))
    started = look_up(lambda node: tables.start[node, None])[:, 0]
    return logsumexp(joint, axis=0) - survived * ratios + is_left * left - started


def _interpolation(log_ratios: jax.Array, pattern: Array) -> tuple[jax.Array, LookUp]:
    """The log hazard ratios to tabulate at, and the way from their rows to each cell's."""
    if log_ratios.size <= _EXACT_PATTERNS:
        return log_ratios, lambda rows: rows(jnp.asarray(pattern))
    nodes = jnp.linspace(log_ratios.min() - 1e-6, log_ratios.max() + 1e-6, _EXACT_PATTERNS)
    place = (log_ratios[pattern] - nodes[0]) / (nodes[1] - nodes[0])
    below = place.astype(int)
    part = (place - below)[:, None]
    return nodes, lambda rows: (1 - part) * rows(below) + part * rows(below + 1)


@partial(jax.jit, static_argnums=1)
def log_likelihood(values: Named, layout: Layout, cells: Cells) -> jax.Array:
    by_cell = log_cell_chances(values, layout, cells)
    return cells.answered @ values["answering"] + cells.people @ by_cell
