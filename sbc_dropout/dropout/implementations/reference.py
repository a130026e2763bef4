"""The reference posterior, as an approach like any other."""

import numpy as np

from sbc_dropout.core.records import Data, Fitter, Posterior, Settings
from sbc_dropout.dropout.likelihood import Histogram
from sbc_dropout.dropout.study import DropoutStudy
from sbc_dropout.dropout.tuned.reference import PARTICLES, RUNS, sample_reference


def prepare(study: DropoutStudy, settings: Settings) -> Fitter[Posterior]:
    runs, _, particles = settings.lengths(RUNS, 0, PARTICLES)

    def fit(data: Data, seed: int) -> Posterior:
        histogram, rng = Histogram.of(data["answered"]), np.random.default_rng(seed)
        return sample_reference(study.model, histogram, rng, runs, particles)

    sample_reference(study.model, Histogram.of(np.array([1])), np.random.default_rng(0), 1, 20)
    return Fitter(fit)
