"""A user's model, seen in the same way whatever its framework."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.core.records import Array, Data, Values

WHOLE_TABLE = ("table", "data", "df")


class Stated(Protocol):
    framework: str
    shapes: dict[str, tuple[int, ...]]  # of the parameters
    discrete: frozenset[str]
    unbounded: frozenset[str]
    improper: list[str]  # parameters whose priors can't be drawn from
    potentials: list[str]  # terms of the density that no forward draw knows of
    outcomes: Data  # the model's own observations; None where it was given none
    inputs: frozenset[str]  # the names under which it takes data
    recorded: frozenset[str]  # parameters and deterministics
    labels: dict[str, str]  # for parameters whose names would mislead

    def draw_prior(self, rng: np.random.Generator) -> Values: ...

    def draw_outcomes(self, values: Values, rng: np.random.Generator) -> Data: ...

    def log_likelihood(self, draws: Values, data: Data) -> Array:
        """(draw, observation), with a column for each potential too."""

    def for_numpyro(
        self, example: Data, wanted: Collection[str], near: Data
    ) -> Callable[[Data], None]:
        """A NumPyro model of the data that records `wanted`. It also observes `near`."""


class BuiltBambi(NamedTuple):
    model: Any
    labels: dict[str, str]


def portable(source: Any) -> Any:
    """A Bambi model holds its maker's whole namespace, so only its PyMC model goes to workers."""
    if "bambi" not in sys.modules or not isinstance(source, sys.modules["bambi"].Model):
        return source
    source.build()
    centred = {"Intercept": "Intercept, at the predictors' means"}
    return BuiltBambi(source.backend.model, centred if source.center_predictors else {})


def load_model(source: Any, table: Mapping[str, Any], observed: Collection[str] = ()) -> Stated:
    """From a PyMC or Bambi model, a function that builds one, or a NumPyro model function."""
    if callable(source) and not _is_pymc(source):
        from sbc_dropout.frameworks.numpyro import Guess, NumpyroModel

        arguments = _arguments(source, table)
        with Guess():  # Only a call tells a function's framework, and NumPyro's needs a seed.
            built = source(**arguments)
        if not _is_pymc(built):
            return NumpyroModel(source, arguments, observed)
        source = built
    source, labels = portable(source), dict[str, str]()
    if isinstance(source, BuiltBambi):
        source, labels = source
    if not _is_pymc(source):
        raise InputError(f"a {type(source).__name__} is not a PyMC, Bambi or NumPyro model.")
    from sbc_dropout.frameworks.pymc import PymcModel

    return PymcModel(source, labels)


def _is_pymc(value: Any) -> bool:
    loaded = [sys.modules[name] for name in ("pymc", "bambi") if name in sys.modules]
    return isinstance(value, tuple(module.Model for module in loaded))


def _arguments(function: Callable[..., Any], table: Mapping[str, Any]) -> dict[str, Any]:
    """Each argument gets the column of its name."""
    import pandas as pd

    columns, arguments = {name.casefold(): name for name in table}, {}
    for name, parameter in inspect.signature(function).parameters.items():
        if (column := name if name in table else columns.get(name.casefold())) is not None:
            arguments[name] = table[column]
            if (gaps := np.flatnonzero(pd.isna(table[column]))).size:
                raise InputError(f"the column '{column}' has no value in record {gaps[0] + 1}.")
        elif name in WHOLE_TABLE:
            arguments[name] = pd.DataFrame(dict(table))
        elif parameter.default is parameter.empty and "VAR" not in parameter.kind.name:
            hint = nearest(name, table) if table else "Give the study a `table`."
            raise InputError(f"the model takes '{name}', which is no column of the table. {hint}")
    return arguments
