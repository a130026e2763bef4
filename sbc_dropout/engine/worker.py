"""What a worker process does: set a job up once, then make its fits."""

import inspect
import pickle
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sbc_dropout.core.cache import digest_files
from sbc_dropout.core.errors import SetupError, describe
from sbc_dropout.engine.code import is_unlisted_user_file
from sbc_dropout.engine.fit import Fit
from sbc_dropout.engine.orders import Order, Repeat, Runner


class Setup(NamedTuple):
    seconds: float
    batch: int


_runners: dict[str, Runner] = {}
_with_user_code: set[str] = set()
_seen_modules: set[str] = set()
_user_modules: dict[str, str] = {}


def set_up(pickled_order: bytes) -> Setup:
    start = time.perf_counter()
    try:
        order: Order = pickle.loads(pickled_order)
        runner = _runners[order.key] = order.runner.load()(order.job)
    except (Exception, SystemExit) as error:
        raise SetupError(describe(error)) from None
    if order.has_user_code:
        _with_user_code.add(order.key)
    return Setup(time.perf_counter() - start, runner.batch)


def run_fits(key: str, indices: Sequence[int]) -> tuple[list[Fit], dict[str, str]]:
    """The fits, and the user's modules that may have had a part in them."""
    return _runners[key].run(indices), list_user_modules() if key in _with_user_code else {}


def repeat_fit(key: str, stored: Fit) -> Repeat:
    return _runners[key].repeat(stored)


def describe_circumstances(key: str, index: int) -> dict[str, float]:
    return _runners[key].circumstances(index)


def list_user_modules() -> dict[str, str]:
    """Digests of the user's files that this process has imported, as each was first seen."""
    for name in sys.modules.keys() - _seen_modules:
        _seen_modules.add(name)
        # Not getattr, which would load a lazy module.
        file = inspect.getattr_static(sys.modules[name], "__file__", None)
        if isinstance(file, str) and is_unlisted_user_file(Path(file)):
            _user_modules[str(Path(file).resolve())] = digest_files([Path(file)])
    return _user_modules
