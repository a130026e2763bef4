"""The default for users' models: NUTS in the model's own framework, run again if it fails."""

import importlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Fitter, Lengths, Posterior, Settings, Tuning, Values
from sbc_dropout.samplers.registry import BatchedNutsOptions
from sbc_dropout.stats.diagnostics import RHAT_LIMIT, worst_mixing

USUAL = Tuning(Lengths(2, 500, 500), target_accept=0.9, careful=True)
_THOROUGH = Tuning(Lengths(4, 1000, 1000), target_accept=0.95, careful=True)
_RETRIES = (
    Tuning(Lengths(4, 1000, 1000), target_accept=0.95, careful=True, correlated=True),
    Tuning(Lengths(4, 2000, 4000), target_accept=0.98, careful=True, correlated=True),
)
# A longer run can bring chains to agree while all of them miss a funnel's neck. It shows by
# diverging often, or by diverging at all and still mixing slowly. Both are shares of the draws.
_MOST_DIVERGENCES, _LEAST_ESS = 0.002, 0.05
_HOPELESS_RHAT = 1.4  # after a retry: separate modes, which no length joins
KEPT_COMPILED = 16  # for an approach and the reference to share
_MODULES = {"PyMC": "pymc_nuts", "NumPyro": "numpyro_nuts", "Stan": "stan"}


type RunMany = Callable[[Sequence[Data], Sequence[int]], list[Posterior]]


class Run(Protocol):
    def __call__(
        self, data: Data, seed: int, tuning: Tuning, start: Values | None = None
    ) -> Posterior:
        """`start` is where the first chain begins. The others begin where the library has it."""


class Attempt(NamedTuple):
    posterior: Posterior
    rhat: float
    ess: float  # this and the next as shares of the draws
    divergences: float


def prepare(target: Target, settings: Settings, options: BatchedNutsOptions) -> Fitter[Posterior]:
    usual = _THOROUGH if settings.thorough else USUAL
    first = usual._replace(
        lengths=settings.lengths(*usual.lengths),
        target_accept=options.target_accept or usual.target_accept,
    )
    run = cache(partial(compile_run, target, first))
    if options.batch:
        run_many = _import_sampler(target).compile_many(target, first, options.batch)
    else:
        run()

    def mended(data: Data, seed: int, posterior: Posterior) -> Posterior:
        if (
            settings.has_lengths
            or (last := _diagnosed(posterior, target, first)).rhat <= RHAT_LIMIT
        ):
            return posterior
        return retry(partial(make_attempt, partial(run(), data), target), seed, first, last)

    def fit_many(datasets: Sequence[Data], seeds: Sequence[int]) -> list[Posterior]:
        return list(map(mended, datasets, seeds, run_many(datasets, seeds), strict=True))

    if options.batch:
        return Fitter.of_batches(fit_many, options.batch)
    return Fitter(lambda data, seed: mended(data, seed, run()(data, seed, first)))


def _import_sampler(target: Target) -> ModuleType:
    """Each import loads its framework."""
    return importlib.import_module(f"{__package__}.{_MODULES[target.model.signature.framework]}")


def compile_run(target: Target, first: Tuning) -> Run:
    return _import_sampler(target).compile_nuts(target, first)


def make_attempt(
    run: Callable[[int, Tuning], Posterior], target: Target, seed: int, tuning: Tuning
) -> Attempt:
    return _diagnosed(run(seed, tuning), target, tuning)


def _diagnosed(posterior: Posterior, target: Target, tuning: Tuning) -> Attempt:
    unwatched = {*target.model.signature.discrete, *target.extras}
    rhat, ess = worst_mixing({x: v for x, v in posterior.draws.items() if x not in unwatched})
    count = tuning.lengths.chains * tuning.lengths.draws
    return Attempt(posterior, rhat, ess / count, (posterior.divergences or 0) / count)


def retry(
    attempt: Callable[[int, Tuning], Attempt], seed: int, first: Tuning, last: Attempt
) -> Posterior:
    """Longer runs after the `last`, which failed."""
    rng, notes = np.random.default_rng(seed), []
    diverged = last.divergences > 0
    for tuning, words in zip(_RETRIES, ("a second", "a third and last"), strict=True):
        accept = max(tuning.target_accept or 0, first.target_accept or 0)
        last = attempt(int(rng.integers(2**31)), tuning._replace(target_accept=accept))
        notes.append("needed {} run, of {} × ({:,} + {:,})".format(words, *tuning.lengths))
        diverged |= last.divergences > 0
        funnel = last.divergences > _MOST_DIVERGENCES or (diverged and last.ess < _LEAST_ESS)
        if (last.rhat <= RHAT_LIMIT and not funnel) or last.rhat > _HOPELESS_RHAT:
            break
    if funnel and last.rhat <= RHAT_LIMIT:
        notes.append("still showed the signs of a funnel then, and so counts as unconverged")
    return last.posterior._replace(notes=tuple(notes), retried=True, unconverged=funnel)
