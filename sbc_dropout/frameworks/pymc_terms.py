"""A PyMC model's log density, term by term, on the scale that its samplers use."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace, vectorize_graph

from sbc_dropout.core.protocols import Signature, Slice, Target, Term, Termwise
from sbc_dropout.core.records import Array, Data, Simulation, Values
from sbc_dropout.frameworks.pymc_refillable import Refillable
from sbc_dropout.frameworks.pytensor_graphs import to_jax
from sbc_dropout.frameworks.termwise import in_batches, name_coordinates


def compile_unconstrain(model: pm.Model, many: bool = False) -> Callable[[Values], list[Array]]:
    """From the parameters, or `many` draws of them, to their value variables in the order of
    `free_RVs`."""
    given = {rv: rv.type() for rv in model.free_RVs}
    forward = [
        rv if (way := model.rvs_to_transforms[rv]) is None else way.forward(rv, *rv.owner.inputs)
        for rv in given
    ]
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    known = {rv: rv.type.filter_variable(x) for rv, x in (given | observed).items()}
    inputs, outputs = list(given.values()), graph_replace(forward, known, strict=False)
    if many:
        batches = {x: pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in inputs}
        inputs, outputs = list(batches.values()), vectorize_graph(outputs, batches)
    function = pm.compile(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")

    def unconstrain(values: Values) -> list[Array]:
        with np.errstate(all="ignore"):
            return function(*(np.asarray(values[rv.name], rv.dtype) for rv in given))

    return unconstrain


def _terms(model: pm.Model, signature: Signature) -> list[Term]:
    return [
        *(Term.prior(rv.name, rv.name in signature.improper) for rv in model.free_RVs),
        *(Term.likelihood(rv.name) for rv in model.observed_RVs),
        *(Term.potential(term.name) for term in model.potentials),
    ]


def termwise(refillable: Refillable, target: Target, example: Simulation) -> Termwise:
    model, signature = refillable.model, target.model.signature
    unconstrain = compile_unconstrain(model)
    refillable.fill(target.inputs(example.data))
    starts = unconstrain(example.truth)
    sizes = {rv.name: start.size for rv, start in zip(model.free_RVs, starts, strict=True)}
    point = pt.vector(shape=(sum(sizes.values()),))
    ends = np.cumsum([0, *sizes.values()])
    parts = {}
    for rv, start, low, high in zip(model.free_RVs, starts, ends, ends[1:], strict=False):
        variable = model.rvs_to_values[rv]
        part = point[low:high].reshape(start.shape).astype(variable.dtype)
        parts[variable] = variable.type.filter_variable(part)
    logps = model.logp([*model.free_RVs, *model.observed_RVs, *model.potentials], sum=False)
    values = graph_replace(pt.stack([term.sum() for term in logps]), parts, strict=False)
    given = _compile(point, values, refillable, target.inputs(example.data))

    def at(simulation: Simulation) -> Slice:
        refillable.fill(inputs := target.inputs(simulation.data))
        origin = np.concatenate([part.ravel() for part in unconstrain(simulation.truth)])
        return Slice(origin.astype(float), given(inputs))

    in_batch = cache(lambda: compile_unconstrain(model, many=True))

    def locate(draws: Values, data: Data) -> Array:
        refillable.fill(target.inputs(data))
        return np.hstack([x.reshape(len(x), -1) for x in in_batch()(draws)]).astype(float)

    coordinates = name_coordinates(sizes, signature)
    return Termwise(coordinates, _terms(model, signature), at, locate)


def _compile(
    point: pt.TensorVariable, values: pt.TensorVariable, refillable: Refillable, example: Data
) -> Callable[[Data], Callable[[Array], Array]]:
    """JAX compiles sooner than PyTensor's own back end and takes batches, but not every graph."""
    import sbc_dropout.frameworks.jax_setup  # noqa: F401

    slots = refillable.slots
    try:
        in_jax = to_jax([point], list(slots.values()), [values])
        return in_batches(
            lambda x, data: in_jax(x, *(data[name] for name in slots))[0],
            point.type.shape[0],
            example,
        )
    except Exception:
        function = pm.compile([point], values)

    def score(x: Array) -> Array:
        try:
            return function(x)
        except IndexError, ValueError:  # A step has left a discrete parameter's range.
            return np.full(values.type.shape, -np.inf)

    def evaluate(data: Data, points: Array) -> Array:
        refillable.fill(data)
        with np.errstate(all="ignore"):
            return np.array(list(map(score, points)))

    return lambda data: lambda points: evaluate(data, points)
