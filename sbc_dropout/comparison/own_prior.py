"""The prior of a user's model: draws from it, and its total mass."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from sbc_dropout.comparison.own_evidence import Integrator
from sbc_dropout.core.errors import FailedDrawError, InputError
from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, LogEvidence, Posterior, Settings, Values, merge_chains
from sbc_dropout.samplers.registry import prepare_sampler

_FORWARD_DRAWS, _SAMPLED_DRAWS = 1000, 8000


class OwnPrior:
    def __init__(self, target: Target, nothing: Data | None) -> None:
        """`nothing` is the data with every term left out, if the model allows that."""
        self._target = target
        self._signature = target.model.signature
        self._nothing = nothing

    @cached_property
    def draws(self) -> Values:
        """Empty if there are none to be had."""
        rng = np.random.default_rng(0)
        if self._signature.improper or (self._signature.potentials and self._nothing is None):
            return {}
        try:
            if self._signature.potentials:
                return merge_chains(self._sampled.draws)
            draws = [self._target.model.draw_prior(rng) for _ in range(_FORWARD_DRAWS)]
        except InputError, FailedDrawError, RuntimeError:  # nutpie's, or NotImplementedError
            return {}
        return {name: np.array([draw[name] for draw in draws]) for name in draws[0]}

    @cached_property
    def _sampled(self) -> Posterior:
        """By NUTS, since no forward draw knows of a potential."""
        assert self._nothing is not None
        return _pool_runs(prepare_sampler("nuts", self._target, Settings()).fit, self._nothing)

    def log_mass(self, integrator: Integrator) -> LogEvidence:
        if not (self._signature.potentials or self._signature.unnormalised):
            return LogEvidence(0.0, 0.0)
        if self._nothing is None:
            return LogEvidence(
                withheld="its prior can't be parted from its outcome to normalise it"
            )
        return integrator.integrate_prior(self._sampled, self._nothing)


def _pool_runs(fit: Callable[[Data, int], Posterior], nothing: Data) -> Posterior:
    """Several runs as one, since the constant's error enters every evidence."""
    runs = [fit(nothing, 1)]
    count = len(next(iter(merge_chains(runs[0].draws).values())))
    runs += [fit(nothing, seed) for seed in range(2, min(_SAMPLED_DRAWS // count, 8) + 1)]
    shapes = [next(iter(run.draws.values())).shape for run in runs]
    runs = [run for run, shape in zip(runs, shapes, strict=True) if shape == max(shapes)]
    draws = {name: np.concatenate([run.draws[name] for run in runs]) for name in runs[0].draws}
    return Posterior(draws, sum(run.divergences or 0 for run in runs))
