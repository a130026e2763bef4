"""What a user's model must observe to be compared, and on which scale."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Model
from sbc_dropout.core.records import Array, Data, Shape, Values
from sbc_dropout.frameworks.binding import Statement
from sbc_dropout.frameworks.feeds import find_potential_column


class Transform(NamedTuple):
    forward: Callable[[Array], Array]
    back: Callable[[Array], Array]
    log_jacobian: Callable[[Array], Array]  # log dt/dy, as a function of the transformed t


TRANSFORMS = {
    "none": Transform(lambda y: y, lambda t: t, np.zeros_like),
    "log": Transform(np.log, np.exp, np.negative),
    "log1p": Transform(np.log1p, np.expm1, np.negative),
    "sqrt": Transform(np.sqrt, np.square, lambda t: -np.log(2 * t)),
}


def check_outcome(model: Model, transform: str) -> None:
    signature = model.signature
    if signature.moving:
        raise InputError(
            f"what '{signature.moving[0]}' observes depends on a latent variable, so its terms "
            "are no densities of your data. Observe the column itself."
        )
    if len(signature.outcomes) != 1 or not signature.observations:
        seen = " and ".join(f"'{name}'" for name in signature.observations) or "none"
        raise InputError(
            f"to be compared, a model must observe one outcome, and it observes {seen}."
        )
    if signature.weighted:
        raise InputError("its likelihood is scaled, so its terms are no predictive densities.")
    (observed,) = signature.observations.values()
    with np.errstate(all="ignore"):
        log_jacobian = TRANSFORMS[transform].log_jacobian(observed.astype(float))
    if not np.isfinite([observed, log_jacobian]).all():
        raise InputError(
            f"its outcome has a value that is missing, or that {transform} can't take."
        )
    if signature.discrete_outcomes and transform != "none":
        raise InputError("a discrete outcome has no Jacobian, so it takes no `transform`.")


def check_potentials(model: Model, statement: Statement) -> None:
    """LOO can't leave out data that a potential scores."""
    signature = model.signature
    if not signature.potentials:
        return
    column = find_potential_column(model, statement.table, statement.columns, statement.load)
    terms = model.potential_terms(model.guess()).size
    if column or terms > sum(map(math.prod, signature.shapes.values())) + len(signature.potentials):
        sign = f"depends on the column '{column}'" if column else f"has {terms:,} terms"
        raise InputError(
            f"its potential '{signature.potentials[0]}' {sign}, so it seems to be part of the "
            "likelihood, which LOO could not leave out. State it as an observed distribution, such "
            "as a censored or truncated one. If it does shape the prior, set `potentials: prior`."
        )


def shape_of_terms(model: Model, guess: Values) -> Shape:
    """LOO needs a term for each observation: a number, or a row that is modelled jointly."""
    signature = model.signature
    (observed,) = signature.observations.values()
    with np.errstate(all="ignore"):
        anywhere = {name: value[None] for name, value in guess.items()}
        terms = model.log_likelihood(anywhere, signature.observations).size
    terms -= model.potential_terms(guess).size if signature.potentials else 0
    if terms > observed.size:
        raise InputError(
            f"its {observed.size:,} observations, of shape {observed.shape}, give {terms:,} terms "
            "of the likelihood. Is a column being broadcast against a row?"
        )
    if terms < observed.size and (terms == 1 or terms != math.prod(observed.shape[:-1])):
        raise InputError(
            f"LOO does not apply to it: its likelihood is one joint term for many of its "
            f"{observed.size:,} observations, as that of an autoregression or a marginal Gaussian "
            "process is, so none can be left out alone. State each observation given its past, "
            "or given latent values."
        )
    return observed.shape if terms == observed.size else observed.shape[:-1]


def _alike_columns(outcome: Array, table: Data) -> Data:
    numeric = {name: x for name, x in table.items() if np.asarray(x).dtype.kind in "biuf"}
    return {name: np.ravel(x) for name, x in numeric.items() if np.size(x) == outcome.size}


def equal_columns(outcome: Array, table: Data) -> list[str]:
    columns = _alike_columns(outcome, table).items()
    return [name for name, x in columns if np.allclose(x, outcome.ravel(), rtol=1e-7, atol=0)]


def number_units(outcome: Array, terms: Shape, table: Data, column: str | None) -> Array:
    """For each term, its group in the column's sorted order; or its row, if there is no column."""
    labels = np.arange(terms[0]) if column is None else table[column]
    if np.shape(labels) != terms[:1]:
        raise InputError(
            f"its outcome has {terms[0]:,} rows and the column '{column}' has "
            f"{np.size(labels):,}, so we can't tell each observation's group."
        )
    in_order = np.sort(outcome, axis=None)
    for name, x in (
        {} if equal_columns(outcome, table) else _alike_columns(outcome, table)
    ).items():
        if np.allclose(np.sort(x), in_order):
            raise InputError(f"it observes '{name}' in another order than the table's rows have.")
    return np.repeat(pd.factorize(labels, sort=True)[0], math.prod(terms[1:]))
