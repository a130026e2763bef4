"""The summed-out model in NumPyro."""

from typing import Any

import jax
from numpyro import infer

from sbc_dropout.adapters.parts.cells import Cells
from sbc_dropout.adapters.parts.numpyro_model import summed_out
from sbc_dropout.adapters.parts.nuts import Potential
from sbc_dropout.adapters.parts.summed_out import make_fitter
from sbc_dropout.base import Fitter, Settings
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.study import DropoutStudy

_GPU_BATCH = 1024


def make_potential(model: Model) -> Potential:
    def potential(point: Any, cells: Cells) -> Any:
        values = dict(zip(model.parameters, point, strict=True))
        return infer.util.potential_energy(summed_out, (model, cells), {}, values)

    return potential


def prepare(study: DropoutStudy, settings: Settings) -> Fitter:
    batch = _GPU_BATCH if jax.default_backend() == "gpu" else 1
    return make_fitter(study.model, make_potential(study.model), settings, batch)
