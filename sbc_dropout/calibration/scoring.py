"""One posterior against its truth, as the record that is stored."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.naming import variable_of
from sbc_dropout.core.protocols import Quantities
from sbc_dropout.core.records import Array, Data, Posterior, Shape, Simulation, Values, merge_chains
from sbc_dropout.engine.fit import Bars, ScoredFit
from sbc_dropout.engine.seeds import stream
from sbc_dropout.stats.diagnostics import RHAT_LIMIT, constant_entries, diagnose
from sbc_dropout.stats.scores import RHAT, flatten, score

# A large model keeps fewer draws, so that its store grows slowly. Its scores use them all.
_STORED_DRAWS, _FEWEST_STORED, _STORED_NUMBERS = 2000, 64, 330_000
_SKETCHES = 6
_FEWEST_DRAWS = 8
_SUMMARISED = 4  # outcomes
_SUMMARIES: dict[str, Callable[[Array], float]] = {
    "mean": np.mean,
    "SD": np.std,
    "minimum": np.min,
    "maximum": np.max,
}


def score_fit(
    study: Quantities,
    seed: int,
    index: int,
    simulation: Simulation,
    posterior: Posterior,
    thinned: bool = True,
) -> ScoredFit:
    truth = simulation.truth
    posterior = _checked(posterior, truth)
    parameters = {name: posterior.draws[name] for name in truth}
    lead = next(iter(parameters.values())).shape[:2]
    others = {name: x for name, x in posterior.draws.items() if name not in truth}
    names, draws, recorded = _quantities(study, parameters, simulation.data, _merged(others, lead))
    by_name = dict(zip(*true_quantities(study, simulation), strict=True))
    truths = np.array([by_name[name] for name in names])
    sizes = [np.size(true) for true in truth.values()]
    if posterior.independent and _is_sorted(draws):  # Thinning would take them for a stuck chain.
        draws = stream(seed, "order of draws", index).permutation(draws, axis=2)
    constant = np.flatnonzero(_find_constants(parameters, truth, study.discrete))
    fixed = sum(sizes) + np.arange(sum(math.prod(shape) for shape in recorded.values()))
    constant = np.append(constant, fixed[_are_fixed(draws[fixed], truths[fixed])])
    draws[constant] = truths[constant, None, None]  # Rounding must not decide their ranks.
    scores = score(truths, draws, stream(seed, "ties", index), posterior.effective_draws)
    has_chains = not posterior.independent or draws.shape[1] > 1
    if not has_chains:
        scores[:, RHAT] = np.nan
    continuous = np.flatnonzero(np.repeat([x not in study.discrete for x in truth], sizes))
    watched = np.setdiff1d(continuous, constant)
    worst = _worst_rhat(draws[watched], scores[watched, RHAT], posterior)
    agrees = worst <= RHAT_LIMIT if has_chains else not math.isinf(worst)
    samples = study.sketch(simulation.data)
    most = np.clip(_STORED_NUMBERS // len(draws), _FEWEST_STORED, _STORED_DRAWS)
    step = min(math.ceil(draws[0].size / most), draws.shape[2] // _FEWEST_DRAWS) if thinned else 1
    whole = {name: shape for name, shape in recorded.items() if variable_of(name) == name}
    return ScoredFit(
        simulation=index,
        seconds=0.0,
        names=tuple(names),
        shapes={name: np.shape(true) for name, true in truth.items()},
        converged=agrees and not posterior.unconverged,
        worst_rhat=worst,
        divergences=posterior.divergences,
        notes=posterior.notes,
        doubted=posterior.doubted,
        rejected=simulation.rejected,
        sketch={k: _histogram(x) for k, x in samples.items()} if index < _SKETCHES else {},
        summaries=summarise(samples),
        scores=scores,
        draws=draws[..., ::step],
        constant=tuple(names[i] for i in constant),
        retried=posterior.retried,
        deterministics=whole,
        naming=study.naming.of([*truth, *whole, *simulation.data]),
        variables=study.variables,
    )


def _merged(draws: Mapping[str, Array], lead: Shape) -> Values:
    """What a fit returned beside the parameters, as (draw, ...), with a chain axis or without."""
    arrays = {name: x for name, x in draws.items() if isinstance(x, np.ndarray)}
    return arrays | merge_chains({name: x for name, x in arrays.items() if x.shape[:2] == lead})


def _are_fixed(draws: Array, truths: Array) -> Array:
    """Of deterministics: those that only rounding moves, such as a sum that must be 0."""
    return np.isclose(draws, truths[:, None, None], rtol=1e-11, atol=1e-13).all(axis=(1, 2))


def _is_sorted(draws: Array) -> bool:
    """Whether any quantity of (quantity, chain, draw) rises or falls at every step."""
    steps = np.diff(draws, axis=2)
    return bool(((steps > 0).all(axis=(1, 2)) | (steps < 0).all(axis=(1, 2))).any())


def _find_constants(draws: Values, truth: Values, discrete: frozenset[str]) -> Array:
    """The entries that are constant, and at their true value, which no stuck chain could know."""
    return np.concatenate(
        [
            np.ravel(constant_entries(x) & np.isclose(x[0, 0], truth[name], 2e-6, 0))
            & (name not in discrete)
            for name, x in draws.items()
        ]
    )


def true_quantities(study: Quantities, simulation: Simulation) -> tuple[list[str], Array]:
    truth = {name: np.asarray(x, float)[None, None] for name, x in simulation.truth.items()}
    given = {name: np.asarray(x)[None] for name, x in simulation.recorded.items()}
    names, values, _ = _quantities(study, truth, simulation.data, given)
    return names, values.ravel()


def _quantities(
    study: Quantities, parameters: Values, data: Data, given: Values
) -> tuple[list[str], Array, dict[str, Shape]]:
    """Parameters, deterministics and the rest as (quantity, chain, draw); and the deterministics'
    shapes."""
    chains, draws = next(iter(parameters.values())).shape[:2]
    merged = merge_chains(parameters)
    with np.errstate(all="ignore"):
        recorded, derived = study.record(merged, data, given), study.derive(merged, data)
    recorded = {name: x for name, x in recorded.items() if name not in derived}
    names, values = flatten(merged | recorded | derived, 1, study.naming)
    if (undefined := np.isnan(values).any(axis=1)).any():
        raise InputError(f"the test quantity '{names[undefined.argmax()]}' is NaN.")
    shapes = {name: x.shape[1:] for name, x in recorded.items()}
    return names, values.reshape(len(names), chains, draws), shapes


def _checked(posterior: Posterior, truth: Values) -> Posterior:
    """With the parameters' draws as float arrays (chain, draw, ...)."""
    for name in truth.keys() - posterior.draws.keys():
        raise InputError(f"the fit returned no draws of '{name}'.")
    draws = {name: np.asarray(posterior.draws[name], dtype=float) for name in truth}
    if all(draws[name].ndim == true.ndim + 1 for name, true in truth.items()):
        draws = {name: x[None] for name, x in draws.items()}  # No chain axis: there are no chains.
        posterior = posterior._replace(independent=True)
    _check_draws(draws, truth)
    return posterior._replace(draws={**posterior.draws, **draws})


def _check_draws(draws: Mapping[str, Array], truth: Values) -> None:
    lead = next(iter(draws.values())).shape[:2]
    for name, value in draws.items():
        if value.ndim < 2 or value.shape != lead + truth[name].shape:
            wanted = ", ".join(map(str, ("chain", "draw", *truth[name].shape)))
            raise InputError(f"'{name}' has shape {value.shape}; every parameter needs ({wanted}).")
        if not value.shape[0] or value.shape[1] < _FEWEST_DRAWS:
            raise InputError(
                f"'{name}' has shape {value.shape}; it needs (chain, draw), "
                f"with {_FEWEST_DRAWS} or more draws a chain."
            )
        if not np.isfinite(value).all():
            raise InputError(f"the draws of '{name}' hold NaN or infinity.")


def _worst_rhat(continuous: Array, rhat: Array, posterior: Posterior) -> float:
    """Among the continuous and the internal parameters. Infinite where a chain never moved."""
    if posterior.internal:
        internal = flatten({name: posterior.draws[name] for name in posterior.internal}, lead=2)[1]
        continuous = np.concatenate([continuous, internal])
        rhat = np.concatenate([rhat, diagnose(internal).rhat])
    if (np.ptp(continuous, axis=2) == 0).any():
        return math.inf
    return float(rhat.max(initial=1.0))


def summarise(samples: Mapping[str, Array]) -> dict[str, float]:
    with np.errstate(all="ignore"):
        return {
            f"the {statistic} of {label}": float(function(sample))
            for label, sample in list(samples.items())[:_SUMMARISED]
            if sample.size
            for statistic, function in _SUMMARIES.items()
        }


def _histogram(sample: Array) -> Bars:
    sample = sample[np.isfinite(sample)]
    whole = sample.size and np.all(sample % 1 == 0) and np.ptp(sample) < 400
    bins = np.arange(sample.min() - 0.5, sample.max() + 1) if whole else 40
    counts, edges = np.histogram(sample, bins)
    return Bars(counts.tolist(), edges.tolist())
