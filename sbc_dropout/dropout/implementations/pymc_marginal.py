"""The summed-out model in PyMC."""

import numpy as np

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Fitter, Posterior, Settings
from sbc_dropout.dropout.cells import occupied_cells, padded_cells
from sbc_dropout.dropout.implementations.pymc_summed_out import summed_out
from sbc_dropout.dropout.likelihood import Histogram
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.frameworks.pymc import PymcModel


def summed_out_target(model: Model, people: int) -> Target:
    def padded(data: Data) -> Data:
        return padded_cells(model, data["answered"])

    def occupied(data: Data) -> Data:
        return occupied_cells(model, Histogram.of(data["answered"]))

    example = padded({"answered": np.ones(people, dtype=int)})
    loaded = PymcModel(summed_out(model, example))
    return Target(loaded, example, model.parameters, encode=padded, encode_compactly=occupied)


def prepare_tuned(model: Model, settings: Settings) -> Fitter[Posterior]:
    # Only this sampler needs JAX.
    from sbc_dropout.dropout.implementations.pymc_blocks import summed_out_potential
    from sbc_dropout.dropout.tuned.sampler import make_fitter

    return make_fitter(model, summed_out_potential(model), settings)


def state(study: DropoutStudy, settings: Settings) -> Target:
    return summed_out_target(study.model, study.people(settings))


def prepare(study: DropoutStudy, settings: Settings) -> Fitter[Posterior]:
    return prepare_tuned(study.model, settings)
