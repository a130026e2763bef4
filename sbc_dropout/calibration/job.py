"""What a worker process does: prepare an adapter once, then simulate, fit and score."""

import copy
import inspect
import math
import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sbc_dropout.calibration.plan import Job
from sbc_dropout.core.errors import InputError, SetupError, describe
from sbc_dropout.core.records import Array, Data, Fitter, OwnRanks, Posterior, Simulation, Values
from sbc_dropout.engine.fit import Fit, failure
from sbc_dropout.engine.seeds import fit_seed, stream
from sbc_dropout.stats.diagnostics import RHAT_LIMIT, diagnose
from sbc_dropout.stats.scores import COLUMNS, flatten, score

_STORED_DRAWS = 2000
_SKETCHES = 6
_FEWEST_DRAWS = 8
_prepared: dict[str, tuple[Job, Fitter]] = {}


def prepare(key: str, pickled_job: bytes) -> tuple[float, int]:
    """Seconds taken, and how many fits the adapter likes at once."""
    start = time.perf_counter()
    try:
        job = pickle.loads(pickled_job)
        example = job.simulate(0)
        _quantities(job, _as_draws(example.truth), example.data)
        function = job.adapter.load()
        fitter = _plug_in(function, job) if job.is_plugin else function(job.study, job.settings)
    except (Exception, SystemExit) as error:
        raise SetupError(describe(error)) from None
    _prepared[key] = job, fitter
    return time.perf_counter() - start, fitter.batch


def run_fits(key: str, indices: Sequence[int]) -> list[Fit]:
    """One fit, or a batch for an adapter that has `fit_many`."""
    job, fitter = _prepared[key]
    simulations = [job.simulate(index) for index in indices]
    # Copies, since an adapter may change what it is given.
    data = [copy.deepcopy(simulation.data) for simulation in simulations]
    seeds = [fit_seed(job.seed, job.adapter.name, index) for index in indices]
    start = time.perf_counter()
    try:
        many = fitter.fit_many
        posteriors = many(data, seeds) if many else [fitter.fit(data[0], seeds[0])]
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        seconds = (time.perf_counter() - start) / len(indices)
        return [failure(index, seconds, describe(error)) for index in indices]
    seconds = (time.perf_counter() - start) / len(indices)
    fits = []
    for index, simulation, posterior in zip(indices, simulations, posteriors, strict=True):
        try:
            fits.append(_score_fit(job, index, simulation, posterior, seconds))
        except Exception as error:
            fits.append(failure(index, seconds, describe(error)))
    return fits


def _plug_in(function: Callable[..., Any], job: Job) -> Fitter:
    settings, signature = job.settings, inspect.signature(function)
    lengths = {name: getattr(settings, name) for name in ("chains", "warmup", "draws")}
    options = {name: n for name, n in lengths.items() if n is not None} | dict(settings.options)
    try:
        signature.bind({}, seed=0, **options)
    except TypeError as error:
        call = ", ".join(f"{name}=…" for name in ("seed", *options))
        raise InputError(
            f"{job.adapter.name} can't be called as fit(data, {call}): {error}"
        ) from None
    return Fitter(
        lambda data, seed: _to_posterior(function(data, seed=seed, **copy.deepcopy(options)))
    )


def _to_posterior(result: Any) -> Posterior:
    if isinstance(result, Posterior):
        return result
    if hasattr(result, "children"):  # a DataTree
        diverging = result.children.get("sample_stats", {}).get("diverging")
        variables = result["posterior"].data_vars.items()
        draws = {name: x.transpose("chain", "draw", ...).to_numpy() for name, x in variables}
        return Posterior(draws, None if diverging is None else int(diverging.sum()))
    if not isinstance(result, Mapping):
        raise InputError(f"the fit returned {type(result).__name__}, not a dict or a DataTree.")
    return Posterior(result)


def _checked(draws: Mapping[str, Any], truth: Values) -> Values:
    values: Values = {}
    for name, true in truth.items():
        if name not in draws:
            raise InputError(f"the fit returned no draws of '{name}'.")
        value = values[name] = np.asarray(draws[name], dtype=float)
        first = next(iter(values.values()))
        if value.ndim < 2 or value.shape != first.shape[:2] + true.shape:
            wanted = ", ".join(map(str, ("chain", "draw", *true.shape)))
            raise InputError(f"'{name}' has shape {value.shape}; every parameter needs ({wanted}).")
        if not value.shape[0] or value.shape[1] < _FEWEST_DRAWS:
            raise InputError(
                f"'{name}' has shape {value.shape}; it needs (chain, draw), "
                f"with {_FEWEST_DRAWS} or more draws a chain."
            )
        if not np.isfinite(value).all():
            raise InputError(f"the draws of '{name}' hold NaN or infinity.")
    return values


def _as_draws(truth: Values) -> Values:
    return {name: np.asarray(value, dtype=float)[None, None] for name, value in truth.items()}


def _quantities(job: Job, values: Values, data: Data) -> tuple[list[str], Array]:
    """Parameters, then derived quantities, as (quantity, chain, draw)."""
    lead = next(iter(values.values())).shape[:2]
    flat = {name: x.reshape(math.prod(lead), *x.shape[2:]) for name, x in values.items()}
    with np.errstate(all="ignore"):
        names, draws = flatten(flat | job.study.derive(flat, data), lead=1)
    if (undefined := np.isnan(draws).any(axis=1)).any():
        raise InputError(f"the test quantity '{names[undefined.argmax()]}' is NaN.")
    return names, draws.reshape(len(names), *lead)


def _score_fit(
    job: Job, index: int, simulation: Simulation, posterior: Posterior | OwnRanks, seconds: float
) -> Fit:
    if isinstance(posterior, OwnRanks):
        return Fit(index, "ranked", seconds, posterior._asdict())
    values = _checked(posterior.draws, simulation.truth)
    names, draws = _quantities(job, values, simulation.data)
    truths = _quantities(job, _as_draws(simulation.truth), simulation.data)[1].ravel()
    scores = score(truths, draws, stream(job.seed, "ties", index))
    sizes = [np.size(true) for true in simulation.truth.values()]
    continuous = np.flatnonzero(np.repeat([n not in job.study.discrete for n in values], sizes))
    watched, rhat = draws[continuous], scores[continuous, COLUMNS.index("rhat")]
    if posterior.internal:
        internal = flatten({name: posterior.draws[name] for name in posterior.internal}, lead=2)[1]
        watched, rhat = np.concatenate([watched, internal]), np.r_[rhat, diagnose(internal).rhat]
    stuck = (np.ptp(watched, axis=2) == 0).any()
    worst = math.inf if stuck else float(rhat.max(initial=1.0))
    details = {
        "names": names,
        "shapes": {name: np.shape(true) for name, true in simulation.truth.items()},
        "chains": draws.shape[1],
        "converged": worst <= RHAT_LIMIT,
        "worst_rhat": worst,
        "divergences": posterior.divergences,
        "notes": posterior.notes,
        "rejected": simulation.rejected,
    }
    if index < _SKETCHES:
        samples = job.study.sketch(simulation.data)
        details["sketch"] = {label: _histogram(sample) for label, sample in samples.items()}
    step = min(math.ceil(draws[0].size / _STORED_DRAWS), draws.shape[2] // _FEWEST_DRAWS)
    return Fit(index, "ok", seconds, details, scores, draws[..., ::step])


def _histogram(sample: Array) -> list[Any]:
    sample = sample[np.isfinite(sample)]
    whole = sample.size and np.all(sample % 1 == 0) and np.ptp(sample) < 400
    bins = np.arange(sample.min() - 0.5, sample.max() + 1) if whole else 40
    return [part.tolist() for part in np.histogram(sample, bins)]
