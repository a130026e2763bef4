"""The summed-out model in PyMC."""

from sbc_dropout.core.records import Fitter, Settings
from sbc_dropout.dropout.implementations.pymc_histogram import summed_out_potential
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.dropout.tuned.sampler import make_fitter


def prepare(study: DropoutStudy, settings: Settings) -> Fitter:
    return make_fitter(study.model, summed_out_potential(study.model), settings)
