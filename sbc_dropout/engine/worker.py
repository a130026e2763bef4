"""What a worker process does: set a job up once, then make its fits."""

import pickle
import time
from collections.abc import Sequence
from typing import NamedTuple

from sbc_dropout.core.errors import SetupError, describe
from sbc_dropout.engine.fit import Fit
from sbc_dropout.engine.orders import Order, Runner


class Setup(NamedTuple):
    seconds: float
    batch: int


_runners: dict[str, Runner] = {}


def set_up(pickled_order: bytes) -> Setup:
    start = time.perf_counter()
    try:
        order: Order = pickle.loads(pickled_order)
        runner = _runners[order.key] = order.runner.load()(order.job)
    except (Exception, SystemExit) as error:
        raise SetupError(describe(error)) from None
    return Setup(time.perf_counter() - start, runner.batch)


def run_fits(key: str, indices: Sequence[int]) -> list[Fit]:
    return _runners[key].run(indices)
