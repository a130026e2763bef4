"""Pages as a categorical latent, which pymc-extras sums out."""

import pymc as pm
import pytensor.tensor as pt
from pymc_extras import marginalize

from sbc_dropout.core.records import Fitter, Settings
from sbc_dropout.dropout.cells import BLOCK
from sbc_dropout.dropout.implementations.pymc_histogram import blockwise_potential
from sbc_dropout.dropout.implementations.pymc_parts import (
    declare_priors,
    log_page_weights,
    observe_answers,
    placeholder,
)
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.dropout.tuned.nuts import Potential
from sbc_dropout.dropout.tuned.sampler import make_fitter


def make_potential(model: Model) -> Potential:
    """One latent for each histogram cell; each cell's term counts once for each of its people."""
    with pm.Model() as stated:
        values = declare_priors(model)
        placeholder("people", (BLOCK,))
        placeholder("answered", (BLOCK,))
        weights = pt.exp(log_page_weights(model, values))
        pages_before_last = pm.Categorical("pages_before_last", p=weights, shape=BLOCK)
        observe_answers(model, values, pages_before_last + 1, stated["answered"])
    summed = marginalize(stated, ["pages_before_last"])
    by_cell = summed.logp([summed["y"]], sum=False)[0]
    return blockwise_potential(model, summed, (summed["people"] * by_cell).sum())


def prepare(study: DropoutStudy, settings: Settings) -> Fitter:
    return make_fitter(study.model, make_potential(study.model), settings)
