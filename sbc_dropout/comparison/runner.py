"""A comparison's job in a worker: fit, assess, cross-validate and integrate."""

import math
import time
from collections.abc import Sequence

import numpy as np

from sbc_dropout.comparison.contender import Attempt, Contender
from sbc_dropout.comparison.job import Job, Terms
from sbc_dropout.core.errors import describe
from sbc_dropout.core.records import Data, LogEvidence, Values
from sbc_dropout.engine.fit import FailedFit, Fit, ModelFit
from sbc_dropout.engine.orders import Repeat
from sbc_dropout.engine.seeds import fit_seed
from sbc_dropout.stats.model_probabilities import AGREEMENT


class ComparisonRunner:
    batch = 1

    def __init__(self, job: Job) -> None:
        self._job = job
        self._contender = Contender(job, thorough=True)
        self._candidate = self._contender.candidate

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
        data = self._candidate.data(stored.simulation)
        try:
            now = self._log_density(stored.draws, data)
            stated = self._candidate.stated_evidence(data, self._seed(stored.simulation))
        except Exception:  # The model no longer has those parameters.
            return Repeat.CHANGED
        is_same = math.isclose(now, stored.log_density, rel_tol=1e-12)
        if stated and stated.value != stored.evidence.value:
            return Repeat.CHANGED
        return Repeat.SAME if is_same else Repeat.CHANGED

    def _seed(self, index: int) -> int:
        return fit_seed(self._job.seed, self._job.label, index)

    def explain(self, fit: FailedFit) -> FailedFit:
        return fit

    def _log_density(self, draws: Values, data: Data) -> float:
        return self._candidate.log_density({name: x[0, 0] for name, x in draws.items()}, data)

    def _fit(self, index: int, start: float) -> ModelFit:
        candidate = self._candidate
        seed, data = self._seed(index), candidate.data(index)
        stated = candidate.stated_evidence(data, seed)
        attempt = Attempt(self._contender, data, seed)
        posterior = attempt.posterior
        found = candidate.assess(posterior, data, np.random.default_rng(seed))
        loo = attempt.mend(attempt.cross_validate(Terms(found.log_likelihood, found.weights)))
        ours = attempt.evidence()
        return ModelFit(
            simulation=index,
            seconds=time.perf_counter() - start,
            draws=found.draws,
            prior=found.prior,
            discrete=candidate.discrete,
            log_effects=candidate.log_effects,
            labels=candidate.labels,
            divergences=posterior.divergences or 0,
            notes=posterior.notes + found.notes + _disagreement(stated, ours),
            outcome=found.outcome,
            weights=found.weights,
            is_mass=found.is_mass,
            loo=loo,
            checks=found.checks,
            log_density=self._log_density(found.draws, data),
            predictions=found.predictions,
            unconverged=posterior.unconverged,
            evidence=stated or ours,
        )


def _disagreement(stated: LogEvidence | None, ours: LogEvidence) -> tuple[str, ...]:
    if stated is None or not abs(stated.value - ours.value) > max(AGREEMENT, 5 * ours.error):
        return ()
    both = f"{stated.value:.2f} by your function, but {ours.value:.2f} by {ours.method}"
    return (f"has a log evidence of {both}. A `recovery` study can tell which is right",)
