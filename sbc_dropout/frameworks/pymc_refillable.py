"""Copies of a PyMC model that take one data set after another."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.model.fgraph import clone_model

from sbc_dropout.core.protocols import KEPT
from sbc_dropout.core.records import Array, Data


class Refillable(NamedTuple):
    """A copy of a model whose data can be replaced after it is compiled."""

    model: pm.Model
    slots: dict[str, pt.TensorVariable]  # shared variables, by the data's names

    def fill(self, data: Data) -> None:
        for name, slot in self.slots.items():
            slot.set_value(np.asarray(data[name], dtype=slot.dtype))


def rebuilt(model: pm.Model, rebuild: Callable[[pm.Model], pm.Model] = clone_model) -> pm.Model:
    """PyMC refuses to copy a model with an `initval`, so those are carried over by name."""
    starts = dict(model.rvs_to_initial_values)
    try:
        model.rvs_to_initial_values.update(dict.fromkeys(starts))
        copy = rebuild(model)
    finally:
        model.rvs_to_initial_values.update(starts)
    for rv, start in starts.items():
        copy.set_initval(copy[rv.name], start.eval() if isinstance(start, pt.Variable) else start)
    return copy


def make_refillable(original: pm.Model, example: Data, conditioning_data: Data) -> Refillable:
    model = rebuilt(original)
    slots = {}
    for name, given in example.items():
        if name == KEPT:
            continue
        variable = model[name]
        value = np.asarray(given, dtype=variable.dtype)
        if variable in model.observed_RVs:
            slots[name] = pytensor.shared(value, f"{name} now", shape=value.shape)
            model.rvs_to_values[variable] = slots[name]
            model.values_to_rvs[slots[name]] = variable
        else:
            slots[name] = variable
            variable.set_value(value)
    with model:
        for name, value in conditioning_data.items():
            pm.Potential(f"{name} as observed", pm.logp(model[name], value, warn_rvs=False))
    if KEPT in example:
        slots[KEPT] = _keep_terms(model, example[KEPT])
    return Refillable(model, slots)


def _keep_terms(model: pm.Model, example: Array) -> pt.TensorVariable:
    """Restates the one outcome as a potential, with a switch for each term."""
    kept = pytensor.shared(example, KEPT, shape=example.shape)
    (terms,) = model.logp(model.observed_RVs, sum=False)
    model.observed_RVs.clear()
    with model:
        pm.Potential(KEPT, pt.switch(kept, terms, 0.0))
    return kept
