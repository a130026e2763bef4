"""Lists, numbers and times in plain words."""

import math
from collections.abc import Sequence

_HOUR = 3600


def listing(words: Sequence[str], most: int = 6) -> str:
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def number(value: float | None, digits: int = 2) -> str:
    if value is None or math.isnan(value):
        return "–"
    if not value or math.isinf(value) or not 1e-4 <= abs(value) < 1e7:
        return f"{value + 0:.{digits}g}".replace("-", "−")
    places = max(0, digits - 1 - math.floor(math.log10(abs(float(f"{value:.{digits}g}")))))
    return f"{value:,.{places}f}".replace("-", "−")


def duration(seconds: float | None) -> str:
    if seconds is None or math.isnan(seconds):
        return "–"
    for unit, size, below in (("ms", 0.001, 0.9995), ("s", 1, 120), ("min", 60, 7200)):
        if seconds < below:
            return f"{number(seconds / size)} {unit}"
    for unit, size, below in (("h", _HOUR, 1000), ("days", 24 * _HOUR, 1000)):
        if seconds < below * size:
            return f"{number(seconds / size)} {unit}"
    return f"{number(seconds / (365.25 * 24 * _HOUR))} years"


def describe_reuse(reused: int, fits: int) -> str:
    return f"Reused {reused:,} of {fits:,} fits from earlier runs."
