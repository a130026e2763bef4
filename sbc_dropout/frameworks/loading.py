"""A user's model, seen in the same way whatever its framework."""

import inspect
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.core.protocols import Model
from sbc_dropout.core.records import Data

WHOLE_TABLE = ("table", "data", "df")


class BuiltBambi(NamedTuple):
    model: object
    labels: dict[str, str]


def portable(source: Any) -> object:
    """A Bambi model holds its maker's whole namespace, so only its PyMC model goes to workers."""
    if "bambi" not in sys.modules or not isinstance(source, sys.modules["bambi"].Model):
        return source
    source.build()
    centred = {"Intercept": "Intercept, at the predictors' means"}
    return BuiltBambi(source.backend.model, centred if source.center_predictors else {})


def load_model(source: object, table: Data, observed: Collection[str] = ()) -> Model:
    """From a PyMC or Bambi model, a function that builds one, or a NumPyro model function."""
    if callable(source) and not _is_pymc(source):
        from sbc_dropout.frameworks.numpyro import Guess, NumpyroModel

        arguments = _arguments(source, table)
        with Guess():  # Only a call tells a function's framework, and NumPyro's needs a seed.
            built = source(**arguments)
        if not _is_pymc(built):
            return NumpyroModel(source, arguments, observed)
        source = built
    source = portable(source)
    labels: dict[str, str] = {}
    if isinstance(source, BuiltBambi):
        source, labels = source
    if not _is_pymc(source):
        raise InputError(f"a {type(source).__name__} is not a PyMC, Bambi or NumPyro model.")
    from sbc_dropout.frameworks.pymc import PymcModel

    return PymcModel(source, labels)


def _is_pymc(value: object) -> bool:
    loaded = [sys.modules[name] for name in ("pymc", "bambi") if name in sys.modules]
    return isinstance(value, tuple(module.Model for module in loaded))


def _arguments(function: Callable[..., object], table: Data) -> dict[str, object]:
    """Each argument gets the column of its name."""
    import pandas as pd

    columns = {name.casefold(): name for name in table}
    arguments: dict[str, object] = {}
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
