"""Summed-out PyMC models of one block of histogram cells, and their potential energy in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import disconnected_grad

from sbc_dropout.dropout.cells import BLOCK, Cells
from sbc_dropout.dropout.implementations.pymc_parts import (
    Named,
    declare_priors,
    log_page_weights,
    placeholder,
    to_jax,
)
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.tuned.nuts import Potential, with_gradient


def log_chances(model: Model, values: Named, answered: Any, log_choose: Any) -> Any:
    """log Σₚ P(p pages) · Binomial(y | items on p pages, logistic(β₀ + β₁ p)), for each y."""
    items = np.array(model.survey.items_seen, dtype=float)
    logits = values["beta0"] + values["beta1"] * np.arange(1.0, items.size + 1)
    log_answer, log_skip = -pt.softplus(-logits)[:, None], -pt.softplus(logits)[:, None]
    joint = log_page_weights(model, values)[:, None] + log_choose
    joint += answered * log_answer + (items[:, None] - answered) * log_skip
    peak = disconnected_grad(joint.max(axis=0))
    return peak + pt.log(pt.exp(joint - peak).sum(axis=0))


def summed_out_potential(model: Model) -> Potential:
    with pm.Model() as stated:
        values = declare_priors(model)
        answered, people = placeholder("answered", (BLOCK,)), placeholder("people", (BLOCK,))
        log_choose = placeholder("log_choose", (model.survey.pages, BLOCK))
        pm.Potential("y", (people * log_chances(model, values, answered, log_choose)).sum())
    return blockwise_potential(model, stated, stated.datalogp)


def blockwise_potential(model: Model, stated: pm.Model, block_log_likelihood: Any) -> Potential:
    """The model's prior, and its likelihood summed over the occupied blocks, with PyMC's gradients.

    The model's data are named as the fields of `Cells`.
    """
    inputs = [stated.rvs_to_values[stated[name]] for name in model.parameters]
    names = [name for name in Cells._fields if name in stated]

    def energy_function(log_density: Any, data: list[Any]) -> Any:
        energy = rewrite_pregrad(-log_density)
        gradient = pt.stack(pt.grad(energy, inputs, disconnected_inputs="ignore"))
        return to_jax(inputs, data, [energy, gradient])

    prior = energy_function(stated.varlogp, [])
    likelihood = energy_function(block_log_likelihood, [stated[name] for name in names])

    def energy_and_gradient(point: Any, cells: Cells) -> tuple[Any, Any]:
        def add_block(block: Any, sums: Any) -> Any:
            data = [getattr(cells, name)[block] for name in names]
            return jax.tree.map(jnp.add, sums, tuple(likelihood(*point, *data)))

        return jax.lax.fori_loop(0, cells.used, add_block, tuple(prior(*point)))

    return with_gradient(energy_and_gradient)
