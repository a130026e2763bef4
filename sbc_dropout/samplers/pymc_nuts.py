"""What `pm.sample(cores=1)` runs, compiled once."""

import contextlib
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm
from nutpie.compile_pymc import CompiledPyMCModel

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Array, Data, Fitter, Posterior, Settings, Tuning, Values
from sbc_dropout.frameworks.pymc import PymcModel
from sbc_dropout.frameworks.pymc_refillable import Refillable
from sbc_dropout.frameworks.pymc_terms import compile_unconstrain
from sbc_dropout.samplers.nuts import KEPT_COMPILED, Run
from sbc_dropout.samplers.pymc_steps import assigned_sampler
from sbc_dropout.samplers.registry import NutsOptions


def prepare(target: Target, settings: Settings, options: NutsOptions) -> Fitter[Posterior]:
    warmup = 1000 if target.model.signature.discrete else 400
    tuning = Tuning(settings.lengths(chains=2, warmup=warmup, draws=1000), options.target_accept)
    run = compile_nuts(target, tuning)
    return Fitter(lambda data, seed: run(data, seed, tuning))


def compile_nuts(target: Target, first: Tuning) -> Run:
    if not target.model.signature.discrete:
        return _compile_nutpie(target)

    def run(data: Data, seed: int, tuning: Tuning, start: Values | None = None) -> Posterior:
        steps = _compile_steps(target, tuning.target_accept, tuning.careful)
        return steps(data, seed, tuning, start)

    _compile_steps(target, first.target_accept, first.careful)
    return run


def _refillable(target: Target) -> Refillable:
    assert isinstance(target.model, PymcModel)
    return target.model.refillable(target)


@lru_cache(KEPT_COMPILED)
def _compile_nutpie(target: Target) -> Run:
    refillable = _refillable(target)
    unconstrain = cache(lambda: compile_unconstrain(refillable.model))
    compiled = nutpie.compile_pymc_model(
        refillable.model, var_names=list(target.wanted), freeze_model=False
    )
    used = {variable.name for variable in compiled.shared_var_keys}

    def run(data: Data, seed: int, tuning: Tuning, start: Values | None = None) -> Posterior:
        chains, warmup, draws = tuning.lengths
        warmup = max(warmup, 1)  # as pm.sample does, since nutpie needs one
        refillable.fill(target.inputs(data, any_shape=True))  # The starts are drawn from the model.
        values = {x.name: x.get_value() for x in refillable.slots.values() if x.name in used}
        given = compiled.with_data(**values)
        if start:
            given = _starting_at(given, np.hstack([x.ravel() for x in unconstrain()(start)]))
        trace = nutpie.sample(
            given,
            chains=chains,
            tune=warmup,
            draws=draws,
            seed=seed,
            cores=1,
            progress_bar=False,
            return_raw_trace=True,  # Building a DataTree would take longer than the fit.
            adaptation="low_rank" if tuning.correlated else "diag",
            **({"target_accept": tuning.target_accept} if tuning.target_accept else {}),
        )
        samples, stats = (
            [pa.record_batch(chain)[warmup:] for chain in part] for part in trace.get_arrow_trace()
        )
        sampled = {}
        for name in target.wanted:
            flat = np.array([_numbers(chain[name]) for chain in samples])
            sampled[name] = flat.reshape(chains, draws, *compiled.shapes[name])
        return Posterior.of_nuts(sampled, np.array([_numbers(x["diverging"]) for x in stats]))

    return run


def _starting_at(compiled: CompiledPyMCModel, point: Array) -> CompiledPyMCModel:
    """On one core the chains ask for their starts in turn, and only the first gets `point`."""
    first = [point.astype(float)]
    usual = compiled.initial_point_func
    return replace(compiled, initial_point_func=lambda seed: first.pop() if first else usual(seed))


def _numbers(column: pa.Array) -> Array:
    return np.asarray(column.flatten() if pa.types.is_nested(column.type) else column)


@lru_cache(KEPT_COMPILED)
def _compile_steps(target: Target, target_accept: float | None, careful: bool) -> Run:
    """NUTS can't move a discrete parameter, so PyMC assigns a step method to each variable.

    `pm.sample` starts all their chains at one point.
    """
    refillable = _refillable(target)
    model = refillable.model
    unconstrain = cache(lambda: compile_unconstrain(model))
    jittered = {rv for rv in model.free_RVs if careful and "float" in rv.dtype}
    draw_start = pm.initial_point.make_initial_point_fn(model=model, jitter_rvs=jittered)
    log_density = model.compile_logp(mode="FAST_COMPILE")
    names = [variable.name for variable in model.value_vars]
    sample = assigned_sampler(model, names, target_accept, careful)
    recorded = model.replace_rvs_by_values([model[name] for name in target.wanted])
    record = model.compile_fn(recorded, inputs=model.value_vars, on_unused_input="ignore")

    def run_chain(
        warmup: int, draws: int, rng: np.random.Generator, values: Values | None
    ) -> tuple[list[list[Array]], int]:
        start = draw_start(rng.integers(2**31))
        if values:
            variables = (model.rvs_to_values[rv].name for rv in model.free_RVs)
            start = dict(zip(variables, unconstrain()(values), strict=True))
        with np.errstate(all="ignore"):
            if not np.isfinite(log_density(start)):
                raise InputError("the data are impossible at PyMC's starting point.")
        points, divergences = sample(start, warmup, draws, rng)
        return [list(map(np.array, record(point))) for point in points], divergences

    def run(data: Data, seed: int, tuning: Tuning, start: Values | None = None) -> Posterior:
        chains, warmup, draws = tuning.lengths
        refillable.fill(target.inputs(data))
        rng = np.random.default_rng(seed)
        runs = [run_chain(warmup, draws, rng, None if k else start) for k in range(chains)]
        sampled = {
            name: np.array([[row[index] for row in rows] for rows, _ in runs])
            for index, name in enumerate(target.wanted)
        }
        return Posterior(sampled, sum(count for _, count in runs))

    with contextlib.suppress(pm.exceptions.SamplingError):  # Such a start fails its own fit.
        points, _ = sample(draw_start(0), 2, 1, np.random.default_rng(0))
        record(points[0])  # Numba compiles at the first call.
    return run
