"""A user's PyMC or Bambi model."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.model.fgraph import clone_model
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.pytensorf import collect_default_updates, reseed_rngs
from pytensor.graph.replace import vectorize_graph

from sbc_dropout.core.records import Array, Data, Values
from sbc_dropout.dropout.implementations.pymc_parts import to_jax


def _forward(inputs: list[Any], outputs: list[Any]) -> Callable[..., list[Array]]:
    """A function of a generator and the inputs. In Python, since it runs once a simulation."""
    streams = list(collect_default_updates(outputs, inputs=inputs))
    function = pm.compile(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")

    def draw(rng: np.random.Generator, *values: Array) -> list[Array]:
        reseed_rngs(streams, int(rng.integers(2**62)))
        return list(map(np.array, function(*values)))

    return draw


class PymcModel:
    framework = "PyMC"

    def __init__(self, model: pm.Model, labels: dict[str, str]) -> None:
        self.labels = labels
        names = [rv.name for rv in model.free_RVs]  # A clone has them in another order.
        self.model = model = clone_model(model)
        self._free = free = [model[name] for name in names]
        shapes = pm.compile([], [rv.shape for rv in free], mode="FAST_COMPILE")()
        self.shapes = {rv.name: tuple(map(int, s)) for rv, s in zip(free, shapes, strict=True)}
        self.discrete = frozenset(rv.name for rv in free if "float" not in rv.dtype)
        self.unbounded = frozenset(rv.name for rv in free if model.rvs_to_transforms[rv] is None)
        self.improper = [rv.name for rv in free if isinstance(rv.owner.op, FlatRV | HalfFlatRV)]
        self.potentials = [term.name for term in model.potentials]
        self.outcomes: Data = {
            rv.name: model.rvs_to_values[rv].eval(mode="FAST_COMPILE") for rv in model.observed_RVs
        }
        self.inputs = frozenset((*self.outcomes, *(data.name for data in model.data_vars)))
        self.recorded = frozenset(var.name for var in model.unobserved_RVs)
        self._scorer: Any = None

    def taking(self, example: Data, near: Data) -> tuple[pm.Model, dict[str, Any]]:
        """A copy whose data, shaped like `example`, are the returned shared variables."""
        model = clone_model(self.model)
        slots = {}
        for name, value in example.items():
            if name in self.outcomes:
                value = np.asarray(value, dtype=model[name].dtype)
                slots[name] = pytensor.shared(value, f"{name} now", shape=value.shape)
                model.rvs_to_values[model[name]] = slots[name]
                model.values_to_rvs[slots[name]] = model[name]
            else:
                slots[name] = model[name]
                slots[name].set_value(np.asarray(value, dtype=model[name].dtype))
        with model:
            for name, value in near.items():
                pm.Potential(f"{name} as observed", pm.logp(model[name], value, warn_rvs=False))
        return model, slots

    @cached_property
    def _prior(self) -> Callable[..., list[Array]]:
        return _forward([], self._free)

    @cached_property
    def _predictive(self) -> Callable[..., list[Array]]:
        return _forward(self._free, self.model.observed_RVs)

    def _typed(self, values: Values) -> list[Array]:
        return [np.asarray(values[rv.name], dtype=rv.dtype) for rv in self._free]

    def draw_prior(self, rng: np.random.Generator) -> Values:
        return dict(zip(self.shapes, self._prior(rng), strict=True))

    def draw_outcomes(self, values: Values, rng: np.random.Generator) -> Data:
        return dict(zip(self.outcomes, self._predictive(rng, *self._typed(values)), strict=True))

    def log_likelihood(self, draws: Values, data: Data) -> Array:
        if self._scorer is None:
            self._scorer = self._compile_scorer(data)
        return self._scorer(draws, data)

    def _compile_scorer(self, example: Data) -> Callable[[Values, Data], Array]:
        model, slots = PymcModel(remove_value_transforms(self.model), {}).taking(example, {})
        terms = model.logp([*model.observed_RVs, *model.potentials], sum=False)
        single = [model.rvs_to_values[model[name]] for name in self.shapes]
        batched = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in single]
        scores = pt.concatenate([term.ravel() for term in terms])
        scores = vectorize_graph(scores, dict(zip(single, batched, strict=True)))
        function = pm.compile(batched, scores, on_unused_input="ignore")

        def score(draws: Values, data: Data) -> Array:
            fill(slots, data)
            return function(*self._typed(draws))

        return score

    def for_numpyro(
        self, example: Data, wanted: Collection[str], near: Data
    ) -> Callable[[Data], None]:
        import numpyro
        import numpyro.distributions as dist

        model, slots = self.taking(example, near)
        recorded = model.replace_rvs_by_values([model[name] for name in wanted])
        function = to_jax(model.value_vars, list(slots.values()), [model.logp(), *recorded])
        starts = model.initial_point(random_seed=0)

        def in_numpyro(data: Data) -> None:
            point = [
                start
                + numpyro.sample(
                    f"{name} free", dist.ImproperUniform(dist.constraints.real, (), start.shape)
                )
                for name, start in ((var.name, starts[var.name]) for var in model.value_vars)
            ]
            log_density, *values = function(*point, *(data[name] for name in slots))
            numpyro.factor("log density", log_density)
            for name, value in zip(wanted, values, strict=True):
                numpyro.deterministic(name, value)

        return in_numpyro


def fill(slots: dict[str, Any], data: Data) -> None:
    for name, slot in slots.items():
        slot.set_value(np.asarray(data[name], dtype=slot.dtype))
