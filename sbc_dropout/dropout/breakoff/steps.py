"""Steps and routed blocks where no pages are given, from who answered what."""

import numpy as np

from sbc_dropout.core.records import Array

SHORTEST_BLOCK = 3
_FEWEST = 5  # people who show a rate or a route
_SAME_PEOPLE = 0.8  # a correlation
_OPTIONAL = 0.1  # how much less an optional item is answered than the usual one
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
    count, totals = answers.shape[1], answers.sum(axis=0)
    rates = np.array([_rate_going_on(answers, reached, item) for item in range(count)])
    begins, previous = np.zeros(count, bool), 0
    for item, rate in enumerate(rates[1:], 1):
        is_common = totals[item] >= np.sum(reached >= previous) / 2
        # A rare item with others after it, all answered by the same people, follows a great loss.
        follows_loss = rate >= 0.8 and np.sum(reached > item + 1) >= _FEWEST
        if (is_common and not rate < 0.5) or follows_loss:
            begins[item], previous = True, item
    # Optional items at the end are often skipped together, which would look like leaving.
    if not np.isnan(rates[:-1]).any() and count > 2:
        required = np.flatnonzero(rates[:-1] >= np.median(rates[:-1]) - _OPTIONAL)[-1]
        if required < count - 2 and totals[-1] < (1 - _OPTIONAL) * totals[required]:
            begins[required + 1 :] = False
    begins[1:] |= is_sure[1:]
    return begins.cumsum()


def _rate_going_on(answers: Array, reached: Array, item: int) -> float:
    """How many answered it, of those who went past it."""
    present = reached > item
    return answers[present, item].mean() if present.sum() >= _FEWEST else np.nan


def find_branch_ends(answers: Array, last_answer: Array) -> Array:
    """Items at which many stop, and that nobody who went on was asked."""
    stopped = np.bincount(last_answer[last_answer >= 0], minlength=answers.shape[1])
    went_on = stopped.sum() - stopped.cumsum()
    fewest = max(2 * _FEWEST, stopped.sum() / 20)
    many = np.flatnonzero((stopped >= fewest) & (went_on >= fewest))
    return many[[_rate_going_on(answers, last_answer, item) <= 0.01 for item in many.tolist()]]
