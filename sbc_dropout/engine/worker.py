"""What a worker process does: set a job up once, then make its fits."""

import pickle
import time
from collections.abc import Sequence
from typing import NamedTuple

from sbc_dropout.core.errors import SetupError, describe
from sbc_dropout.engine import reads
from sbc_dropout.engine.fit import FailedFit, Fit
from sbc_dropout.engine.orders import Order, Repeat, Runner
from sbc_dropout.engine.tracebacks import trace_user_code


class Setup(NamedTuple):
    seconds: float
    batch: int


_runners: dict[str, Runner] = {}
_with_user_code: set[str] = set()


def set_up(pickled_order: bytes) -> Setup:
    start = time.perf_counter()
    try:
        order: Order = pickle.loads(pickled_order)
        runner = _runners[order.key] = order.runner.load()(order.job)
    except (Exception, SystemExit) as error:
        raise _stopped_by(error) from None
    if order.has_user_code:
        _with_user_code.add(order.key)
    return Setup(time.perf_counter() - start, runner.batch)


def _stopped_by(error: BaseException) -> SetupError:
    return SetupError("\n".join(filter(None, (describe(error), trace_user_code(error)))))


def run_fits(key: str, indices: Sequence[int]) -> tuple[list[Fit], dict[str, str]]:
    """The fits, and what the user's code has read."""
    try:
        fits = _runners[key].run(indices)
    except SetupError as error:  # A simulation could not be made.
        raise _stopped_by(error) from None
    return fits, reads.list_reads() if key in _with_user_code else {}


def repeat_fit(key: str, stored: Fit) -> Repeat:
    return _runners[key].repeat(stored)


def explain_failure(key: str, fit: FailedFit) -> FailedFit:
    return _runners[key].explain(fit)
