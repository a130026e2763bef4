"""The errors that users can mend. The command line shows them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file, a setting or an argument is wrong."""


class SetupError(InputError):
    """A study or an adapter could not be built."""


class StoreError(InputError):
    """The output folder is busy, full, damaged or not ours."""


class FailedDrawError(ArithmeticError):
    """One draw from a model overflowed, or gave a distribution parameters that it can't take."""


def nearest(name: object, valid: Iterable[str]) -> str:
    """A sentence that names the valid word closest to a wrong one."""
    choices = list(valid)
    if not choices:
        return "It takes none."
    close = get_close_matches(str(name).lower(), choices, n=1, cutoff=0.5)
    hint = f"Did you mean '{close[0]}'? " if close else ""
    return f"{hint}Valid: {', '.join(choices[:30])}."


def describe(error: BaseException) -> str:
    """An exception as one bounded text that is safe to store."""
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return text.strip()[:2000].encode(errors="replace").decode()
