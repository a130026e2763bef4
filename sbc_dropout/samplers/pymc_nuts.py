"""Samplers for a user's PyMC model."""

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm

from sbc_dropout.core.records import Array, Data, Posterior
from sbc_dropout.frameworks.pymc import fill
from sbc_dropout.samplers.pymc_steps import assigned_sampler
from sbc_dropout.samplers.registry import Fit, Request


def compile_nutpie(request: Request) -> Fit:
    (chains, warmup, draws), wanted = request.lengths, request.wanted
    model, slots = request.stated.taking(request.example, request.near)
    compiled = nutpie.compile_pymc_model(model, var_names=wanted, freeze_model=False)

    def fit(data: Data, seed: int) -> Posterior:
        fill(slots, data)  # Starting points are drawn from the model itself.
        trace = nutpie.sample(
            compiled.with_data(**{slot.name: slot.get_value() for slot in slots.values()}),
            **{"chains": chains, "tune": warmup, "draws": draws, "seed": seed, "cores": 1},
            target_accept=request.acceptance,
            progress_bar=False,
            return_raw_trace=True,  # Building a DataTree would take longer than the fit.
        )
        values, stats = (
            [pa.record_batch(chain)[warmup:] for chain in part] for part in trace.get_arrow_trace()
        )
        sampled = {
            name: np.array([_numbers(chain[name]) for chain in values]).reshape(
                chains, draws, *compiled.shapes[name]
            )
            for name in wanted
        }
        return Posterior(sampled, int(sum(_numbers(chain["diverging"]).sum() for chain in stats)))

    return fit


def _numbers(column: pa.Array) -> Array:
    return np.asarray(column.flatten() if pa.types.is_nested(column.type) else column)


def compile_steps(request: Request) -> Fit:
    """NUTS can't move a discrete parameter, so PyMC assigns a step method to each variable."""
    (chains, warmup, draws), wanted = request.lengths, request.wanted
    model, slots = request.stated.taking(request.example, request.near)
    start = pm.initial_point.make_initial_point_fn(
        model=model, jitter_rvs={rv for rv in model.free_RVs if "float" in rv.dtype}
    )
    sample = assigned_sampler(model, [var.name for var in model.value_vars])
    recorded = model.replace_rvs_by_values([model[name] for name in wanted])
    record = model.compile_fn(recorded, inputs=model.value_vars, on_unused_input="ignore")

    def fit(data: Data, seed: int) -> Posterior:
        fill(slots, data)
        rng = np.random.default_rng(seed)
        runs = [sample(start(rng.integers(2**31)), warmup, draws, rng) for _ in range(chains)]
        rows = [[list(map(np.array, record(point))) for point in points] for points, _ in runs]
        sampled = {
            name: np.array([[row[index] for row in chain] for chain in rows])
            for index, name in enumerate(wanted)
        }
        return Posterior(sampled, sum(count for _, count in runs))

    record(sample(start(0), 2, 1, np.random.default_rng(0))[0][0])  # Numba compiles at first call.
    return fit
