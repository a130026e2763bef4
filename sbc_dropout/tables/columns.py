"""Columns chosen by name or by pattern."""

import re
from collections.abc import Sequence
from functools import lru_cache

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.tables.cells import composed


@lru_cache(maxsize=20_000)
def _compiled(pattern: str) -> re.Pattern[str]:
    """Only * and ? are special: brackets are part of LimeSurvey's names."""
    return re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), re.S)


def _form(name: str) -> str:
    """Up to its first number."""
    return re.sub(r"(?s)\d.*", "#", name.casefold())


def matching(header: Sequence[str], pattern: str) -> list[int]:
    """Letter case is ignored, except that `Q*` does not take `quality` when `Q1` exists."""
    pattern = composed(pattern.strip())
    exact, loose = _compiled(pattern).fullmatch, _compiled(pattern.casefold()).fullmatch
    # LimeSurvey writes `code. wording`.
    names = [(name, name.partition(". ")[0]) for name in header]
    found = [
        i for i, both in enumerate(names) if both[0] and any(loose(n.casefold()) for n in both)
    ]
    sure = [i for i in found if any(map(exact, names[i]))]
    if not sure or not re.search(r"[*?]", pattern):
        return sure or found
    forms = {_form(header[i]) for i in sure}
    return [i for i in found if _form(header[i]) in forms]


def count_matching(header: Sequence[str], patterns: Sequence[str]) -> int:
    """Roughly, and in time that does not grow with names × columns."""
    patterns = [
        *patterns,
        *(end for pattern in patterns for pair in _ends(pattern) for end in pair),
    ]
    names = {composed(pattern.strip()).casefold() for pattern in patterns}
    wild = [_compiled(name).fullmatch for name in names if re.search(r"[*?]", name)]
    return sum(
        cell in names or cell.partition(". ")[0] in names or any(fits(cell) for fits in wild)
        for cell in map(str.casefold, filter(None, header))
    )


def _ends(pattern: str) -> list[tuple[str, str]]:
    """The ways to read it as first:last, since a name may hold a colon too."""
    return [(pattern[: at.start()], pattern[at.end() :]) for at in re.finditer(":", pattern)]


def _in_range(header: Sequence[str], pattern: str) -> list[int]:
    for first, last in _ends(pattern):
        starts, ends = (_with_parts(header, name) for name in (first, last))
        if starts and ends and starts[0] > ends[-1]:
            raise InputError(f"in the range '{pattern}', '{last}' comes before '{first}'.")
        if starts and ends:
            return list(range(starts[0], ends[-1] + 1))
    return []


def _with_parts(header: Sequence[str], name: str) -> list[int]:
    """A question, and the columns that a two-row header names after it."""
    return matching(header, name) + matching(header, f"{name.strip()} [*]")


def find_columns(header: Sequence[str], pattern: str) -> list[int]:
    """By name, by pattern or as a range."""
    if not (found := matching(header, pattern) or _in_range(header, pattern)):
        hint = nearest(pattern, filter(None, header)).replace("Valid:", "Its columns start:")
        raise InputError(f"no column matches '{pattern}'. {hint[:400]}")
    return found


def find_column(header: Sequence[str], name: str) -> int:
    found = find_columns(header, name)
    if len(found) > 1:
        raise InputError(f"{len(found)} columns match '{name}', and one is needed.")
    return found[0]
