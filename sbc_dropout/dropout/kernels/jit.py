"""The decorator of every kernel."""

from collections.abc import Callable
from pathlib import Path

import numba

from sbc_dropout.core.cache import cache_folder, digest_files

# Numba notices a change only in a function's own file, not in the files of what it calls.
_CACHE = cache_folder("numba", digest_files(Path(__file__).parent.glob("*.py")))


def kernel[F: Callable[..., object]](function: F) -> F:
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE)
    try:
        # Not full fastmath: infinities are real values here.
        options = {"fastmath": {"contract", "nsz"}, "error_model": "numpy", "nogil": True}
        return numba.njit(cache=True, **options)(function)
    finally:
        numba.config.CACHE_DIR = theirs
