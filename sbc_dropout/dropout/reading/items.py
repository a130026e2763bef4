"""From a wide table's columns to its items: one question may fill several columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array
from sbc_dropout.dropout.reading.cell_kinds import ANSWER, NO, NOT_APPLICABLE, ONE, YES, ZERO
from sbc_dropout.tables.columns import find_columns
from sbc_dropout.tables.header import Table

_TYPED_TEXT = re.compile(
    r"(.+?)(?:[_ ]\d+)?[_ ]TEXT|(.+?) ?\[(?:other|\w*comment)\](?:\. .*)?", re.I | re.S
)
_QUALTRICS_OWN = re.compile(
    r"Q_\D.*|.*_DO(_.*)?|.*_(First Click|Last Click|Page Submit|Click Count)"
)
_REDCAP_OWN = re.compile(r"\w+_(complete|timestamp)|complete\?|survey timestamp", re.I)
_LIMESURVEY_OWN = re.compile(r"(last ?page|submitdate|start ?language)(\. .*)?", re.I)
_REDCAP_BOX = re.compile(r"(.+)___\w+|(.+?) ?\(choice=.*\)", re.S)
_PART = re.compile(r"(.+?) ?\[.*|(.+)_\d+", re.S)


class Items(NamedTuple):
    names: list[str]
    answers: Array  # (row, item)
    columns: Array  # by item: how many it fills, besides typed text
    is_sure: Array  # by item: its boxes say No for anyone who reached it
    is_zeros: Array  # by item: its boxes hold 0 whether it was skipped or never reached
    listed: Array  # by item: its place in the user's list of patterns
    firsts: Array  # by item: its first column in the table

    def take(self, order: Array) -> Items:
        by_item = (x[order] for x in self[2:])
        return Items([self.names[k] for k in order], self.answers[:, order], *by_item)


def last_true(flags: Array) -> Array:
    """For each row, from 0; −1 if it has none."""
    return np.where(flags.any(axis=1), flags.shape[1] - 1 - flags[:, ::-1].argmax(axis=1), -1)


def choose_columns(
    table: Table, wanted: Sequence[str], excluded: Sequence[str], apart: set[int]
) -> dict[int, int]:
    """In the file's order, each with the number of the first pattern that names it."""
    header = table.header
    chosen: dict[int, int] = {}
    for place, pattern in reversed(list(enumerate(wanted))):
        chosen |= dict.fromkeys(find_columns(header, pattern), place)
    apart = apart | {i for pattern in excluded for i in find_columns(header, pattern)}
    for i in chosen:
        is_own = _REDCAP_OWN.fullmatch(header[i]) and header[i] not in wanted
        if is_own or not header[i] or (table.qualtrics and _QUALTRICS_OWN.fullmatch(header[i])):
            apart.add(i)
    if not chosen.keys() - apart:
        raise InputError("no item column is left besides those that have another use.")
    return {i: chosen[i] for i in sorted(chosen) if i not in apart}


def gather_items(
    table: Table, chosen: dict[int, int], kinds: Array, sample: Sequence[set[str]]
) -> Items:
    """`kinds` is (row, chosen column), and `sample` has each column's answers in the first rows."""
    names = [table.header[i] for i in chosen]
    answered = kinds >= ANSWER
    has_any = answered.any(axis=1)
    is_limesurvey = any(map(_LIMESURVEY_OWN.fullmatch, table.header))
    for k in (k for k, texts in enumerate(sample) if "n/a" in map(str.casefold, texts)):
        # LimeSurvey leaves no cell of a closed question empty, and writes N/A if it was not shown.
        is_yes_or_no = np.isin(kinds[has_any, k], (NO, YES, NOT_APPLICABLE)).all()
        if is_yes_or_no or (is_limesurvey and answered[has_any, k].all()):
            answered[:, k] &= kinds[:, k] != NOT_APPLICABLE
    typed = _find_typed(names)
    groups: list[tuple[str, list[int], str]] = []  # name, columns, kind of boxes
    for stem, run in groupby(
        (k for k in range(len(names)) if k not in typed), lambda k: _stem(names[k])
    ):
        columns = list(run)
        boxes = _kind_of_boxes(table, names, columns, kinds, answered, sample)
        groups += [(stem, columns, boxes)] if boxes else [(names[k], [k], "") for k in columns]
        if boxes == "zeros":
            answered[:, columns] = kinds[:, columns] == ONE
    firsts = [columns[0] for _, columns, _ in groups]
    answers = answered[:, firsts] if len(firsts) < len(names) else answered
    item_of = {k: item for item, (_, columns, _) in enumerate(groups) for k in columns}
    for k in set(range(len(names))).difference(firsts):
        answers[:, item_of[typed.get(k, k)]] |= answered[:, k]
    return Items(
        names=_distinct([_short(name) for name, _, _ in groups]),
        answers=answers,
        columns=np.array([len(columns) for _, columns, _ in groups]),
        is_sure=np.array([boxes == "words" for _, _, boxes in groups]),
        is_zeros=np.array([boxes == "zeros" for _, _, boxes in groups]),
        listed=np.array(list(chosen.values()))[firsts],
        firsts=np.array(list(chosen))[firsts],
    )


def _stem(name: str) -> str:
    found = _REDCAP_BOX.fullmatch(name) or _PART.fullmatch(name)
    return found[1] or found[2] if found else name


def _kind_of_boxes(
    table: Table,
    names: Sequence[str],
    columns: list[int],
    kinds: Array,
    answered: Array,
    sample: Sequence[set[str]],
) -> str:
    """How the boxes of one multiple-choice question are written; nothing if these are not such.

    A matrix has the same names, but each of its columns is a question with several answers.
    """
    if all(_REDCAP_BOX.fullmatch(names[k]) for k in columns):
        cells = kinds[:, columns]
        return "zeros" if np.isin(cells[cells >= ANSWER], (ZERO, ONE)).all() else ""
    if len(columns) < 2:
        return ""
    if all(len(sample[k]) <= 3 and "[" in names[k] for k in columns):
        cells, given = kinds[:, columns], answered[:, columns]
        if np.isin(cells[given], (NO, YES)).all() and (given == given[:, :1]).all():
            return "words"
    texts = [text for k in columns for text in sample[k]]
    if any(len(sample[k]) > 1 for k in columns) or len(texts) < 2:
        return ""
    is_ticks = set(texts) == {"Y"} or (table.qualtrics and set(texts) == {"1"})
    has_own_labels = len(set(texts)) == len(texts) and not any(map(str.isdigit, texts))
    # One person's typed answers would also be a label each.
    is_repeated = len(kinds) >= 10 and answered[:, columns].sum(axis=0).max() > 1
    return "ticks" if is_ticks or (has_own_labels and is_repeated) else ""


def _find_typed(names: Sequence[str]) -> dict[int, int]:
    """For a column of typed text, such as Q3_6_TEXT, a column of its own question."""
    matches = {k: found for k, name in enumerate(names) if (found := _TYPED_TEXT.fullmatch(name))}
    others = [(k, name) for k, name in enumerate(names) if k not in matches]
    by_name = {_stem(name).casefold(): k for k, name in others if "[" in name}
    by_name |= {name.partition(". ")[0].casefold(): k for k, name in others}
    by_name |= {name.casefold(): k for k, name in others}
    typed = {}
    for k, found in matches.items():
        owners = [x.casefold() for x in (names[k][: -len("_TEXT")], found[1] or found[2])]
        if owner := next(filter(by_name.__contains__, owners), None):
            typed[k] = by_name[owner]
    return typed


def _short(name: str) -> str:
    """LimeSurvey writes `code. wording`."""
    code, _, wording = name.partition(". ")
    return code if wording and re.fullmatch(r"[^\W\d]\S*", code) else " ".join(name.split())


def _distinct(names: Sequence[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return numbered
