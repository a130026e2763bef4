"""Whether a job's stored fits are those that its code would give today.

A job's key covers its settings and the code that it names. But code can read anything, so we also
ask for evidence: what the user's code was seen to read must be unchanged, and a few stored
fits must come out the same again.
"""

import math
from collections.abc import Sequence

import numpy as np

from sbc_dropout.engine.fit import FailedFit, Fit, ScoredFit
from sbc_dropout.engine.orders import Order, Repeat
from sbc_dropout.engine.software import source_digest
from sbc_dropout.engine.store import History, Store

_MOST_PROBES = 3
_FITS_A_PROBE = 4


def is_trusted(order: Order, history: History) -> bool:
    """Our own code reads nothing but itself."""
    return not order.has_user_code and history.software == source_digest()


def choose_probes(order: Order, store: Store) -> list[int]:
    """The fit that looks worst, which a mended rare fault would change; then the last and first."""
    scope, limit = order.scope or order.indices, order.timeout or math.inf
    done = store.finished(order.key, scope, order.timeout)[0]
    if len(done) < 2:
        return done
    fits = [
        fit
        for fit in store.fits(order.key, scope, draws=False)
        if fit.seconds <= limit and not isinstance(fit, FailedFit)
    ]
    chosen = [max(fits, key=_suspicion), fits[-1], fits[0]] if fits else []
    count = min(_MOST_PROBES, math.ceil(len(fits) / _FITS_A_PROBE))
    return list(dict.fromkeys(fit.simulation for fit in chosen))[:count]


def _suspicion(fit: Fit) -> float:
    if not isinstance(fit, ScoredFit):
        return 0.0
    truth, mean, sd = fit.scores[: len(fit.parameters), :3].T
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(mean - truth) / sd).max())


def may_reuse(history: History, repeats: Sequence[Repeat]) -> bool:
    """Code that never repeats itself can prove nothing, and only resumes an unfinished run."""
    if Repeat.CHANGED in repeats:
        return False
    return history.unfinished or Repeat.RANDOM not in repeats
