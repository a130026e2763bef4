"""A comparison's job in a worker: fit, assess, and leave one out."""

import math
import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sbc_dropout.comparison.job import Job
from sbc_dropout.core.errors import describe
from sbc_dropout.core.records import Data, Fitter, Posterior, Values
from sbc_dropout.engine.fit import FailedFit, Fit, ModelFit
from sbc_dropout.engine.orders import Repeat
from sbc_dropout.engine.seeds import fit_seed
from sbc_dropout.stats.loo import leave_one_out


class ComparisonRunner:
    batch = 1

    def __init__(self, job: Job) -> None:
        self._job = job
        self._candidate = job.load()

    @cached_property
    def _fitter(self) -> Fitter[Posterior]:
        """Not part of the set-up: a model has few fits, and another worker may get them all."""
        return self._candidate.compile(self._job.settings)

    def run(self, indices: Sequence[int]) -> list[Fit]:
        (index,) = indices
        start = time.perf_counter()
        try:
            return [self._fit(index, start)]
        except BaseException as error:  # A panic in Rust, as in nutpie, is no Exception.
            return [FailedFit(index, time.perf_counter() - start, describe(error))]

    def repeat(self, stored: Fit) -> Repeat:
        """The sampler is ours, so the fit is the same if the model and its data are."""
        assert isinstance(stored, ModelFit)
        try:
            now = self._log_density(stored.draws, self._candidate.data(stored.simulation))
        except Exception:  # The model no longer has those parameters.
            return Repeat.CHANGED
        return (
            Repeat.SAME if math.isclose(now, stored.log_density, rel_tol=1e-12) else Repeat.CHANGED
        )

    def explain(self, fit: FailedFit) -> FailedFit:
        return fit

    def _log_density(self, draws: Values, data: Data) -> float:
        return self._candidate.log_density({name: x[0, 0] for name, x in draws.items()}, data)

    def _fit(self, index: int, start: float) -> ModelFit:
        candidate = self._candidate
        seed = fit_seed(self._job.seed, self._job.label, index)
        data = candidate.data(index)
        posterior = self._fitter.fit(data, seed)
        found = candidate.assess(posterior, data, np.random.default_rng(seed))
        loo = leave_one_out(found.log_likelihood)
        return ModelFit(
            simulation=index,
            seconds=time.perf_counter() - start,
            draws=found.draws,
            prior=found.prior,
            discrete=candidate.discrete,
            log_effects=candidate.log_effects,
            labels=candidate.labels,
            divergences=posterior.divergences or 0,
            notes=posterior.notes,
            outcome=found.outcome,
            weights=found.weights,
            is_mass=found.is_mass,
            loo=loo,
            checks=found.checks,
            log_density=self._log_density(found.draws, data),
            predictions=found.predictions,
            unconverged=posterior.unconverged,
        )
