"""One model inside a worker: its fit to any data set, its cross-validation and its evidence."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from sbc_dropout.comparison.cross_validation import Refit, by_unit, mend, predict_forward
from sbc_dropout.comparison.job import UNCONVERGED, Job, Terms
from sbc_dropout.core.errors import describe
from sbc_dropout.core.records import (
    Array,
    Data,
    Fitter,
    LogEvidence,
    Pointwise,
    Posterior,
    Settings,
)
from sbc_dropout.stats.diagnostics import RHAT_LIMIT, worst_mixing
from sbc_dropout.stats.loo import leave_one_out

_FOLDS, _FORWARD_REFITS = 10, 50


class Contender:
    """It compiles at its first fit: a model has few, and another worker may get them all."""

    def __init__(self, job: Job, thorough: bool) -> None:
        self.job = job
        self.candidate = job.load()
        self._settings = replace(job.settings, thorough=thorough)

    @cached_property
    def fitter(self) -> Fitter[Posterior]:
        return self.candidate.compile(self._settings)

    @cached_property
    def refitter(self) -> Fitter[Posterior]:
        """With set lengths, so that no refit is run again. Its predictions state their error."""
        if self._settings.has_lengths:
            return self.fitter
        lengths = (2, 300, 1000) if self._settings.thorough else (2, None, 500)
        return self.candidate.compile(Settings(None, *lengths))


class Attempt:
    """A contender's fit to one data set."""

    def __init__(self, contender: Contender, data: Data, seed: int) -> None:
        self._contender = contender
        self._candidate = contender.candidate
        self._data = data
        self._seed = seed
        self.posterior = contender.fitter.fit(data, seed)

    def _stream(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *purpose])

    @cached_property
    def has_converged(self) -> bool:
        draws = self.posterior.draws.items()
        rhat, _ = worst_mixing(
            {name: x for name, x in draws if name not in self._candidate.discrete}
        )
        return rhat <= RHAT_LIMIT and not self.posterior.unconverged

    @cached_property
    def _integral(self) -> LogEvidence:
        if not self.has_converged:
            return LogEvidence(withheld=UNCONVERGED)
        return _or_withheld(self._candidate.integrate, self.posterior, self._data, self._stream(1))

    def evidence(self) -> LogEvidence:
        return _or_withheld(self._candidate.normalise, self._integral, self.posterior, self._data)

    def cross_validate(self, terms: Terms) -> Pointwise:
        """Not yet mended."""
        job, units = self._contender.job, self._candidate.units
        scores = by_unit(terms.log_likelihood, units)
        if job.forward:
            most = _FORWARD_REFITS if job.refits is None else job.refits
            return predict_forward(scores, job.forward, self._refit, most)
        counts = by_unit(terms.weights, units)
        return leave_one_out(scores, counts if units is None else np.sign(counts))

    def mend(self, loo: Pointwise) -> Pointwise:
        job = self._contender.job
        if job.forward or not self._candidate.can_refit:
            return loo
        most = _FOLDS if job.refits is None else job.refits
        with contextlib.suppress(Exception):  # The report then says that no refit mended it.
            return mend(loo, self._refit, most, self._stream(2))
        return loo

    def _refit(self, left_out: Array) -> Refit:
        candidate, rng = self._candidate, self._stream(3, int(left_out.argmax()))
        terms = left_out if candidate.units is None else left_out[candidate.units]
        data = candidate.without(self._data, terms)
        posterior = self._contender.refitter.fit(data, int(rng.integers(2**31)))

        def ratio() -> LogEvidence:
            if self._integral.withheld:
                return self._integral
            return self._integral.over(_or_withheld(candidate.integrate, posterior, data, rng))

        scores = candidate.score(posterior, self._data).log_likelihood
        return Refit(by_unit(scores, candidate.units), ratio)


def _or_withheld(estimate: Callable[..., LogEvidence], *arguments: object) -> LogEvidence:
    """A model that has no evidence still has its fit and its LOO."""
    try:
        return estimate(*arguments)
    except Exception as error:
        return LogEvidence(withheld=describe(error).partition("\n")[0].rstrip("."))
