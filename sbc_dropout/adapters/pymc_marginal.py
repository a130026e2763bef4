"""The summed-out model in PyMC."""

from sbc_dropout.adapters.parts.pymc_histogram import summed_out_potential
from sbc_dropout.adapters.parts.summed_out import make_fitter
from sbc_dropout.base import Fitter, Settings
from sbc_dropout.dropout.study import DropoutStudy


def prepare(study: DropoutStudy, settings: Settings) -> Fitter:
    return make_fitter(study.model, summed_out_potential(study.model), settings)
