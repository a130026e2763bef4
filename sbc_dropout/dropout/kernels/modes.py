"""A mixture of Student t distributions, one at each mode that the search found."""

import math
from typing import NamedTuple

import numpy as np

from sbc_dropout.core.records import Array
from sbc_dropout.dropout.kernels.jit import kernel
from sbc_dropout.dropout.kernels.prior import pick

_DF = 4.0


class Modes(NamedTuple):
    """Heaviest first. Near mode k, x = centres[k] + u @ axes[k] makes u about standard normal."""

    centres: Array
    axes: Array
    inverses: Array
    log_volumes: Array
    log_masses: Array


@kernel
def draw_near_mode(modes: Modes, spread: float, rng: np.random.Generator) -> Array:
    mode = pick(len(modes.centres), rng)
    x = modes.centres[mode].copy()
    scale = spread * math.sqrt(_DF / 2 / rng.standard_gamma(_DF / 2))
    for i in range(x.size):
        length = scale * rng.standard_normal()
        for j in range(x.size):
            x[j] += length * modes.axes[mode, i, j]
    return x


@kernel
def log_density_near_mode(x: Array, modes: Modes, spread: float) -> float:
    """Of `draw_near_mode`, up to a constant."""
    total = 1e-300
    for mode in range(len(modes.centres)):
        squared = 0.0
        for i in range(x.size):
            u = 0.0
            for j in range(x.size):
                u += (x[j] - modes.centres[mode, j]) * modes.inverses[mode, j, i]
            squared += (u / spread) ** 2
        log_kernel = -(_DF + x.size) / 2 * math.log1p(squared / _DF)
        total += math.exp(log_kernel + modes.log_volumes[0] - modes.log_volumes[mode])
    return math.log(total)
