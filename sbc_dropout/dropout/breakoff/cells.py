"""People's answers as the break-off model takes them. A step is a page, or an item."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sbc_dropout.core.records import Array

# How a person's end is known: not at all; by a marker of finishing; or by a marker of the page.
UNKNOWN, FINISHED, UNFINISHED, LEFT_THERE = range(4)


@dataclass(frozen=True, eq=False)
class Layout:
    step_of: Array  # by item, from 0 and ascending
    is_sure: Array  # by item: nobody who reaches it can leave it blank
    routable: Array  # the steps that people may be routed past
    has_marker: bool  # then one can reach the last step and still not finish

    @property
    def identity(self) -> object:
        return self.step_of, self.is_sure, self.routable, self.has_marker

    @property
    def steps(self) -> int:
        return int(self.step_of[-1]) + 1

    @property
    def hazards(self) -> int:
        return self.steps - (not self.has_marker)


class Cells(NamedTuple):
    """A cell holds the people who look alike to the model."""

    answered: Array  # by item, how many people did
    people: Array
    step: Array  # the last that they are known to have reached
    ending: Array
    answers: Array  # how many each gave
    blank: Array  # (cell, routable step): they went on past it, and answered nothing there
    pattern: Array  # their row of `covariates`
    covariates: Array  # (pattern, column), centred


def by_step(answers: Array, step_of: Array) -> Array:
    """(person, step): whether they answered anything there."""
    return np.logical_or.reduceat(answers, np.flatnonzero(np.diff(step_of, prepend=-1)), axis=1)


def to_cells(
    answers: Array, people: Array, step: Array, ending: Array, covariates: Array, layout: Layout
) -> tuple[Cells, Array]:
    """From rows of starters. Also gives each row's cell."""
    patterns, pattern = np.unique(covariates, axis=0, return_inverse=True)
    blank = ~by_step(answers, layout.step_of)[:, layout.routable]
    blank &= layout.routable <= step[:, None]
    keys = np.column_stack([step, ending, answers.sum(axis=1), pattern, np.packbits(blank, axis=1)])
    distinct, first, cell = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    cells = Cells(
        answered=np.einsum("r,ri->i", people, answers).astype(float),
        people=np.bincount(cell, people),
        step=distinct[:, 0],
        ending=distinct[:, 1],
        answers=distinct[:, 2].astype(float),
        blank=blank[first].astype(float),
        pattern=distinct[:, 3],
        covariates=patterns,
    )
    return cells, cell
