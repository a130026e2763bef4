"""What `pm.sample(cores=1)` runs, compiled once."""

import contextlib

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm

from sbc_dropout.core.errors import InputError
from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Array, Data, Fitter, Posterior, Settings
from sbc_dropout.frameworks.pymc import PymcModel, Refillable
from sbc_dropout.samplers.pymc_steps import assigned_sampler
from sbc_dropout.samplers.registry import NutsOptions


def prepare(
    target: Target, settings: Settings, options: NutsOptions, jitter_steps: bool = False
) -> Fitter[Posterior]:
    """`pm.sample` starts all chains of its step methods at one point, unless `jitter_steps`."""
    assert isinstance(target.model, PymcModel)
    refillable = target.model.refillable(target)
    if target.model.signature.discrete:
        return _prepare_steps(refillable, target, settings, options, jitter_steps)
    return _prepare_nutpie(refillable, target, settings, options)


def _prepare_nutpie(
    refillable: Refillable, target: Target, settings: Settings, options: NutsOptions
) -> Fitter[Posterior]:
    chains, warmup, draws = settings.lengths(chains=2, warmup=400, draws=1000)
    warmup = max(warmup, 1)  # as pm.sample does, since nutpie needs one
    compiled = nutpie.compile_pymc_model(
        refillable.model, var_names=list(target.wanted), freeze_model=False
    )
    used = {variable.name for variable in compiled.shared_var_keys}

    def fit(data: Data, seed: int) -> Posterior:
        refillable.fill(target.inputs(data, any_shape=True))  # The starts are drawn from the model.
        values = {x.name: x.get_value() for x in refillable.slots.values() if x.name in used}
        trace = nutpie.sample(
            compiled.with_data(**values),
            chains=chains,
            tune=warmup,
            draws=draws,
            seed=seed,
            cores=1,
            progress_bar=False,
            return_raw_trace=True,  # Building a DataTree would take longer than the fit.
            **options.model_dump(exclude_none=True),
        )
        samples, stats = (
            [pa.record_batch(chain)[warmup:] for chain in part] for part in trace.get_arrow_trace()
        )
        sampled = {}
        for name in target.wanted:
            flat = np.array([_numbers(chain[name]) for chain in samples])
            sampled[name] = flat.reshape(chains, draws, *compiled.shapes[name])
        return Posterior(sampled, int(sum(_numbers(chain["diverging"]).sum() for chain in stats)))

    return Fitter(fit)


def _numbers(column: pa.Array) -> Array:
    return np.asarray(column.flatten() if pa.types.is_nested(column.type) else column)


def _prepare_steps(
    refillable: Refillable, target: Target, settings: Settings, options: NutsOptions, jitter: bool
) -> Fitter[Posterior]:
    """NUTS can't move a discrete parameter, so PyMC assigns a step method to each variable."""
    chains, warmup, draws = settings.lengths(chains=2, warmup=1000, draws=1000)
    model = refillable.model
    jittered = {rv for rv in model.free_RVs if jitter and "float" in rv.dtype}
    draw_start = pm.initial_point.make_initial_point_fn(model=model, jitter_rvs=jittered)
    log_density = model.compile_logp(mode="FAST_COMPILE")
    names = [variable.name for variable in model.value_vars]
    sample = assigned_sampler(model, names, options.target_accept)
    recorded = model.replace_rvs_by_values([model[name] for name in target.wanted])
    record = model.compile_fn(recorded, inputs=model.value_vars, on_unused_input="ignore")

    def run_chain(rng: np.random.Generator) -> tuple[list[list[Array]], int]:
        start = draw_start(rng.integers(2**31))
        with np.errstate(all="ignore"):
            if not np.isfinite(log_density(start)):
                raise InputError("the data are impossible at PyMC's starting point.")
        points, divergences = sample(start, warmup, draws, rng)
        return [list(map(np.array, record(point))) for point in points], divergences

    def fit(data: Data, seed: int) -> Posterior:
        refillable.fill(target.inputs(data))
        rng = np.random.default_rng(seed)
        runs = [run_chain(rng) for _ in range(chains)]
        sampled = {
            name: np.array([[row[index] for row in rows] for rows, _ in runs])
            for index, name in enumerate(target.wanted)
        }
        return Posterior(sampled, sum(count for _, count in runs))

    with contextlib.suppress(pm.exceptions.SamplingError):  # Such a start fails its own fit.
        points, _ = sample(draw_start(0), 2, 1, np.random.default_rng(0))
        record(points[0])  # Numba compiles at the first call.
    return Fitter(fit)
