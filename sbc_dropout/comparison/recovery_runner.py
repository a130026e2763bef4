"""A recovery study in a worker: simulate from one model, and compare them all."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sbc_dropout.comparison.contender import Attempt, Contender
from sbc_dropout.comparison.job import UNCONVERGED, RecoveryJob
from sbc_dropout.core.errors import FailedDrawError, InputError, describe
from sbc_dropout.core.records import Array, Pointwise
from sbc_dropout.engine.fit import FailedFit, Fit, Trial
from sbc_dropout.engine.orders import Repeat
from sbc_dropout.engine.seeds import fit_seed, stream
from sbc_dropout.stats.loo import is_tied


class _Entry(NamedTuple):
    """One model on one data set."""

    log_evidence: float = np.nan
    by_sampling: float = np.nan
    trouble: str = ""
    attempt: Attempt | None = None
    loo: Pointwise | None = None


_RULED_OUT = _Entry(-np.inf, -np.inf)


class RecoveryRunner:
    batch = 1

    def __init__(self, job: RecoveryJob) -> None:
        self._job = job
        self._contenders = [Contender(each, thorough=False) for each in job.jobs]
        for contender in self._contenders:
            try:
                contender.candidate.simulate(np.random.default_rng(0), job.sizes[0])
            except FailedDrawError:
                pass
            except (InputError, NotImplementedError) as error:
                label = contender.job.label
                raise InputError(
                    f"no data can be drawn from '{label}': {describe(error)}"
                ) from None

    def run(self, indices: Sequence[int]) -> list[Fit]:
        (index,) = indices
        start = time.perf_counter()
        true, size = self._job.design(index)
        try:
            rng = stream(self._job.jobs[0].seed, "recovery", index)
            outcome = self._contenders[true].candidate.simulate(rng, size)
        except FailedDrawError as error:  # Drawn again, its model would gain on the others.
            return [FailedFit(index, time.perf_counter() - start, str(error))]
        entries = [_enter(contender, outcome, index) for contender in self._contenders]
        loos = _mend_the_best(entries)
        elpd = np.array([-np.inf if entry is _RULED_OUT else np.nan for entry in entries])
        elpd[list(loos)] = list(map(_total, loos.values()))
        ranked = sorted(loos.values(), key=_total, reverse=True)
        trial = Trial(
            simulation=index,
            seconds=time.perf_counter() - start,
            true_model=true,
            elpd=elpd,
            is_clear=bool(ranked) and not any(is_tied(ranked[0], other) for other in ranked[1:]),
            log_evidence=np.array([entry.log_evidence for entry in entries]),
            by_sampling=np.array([entry.by_sampling for entry in entries]),
            troubles=tuple(entry.trouble for entry in entries),
        )
        return [trial]

    def repeat(self, stored: Fit) -> Repeat:
        (now,) = self.run([stored.simulation])
        if not (isinstance(now, Trial) and isinstance(stored, Trial)):
            return Repeat.CHANGED
        one, other = (np.r_[trial.elpd, trial.log_evidence] for trial in (now, stored))
        return Repeat.SAME if np.allclose(one, other, 1e-9, 0, True) else Repeat.CHANGED

    def explain(self, fit: FailedFit) -> FailedFit:
        return fit


def _enter(contender: Contender, outcome: Array, index: int) -> _Entry:
    candidate, job = contender.candidate, contender.job
    seed = fit_seed(job.seed, f"recovery {job.label}", index)
    if (data := candidate.observe(outcome)) is None:
        return _RULED_OUT
    entry = _Entry()
    try:
        if stated := candidate.stated_evidence(data, seed):
            entry = _Entry(stated.value)
        attempt = Attempt(contender, data, seed)
        if not attempt.has_converged:
            return entry._replace(trouble=UNCONVERGED)
        loo = attempt.cross_validate(candidate.score(attempt.posterior, data))
        ours = attempt.evidence()
    except BaseException as error:  # A panic in Rust, as in nutpie, is no Exception.
        return entry._replace(trouble=describe(error))
    return _Entry((stated or ours).value, ours.value, (stated or ours).withheld, attempt, loo)


def _total(loo: Pointwise) -> float:
    return float(loo.counts @ loo.elpd)


def _mend_the_best(entries: Sequence[_Entry]) -> dict[int, Pointwise]:
    """Importance sampling that fails flatters a model, so only a leader needs its refits."""
    loos = {k: entry.loo for k, entry in enumerate(entries) if entry.loo is not None}
    waiting = {k: entry.attempt for k, entry in enumerate(entries) if entry.attempt is not None}
    while waiting and (best := max(loos, key=lambda k: _total(loos[k]))) in waiting:
        loos[best] = waiting.pop(best).mend(loos[best])
    return loos
