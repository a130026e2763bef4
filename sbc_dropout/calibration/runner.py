"""A calibration's job in a worker: simulate, fit and score."""

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sbc_dropout.calibration.plan import Job
from sbc_dropout.calibration.repeats import are_same, resembles
from sbc_dropout.core.errors import InputError, describe
from sbc_dropout.core.records import (
    Array,
    Data,
    OwnRanks,
    Posterior,
    Simulation,
    Values,
    merge_chains,
)
from sbc_dropout.engine.fit import Bars, FailedFit, Fit, RankedFit, ScoredFit
from sbc_dropout.engine.orders import Repeat
from sbc_dropout.engine.seeds import fit_seed, stream
from sbc_dropout.stats.diagnostics import RHAT_LIMIT, diagnose
from sbc_dropout.stats.scores import RHAT, flatten, score

_STORED_DRAWS = 2000
_SKETCHES = 6
_FEWEST_DRAWS = 8
_SUMMARISED = 4  # outcomes
_SUMMARIES: dict[str, Callable[[Array], float]] = {
    "mean": np.mean,
    "SD": np.std,
    "minimum": np.min,
    "maximum": np.max,
}


class CalibrationRunner:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._true_quantities(job.simulate(0))  # A broken study stops the run here.
        self._fitter = job.adapter.prepare(job.study, job.settings)
        self.batch = self._fitter.batch

    def run(self, indices: Sequence[int]) -> list[Fit]:
        """One fit, or a batch for an adapter that has `fit_many`."""
        job, fitter = self._job, self._fitter
        simulations = [job.simulate(index) for index in indices]
        # Copies, since an adapter may change what it is given.
        data = [copy.deepcopy(simulation.data) for simulation in simulations]
        seeds = [fit_seed(job.seed, job.adapter.name, index) for index in indices]
        start = time.perf_counter()
        try:
            many = fitter.fit_many
            results = many(data, seeds) if many else [fitter.fit(data[0], seeds[0])]
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            seconds = (time.perf_counter() - start) / len(indices)
            return [FailedFit(index, seconds, describe(error)) for index in indices]
        seconds = (time.perf_counter() - start) / len(indices)
        return [
            self._record(index, simulation, result, seconds)
            for index, simulation, result in zip(indices, simulations, results, strict=True)
        ]

    def repeat(self, stored: Fit) -> Repeat:
        (again,) = self.run([stored.simulation])
        if are_same(stored, again):
            return Repeat.SAME
        (twice,) = self.run([stored.simulation])
        random = not are_same(again, twice) and resembles(stored, again, twice)
        return Repeat.RANDOM if random else Repeat.CHANGED

    def circumstances(self, index: int) -> dict[str, float]:
        simulation = self._job.simulate(index)
        names, truths = self._true_quantities(simulation)
        summaries = _summarise(self._job.study.sketch(simulation.data))
        return dict(zip(names, truths.tolist(), strict=True)) | summaries

    def _record(
        self, index: int, simulation: Simulation, result: Posterior | OwnRanks, seconds: float
    ) -> Fit:
        if isinstance(result, OwnRanks):
            return RankedFit(index, seconds, result.ranks, result.max_rank)
        try:
            return self._score(index, simulation, _checked(result, simulation.truth), seconds)
        except Exception as error:
            return FailedFit(index, seconds, describe(error))

    def _score(
        self, index: int, simulation: Simulation, posterior: Posterior, seconds: float
    ) -> ScoredFit:
        study, truth = self._job.study, simulation.truth
        parameters = {name: posterior.draws[name] for name in truth}
        names, draws = self._quantities(parameters, simulation.data)
        truths = self._true_quantities(simulation)[1]
        rng = stream(self._job.seed, "ties", index)
        scores = score(truths, draws, rng, posterior.effective_draws)
        has_chains = not posterior.independent or draws.shape[1] > 1
        if not has_chains:
            scores[:, RHAT] = np.nan
        sizes = [np.size(true) for true in truth.values()]
        continuous = np.flatnonzero(np.repeat([x not in study.discrete for x in truth], sizes))
        worst = _worst_rhat(draws[continuous], scores[continuous, RHAT], posterior)
        samples = study.sketch(simulation.data)
        step = min(math.ceil(draws[0].size / _STORED_DRAWS), draws.shape[2] // _FEWEST_DRAWS)
        return ScoredFit(
            simulation=index,
            seconds=seconds,
            names=tuple(names),
            shapes={name: np.shape(true) for name, true in truth.items()},
            converged=worst <= RHAT_LIMIT if has_chains else not math.isinf(worst),
            worst_rhat=worst,
            divergences=posterior.divergences,
            notes=posterior.notes,
            doubted=posterior.doubted,
            rejected=simulation.rejected,
            sketch={k: _histogram(x) for k, x in samples.items()} if index < _SKETCHES else {},
            summaries=_summarise(samples),
            scores=scores,
            draws=draws[..., ::step],
        )

    def _true_quantities(self, simulation: Simulation) -> tuple[list[str], Array]:
        truth = {name: np.asarray(x, float)[None, None] for name, x in simulation.truth.items()}
        names, values = self._quantities(truth, simulation.data)
        return names, values.ravel()

    def _quantities(self, parameters: Values, data: Data) -> tuple[list[str], Array]:
        """Parameters, then derived quantities, as (quantity, chain, draw)."""
        chains, draws = next(iter(parameters.values())).shape[:2]
        merged = merge_chains(parameters)
        with np.errstate(all="ignore"):
            names, values = flatten(merged | self._job.study.derive(merged, data), lead=1)
        if (undefined := np.isnan(values).any(axis=1)).any():
            raise InputError(f"the test quantity '{names[undefined.argmax()]}' is NaN.")
        return names, values.reshape(len(names), chains, draws)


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


def _summarise(samples: Mapping[str, Array]) -> dict[str, float]:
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
