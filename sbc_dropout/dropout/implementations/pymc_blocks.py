"""A summed-out PyMC model of one block of cells, as the tuned sampler's potential energy."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad

from sbc_dropout.core.records import Data
from sbc_dropout.dropout.cells import BLOCK, Cells, occupied_cells
from sbc_dropout.dropout.implementations.pymc_summed_out import Tensor, summed_out
from sbc_dropout.dropout.likelihood import Histogram
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.tuned.nuts import Potential, with_gradient
from sbc_dropout.frameworks.pytensor_graphs import to_jax

type _Energy = tuple[jax.Array, jax.Array]  # and its gradient


def empty_block(model: Model) -> Data:
    return occupied_cells(model, Histogram.of(np.array([0])), BLOCK)


def summed_out_potential(model: Model) -> Potential[Cells]:
    pymc_model = summed_out(model, empty_block(model))
    return blockwise_potential(model, pymc_model, pymc_model.datalogp)


def blockwise_potential(
    model: Model, pymc_model: pm.Model, block_log_likelihood: Tensor
) -> Potential[Cells]:
    """The model's prior, and its likelihood summed over the occupied blocks, with PyMC's gradients.

    The model's data are named as the fields of `Cells`.
    """
    inputs = [pymc_model.rvs_to_values[pymc_model[name]] for name in model.parameters]
    names = [name for name in Cells._fields if name in pymc_model]

    def energy_function(log_density: Tensor, data: list[Tensor]) -> Callable[..., _Energy]:
        energy = rewrite_pregrad(-log_density)
        gradient = pt.stack(pt.grad(energy, inputs, disconnected_inputs="ignore"))
        return to_jax(inputs, data, [energy, gradient])

    prior = energy_function(pymc_model.varlogp, [])
    likelihood = energy_function(block_log_likelihood, [pymc_model[name] for name in names])

    def energy_and_gradient(point: jax.Array, cells: Cells) -> _Energy:
        def add_block(block: jax.Array, sums: _Energy) -> _Energy:
            data = [getattr(cells, name)[block] for name in names]
            return jax.tree.map(jnp.add, sums, tuple(likelihood(*point, *data)))

        return jax.lax.fori_loop(0, cells.used, add_block, tuple(prior(*point)))

    return with_gradient(energy_and_gradient)
