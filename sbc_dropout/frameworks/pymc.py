"""A PyMC or Bambi model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.logprob.transforms import CircularTransform
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from sbc_dropout.core.naming import Naming, as_label
from sbc_dropout.core.protocols import (
    Density,
    PriorSampler,
    Signature,
    Target,
    Termwise,
    Unconstrained,
)
from sbc_dropout.core.records import Array, Data, Simulation, Values
from sbc_dropout.frameworks import pymc_terms
from sbc_dropout.frameworks.forward import draw_each
from sbc_dropout.frameworks.pymc_forward import Forward, Joint, entangled_outcomes, narrowed
from sbc_dropout.frameworks.pymc_refillable import Refillable, make_refillable, rebuilt
from sbc_dropout.frameworks.pytensor_graphs import to_jax

if TYPE_CHECKING:
    import jax

# The starts of the names of distributions whose `logp` may lack a constant.
_UNNORMALISED = ("Custom", "CAR", "ICAR", "LKJ", "_LKJ", "Wishart")


def _read_signature(
    model: pm.Model, free: list[pt.TensorVariable], labels: Mapping[str, str]
) -> Signature:
    fixed = [x for x in model.deterministics if _is_function_of_variables(model, x)]
    sizes = pm.compile([], [x.shape for x in (*free, *fixed)], mode="FAST_COMPILE")()
    shapes = {x.name: tuple(map(int, size)) for x, size in zip((*free, *fixed), sizes, strict=True)}
    coords = {dim: list(map(as_label, x)) for dim, x in model.coords.items() if x is not None}
    observations = {
        rv.name: model.rvs_to_values[rv].eval(mode="FAST_COMPILE") for rv in model.observed_RVs
    }
    cut = narrowed(model)
    return Signature(
        framework="PyMC",
        shapes={rv.name: shapes[rv.name] for rv in free},
        discrete=frozenset(rv.name for rv in free if "float" not in rv.dtype),
        unbounded=frozenset(rv.name for rv in free if model.rvs_to_transforms[rv] is None),
        improper=tuple(rv.name for rv in free if isinstance(rv.owner.op, FlatRV | HalfFlatRV)),
        potentials=tuple(term.name for term in model.potentials),
        outcomes=tuple(observations),
        discrete_outcomes=frozenset(
            rv.name for rv in model.observed_RVs if "float" not in rv.dtype
        ),
        observations=observations,
        inputs=frozenset((*observations, *(data.name for data in model.data_vars))),
        recorded=frozenset(variable.name for variable in model.unobserved_RVs),
        labels=dict(labels),
        containers={data.name: data.eval(mode="FAST_COMPILE") for data in model.data_vars},
        conditional=not entangled_outcomes(model, free),
        deterministics={x.name: shapes[x.name] for x in fixed},
        naming=Naming({x: tuple(dims) for x, dims in model.named_vars_to_dims.items()}, coords),
        unnormalised=tuple(
            rv.name
            for rv in free
            if rv in cut or type(rv.owner.op).__name__.startswith(_UNNORMALISED)
        ),
        circular=tuple(
            rv.name for rv in free if isinstance(model.rvs_to_transforms[rv], CircularTransform)
        ),
    )


def _is_function_of_variables(model: pm.Model, deterministic: pt.TensorVariable) -> bool:
    """Of the parameters, and with no randomness of its own."""
    inputs = set(ancestors([deterministic], blockers=model.basic_RVs))
    is_random = any(isinstance(x.type, RandomType) for x in inputs)
    return not is_random and not inputs.isdisjoint(model.free_RVs)


class PymcModel:
    def __init__(self, model: pm.Model, labels: Mapping[str, str] | None = None) -> None:
        self._model = rebuilt(model)
        # A clone has them in another order.
        self._free = [self._model[rv.name] for rv in model.free_RVs]
        self.signature = _read_signature(self._model, self._free, labels or {})
        self._batched: dict[tuple[str, ...], Callable[[Values, Data], list[Array]]] = {}

    def takes(self, example: Data) -> bool:
        return True

    def refillable(self, target: Target) -> Refillable:
        return make_refillable(self._model, target.example, target.conditioning_data)

    @cached_property
    def _joint(self) -> Joint:
        return Joint(self._model, self._free, potentials=True)

    @cached_property
    def _prior(self) -> Joint:
        """Here a potential is the likelihood."""
        return Joint(self._model, self._free, potentials=False)

    @cached_property
    def _predictive(self) -> Forward:
        return Forward(self._free, self._model.observed_RVs)

    def _typed(self, values: Values) -> list[Array]:
        return [np.asarray(values[rv.name], dtype=rv.dtype) for rv in self._free]

    def draw_joint(self, rng: np.random.Generator) -> tuple[Values, Data]:
        drawn = self._joint.draw(rng)
        outcomes = {name: drawn[name] for name in self.signature.outcomes}
        return {name: drawn[name] for name in self.signature.shapes}, outcomes

    def draw_prior(self, rng: np.random.Generator) -> Values:
        drawn = self._prior.draw_first(rng)
        return {name: drawn[name] for name in self.signature.shapes}

    def draw_outcomes(self, values: Values, rng: np.random.Generator) -> Data:
        drawn = self._predictive.draw(rng, self._typed(values))
        return dict(zip(self.signature.outcomes, drawn, strict=True))

    def draw_replicas(self, draws: Values, rng: np.random.Generator) -> Data:
        return draw_each(self.draw_outcomes, draws, rng)

    def guess(self) -> Values:
        jittered = {rv for rv in self._free if "float" in rv.dtype}
        return pm.initial_point.make_initial_point_fn(
            model=self._model, jitter_rvs=jittered, return_transformed=False
        )(0)

    def log_likelihood(self, draws: Values, data: Data) -> Array:
        return self._in_batch((), draws, data)[0]

    def record(self, draws: Values, data: Data, names: tuple[str, ...]) -> Values:
        return dict(zip(names, self._in_batch(names, draws, data), strict=True))

    def _in_batch(self, names: tuple[str, ...], draws: Values, data: Data) -> list[Array]:
        if names not in self._batched:
            self._batched[names] = self._compile_batched(names, data)
        return self._batched[names](draws, data)

    def _untransformed(self, data: Data) -> Refillable:
        return make_refillable(rebuilt(self._model, remove_value_transforms), data, {})

    def log_density(self, values: Values, data: Data) -> Density:
        model = self._untransformed(data).model
        return Density(*map(float, self._evaluate(model, [model.varlogp, model.datalogp], values)))

    def potential_terms(self, values: Values) -> Array:
        model = self._untransformed({}).model
        terms = self._evaluate(model, model.logp(model.potentials, sum=False), values)
        return np.hstack([[], *map(np.ravel, terms)])

    def _evaluate(
        self, model: pm.Model, outputs: list[pt.TensorVariable], values: Values
    ) -> list[Array]:
        function = model.compile_fn(
            outputs, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
        )
        point = dict(zip(self.signature.shapes, self._typed(values), strict=True))
        with np.errstate(all="ignore"):
            return function(point)

    def _compile_batched(
        self, names: tuple[str, ...], example: Data
    ) -> Callable[[Values, Data], list[Array]]:
        """These deterministics or, with no names, the terms of the likelihood."""
        refillable = self._untransformed(example)
        model = refillable.model
        if names:
            outputs = model.replace_rvs_by_values([model[name] for name in names])
        else:
            terms = model.logp([*model.observed_RVs, *model.potentials], sum=False)
            outputs = [pt.concatenate([term.ravel() for term in terms])]
        single = [model.rvs_to_values[model[name]] for name in self.signature.shapes]
        batched = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in single]
        outputs = vectorize_graph(outputs, dict(zip(single, batched, strict=True)))
        function = pm.compile(batched, outputs, on_unused_input="ignore")

        def compute(draws: Values, data: Data) -> list[Array]:
            refillable.fill(data)
            return function(*self._typed(draws))

        return compute

    def termwise(self, target: Target, example: Simulation) -> Termwise:
        return pymc_terms.termwise(self.refillable(target), target, example)

    def _origin(self, model: pm.Model) -> list[Array]:
        start = model.initial_point(random_seed=0)
        return [start[variable.name] for variable in model.value_vars]

    def unconstrained(self, target: Target) -> Unconstrained:
        from jax.flatten_util import ravel_pytree

        model, slots = self.refillable(target)
        origin, unravel = ravel_pytree(self._origin(model))

        def convert(outputs: list[pt.TensorVariable]) -> Callable[..., Sequence[jax.Array]]:
            function = to_jax(model.value_vars, list(slots.values()), outputs)
            return lambda x, data: function(*unravel(origin + x), *(data[name] for name in slots))

        terms = convert([model.varlogp, model.datalogp])
        record = convert(model.replace_rvs_by_values([model[name] for name in target.wanted]))
        return Unconstrained(
            size=origin.size,
            log_prior=lambda x, data: terms(x, data)[0],
            log_likelihood=lambda x, data: terms(x, data)[1],
            log_posterior=lambda x, data: sum(terms(x, data), start=x.dtype.type(0)),
            constrain=lambda x, data: dict(zip(target.wanted, record(x, data), strict=True)),
        )

    def unconstrained_prior(self, target: Target) -> PriorSampler:
        refillable = self.refillable(target)
        model = refillable.model
        origin = np.concatenate([start.ravel() for start in self._origin(model)])
        parts = []
        for variable in model.value_vars:
            rv = model.values_to_rvs[variable]
            transform = model.rvs_to_transforms[rv]
            parts.append(rv if transform is None else transform.forward(rv, *rv.owner.inputs))
        prior = Forward([], [pt.concatenate([part.ravel() for part in parts])])

        def draw(data: Data, count: int, rng: np.random.Generator) -> Array:
            refillable.fill(data)
            # A draw outside a transform's range becomes NaN.
            return np.array(prior.draw_many(rng, count))[:, 0] - origin

        return draw

    def for_numpyro(self, target: Target) -> Callable[[Data], None]:
        import numpyro
        import numpyro.distributions as dist

        density = self.unconstrained(target)
        anywhere = dist.ImproperUniform(dist.constraints.real, (), (density.size,))

        def model(data: Data) -> None:
            x = numpyro.sample("unconstrained parameters", anywhere)
            numpyro.factor("log density", density.log_posterior(x, data))
            for name, value in density.constrain(x, data).items():
                numpyro.deterministic(name, value)

        return model
