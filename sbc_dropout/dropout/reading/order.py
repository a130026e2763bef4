"""Whether everyone met the items in one order, which order that is, and on which pages."""

import re
from typing import NamedTuple

import numpy as np

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array
from sbc_dropout.dropout.reading.items import Items, last_true
from sbc_dropout.dropout.settings import NEEDS_PAGES
from sbc_dropout.dropout.survey import Survey

_SAMPLE = 5000  # rows, evenly spaced
_BOTH = "Set `order: fixed` (--order fixed) if everyone met the items in this order"


class Ordering(NamedTuple):
    items: Items  # in the survey's order
    is_fixed: bool
    page_of: Array | None  # by item, from 0
    said: str


def decide_order(items: Items, survey: Survey | None, stated: str | None, columns: int) -> Ordering:
    """`columns` counts typed text too."""
    count = len(items.names)
    if survey and survey.items > columns:
        raise InputError(
            f"its {columns:,} item columns can't hold the layout's {survey.items:,} items."
        )
    if stated == "random":
        return Ordering(items, False, None, "The order of items is random, as you set.")
    items, resorted = _in_best_order(items)
    page_of = find_pages(items, survey) if survey else None
    pattern = _read_pattern(_sample(items.answers))
    if survey and page_of is None:
        if stated == "fixed" or pattern == "in order" or survey.items > count:
            raise InputError(
                f"it has {count:,} items in a fixed order, and the layout has {survey.items:,}. "
                "Mend `pages` or `items`, or leave `pages` out. If each person got a random "
                "choice of the items, set `order: random`."
            )
        said = "The order of items is taken as random, since the columns outnumber the layout's."
        return Ordering(items, False, None, said)
    if stated is None and pattern in ("scattered", "reversed"):
        why = "people who answered few items did not answer the first ones"
        if survey is None or pattern == "reversed":
            raise InputError(
                f"{why}. {_BOTH}. A random order needs `order: random` and {NEEDS_PAGES}"
            )
        return Ordering(
            items, False, None, f"The order of items is taken as random, since {why}. {_BOTH}."
        )
    if stated is None:
        _refuse_constant_columns(items)
    how = "as you set" if stated else "set `order: random` if it was not"
    unit = "page by page" if survey else "item by item, since no `pages` were given"
    return Ordering(
        items,
        True,
        page_of,
        f"The order of items is taken as fixed{resorted} ({how}). We work {unit}.",
    )


def _sample(answers: Array) -> Array:
    some = answers[:: 1 + len(answers) // _SAMPLE]
    return some[some.any(axis=1)]


def _in_best_order(items: Items) -> tuple[Items, str]:
    """The file's, unless another leaves far fewer gaps, as when Q10 was sorted before Q2."""

    def naturally(item: int) -> list[str]:
        return [part.zfill(12) for part in re.split(r"(\d+)", items.names[item].casefold())]

    def gaps(order: Array) -> int:
        return int(np.sum(last_true(some[:, order]) + 1 - some.sum(axis=1)))

    some, own = _sample(items.answers), np.arange(len(items.names))
    others = {
        ", and as you listed them": np.argsort(items.listed, kind="stable"),
        ", and as their names are numbered": np.array(sorted(own.tolist(), key=naturally)),
    }
    said = min(others, key=lambda name: gaps(others[name]))
    # People who left show the order. Those who went on to the end skip alike in any.
    left = some.sum(axis=1) < 0.75 * np.median(some.sum(axis=1)) if len(some) else []
    some = some[left] if np.any(left) else some
    is_better = gaps(others[said]) < 0.6 * gaps(own)
    return (items.take(others[said]), said) if is_better else (items, "")


def find_pages(items: Items, survey: Survey) -> Array | None:
    """A layout may count a multiple-choice question once, or each of its columns."""
    for widths in (np.ones_like(items.columns), items.columns):
        ends = widths.cumsum()
        if ends[-1] == survey.items and np.isin(survey.items_seen, ends).all():
            return np.searchsorted(survey.items_seen, ends)
    return None


def _read_pattern(answers: Array) -> str:
    """Where the answers lie of those who gave few: in order, scattered, reversed, or unclear."""
    size, counts = answers.shape[1], answers.sum(axis=1)
    few = answers[counts <= size / 2]
    if len(few) < max(10, len(answers) / 20):
        return "unclear"
    given = few.sum(axis=1)
    # The chance that an answered item comes before an unanswered one.
    early = 1 - np.mean(
        (few @ np.arange(size) - given * (given - 1) / 2) / (given * (size - given))
    )
    rates = few.mean(axis=0)
    is_level = rates.std() < 0.05 + 1.5 * np.sqrt(rates.mean() / len(few))
    if early < 0.3:
        return "reversed"
    if early < 0.65 and (is_level or np.median(counts) < size / 4):
        return "scattered"
    return "in order" if early > 0.85 else "unclear"


def _refuse_constant_columns(items: Items) -> None:
    """A column that the export fills in for everyone would have everyone reach it."""
    answers, is_full = items.answers, items.answers.all(axis=0)
    if not is_full.any() or is_full.all() or answers.shape[1] < 4:
        return
    last = last_true(answers[:, ~is_full])
    suspect = np.flatnonzero(is_full)[-1]
    has_nothing_else = (
        not is_full[:suspect].all() and is_full.mean() < 0.25 and np.mean(last < 0) > 0.02
    )
    is_alone_at_end = (
        is_full[-1] and not is_full[-3:].all() and np.mean(~answers[:, -6:-2].any(1)) > 0.05
    )
    is_first = is_full[0] and not is_full[1:].any()
    if len(answers) >= 20 and (has_nothing_else or is_alone_at_end) and not is_first:
        raise InputError(
            f"everyone has an answer to '{items.names[suspect]}', even people who answered nothing "
            "near it. If it is no question, `exclude` it; if it holds a code for no answer, name "
            "that as `missing`. If it is right, set `order: fixed`."
        )
