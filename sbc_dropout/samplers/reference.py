"""The automatic reference: NUTS with one chain that starts at the truth.

The truth is an exact draw from the posterior, so that chain needs no search, and is in each mode
and in a funnel's neck as often as it should be. The others start where the library has them. If
they all agree and mix well, there is little left that they could all have missed.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Data, Lengths, Posterior, Values
from sbc_dropout.samplers.nuts import USUAL, compile_run, make_attempt, retry
from sbc_dropout.stats.diagnostics import RHAT_LIMIT

_BRIEF = USUAL._replace(lengths=Lengths(2, 200, 250))
_LEAST_ESS, _MOST_DIVERGENCES = 80, 0.005  # the second as a share of the draws
_WORTH_COMPILING = 2000  # numbers in a data set


def compile_reference(target: Target) -> Callable[[Data, int, Values], Posterior]:
    """A function of the data, a seed and the truth. Its fit is `unconverged`, or has a high
    R-hat, where it can't be relied on."""
    # NumPyro compiles each length anew, and an approach has most likely compiled the usual one.
    is_small = sum(map(np.size, target.example.values())) < _WORTH_COMPILING
    skips = target.model.signature.framework == "NumPyro" and is_small
    tunings = (USUAL,) if skips else (_BRIEF, USUAL)
    run = compile_run(target, tunings[0])

    def sample(data: Data, seed: int, truth: Values) -> Posterior:
        attempt = partial(make_attempt, partial(run, data, start=truth), target)
        for tuning in tunings:
            last = attempt(seed, tuning)
            ess = last.ess * tuning.lengths.chains * tuning.lengths.draws
            mixes = ess >= _LEAST_ESS and last.divergences <= _MOST_DIVERGENCES
            if mixes and last.rhat <= RHAT_LIMIT:
                return last.posterior
        return retry(attempt, seed, USUAL, last)

    return sample
