"""The versions of what makes a fit."""

import platform
from functools import cache
from pathlib import Path

from sbc_dropout.core.cache import digest_files
from sbc_dropout.engine.code import digest, versions

LIBRARIES = ("numpy", "scipy", "numba", "jax", "jaxlib", "numpyro", "pymc", "pytensor", "nutpie")


def software_versions() -> dict[str, str]:
    return {"Python": platform.python_version()} | versions(("sbc-dropout", *LIBRARIES))


@cache
def source_digest() -> str:
    return digest_files(Path(__file__).parents[1].rglob("*.py"))


def job_key(*parts: object) -> str:
    """The name under which fits are stored: of the job's own parts, and of the versions."""
    return digest([*parts, _versions()])[:32]


@cache
def _versions() -> object:
    return software_versions() | {"Python": platform.python_version_tuple()[:2]}
