"""Effect handlers that make a user's NumPyro model a simulator, and its sites ordinary."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers, infer
from numpyro.primitives import Messenger

from sbc_dropout.core.records import Array, Shape

type Site = dict[str, Any]  # NumPyro's message
type Function = Callable[..., object]

OVERFLOWED_COUNT = -(2**62)
_LARGEST_RATE = 1e18  # NumPy's limit is just above


@contextlib.contextmanager
def guessing(seed: int | jax.Array = 0) -> Iterator[None]:
    """Gives each latent site a value as NumPyro's samplers do, so a prior may be improper."""
    with handlers.substitute(substitute_fn=infer.init_to_uniform), handlers.seed(rng_seed=seed):
        yield


def _is_live_sample(site: Site) -> bool:
    """A scan sends its sites out once more after it has run."""
    return site["type"] == "sample" and not site.get("_control_flow_done")


class Redraw(Messenger):
    """Draws the outcomes anew. Within a scan, each step then follows the drawn ones before it."""

    def __init__(self, model: Function, shapes: Mapping[str, Shape], key: jax.Array | None) -> None:
        self._shapes = shapes
        self._key = key
        super().__init__(model)

    def process_message(self, site: Site) -> None:
        if site["type"] == "control_flow":
            self._enter(site)
        elif _is_live_sample(site) and site["name"] in self._shapes:
            law, shape = site["fn"], self._shapes[site["name"]]
            if not site["kwargs"]["sample_shape"]:
                batch = shape[: len(shape) - law.event_dim]
                site["fn"] = law.expand(np.broadcast_shapes(law.batch_shape, batch))
            site.update(value=None, is_observed=False)
            if self._key is not None:
                self._key, site["kwargs"]["rng_key"] = jax.random.split(self._key)

    def _enter(self, site: Site) -> None:
        """No outer handler reaches a scan's body, so this one wraps it."""
        stack = site["kwargs"]["substitute_stack"]
        stack[:] = [(kind, self._without_outcomes(values)) for kind, values in stack]
        if site["fn"].__name__ == "scan_wrapper":
            body, *rest = site["args"]
            steps = {name: shape[1:] for name, shape in self._shapes.items()}
            site["args"] = (Redraw(body, steps, None), *rest)

    def _without_outcomes(self, values: Any) -> object:
        if callable(values):
            return lambda site: None if site["name"] in self._shapes else values(site)
        return {name: value for name, value in values.items() if name not in self._shapes}


class Silence(Messenger):
    """Leaves the named sites out of the density."""

    def __init__(self, model: Function, names: Collection[str]) -> None:
        self._names = names
        super().__init__(model)

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] in self._names:
            site["fn"] = site["fn"].mask(False)


class KeepTerms(Messenger):
    """Leaves out those terms of a site that are not `kept`."""

    def __init__(self, model: Function, name: str, kept: jax.Array) -> None:
        self._name = name
        self._kept = kept
        super().__init__(model)

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] == self._name:
            site["fn"] = _masked_by_term(site["fn"], self._kept)


def _masked_by_term(law: dist.Distribution, kept: jax.Array) -> dist.Distribution:
    """A plain mask would not reach inside `to_event`."""
    inner = law.base_dist if isinstance(law, dist.ExpandedDistribution) else law
    if not isinstance(inner, dist.Independent):
        return law.mask(kept)
    axes = inner.reinterpreted_batch_ndims
    whole = inner.base_dist.expand(law.batch_shape + inner.event_shape[:axes])
    return _masked_by_term(whole, kept).to_event(axes)


class ObserveWhole(Messenger):
    """Restates `obs = y − f(latents)` as an observation of y, with the same density."""

    def __init__(self, wholes: Mapping[str, object]) -> None:
        self._wholes = wholes  # y, by site
        self._offsets: dict[str, jax.Array] = {}
        super().__init__()

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] in self._wholes:
            whole = jnp.asarray(self._wholes[site["name"]])
            offset = self._offsets[site["name"]] = whole - site["value"]
            shift = dist.transforms.AffineTransform(offset, 1.0)
            site.update(fn=dist.TransformedDistribution(site["fn"], shift), value=whole)

    def postprocess_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] in self._wholes:
            site["value"] = site["value"] - self._offsets[site["name"]]


def _unmasked(law: dist.Distribution) -> dist.Distribution:
    if isinstance(law, dist.MaskedDistribution):
        return law.base_dist
    if isinstance(law, dist.ExpandedDistribution):
        return _unmasked(law.base_dist).expand(law.batch_shape)
    return law


class ObserveKnown(Messenger):
    """Restates imputation, in which latents with masked priors fill the gaps of an `obs`: they get
    their priors back, and the site scores only what was known."""

    def __init__(self, gaps: Mapping[str, Array]) -> None:
        self._gaps = gaps  # by site
        self._filled: dict[str, jax.Array] = {}
        super().__init__()

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] in self._gaps:
            gaps, law = self._gaps[site["name"]], site["fn"]
            filled = self._filled[site["name"]] = site["value"]
            known = jnp.where(gaps, filled.ravel()[gaps.argmin()], filled)
            site.update(fn=law.mask(~gaps), value=known)
        elif site["type"] == "sample" and not site["is_observed"]:
            site["fn"] = _unmasked(site["fn"])

    def postprocess_message(self, site: Site) -> None:
        if site["type"] == "sample" and (name := site["name"]) in self._gaps:
            site["value"] = jnp.where(self._gaps[name], self._filled[name], site["value"])


def counted_from_zero(model: Function) -> Function:
    """NumPyro's Gibbs steps propose 0, 1, … whatever a site's support, so others are shifted."""

    def from_zero(name: str, law: dist.Distribution, _: None) -> tuple[None, jax.Array]:
        values = law.enumerate_support(expand=False).ravel()
        each = dist.DiscreteUniform(0, len(values) - 1).expand(law.batch_shape)
        return None, values[numpyro.sample(f"{name} from 0", each)]

    def choose(site: Site) -> Callable[..., object] | None:
        law = getattr(site["fn"], "base_dist", site["fn"])
        is_latent = not site["is_observed"] and not site["name"].endswith(" from 0")
        shifted = isinstance(law, dist.DiscreteUniform) and "enumerate" not in site["infer"]
        return from_zero if is_latent and shifted else None

    return handlers.reparam(model, choose)


def exact_poisson() -> contextlib.AbstractContextManager[object]:
    """JAX draws counts in float32, which is visibly wrong for large rates, and only from threefry
    keys. While a simulator is traced, NumPy draws them instead."""

    def on_host(seed: Array, rate: Array) -> Array:
        usable = (rate >= 0) & (rate < _LARGEST_RATE)
        counts = np.random.default_rng(np.asarray(seed)).poisson(np.where(usable, rate, 0))
        return np.where(usable, counts, OVERFLOWED_COUNT)

    def poisson(key: jax.Array, lam: jax.Array, shape: Shape | None = None) -> jax.Array:
        rate = jnp.broadcast_to(lam, jnp.shape(lam) if shape is None else shape)
        result = jax.ShapeDtypeStruct(rate.shape, int)
        seed = jax.random.key_data(key)
        return jax.pure_callback(on_host, result, seed, rate, vmap_method="sequential")

    return mock.patch.object(jax.random, "poisson", poisson)
