"""The automatic reference: NUTS with one chain that starts at the truth.

The truth is an exact draw from the posterior, so that chain needs no search, and is in each mode
and in a funnel's neck as often as it should be. The others start where the library has them. If
they all agree and mix well, there is little left that they could all have missed.
"""

from collections.abc import Callable
from functools import partial

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Posterior, Values
from sbc_dropout.samplers.nuts import USUAL, compile_run, make_attempt, retry
from sbc_dropout.stats.diagnostics import RHAT_LIMIT

_LEAST_ESS, _MOST_DIVERGENCES = 0.08, 0.005  # as shares of the draws


def compile_reference(target: Target) -> Callable[[Data, int, Values], Posterior]:
    """A function of the data, a seed and the truth. Its fit is `unconverged`, or has a high
    R-hat, where it can't be relied on."""
    run = compile_run(target, USUAL)

    def sample(data: Data, seed: int, truth: Values) -> Posterior:
        from_truth = partial(run, data, start=truth)
        attempt = partial(make_attempt, from_truth, target.model.signature.discrete)
        last = attempt(seed, USUAL)
        mixes = last.ess >= _LEAST_ESS and last.divergences <= _MOST_DIVERGENCES
        if mixes and last.rhat <= RHAT_LIMIT:
            return last.posterior
        return retry(attempt, seed, USUAL, last)

    return sample
