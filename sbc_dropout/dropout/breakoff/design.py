"""From responses in a fixed order to the steps, ends and covariates that tables and model share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array
from sbc_dropout.dropout.breakoff import cells
from sbc_dropout.dropout.breakoff.cells import Cells, Layout, by_step
from sbc_dropout.dropout.breakoff.steps import find_blocks, find_branch_ends, find_steps
from sbc_dropout.dropout.reading.items import Items, last_true
from sbc_dropout.dropout.reading.reader import BLANK, Responses
from sbc_dropout.experiment.fields import choose

_AMBIGUOUS = 0.04  # a share of starters whose end the file leaves open
_SPARSE_SHARE, _SPARSE_ANSWERS = 0.25, 3  # of a person's answers, in the last step's rare items


class Column(NamedTuple):
    """One effect: of a level against the baseline, or of a number."""

    covariate: str
    level: str | None
    baseline: str | None
    values: Array  # by starter's row; a number is in SDs
    scale: float = 1.0  # of a number


@dataclass(frozen=True)
class Design:
    """Arrays are by row, non-starters included, unless they say otherwise."""

    responses: Responses
    items: Items
    layout: Layout  # of the blocks
    block_of: Array  # by item. Without pages, a routed block is one item to the model.
    last_answer: Array  # its item; −1 for none
    step: Array  # the last that they are known to have reached; −1 for a non-starter
    ending: Array
    columns: list[Column]
    account: list[str]
    branch_ends: list[str]  # items that end the survey for those who are asked them

    @property
    def has_pages(self) -> bool:
        return self.responses.page_of is not None

    @property
    def step_of(self) -> Array:
        """By item."""
        return self.layout.step_of[self.block_of]

    @cached_property
    def people(self) -> Array:
        return self.responses.rows["people"].to_numpy()

    @cached_property
    def is_starter(self) -> Array:
        return self.last_answer >= 0

    @cached_property
    def is_finisher(self) -> Array:
        """As the file shows it: by its marker, or else by an answer in the last step."""
        by_answers = (self.ending == cells.UNKNOWN) & (self.step == self.layout.steps - 1)
        return self.is_starter & (by_answers | (self.ending == cells.FINISHED))

    @cached_property
    def covariates(self) -> Array:
        """(starter's row, column), centred."""
        weights = self.people[self.is_starter]
        centred = [x.values - np.average(x.values, weights=weights) for x in self.columns]
        return np.reshape(centred, (len(centred), weights.size)).T

    @cached_property
    def cells(self) -> tuple[Cells, Array]:
        """And each starter's cell."""
        rows = (by_step(self.items.answers, self.block_of), self.people, self.step, self.ending)
        answers, people, step, ending = (x[self.is_starter] for x in rows)
        return cells.to_cells(answers, people, step, ending, self.covariates, self.layout)

    @cached_property
    def step_names(self) -> list[int | str]:
        """A page's number, or the item that those who stopped in the step most often ended on."""
        if self.has_pages:
            return list(range(1, self.layout.steps + 1))
        stopped = self.is_starter & ~self.is_finisher
        ends = np.bincount(self.last_answer[stopped], self.people[stopped], len(self.items.names))
        chosen = pd.Series(ends).groupby(self.step_of).idxmax()
        return [self.items.names[item] for item in chosen]

    @property
    def groups(self) -> dict[str, Array]:
        """Each group's rows, the baseline first."""
        if "group" not in self.responses.rows:
            return {}
        labels = self.responses.rows["group"].to_numpy()
        return {label: labels == label for label in _in_order(labels)}


def make_design(
    responses: Responses, baselines: Mapping[str, str | None], group: str | None
) -> Design:
    items, rows = responses.items, responses.rows
    assert items is not None
    last_answer = last_true(items.answers)
    finished, last_page, account = _read_markers(rows, responses.page_of)
    branch_ends: list[str] = []
    if finished is None and last_page is None:
        finished, branch_ends = _mark_by_branches(items, responses.page_of, last_answer)
    knows_end = finished is not None or last_page is not None
    layout, block_of = _lay_out(items, responses.page_of, finished, knows_end)
    step = np.where(last_answer >= 0, layout.step_of[block_of[last_answer]], -1)
    ending = np.full(len(rows), cells.UNKNOWN)
    if last_page is not None:
        ending[last_page > 0] = cells.LEFT_THERE
        step = np.where(step >= 0, np.maximum(step, last_page - 1), -1)
    if finished is not None:
        ending[ending == cells.UNKNOWN] = cells.UNFINISHED
        ending[finished] = cells.FINISHED
    elif last_page is not None:
        ending[step == layout.steps - 1] = cells.FINISHED
    covariates = dict(responses.covariates)
    if group and group.casefold() not in map(str.casefold, covariates):
        covariates[group] = rows["group"].to_numpy(dtype=object)
    columns = [
        column
        for name, values in covariates.items()
        for column in _to_columns(name, values[last_answer >= 0], baselines.get(name))
    ]
    design = Design(
        responses, items, layout, block_of, last_answer, step, ending, columns, account, branch_ends
    )
    if not knows_end:
        _refuse_unticked_end(design)
        _refuse_sparse_end(design)
    return design


def _mark_by_branches(
    items: Items, page_of: Array | None, last_answer: Array
) -> tuple[Array | None, list[str]]:
    """Who finished, if the survey has several ends; and their items."""
    if not (ends := find_branch_ends(items.answers, last_answer)).size:
        return None, []
    layout, block_of = _lay_out(items, page_of, None, False)
    at_last = (last_answer >= 0) & (layout.step_of[block_of[last_answer]] == layout.steps - 1)
    beyond = last_answer > ends[-1]  # The last branch may be too rare for a step of its own.
    is_one_step = layout.step_of[block_of[ends[-1]]] == layout.steps - 1
    at_last = beyond & (last_answer == len(items.names) - 1) if is_one_step else at_last
    return at_last | np.isin(last_answer, ends), [items.names[item] for item in ends]


def _lay_out(
    items: Items, page_of: Array | None, finished: Array | None, knows_end: bool
) -> tuple[Layout, Array]:
    """And each item's block."""

    def reached(answers: Array) -> Array:
        last = last_true(answers)
        return (
            last if finished is None else np.where(finished & (last >= 0), answers.shape[1], last)
        )

    block_of = np.arange(len(items.names))
    if page_of is None:
        block_of = find_blocks(items.answers, reached(items.answers))
    answers, is_sure = by_step(items.answers, block_of), by_step(items.is_sure[None], block_of)[0]
    last = reached(answers)
    for item in np.flatnonzero(is_sure):
        is_sure[item] = answers[last > item, item].all()
    if page_of is None:
        step_of, routable = find_steps(answers, last, is_sure), np.zeros(0, int)
    else:
        step_of, several = page_of, np.flatnonzero(np.bincount(page_of) > 1)
        # Without a marker, a blank last page can't be told from one that was never reached.
        routable = several[(several > 0) & ((several < page_of[-1]) | knows_end)]
    return Layout(step_of, is_sure, routable, finished is not None), block_of


def _read_markers(
    rows: pd.DataFrame, page_of: Array | None
) -> tuple[Array | None, Array | None, list[str]]:
    """Who finished, and the last page where its numbers are the layout's."""
    finished = rows["finished"].to_numpy() if "finished" in rows else None
    if "last_page" not in rows:
        return finished, None, []
    pages = rows["last_page"].to_numpy()
    if page_of is not None and pages.max() == page_of[-1] + 1:
        return finished, pages, []
    why = "no `pages` were given" if page_of is None else f"the layout has {page_of[-1] + 1}"
    if finished is not None:
        return finished, None, [f"`last_page` is not used: it goes up to {pages.max()}, and {why}."]
    said = f"`last_page` goes up to {pages.max()} and {why}, so it only tells who finished."
    return pages == pages.max(), None, [said]


def _in_order(labels: Array) -> list[str]:
    return sorted(set(labels), key=lambda label: (label == BLANK, label.casefold()))


def _to_columns(name: str, values: Array, baseline: str | None) -> list[Column]:
    if values.dtype.kind != "f":
        levels = _in_order(values)
        try:
            first = levels[0] if baseline is None else choose(baseline, "baseline", levels)
        except ValueError as error:
            raise InputError(f"the covariate '{name}': {error}") from None
        return [Column(name, x, first, 1.0 * (values == x)) for x in levels if x != first]
    is_blank = np.isnan(values)
    known = values[~is_blank]
    if not known.size or not np.ptp(known):
        raise InputError(f"the covariate '{name}' is the same for everyone who started.")
    scale = float(np.ptp(known) if len(set(known)) == 2 else known.std())
    number = Column(name, None, None, np.where(is_blank, 0, values - known.mean()) / scale, scale)
    return [number, *[Column(name, BLANK, "any number", 1.0 * is_blank)] * bool(is_blank.any())]


def _refuse_unticked_end(design: Design) -> None:
    """REDCap writes 0 in a box whether it was left unticked or never reached."""
    items, step_of = design.items, design.step_of
    last_shown = last_true(~items.is_zeros[None])[0]  # whose blanks are real
    if last_shown == len(items.names) - 1 or not items.answers[:, last_shown + 1 :].any():
        return
    in_doubt = design.is_starter & (design.last_answer == last_shown)
    is_alone = not design.has_pages or step_of[last_shown] < step_of[-1]
    if is_alone and design.people[in_doubt].sum() > _AMBIGUOUS * design.people.sum():
        setting = design.responses.marker_hint or "`finished`"
        raise InputError(
            f"{design.people[in_doubt].sum():,} people ticked nothing in the last question, "
            f"'{items.names[-1]}'. Its boxes hold 0 whether it was skipped or never reached, so it "
            f"is ambiguous whether they left. Name the export's own marker, as in {setting}."
        )


def _refuse_sparse_end(design: Design) -> None:
    """Items that most people leave blank share a step, and all who reach the last one finish.
    That suits a few optional questions, but would hide all leaving from a random pool."""
    answers, in_last = design.items.answers, design.step_of == design.layout.steps - 1
    is_rare = in_last & (answers.sum(axis=0) < design.is_finisher.sum() / 2)
    given = answers[:, is_rare].sum(axis=1)
    if design.has_pages or not given.any():
        return
    usual, total = given[given > 0].mean(), answers.sum(axis=1)[given > 0].mean()
    if usual >= max(_SPARSE_ANSWERS, _SPARSE_SHARE * total):
        setting = design.responses.marker_hint or "`finished`"
        raise InputError(
            f"from '{design.items.names[is_rare.argmax()]}' on, each item is blank for most "
            "people, as if each got a choice of them. So it is ambiguous who finished. Name the "
            f"export's own marker, as in {setting}; or set `order: random` and give `pages`."
        )
