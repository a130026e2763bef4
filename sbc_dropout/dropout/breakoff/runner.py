"""The break-off model in a worker: one chain of the general NUTS, and what its draws predict."""

import time
from collections.abc import Sequence
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from sbc_dropout.core.errors import describe
from sbc_dropout.core.protocols import Target
from sbc_dropout.core.records import Array, Tuning, Values
from sbc_dropout.dropout.breakoff import model
from sbc_dropout.dropout.breakoff.cells import FINISHED, UNKNOWN, Cells, Layout
from sbc_dropout.dropout.breakoff.job import NAME, ChainJob
from sbc_dropout.engine.fit import Chain, FailedFit, Fit
from sbc_dropout.engine.orders import Repeat
from sbc_dropout.engine.seeds import fit_seed
from sbc_dropout.frameworks.jax_setup import compile_for_cpu
from sbc_dropout.frameworks.numpyro import NumpyroModel
from sbc_dropout.samplers.nuts import Run, compile_run

_PREDICTED_DRAWS = 200
_MOST_RATIOS = 32


class ChainRunner:
    batch = 1

    def __init__(self, job: ChainJob) -> None:
        self._job = job
        self._tuning = Tuning(job.lengths._replace(chains=1), job.target_accept, careful=True)

    @cached_property
    def _sample(self) -> Run:
        return compile_run(_target(self._job.layout, self._job.cells), self._tuning)

    def run(self, indices: Sequence[int]) -> list[Fit]:
        (index,), job = indices, self._job
        began, seed = time.perf_counter(), fit_seed(job.seed, NAME, index)
        try:
            start = _draw_start(job.layout, job.cells, np.random.default_rng(seed))
            posterior = self._sample({}, seed, self._tuning, start)
            draws = {name: x[0] for name, x in posterior.draws.items()}
            predictions = _predict(draws, job.layout, job.cells)
        except Exception as error:
            return [FailedFit(index, time.perf_counter() - began, describe(error))]
        seconds = time.perf_counter() - began
        return [Chain(index, seconds, draws, posterior.divergences or 0, predictions)]

    def repeat(self, stored: Fit) -> Repeat:
        """Its key covers its data and all of its code."""
        return Repeat.SAME

    def explain(self, fit: FailedFit) -> FailedFit:
        return fit


def _target(layout: Layout, cells: Cells) -> Target:
    def function() -> None:
        model.breakoff(layout, cells)

    stated = NumpyroModel(function, {})
    variances = _guess_variances(layout, cells)
    shapes = stated.signature.shapes
    return Target(stated, {}, list(shapes), variances={name: variances[name] for name in shapes})


def _count_plainly(layout: Layout, cells: Cells) -> tuple[Array, Array, Array]:
    """As if everyone left right after their last answer: by step those who left and those at
    risk, and by item those who skipped it."""
    left = np.bincount(cells.step, cells.people * (cells.ending != FINISHED), layout.steps)
    at_risk = cells.people.sum() - (left.cumsum() - left)
    return left[: layout.hazards], at_risk, (at_risk[layout.step_of] - cells.answered).clip(0)


def _guess_variances(layout: Layout, cells: Cells) -> Values:
    """They span four orders, which NUTS would take most of its time to learn."""
    left, _, skipped = _count_plainly(layout, cells)
    spreads = np.average(cells.covariates[cells.pattern] ** 2, 0, cells.people)
    skippers = min(cells.people.sum(), skipped.sum())
    return {
        "usual_log_hazard": np.array(1 / (layout.hazards + 1)),
        "log_hazard": 1 / (left + 1),
        "effect": 1 / (left.sum() * spreads + 1),
        "routed": 1 / (cells.people @ cells.blank + 1),
        "answering": 1 / (cells.answered + 0.5) + 1 / (skipped + 0.5),
        "spread": np.array(1 / (skippers + 3)),
    }


def _draw_start(layout: Layout, cells: Cells, rng: np.random.Generator) -> Values:
    left, at_risk, skipped = _count_plainly(layout, cells)
    log_hazard = np.log((left + 0.3) / (at_risk[: layout.hazards] + 1))
    centres = {
        "usual_log_hazard": np.median(log_hazard) if layout.hazards else np.array(-2.0),
        "log_hazard": log_hazard,
        "effect": np.zeros(cells.covariates.shape[1]),
        "answering": np.log((cells.answered + 0.5) / (skipped + 0.5)),
    }
    start = {name: rng.normal(x, 0.3, x.shape) for name, x in centres.items()}
    routed = (cells.people @ cells.blank + 1) / (at_risk[layout.routable] + 10)
    return start | {"routed": routed, "spread": rng.uniform(0.5, 1.5, ())}


def _predict(draws: Values, layout: Layout, cells: Cells) -> Values:
    """For some draws: each cell's chance to have finished, and the curves of all starters."""
    count = len(draws["spread"])
    chosen = np.linspace(0, count - 1, min(count, _PREDICTED_DRAWS)).astype(int)
    absent = dict.fromkeys(("log_hazard", "effect", "routed"), np.zeros((chosen.size, 0)))
    values = absent | {name: x[chosen] for name, x in draws.items()}
    mixes = [_mix(cells.covariates @ effect, cells) for effect in values["effect"]]
    inputs = values, *map(np.array, zip(*mixes, strict=True))
    one = partial(_predict_one, layout, cells)
    return jax.device_get(
        compile_for_cpu(lambda x: jax.lax.map(lambda y: one(*y), x), inputs)(inputs)
    )


def _mix(log_ratios: Array, cells: Cells) -> tuple[Array, Array]:
    """The starters' log hazard ratios and their shares; as quantiles, if there are many."""
    people = np.bincount(cells.pattern, cells.people)
    if len(people) <= _MOST_RATIOS:
        return log_ratios, people / people.sum()
    levels = (np.arange(_MOST_RATIOS) + 0.5) / _MOST_RATIOS
    quantiles = np.quantile(log_ratios, levels, weights=people, method="inverted_cdf")
    return quantiles, np.full(_MOST_RATIOS, 1 / _MOST_RATIOS)


def _predict_one(
    layout: Layout, cells: Cells, values: model.Named, log_ratios: jax.Array, shares: jax.Array
) -> model.Named:
    finished = jnp.asarray(cells.ending == FINISHED, float)
    if (cells.ending == UNKNOWN).any():
        as_finishers = cells._replace(ending=np.full_like(cells.ending, FINISHED))
        chances = [model.log_cell_chances(values, layout, x) for x in (as_finishers, cells)]
        finished = jnp.where(cells.ending == UNKNOWN, jnp.exp(chances[0] - chances[1]), finished)
    tables = model.tabulate(values, layout, log_ratios)
    stay, blank = tables.stay[:, :, None], tables.blank[:, None]
    weights = shares[:, None] * jnp.exp(model.LOG_SHARES - tables.start[:, None])
    reach = weights * jnp.exp(stay.cumsum(axis=0) - stay)
    last_answer = (reach * -jnp.expm1(blank) * tables.silent).sum(axis=(1, 2))
    has_answered = reach * -jnp.expm1(blank.cumsum(axis=0))
    left = (has_answered * -jnp.expm1(stay)).sum(axis=(1, 2))
    return {
        "finished": finished.clip(max=1),
        # Of the last answer's step. With a marker, of those who did not finish; then the rest.
        "last_answer": jnp.append(last_answer, (1 - last_answer.sum()).clip(0)),
        "remaining": 1 - left.cumsum(),  # after each step
    }
