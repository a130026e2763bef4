"""Which of a table's columns a model observes, and what else it does with them.

A model function may do anything with a column, so we change one and see what follows.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbc_dropout.core.errors import FailedDrawError, InputError
from sbc_dropout.core.protocols import Model
from sbc_dropout.core.records import Array, Data, is_categorical

_MOST_TRIED = 12  # columns, the likeliest first


class Feed(NamedTuple):
    """A column from which an outcome's observations are computed."""

    column: str
    outcome: str
    verbatim: bool  # the observations are the column itself
    in_prior: bool = False  # as when a prior is scaled by it
    in_likelihood: bool = False  # beyond being observed, as when its lags are covariates
    containers: tuple[str, ...] = ()  # the pm.Data that are computed from it
    has_gaps: bool = False  # the observations are the column with its gaps filled or dropped


def find_feeds(
    model: Model, table: Data, columns: Sequence[str], load: Callable[[Data], Model]
) -> list[Feed]:
    """`load` builds the model again, from a table of which it takes these `columns`."""
    waiting, feeds = dict(model.signature.observations), []
    arrays = _arrays(table, columns)
    arrays.sort(key=lambda name: -_likeness(name, np.asarray(table[name]), waiting))
    for column in arrays[:_MOST_TRIED]:
        if not waiting:
            break
        if (other := _try_loading(load, table | {column: _disturbed(table[column])})) is None:
            continue
        theirs = other.signature.observations
        fed = [name for name, x in waiting.items() if not _are_equal(x, theirs[name])]
        if fed and _has_same_shapes(model, other):
            uses = _other_uses(model, other)
            for name in fed:
                seen, given = waiting.pop(name), np.asarray(table[column])
                verbatim = _are_equal(seen, given)
                feeds.append(Feed(column, name, verbatim, *uses, _is_but_for_gaps(seen, given)))
    return feeds


def _arrays(table: Data, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if np.size(table[name]) and not isinstance(table[name], dict)]


def find_potential_column(
    model: Model, table: Data, columns: Sequence[str], load: Callable[[Data], Model]
) -> str | None:
    """A column with whose values or length the model's potentials change."""
    point, arrays = model.guess(), [x for x in _arrays(table, columns) if np.ndim(table[x])]
    changes = [(name, {name: _disturbed(table[name])}) for name in arrays[:_MOST_TRIED]]
    changes += [(name, {x: table[x][:-1] for x in arrays}) for name in arrays[:1]]
    total = model.potential_terms(point).sum()
    for column, change in changes:
        other = _try_loading(load, table | change)
        if other and other.signature.shapes == model.signature.shapes:
            theirs = other.potential_terms(point).sum()
            if not np.isclose(total, theirs, 1e-12, 0, equal_nan=True):
                return column
    return None


def match_feeds(model: Model, table: Data) -> list[Feed]:
    """For a model that was built without us: the one column that equals each outcome."""
    feeds = []
    for name, observation in model.signature.observations.items():
        equal = [column for column, x in table.items() if _are_equal(x, observation)]
        if name in table or len(equal) == 1:
            feeds.append(Feed(name if name in table else equal[0], name, True))
    return feeds


def _are_equal(one: Array, other: Array) -> bool:
    one, other = np.ravel(one), np.ravel(other)
    return one.size == other.size and bool(np.all((one == other) | pd.isna(one) & pd.isna(other)))


def _is_but_for_gaps(observed: Array, column: Array) -> bool:
    present = ~pd.isna(column)
    known = observed[present] if observed.shape == column.shape else observed
    return not present.all() and _are_equal(known, column[present])


def _likeness(name: str, column: Array, observations: Data) -> float:
    def to(outcome: str, observed: Array) -> float:
        if name.casefold() == outcome.casefold() or _are_equal(column, observed):
            return 2.0
        if column.size != observed.size:
            return float(pd.Series(observed.ravel()).isin(column.ravel()).mean())
        with warnings.catch_warnings(action="ignore"):  # of a constant column
            ranks = pd.Series(column.ravel()).rank(), pd.Series(observed.ravel()).rank()
            return float(np.nan_to_num(abs(ranks[0].corr(ranks[1]))))

    return max((to(*each) + (name in each[0]) / 2 for each in observations.items()), default=0.0)


def _disturbed(column: Array) -> Array:
    """In another order and with another mean, but with the same gaps and, if it can, levels."""
    changed = np.array(column)
    present = ~pd.isna(changed)
    values = np.roll(changed[present], 1)
    if (values == values[:1]).all():
        if values.dtype.kind in "biuf":
            values[len(values) // 2 :] = values[0] == 0 if values[0] in (0, 1) else values[0] - 1
    else:
        commonest = values == pd.Series(values).mode()[0]
        values[commonest.argmax()] = values[commonest.argmin()]
    changed[present] = values
    return pd.Categorical(changed, dtype=column.dtype) if is_categorical(column) else changed


def _try_loading(load: Callable[[Data], Model], table: Data) -> Model | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return load(table)
    except Exception:  # The column gives the model its structure.
        return None


def _has_same_shapes(model: Model, other: Model) -> bool:
    """Otherwise the column chooses rows, as a flag of censoring does."""
    ours, theirs = model.signature, other.signature
    return ours.shapes == theirs.shapes and all(
        x.shape == theirs.observations[name].shape for name, x in ours.observations.items()
    )


def _other_uses(model: Model, other: Model) -> tuple[bool, bool, tuple[str, ...]]:
    """Whether the two differ at the same parameters and outcomes: in prior, likelihood and data."""
    point = model.guess(), model.signature.observations
    if not math.isfinite(sum(ours := model.log_density(*point))):  # The table holds placeholders.
        try:
            point = model.draw_joint(np.random.default_rng(0))
            ours = model.log_density(*point)
        except InputError, FailedDrawError, NotImplementedError:
            pass
    in_prior, in_likelihood = ~np.isclose(ours, other.log_density(*point), 1e-12, 0, equal_nan=True)
    containers = model.signature.containers.items()
    changed = (
        name for name, x in containers if not _are_equal(x, other.signature.containers[name])
    )
    return bool(in_prior), bool(in_likelihood), tuple(changed)
