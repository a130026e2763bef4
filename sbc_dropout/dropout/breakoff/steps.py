"""Steps and routed blocks where no pages are given, from who answered what."""

import numpy as np

from sbc_dropout.core.records import Array

SHORTEST_BLOCK = 3
_FEWEST = 5  # people who show a rate or a route
_SAME_PEOPLE = 0.8  # a correlation
_SAMPLE = 5000


def find_blocks(answers: Array, reached: Array) -> Array:
    """Each item's block: a run that some people pass whole, or else the item alone.

    `reached` is each row's last answered item, or one past the end for a finisher.
    """
    some = slice(None, None, 1 + len(answers) // _SAMPLE)
    begins, item = np.zeros(answers.shape[1], bool), 0
    while item < begins.size:
        begins[item] = True
        item += _block_length(answers[some, item:], reached[some] - item)
    return begins.cumsum() - 1


def _block_length(answers: Array, reached: Array) -> int:
    """A block may hold follow-up questions that fewer still are asked."""
    passed, length = ~answers[:, :SHORTEST_BLOCK].any(axis=1), 1
    for item in range(answers.shape[1]):
        went_on = reached > max(item, SHORTEST_BLOCK - 1)
        is_blank, is_passed = ~answers[went_on, item], passed[went_on]
        if min(is_passed.sum(), (~is_passed).sum()) < _FEWEST or is_blank[is_passed].mean() < 0.95:
            break
        if np.ptp(is_blank * 1) and np.corrcoef(is_blank, is_passed)[0, 1] > _SAME_PEOPLE:
            length = item + 1
        elif not item:
            break
    return length if length >= SHORTEST_BLOCK else 1


def find_steps(answers: Array, reached: Array, is_sure: Array) -> Array:
    """Each item's step. One that most people leave blank joins the step before it, since the file
    can't tell who saw it."""
    count = answers.shape[1]
    begins, previous = np.zeros(count, bool), 0
    for item in range(1, count):
        present = reached > item
        rate = answers[present, item].mean() if present.sum() >= _FEWEST else np.nan
        is_common = answers[:, item].sum() >= np.sum(reached >= previous) / 2
        # A rare item with others after it, all answered by the same people, follows a great loss.
        follows_loss = rate >= 0.8 and np.sum(reached > item + 1) >= _FEWEST
        if (is_common and not rate < 0.5) or follows_loss or is_sure[item]:
            begins[item], previous = True, item
    return begins.cumsum()
