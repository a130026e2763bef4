"""A user's NumPyro model function."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import init_to_feasible
from numpyro.primitives import Messenger

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.core.records import Array, Data, Values
from sbc_dropout.frameworks.jax_setup import random_key


class Guess(Messenger):
    """Gives every latent site some value, even one whose prior can't be drawn from."""

    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "sample" and site["value"] is None:
            site["kwargs"]["rng_key"] = random_key(0)
            if _is_improper(site["fn"]):
                site["value"] = init_to_feasible(site)


class _Redraw(Messenger):
    """Draws outcomes anew, in the shape of those that the model was given."""

    def __init__(self, model: Callable[..., Any], outcomes: Data) -> None:
        self._outcomes = outcomes
        super().__init__(model)

    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "sample" and site["name"] in self._outcomes and site["is_observed"]:
            law, shape = site["fn"], np.shape(site["value"])
            batch = np.broadcast_shapes(law.batch_shape, shape[: len(shape) - law.event_dim])
            site.update(fn=law.expand(batch), value=None, is_observed=False)


def _is_improper(law: Any) -> bool:
    return isinstance(law, dist.ImproperUniform) or (
        isinstance(law, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution)
        and (getattr(law, "_mask", True) is False or _is_improper(law.base_dist))
    )


def _log_prob(site: dict[str, Any], value: Any) -> Any:
    return site["fn"].log_prob(value) * (1.0 if site["scale"] is None else site["scale"])


class NumpyroModel:
    framework = "NumPyro"

    def __init__(
        self, function: Callable[..., Any], arguments: Data, observed: Collection[str]
    ) -> None:
        self._function, self._arguments, self.labels = function, arguments, dict[str, str]()
        self._takes = inspect.signature(function).parameters
        trace = handlers.trace(Guess(function)).get_trace(**arguments)
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        if not sites:
            raise InputError("the function neither returns a PyMC model nor calls numpyro.sample.")
        for name in set(observed) - sites.keys():
            raise InputError(f"the model has no sample site '{name}'. {nearest(name, sites)}")
        self.potentials = [
            name
            for name, site in sites.items()
            if isinstance(getattr(site["fn"], "base_dist", site["fn"]), dist.Unit)
        ]
        self.outcomes: Data = {
            name: np.asarray(site["value"]) if site["is_observed"] else None
            for name, site in sites.items()
            if name not in self.potentials
            and (site["is_observed"] or name in observed or name in self._takes)
        }
        free = {n: s for n, s in sites.items() if n not in (*self.outcomes, *self.potentials)}
        self.shapes = {name: np.shape(site["value"]) for name, site in free.items()}
        self.discrete = frozenset(n for n, site in free.items() if site["fn"].support.is_discrete)
        self.unbounded = frozenset(
            name
            for name, site in free.items()
            if getattr(site["fn"].support, "base_constraint", site["fn"].support)
            is dist.constraints.real
        )
        self.improper = [name for name, site in free.items() if _is_improper(site["fn"])]
        self.recorded = frozenset(trace)
        self.inputs = frozenset((*self.outcomes, *self._takes))
        self._forward = jax.jit(self._draw)
        self._scores = jax.jit(jax.vmap(self._score, (0, None)))

    def _given(self, data: Data) -> None:
        arguments = self._arguments | {name: data[name] for name in data if name in self._takes}
        handlers.condition(self._function, data)(**arguments)

    def _typed(self, values: Values) -> Values:
        return {n: values[n].astype(int if n in self.discrete else float) for n in self.shapes}

    def _draw(self, values: Values, seed: Any) -> Values:
        model = handlers.substitute(_Redraw(self._function, self.outcomes), values)
        trace = handlers.trace(handlers.seed(model, random_key(seed))).get_trace(**self._arguments)
        return {name: trace[name]["value"] for name in (*self.shapes, *self.outcomes)}

    def draw_prior(self, rng: np.random.Generator) -> Values:
        drawn = self._forward({}, rng.integers(2**62))
        return {name: np.asarray(drawn[name]) for name in self.shapes}

    def draw_outcomes(self, values: Values, rng: np.random.Generator) -> Data:
        drawn = self._forward(self._typed(values), rng.integers(2**62))
        return {name: np.asarray(drawn[name]) for name in self.outcomes}

    def _score(self, values: Values, data: Data) -> Any:
        trace = handlers.trace(handlers.substitute(self._given, values)).get_trace(data)
        sites = [trace[name] for name in (*self.outcomes, *self.potentials)]
        return jnp.concatenate([_log_prob(site, site["value"]).ravel() for site in sites])

    def log_likelihood(self, draws: Values, data: Data) -> Array:
        return np.asarray(self._scores(self._typed(draws), data))

    def for_numpyro(
        self, example: Data, wanted: Collection[str], near: Data
    ) -> Callable[[Data], None]:
        def model(data: Data) -> None:
            with handlers.trace() as trace:
                self._given(data)
            for name, value in near.items():
                numpyro.factor(f"{name} as observed", _log_prob(trace[name], value).sum())

        return model
