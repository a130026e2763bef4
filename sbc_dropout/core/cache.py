"""Where compiled code is kept between runs, and the digests that tell when it is stale."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(*parts: str) -> Path:
    return Path(os.environ.get("SBC_DROPOUT_CACHE") or user_cache_path("sbc-dropout"), *parts)


def digest_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]
