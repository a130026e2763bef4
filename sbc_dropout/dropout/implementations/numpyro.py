"""The summed-out model in NumPyro."""

from typing import Any

import jax
from numpyro import infer

from sbc_dropout.core.records import Fitter, Settings
from sbc_dropout.dropout.cells import Cells
from sbc_dropout.dropout.implementations.numpyro_parts import summed_out
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.dropout.tuned.nuts import Potential
from sbc_dropout.dropout.tuned.sampler import make_fitter

_GPU_BATCH = 1024


def make_potential(model: Model) -> Potential:
    def potential(point: Any, cells: Cells) -> Any:
        values = dict(zip(model.parameters, point, strict=True))
        return infer.util.potential_energy(summed_out, (model, cells), {}, values)

    return potential


def prepare(study: DropoutStudy, settings: Settings) -> Fitter:
    batch = _GPU_BATCH if jax.default_backend() == "gpu" else 1
    return make_fitter(study.model, make_potential(study.model), settings, batch)
