"""A user's model, seen in the same way whatever its framework."""

import math
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from sbc_dropout.core.calls import call_signature
from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.core.protocols import Model
from sbc_dropout.core.records import Data, StanProgram, plain

WHOLE_TABLE = ("table", "data", "df")


class BuiltBambi(NamedTuple):
    model: object
    labels: dict[str, str]
    scaled: bool  # its default priors follow the outcome's scale


def portable(source: Any) -> object:
    """A Bambi model holds its maker's whole namespace, so only its PyMC model goes to workers."""
    if "bambi" not in sys.modules or not isinstance(source, sys.modules["bambi"].Model):
        return source
    source.build()
    centred = {"Intercept": "Intercept, at the predictors' means"}
    scaled = source.auto_scale and source.family.name in ("gaussian", "t")
    return BuiltBambi(source.backend.model, centred if source.center_predictors else {}, scaled)


def is_function(source: object) -> TypeGuard[Callable[..., object]]:
    return callable(source) and not _is_pymc(source)


def load_model(
    source: object,
    table: Data,
    observed: Collection[str] = (),
    as_arguments: Collection[str] = (),
) -> Model:
    """From a Stan program, a NumPyro model function, a PyMC or Bambi model, or its builder."""
    if isinstance(source, StanProgram):
        from sbc_dropout.frameworks.stan import StanModel

        return StanModel(source, table)
    if not is_function(source):
        return _load_built(source)
    gaps = _find_gaps(table, _named_columns(source, table).values())
    try:
        model = _load_function(source, _arguments(source, table), observed, as_arguments)
    except InputError:
        raise
    except Exception as error:
        if gaps:
            raise InputError(f"{gaps} Building the model failed: {error}") from None
        raise
    # A model may impute or mask its gaps.
    if gaps and math.isnan(_density_at_guess(model)):
        raise InputError(f"{gaps} The model neither imputes nor masks it.")
    return model


def _load_function(
    function: Callable[..., object],
    arguments: dict[str, object],
    observed: Collection[str],
    as_arguments: Collection[str],
) -> Model:
    from sbc_dropout.frameworks.numpyro import NumpyroModel, call_once

    built = call_once(function, arguments)  # Only a call tells a function's framework.
    if _is_pymc(built):
        return _load_built(built)
    return NumpyroModel(function, arguments, observed, as_arguments)


def _load_built(source: object) -> Model:
    source = portable(source)
    labels: dict[str, str] = {}
    if isinstance(source, BuiltBambi):
        source, labels, _ = source
    if not _is_pymc(source):
        raise InputError(f"a {type(source).__name__} is not a PyMC, Bambi, NumPyro or Stan model.")
    from sbc_dropout.frameworks.pymc import PymcModel

    return PymcModel(source, labels)


def _is_pymc(value: object) -> bool:
    loaded = [sys.modules[name] for name in ("pymc", "bambi") if name in sys.modules]
    return isinstance(value, tuple(module.Model for module in loaded))


def _find_gaps(table: Data, columns: Collection[str]) -> str:
    """A sentence on the first missing value, if there is one. Only numbers may be missing."""
    import pandas as pd

    said = ""
    for column in columns:
        if (gaps := np.flatnonzero(pd.isna(table[column]))).size:
            sentence = f"the column '{column}' has no value in record {gaps[0] + 1}."
            if np.asarray(table[column]).dtype.kind != "f":
                raise InputError(sentence)
            said = said or sentence
    return said


def _density_at_guess(model: Model) -> float:
    """NaN where a gap reaches it. PyMC turns some of those into −∞, but so it does placeholders."""
    density = sum(model.log_density(model.guess(), model.signature.observations))
    if density == -math.inf and not (model.signature.improper or model.signature.potentials):
        try:
            return sum(model.log_density(*model.draw_joint(np.random.default_rng(0))))
        except ArithmeticError:
            return math.nan
    return density


def _named_columns(function: Callable[..., object], table: Data) -> dict[str, str]:
    """By argument, the column of its name."""
    folded = {name.casefold(): name for name in table}
    return {
        name: name if name in table else folded[name.casefold()]
        for name in call_signature(function).parameters
        if name.casefold() in folded
    }


def taken_columns(function: Callable[..., object], table: Data) -> list[str]:
    named = _named_columns(function, table)
    others = call_signature(function).parameters.keys() - named.keys()
    return list(table if others & set(WHOLE_TABLE) else named.values())


def _arguments(function: Callable[..., object], table: Data) -> dict[str, object]:
    import pandas as pd

    named = _named_columns(function, table)
    arguments: dict[str, object] = {}
    for name, parameter in call_signature(function).parameters.items():
        if name in named:
            arguments[name] = plain(table[named[name]])
        elif name in WHOLE_TABLE:
            arguments[name] = pd.DataFrame(dict(table))
        elif parameter.default is parameter.empty and "VAR" not in parameter.kind.name:
            hint = nearest(name, table) if table else "Give the study a `table`."
            raise InputError(f"the model takes '{name}', which is no column of the table. {hint}")
    return arguments
