"""What a NumPyro model declares, read from its traces."""

from collections.abc import Collection, Mapping

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer.util import log_density

from sbc_dropout.core.errors import InputError, nearest
from sbc_dropout.core.naming import Naming
from sbc_dropout.core.protocols import Signature
from sbc_dropout.core.records import Shape
from sbc_dropout.frameworks.numpyro_handlers import (
    Function,
    ObserveKnown,
    ObserveWhole,
    Site,
    guessing,
)

type Arguments = Mapping[str, object]


def guess_trace(function: Function, arguments: Arguments, seed: int = 0) -> dict[str, Site]:
    with handlers.trace() as trace, guessing(seed):
        function(**arguments)
    return trace


def _is_improper(law: dist.Distribution) -> bool:
    return isinstance(law, dist.ImproperUniform) or (
        isinstance(law, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution)
        and (not np.all(getattr(law, "_mask", True)) or _is_improper(law.base_dist))
    )


def _is_normalised(law: dist.Distribution) -> bool:
    """NumPyro's own distributions are; of a user's we can't know."""
    inner = getattr(law, "base_dist", None)
    is_own = type(law).__module__.startswith("numpyro.")
    return is_own and (inner is None or _is_normalised(inner))


def _is_factor(law: dist.Distribution) -> bool:
    return isinstance(law, dist.Unit) or (hasattr(law, "base_dist") and _is_factor(law.base_dist))


def _is_unbounded(law: dist.Distribution) -> bool:
    return getattr(law.support, "base_constraint", law.support) is dist.constraints.real


def make_ordinary(function: Function, arguments: Arguments) -> tuple[Function, list[str]]:
    """The same density with no latent in any `obs`; and the sites where that can't be done."""
    moving = _find_moving(function, arguments)
    wholes = {site: name for site in moving if (name := _whole(function, arguments, site))}
    gaps = {site: x for site, x in moving.items() if site not in wholes and not x.all()}

    def with_wholes(**given: object) -> None:
        with ObserveWhole({site: given[name] for site, name in wholes.items()}):
            function(**given)

    def with_known(**given: object) -> None:
        with ObserveKnown(gaps):
            with_wholes(**given)

    if gaps and _have_one_density(function, with_known, arguments):
        return with_known, [site for site in moving if site not in wholes | gaps]
    return with_wholes if wholes else function, [site for site in moving if site not in wholes]


def _find_moving(function: Function, arguments: Arguments) -> dict[str, np.ndarray]:
    """By site, the entries of its `obs` that depend on a latent."""
    computed = {
        name: site["value"]
        for name, site in guess_trace(function, arguments).items()
        if site.get("is_observed") and isinstance(site["value"], jax.Array)
    }
    others = [guess_trace(function, arguments, seed) for seed in (1, 2) if computed]
    moved = {
        name: np.any([~np.isclose(x, other[name]["value"], 0, 0, True) for other in others], axis=0)
        for name, x in computed.items()
    }
    return {name: entries for name, entries in moved.items() if entries.any()}


def _have_one_density(one: Function, other: Function, arguments: Arguments) -> bool:
    for seed in (1, 2):
        trace = guess_trace(one, arguments, seed)
        values = {x: site["value"] for x, site in trace.items() if site.get("is_observed") is False}
        try:
            densities = [log_density(model, (), arguments, values)[0] for model in (one, other)]
        except TypeError, ValueError:  # The gaps are not whole terms.
            return False
        if not np.isclose(densities[0], densities[1], rtol=1e-9):
            return False
    return True


def _whole(function: Function, arguments: Arguments, site: str) -> str | None:
    """The argument of which a site observes the residual: that, less a function of the latents."""
    found = guess_trace(function, arguments)[site]
    value = found["value"]
    for name, given in () if found.get("_control_flow_done") else arguments.items():
        if isinstance(given, np.ndarray | jax.Array) and given.shape == value.shape:
            step = np.random.default_rng(0).integers(1, 9, value.shape)
            try:
                moved = guess_trace(function, {**arguments, name: given + step})[site]["value"]
            except Exception:  # It is a label, an index or a bounded covariate.
                continue
            if np.allclose(moved - value, step):
                return name
    return None


def _observation(name: str, site: Site) -> np.ndarray:
    value = np.asarray(site["value"])
    shape = np.broadcast_shapes(value.shape, site["fn"].shape())
    if value.ndim and np.prod(shape) > value.size:
        raise InputError(
            f"'{name}' observes shape {value.shape} under a distribution of shape "
            f"{site['fn'].shape()}, which gives {np.prod(shape):,} terms of the likelihood for "
            f"{value.size:,} observations. Is a column being broadcast against a row?"
        )
    return value if value.ndim else np.broadcast_to(value, shape)


def read_signature(
    trace: Mapping[str, Site],
    takes: Collection[str],
    observed: Collection[str],
    moving: Collection[str],
) -> Signature:
    """`observed` are outcomes though they were given no data. A `moving` site has no data of its
    own to simulate, so it is a potential."""
    sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
    if not sites:
        raise InputError("the function neither returns a PyMC model nor calls numpyro.sample.")
    for name in set(observed) - sites.keys():
        raise InputError(f"the model has no sample site '{name}'. {nearest(name, sites)}")
    potentials = tuple(x for x, site in sites.items() if _is_factor(site["fn"]) or x in moving)
    outcomes = tuple(
        name
        for name, site in sites.items()
        if name not in potentials and (site["is_observed"] or name in observed)
    )
    latent = {name: site for name, site in sites.items() if name not in outcomes + potentials}
    summed_out = tuple(name for name, site in latent.items() if "enumerate" in site["infer"])
    free = {name: site for name, site in latent.items() if name not in summed_out}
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
        observations={x: _observation(x, sites[x]) for x in outcomes if sites[x]["is_observed"]},
        inputs=frozenset((*outcomes, *takes)),
        recorded=frozenset(trace) - set(summed_out),
        summed_out=summed_out,
        moving=tuple(moving),
        unnormalised=tuple(
            x
            for x, site in free.items()
            if site["scale"] is not None or not _is_normalised(site["fn"])
        ),
        # Beside a summed-out latent, one may have no single value.
        deterministics={} if summed_out else _deterministics(trace),
        naming=Naming(
            {
                x: _plates(site)
                for x, site in trace.items()
                if site["type"] in ("sample", "deterministic") and "cond_indep_stack" in site
            }
        ),
    )


def _deterministics(trace: Mapping[str, Site]) -> dict[str, Shape]:
    values = {
        name: site["value"] for name, site in trace.items() if site["type"] == "deterministic"
    }
    return {name: x.shape for name, x in values.items() if isinstance(x, jax.Array | np.ndarray)}


def _plates(site: Site) -> list[str | None]:
    """For each axis of its value, the name of the plate there."""
    shape, events = np.shape(site["value"]), getattr(site.get("fn"), "event_dim", 0)
    frames = {frame.dim - events: frame for frame in site["cond_indep_stack"]}
    at = [frames.get(axis) for axis in range(-len(shape), 0)]
    return [x.name if x and x.size == size else None for x, size in zip(at, shape, strict=True)]
