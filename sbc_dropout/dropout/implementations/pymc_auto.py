"""Pages as a categorical latent, which pymc-extras sums out."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc_extras import marginalize

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Fitter, Posterior, Settings
from sbc_dropout.dropout.cells import BLOCK, Cells
from sbc_dropout.dropout.implementations.pymc_blocks import blockwise_potential
from sbc_dropout.dropout.implementations.pymc_parts import observe_answers, target_of_people
from sbc_dropout.dropout.implementations.pymc_summed_out import declare_priors, log_page_weights
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.dropout.tuned.nuts import Potential
from sbc_dropout.dropout.tuned.sampler import make_fitter


def _marginalised(model: Model, size: int) -> pm.Model:
    with pm.Model() as pymc_model:
        values = declare_priors(model)
        pm.Data("people", np.zeros(size))
        weights = pt.exp(log_page_weights(model, values))
        pages_before_last = pm.Categorical("pages_before_last", p=weights, shape=size)
        observe_answers(model, values, pages_before_last + 1, pm.Data("counts", np.zeros(size)))
    return marginalize(pymc_model, ["pages_before_last"])


def make_potential(model: Model) -> Potential[Cells]:
    """One latent for each histogram cell; each cell's term counts once for each of its people."""
    summed = _marginalised(model, BLOCK)
    by_cell = summed.logp([summed["y"]], sum=False)[0]
    return blockwise_potential(model, summed, (summed["people"] * by_cell).sum())


def state(study: DropoutStudy, settings: Settings) -> Target:
    """One latent for each person."""
    people = study.people(settings)
    return target_of_people(study.model, _marginalised(study.model, people), people)


def prepare(study: DropoutStudy, settings: Settings) -> Fitter[Posterior]:
    return make_fitter(study.model, make_potential(study.model), settings)
