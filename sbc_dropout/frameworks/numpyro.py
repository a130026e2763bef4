"""A NumPyro model function."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro import handlers, infer
from numpyro.primitives import Messenger

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.core.protocols import PriorSampler, Signature, Target, Unconstrained
from sbc_dropout.core.records import Array, Data, Values
from sbc_dropout.frameworks.jax_setup import compile_for_cpu, random_key

type Site = dict[str, Any]  # NumPyro's message
type Function = Callable[..., object]


class Guess(Messenger):
    """Gives every latent site some value, even one whose prior can't be drawn from."""

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["value"] is None:
            site["kwargs"]["rng_key"] = random_key(0)
            if _is_improper(site["fn"]):
                site["value"] = infer.init_to_feasible(site)


class _Redraw(Messenger):
    """Draws outcomes anew, in the shape of those that the model was given."""

    def __init__(self, model: Function, outcomes: Collection[str]) -> None:
        self._outcomes = outcomes
        super().__init__(model)

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] in self._outcomes and site["is_observed"]:
            law, shape = site["fn"], np.shape(site["value"])
            batch = np.broadcast_shapes(law.batch_shape, shape[: len(shape) - law.event_dim])
            site.update(fn=law.expand(batch), value=None, is_observed=False)


class _Silence(Messenger):
    """Leaves the named sites out of the density."""

    def __init__(self, model: Function, names: Collection[str]) -> None:
        self._names = names
        super().__init__(model)

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] in self._names:
            site["fn"] = site["fn"].mask(False)


def _is_improper(law: dist.Distribution) -> bool:
    return isinstance(law, dist.ImproperUniform) or (
        isinstance(law, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution)
        and (getattr(law, "_mask", True) is False or _is_improper(law.base_dist))
    )


def _is_factor(law: dist.Distribution) -> bool:
    return isinstance(getattr(law, "base_dist", law), dist.Unit)


def _is_unbounded(law: dist.Distribution) -> bool:
    return getattr(law.support, "base_constraint", law.support) is dist.constraints.real


def _terms(law: dist.Distribution, value: Array) -> jax.Array:
    """One for each independent observation, which `to_event` would have summed."""
    if isinstance(law, dist.Independent):
        return _terms(law.base_dist, value)
    joint = law.log_prob(value)
    if isinstance(law, dist.ExpandedDistribution) and law.event_dim:
        apart = _terms(law.base_dist, value)
        summed_shape = apart.shape[law.base_dist.log_prob(value).ndim :]
        return jnp.broadcast_to(apart, joint.shape + summed_shape)
    return joint


def _log_prob(site: Site, value: Array) -> jax.Array:
    if site["scale"] is None:
        return _terms(site["fn"], value)
    return site["fn"].log_prob(value) * site["scale"]


def _read_signature(
    trace: Mapping[str, Site], takes: Collection[str], observed: Collection[str]
) -> Signature:
    sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
    if not sites:
        raise InputError("the function neither returns a PyMC model nor calls numpyro.sample.")
    for name in set(observed) - sites.keys():
        raise InputError(f"the model has no sample site '{name}'. {nearest(name, sites)}")
    potentials = tuple(name for name, site in sites.items() if _is_factor(site["fn"]))
    outcomes = tuple(
        name
        for name, site in sites.items()
        if name not in potentials and (site["is_observed"] or name in observed or name in takes)
    )
    free = {name: site for name, site in sites.items() if name not in outcomes + potentials}
    return Signature(
        framework="NumPyro",
        shapes={name: np.shape(site["value"]) for name, site in free.items()},
        discrete=frozenset(name for name, site in free.items() if site["fn"].support.is_discrete),
        unbounded=frozenset(name for name, site in free.items() if _is_unbounded(site["fn"])),
        improper=tuple(name for name, site in free.items() if _is_improper(site["fn"])),
        potentials=potentials,
        outcomes=outcomes,
        discrete_outcomes=frozenset(x for x in outcomes if sites[x]["fn"].support.is_discrete),
        weighted=any(
            np.any(sites[x]["scale"] != 1) for x in outcomes if sites[x]["scale"] is not None
        ),
        observations={
            name: np.asarray(sites[name]["value"])
            for name in outcomes
            if sites[name]["is_observed"]
        },
        inputs=frozenset((*outcomes, *takes)),
        recorded=frozenset(trace),
    )


class NumpyroModel:
    def __init__(
        self, function: Function, arguments: Mapping[str, object], observed: Collection[str] = ()
    ) -> None:
        self._function = function
        self._arguments = dict(arguments)
        self._takes = inspect.signature(function).parameters
        trace = handlers.trace(Guess(function)).get_trace(**arguments)
        self.signature = _read_signature(trace, self._takes, observed)
        self._forward = jax.jit(self._draw)
        self._scores = jax.jit(jax.vmap(self._score, (0, None)))

    def _given(self, data: Data) -> None:
        arguments = self._arguments | {name: data[name] for name in data if name in self._takes}
        handlers.condition(self._function, data)(**arguments)

    def _typed(self, values: Values) -> Values:
        discrete = self.signature.discrete
        return {
            name: values[name].astype(int if name in discrete else float)
            for name in self.signature.shapes
        }

    def _draw(self, values: Values, seed: jax.Array) -> Values:
        model = handlers.substitute(_Redraw(self._function, self.signature.outcomes), values)
        trace = handlers.trace(handlers.seed(model, random_key(seed))).get_trace(**self._arguments)
        names = (*self.signature.shapes, *self.signature.outcomes)
        return {name: trace[name]["value"] for name in names}

    def draw_prior(self, rng: np.random.Generator) -> Values:
        drawn = self._forward({}, rng.integers(2**62))
        return {name: np.asarray(drawn[name]) for name in self.signature.shapes}

    def draw_outcomes(self, values: Values, rng: np.random.Generator) -> Data:
        drawn = self._forward(self._typed(values), rng.integers(2**62))
        return {name: np.asarray(drawn[name]) for name in self.signature.outcomes}

    def _score(self, values: Values, data: Data) -> jax.Array:
        trace = handlers.trace(handlers.substitute(self._given, values)).get_trace(data)
        sites = [trace[name] for name in self.signature.outcomes + self.signature.potentials]
        return jnp.concatenate([_log_prob(site, site["value"]).ravel() for site in sites])

    def log_likelihood(self, draws: Values, data: Data) -> Array:
        return np.asarray(self._scores(self._typed(draws), data))

    def log_density(self, values: Values, data: Data) -> float:
        return float(infer.util.log_density(self._given, (data,), {}, self._typed(values))[0])

    def _flatten_prior_draw(self, model: Function, data: Data) -> tuple[jax.Array, Callable]:
        """One draw of a seeded model, unconstrained and flat, and the way back to its sites."""
        trace = handlers.trace(model).get_trace(data)
        free = {name: trace[name] for name in self.signature.shapes}
        bijection = dist.transforms.biject_to
        return ravel_pytree(
            {name: bijection(site["fn"].support).inv(site["value"]) for name, site in free.items()}
        )

    def unconstrained(self, target: Target) -> Unconstrained:
        model = self.for_numpyro(target)
        prior = _Silence(self._given, self.signature.outcomes + self.signature.potentials)
        example, unravel = self._flatten_prior_draw(Guess(self._given), target.example)

        def values(x: jax.Array, data: Data) -> dict[str, jax.Array]:
            return infer.util.constrain_fn(model, (data,), {}, unravel(x), True)

        def log_likelihood(x: jax.Array, data: Data) -> jax.Array:
            likelihood = _Silence(model, self.signature.shapes)
            free = infer.util.constrain_fn(model, (data,), {}, unravel(x))
            return infer.util.log_density(likelihood, (data,), {}, free)[0]

        def log_density_of(function: Function) -> Callable[[jax.Array, Data], jax.Array]:
            return lambda x, data: -infer.util.potential_energy(function, (data,), {}, unravel(x))

        return Unconstrained(
            size=example.size,
            log_prior=log_density_of(prior),
            log_likelihood=log_likelihood,
            log_posterior=log_density_of(model),
            constrain=lambda x, data: _pick(values(x, data), target.wanted),
        )

    def unconstrained_prior(self, target: Target) -> PriorSampler:
        def draw_one(data: Data, seed: jax.Array) -> jax.Array:
            return self._flatten_prior_draw(handlers.seed(self._given, random_key(seed)), data)[0]

        compiled = compile_for_cpu(draw_one, target.example, 0)

        def draw(data: Data, count: int, rng: np.random.Generator) -> Array:
            held = jax.device_put(data, jax.devices("cpu")[0])
            seeds = rng.integers(2**62, size=count).tolist()
            return np.array([compiled(held, seed) for seed in seeds])

        return draw

    def for_numpyro(self, target: Target) -> Callable[[Data], None]:
        def model(data: Data) -> None:
            with handlers.trace() as trace:
                self._given(data)
            for name, value in target.conditioning_data.items():
                numpyro.factor(f"{name} as observed", _log_prob(trace[name], value).sum())

        return model


def _pick(values: Mapping[str, jax.Array], names: Collection[str]) -> dict[str, jax.Array]:
    return {name: values[name] for name in names}
