"""The summed-out models in NumPyro."""

import jax
import numpy as np
from numpyro import infer

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Array, Data, Fitter, Posterior, Settings
from sbc_dropout.dropout.cells import Cells, to_cells
from sbc_dropout.dropout.implementations.numpyro_blocks import summed_out_in_blocks
from sbc_dropout.dropout.likelihood import Histogram
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.dropout.tuned.nuts import Potential
from sbc_dropout.dropout.tuned.sampler import make_fitter
from sbc_dropout.frameworks.jax_setup import has_accelerator
from sbc_dropout.frameworks.numpyro import NumpyroModel

_GPU_BATCH = 64  # Small, so that many workers' host work overlaps with one device's.


def make_potential(model: Model) -> Potential[Cells]:
    def potential(point: jax.Array, cells: Cells) -> jax.Array:
        values = dict(zip(model.parameters, point, strict=True))
        return infer.util.potential_energy(summed_out_in_blocks, (model, cells), {}, values)

    return potential


def state(study: DropoutStudy, settings: Settings) -> Target:
    model = study.model

    def function(used: Array, counts: Array, people: Array, log_choose: Array) -> None:
        summed_out_in_blocks(model, jax.device_put(Cells(used, counts, people, log_choose)))

    def encode(data: Data) -> Data:
        return to_cells(model, Histogram.of(data["answered"]))._asdict()

    example = encode({"answered": np.array([1])})
    return Target(NumpyroModel(function, example), example, model.parameters, encode=encode)


def prepare(study: DropoutStudy, settings: Settings) -> Fitter[Posterior]:
    batch = _GPU_BATCH if has_accelerator() else 1
    return make_fitter(study.model, make_potential(study.model), settings, batch)
