"""Parameters and data that the user supplies, in place of the model's own forward draws."""

from collections.abc import Mapping

import numpy as np

from sbc_dropout.core.calls import call_signature
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Signature
from sbc_dropout.core.records import Data, StanProgram, Values, as_column

type Dataset = tuple[Values, Data]


def as_dataset(pair: object) -> Dataset:
    match pair:
        case (Mapping() as truth, Mapping() as data):
            parameters = {str(name): np.asarray(value) for name, value in truth.items()}
            return parameters, {str(name): as_column(value) for name, value in data.items()}
    raise InputError("a data set should be (parameters, data): two mappings of names to arrays.")


def generate(generator: object, table: Data, signature: Signature | None, seed: int) -> Dataset:
    """A Stan generator's variables are data if the model takes them, and otherwise truths."""
    if isinstance(generator, StanProgram):
        from sbc_dropout.frameworks.stan import draw_once

        drawn = draw_once(generator, table, seed)
        inputs = signature.inputs if signature else drawn.keys()
        truth = {name: value for name, value in drawn.items() if name not in inputs}
        return truth, {name: value for name, value in drawn.items() if name in inputs}
    assert callable(generator)
    takes = call_signature(generator).parameters
    return as_dataset(generator(seed=seed) if "seed" in takes else generator(seed))


def choose_parameters(truth: Values, signature: Signature | None) -> list[str]:
    """The model's own, if all are given. Otherwise those given, which it must record."""
    if signature and signature.shapes.keys() <= truth.keys():
        return list(signature.shapes)
    if not truth:
        raise InputError("the data sets come with no parameters.")
    if signature and (unknown := truth.keys() - signature.recorded):
        raise InputError(
            f"the data sets lack the parameter '{min(signature.shapes.keys() - truth.keys())}', "
            f"and have '{min(unknown)}', which the model does not. Give both the same names."
        )
    return list(truth)


def check_truth(truth: Values, shapes: Mapping[str, tuple[int, ...]]) -> Values:
    for name, shape in shapes.items():
        if name not in truth:
            raise InputError(f"the data set lacks the parameter '{name}'.")
        if truth[name].shape != shape:
            raise InputError(f"the parameter '{name}' has shape {truth[name].shape}, not {shape}.")
        if truth[name].dtype.kind not in "biuf" or not np.isfinite(truth[name]).all():
            raise InputError(f"the parameter '{name}' must hold finite numbers.")
    return {name: truth[name] for name in shapes}
