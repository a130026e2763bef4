"""A NumPyro model function."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro import handlers, infer

from sbc_dropout.core.calls import call_signature
from sbc_dropout.core.errors import FailedDrawError
from sbc_dropout.core.protocols import (
    KEPT,
    Density,
    PriorSampler,
    Signature,
    Slice,
    Target,
    Term,
    Termwise,
    Unconstrained,
)
from sbc_dropout.core.records import Array, Data, Simulation, Values
from sbc_dropout.frameworks.forward import draw_each, draw_within_constraints
from sbc_dropout.frameworks.jax_setup import compile_for_cpu, has_accelerator, random_key
from sbc_dropout.frameworks.numpyro_handlers import (
    OVERFLOWED_COUNT,
    Function,
    KeepTerms,
    Redraw,
    Silence,
    Site,
    exact_poisson,
    guessing,
)
from sbc_dropout.frameworks.numpyro_sites import (
    Arguments,
    guess_trace,
    make_ordinary,
    read_signature,
)
from sbc_dropout.frameworks.termwise import in_batches, name_coordinates, on_accelerator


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


def _log_prior_term(site: Site, free: jax.Array | None) -> jax.Array:
    """With the Jacobian at the unconstrained value `free`, which a discrete site has none of."""
    support, value = site["fn"].support, site["value"]
    term = _log_prob(site, value).sum()
    if free is None:
        return jnp.where(support(value).all(), term, -jnp.inf)
    return term + dist.transforms.biject_to(support).log_abs_det_jacobian(free, value).sum()


def _name_terms(signature: Signature) -> list[Term]:
    priors = [Term.prior(name, name in signature.improper) for name in signature.shapes]
    if signature.summed_out:
        return [*priors, Term.likelihood(", ".join(signature.outcomes + signature.potentials))]
    likelihoods = map(Term.likelihood, signature.outcomes)
    return [*priors, *likelihoods, *map(Term.potential, signature.potentials)]


def _traceable(function: Function, arguments: Arguments) -> Arguments:
    """As NumPy arrays, unless the model needs JAX's, as it does to index them within a scan."""

    def run(seed: jax.Array) -> None:
        with guessing(seed):
            function(**arguments)

    try:
        jax.eval_shape(run, jax.random.key(0))
    except jax.errors.TracerArrayConversionError, AttributeError:
        return {name: _on_device(value) for name, value in arguments.items()}
    return arguments


def call_once(function: Function, arguments: Arguments) -> object:
    """What the function returns. It may be a NumPyro model, which needs a seed or JAX's arrays."""
    try:
        with guessing():
            return function(**arguments)
    except jax.errors.TracerArrayConversionError:
        return None
    except AttributeError as error:
        if error.name != "at":
            raise
        return None


def _on_device(value: object) -> object:
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return jnp.asarray(value) if is_numeric else value


class NumpyroModel:
    def __init__(
        self,
        function: Function,
        arguments: Arguments,
        observed: Collection[str] = (),
        as_arguments: Collection[str] = (),
    ) -> None:
        """Data under an outcome's name are that site's value, and leave the argument of the same
        name as it is, unless the name is among `as_arguments`."""
        takes = call_signature(function).parameters
        self._arguments = dict(_traceable(function, arguments))
        self._function, moving = make_ordinary(function, self._arguments)
        trace = guess_trace(self._function, self._arguments)
        awaited = [x for x in takes if x not in arguments and trace.get(x, {}).get("fn")]
        self.signature = read_signature(trace, takes, (*observed, *awaited), moving)
        self._conditioned = set(self.signature.outcomes) - set(as_arguments)
        self._passed = takes.keys() - self._conditioned
        self._shapes = {name: np.shape(trace[name]["value"]) for name in self.signature.outcomes}
        self._shapes |= {name: x.shape for name, x in self.signature.observations.items()}
        plates = [frame.dim for x in trace.values() for frame in x.get("cond_indep_stack", ())]
        self._plate_depth = -min(plates, default=0)
        self._forward = jax.jit(self._draw)
        self._scores = jax.jit(jax.vmap(self._score, (0, None)))
        self._records = jax.jit(self._record, static_argnums=2)

    def _given(self, data: Data) -> None:
        arguments = self._arguments | {name: data[name] for name in data if name in self._passed}
        sites = {name: jnp.asarray(data[name]) for name in data if name in self._conditioned}
        function = handlers.condition(self._function, sites)
        if KEPT in data:
            function = KeepTerms(function, self.signature.outcomes[0], jnp.asarray(data[KEPT]) > 0)
        function(**arguments)

    def takes(self, example: Data) -> bool:
        """Not if it passes them to NumPy, or takes a shape from their values."""

        def run(data: Data) -> None:
            with guessing():
                self._given(data)

        try:
            if example.keys() & self._passed:
                jax.eval_shape(run, example)
        except Exception:  # It ran on the same data as plain arrays.
            return False
        return True

    def _typed(self, values: Values) -> Values:
        return {name: jax.device_put(x) for name, x in self._cast(values).items()}

    def _cast(self, values: Values) -> Values:
        kinds = {x: int if x in self.signature.discrete else float for x in self.signature.shapes}
        return {name: np.asarray(values[name], kind) for name, kind in kinds.items()}

    def _draw(self, values: Values, latent_seed: jax.Array, outcome_seed: jax.Array) -> Values:
        """One pass. A potential's entry is its log density."""
        model = Redraw(self._function, self._shapes, random_key(outcome_seed))
        model = handlers.seed(handlers.substitute(model, values), random_key(latent_seed))
        with exact_poisson():
            trace = handlers.trace(model).get_trace(**self._arguments)
        drawn = {name: trace[name]["value"] for name in (*self.signature.shapes, *self._shapes)}
        potentials = self.signature.potentials
        drawn.update((x, _log_prob(trace[x], trace[x]["value"]).sum()) for x in potentials)
        return drawn

    def _split(self, drawn: Values) -> tuple[Values, Data]:
        outcomes = {name: np.asarray(drawn[name]) for name in self.signature.outcomes}
        return {name: np.asarray(drawn[name]) for name in self.signature.shapes}, outcomes

    def draw_joint(self, rng: np.random.Generator) -> tuple[Values, Data]:
        def draw() -> Values:
            return self._forward({}, rng.integers(2**62), rng.integers(2**62))

        truth, outcomes = self._split(draw_within_constraints(draw, self.signature.potentials))
        if any((x == OVERFLOWED_COUNT).any() for x in outcomes.values()):
            raise FailedDrawError("a Poisson rate is negative, or too large to draw from.")
        return truth, outcomes

    def draw_prior(self, rng: np.random.Generator) -> Values:
        seed = rng.integers(2**62)
        return self._split(self._forward({}, seed, seed + 1))[0]

    def draw_outcomes(self, values: Values, rng: np.random.Generator) -> Data:
        seed = rng.integers(2**62)
        return self._split(self._forward(self._cast(values), seed + 1, seed))[1]

    def draw_replicas(self, draws: Values, rng: np.random.Generator) -> Data:
        return draw_each(self.draw_outcomes, draws, rng)

    def guess(self) -> Values:
        trace = guess_trace(self._function, self._arguments)
        return {name: np.asarray(trace[name]["value"]) for name in self.signature.shapes}

    def _log_prior(self, values: Values, data: Data) -> jax.Array:
        trace = self._trace(values, data)
        return sum((_log_prob(trace[x], values[x]).sum() for x in values), start=jnp.zeros(()))

    def _trace(self, values: Values, data: Data) -> dict[str, Site]:
        model = handlers.seed(handlers.substitute(self._given, values), 0)  # for summed-out sites
        return handlers.trace(model).get_trace(data)

    def _score(self, values: Values, data: Data) -> jax.Array:
        if self.signature.summed_out:
            score = self._sum_out_by_row if self._has_rows else self._sum_out_jointly
            return score(values, data).ravel()
        trace = self._trace(values, data)
        sites = [trace[name] for name in self.signature.outcomes + self.signature.potentials]
        return jnp.concatenate([_log_prob(site, site["value"]).ravel() for site in sites])

    def _enumerated(self) -> Function:
        from numpyro.contrib import funsor

        return funsor.enum(self._given, -self._plate_depth - 1)

    def _sum_out_jointly(self, values: Values, data: Data) -> jax.Array:
        from numpyro.contrib import funsor

        joint = funsor.log_density(self._enumerated(), (data,), {}, values)[0]
        return joint - self._log_prior(values, data)

    def _sum_out_by_row(self, values: Values, data: Data) -> jax.Array:
        from numpyro.contrib import funsor

        with funsor.plate_to_enum_plate():
            trace = funsor.trace(handlers.substitute(self._enumerated(), values)).get_trace(data)
        sites = [trace[name] for name in self.signature.summed_out + self.signature.outcomes]
        joint = jnp.asarray(sum(site["fn"].log_prob(site["value"]) for site in sites))
        return jax.nn.logsumexp(joint, tuple(range(joint.ndim - self._plate_depth)))

    @cached_property
    def _has_rows(self) -> bool:
        """Whether each row has its own summed-out latents, as in a mixture but not a chain."""
        with jax.ensure_compile_time_eval():
            point = self._typed(self.guess()), self.signature.observations
            try:
                by_row = float(self._sum_out_by_row(*point).sum())
            except TypeError, ValueError, AssertionError:  # Its sites' shapes don't align.
                return False
            return math.isclose(by_row, float(self._sum_out_jointly(*point)), rel_tol=1e-9)

    def log_likelihood(self, draws: Values, data: Data) -> Array:
        return np.asarray(self._scores(self._typed(draws), data))

    def potential_terms(self, values: Values) -> Array:
        trace = self._trace(self._typed(values), {})
        sites = (trace[name] for name in self.signature.potentials)
        return np.hstack([[], *(_log_prob(site, site["value"]).ravel() for site in sites)])

    def record(self, draws: Values, data: Data, names: tuple[str, ...]) -> Values:
        return jax.device_get(self._records(self._typed(draws), data, names))

    def _record(self, draws: Values, data: Data, names: tuple[str, ...]) -> dict[str, jax.Array]:
        def of_one(values: Values) -> dict[str, jax.Array]:
            trace = self._trace(values, data)
            return {name: trace[name]["value"] for name in names}

        return jax.vmap(of_one)(draws)

    def log_density(self, values: Values, data: Data) -> Density:
        def terms(values: Values) -> tuple[jax.Array, jax.Array]:
            return self._log_prior(values, data), self._score(values, data).sum()

        # Compiled whole, which is quicker than operation by operation.
        return Density(*map(float, jax.jit(terms)(self._typed(values))))

    def _flatten_prior_draw(self, model: Function, data: Data) -> tuple[jax.Array, Callable]:
        """One draw of a seeded model, unconstrained and flat, and the way back to its sites."""
        trace = handlers.trace(model).get_trace(data)
        free = {name: trace[name] for name in self.signature.shapes}
        bijection = dist.transforms.biject_to
        return ravel_pytree(
            {name: bijection(site["fn"].support).inv(site["value"]) for name, site in free.items()}
        )

    def termwise(self, target: Target, example: Simulation) -> Termwise:
        signature, bijection = self.signature, dist.transforms.biject_to
        continuous = [name for name in signature.shapes if name not in signature.discrete]

        def unconstrain(values: Values, data: Data) -> list[jax.Array]:
            trace = self._trace(values, data)
            inverses = {name: bijection(trace[name]["fn"].support).inv for name in continuous}
            return [inverses.get(x, jnp.float64)(values[x]) for x in signature.shapes]

        def terms(point: jax.Array, data: Data) -> jax.Array:
            free = dict(zip(signature.shapes, unravel(point), strict=True))
            values = {name: free.pop(name).astype(int) for name in signature.discrete}
            model = handlers.seed(handlers.substitute(self._given, values), 0)
            values |= infer.util.constrain_fn(model, (data,), {}, free)
            values = {name: values[name] for name in signature.shapes}
            trace = self._trace(values, data)
            found = [_log_prior_term(trace[name], free.get(name)) for name in signature.shapes]
            if signature.summed_out:
                return jnp.stack([*found, self._score(values, data).sum()])
            for name in signature.outcomes + signature.potentials:
                seen = [trace[name]["value"], target.conditioning_data.get(name)]
                parts = [_log_prob(trace[name], x).sum() for x in seen if x is not None]
                found.append(jnp.stack(parts).sum())
            return jnp.stack(found)

        locate = compile_for_cpu(unconstrain, self._cast(example.truth), target.example)
        starts = locate(self._cast(example.truth), target.example)
        flat, unravel = ravel_pytree(starts)
        given = in_batches(terms, flat.size, target.example)

        def at(simulation: Simulation) -> Slice:
            inputs = target.inputs(simulation.data)
            parts = locate(self._cast(simulation.truth), inputs)
            return Slice(np.concatenate([np.asarray(x).ravel() for x in parts]), given(inputs))

        in_batch = jax.jit(jax.vmap(unconstrain, (0, None)))

        def locate_draws(draws: Values, data: Data) -> Array:
            parts = map(np.asarray, in_batch(self._cast(draws), target.inputs(data)))
            return np.hstack([x.reshape(len(x), -1) for x in parts])

        together = on_accelerator(terms, flat.size, target.example)

        def evaluate_many(
            simulations: Sequence[Simulation], points: Sequence[Array]
        ) -> list[Array]:
            return together([target.inputs(each.data) for each in simulations], points)

        sizes = {name: x.size for name, x in zip(signature.shapes, starts, strict=True)}
        coordinates = name_coordinates(sizes, signature)
        many = evaluate_many if has_accelerator() else None
        return Termwise(coordinates, _name_terms(signature), at, locate_draws, many)

    def unconstrained(self, target: Target) -> Unconstrained:
        model = self.for_numpyro(target)
        prior = Silence(self._given, self.signature.outcomes + self.signature.potentials)
        with guessing():
            example, unravel = self._flatten_prior_draw(self._given, target.example)

        def values(x: jax.Array, data: Data) -> dict[str, jax.Array]:
            return infer.util.constrain_fn(model, (data,), {}, unravel(x), True)

        def log_likelihood(x: jax.Array, data: Data) -> jax.Array:
            likelihood = Silence(model, self.signature.shapes)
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
