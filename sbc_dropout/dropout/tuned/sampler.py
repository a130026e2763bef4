"""The tuned sampler of every summed-out approach, given its framework's potential energy.

A few parameters get Metropolis chains: of independent proposals if the posterior is near normal,
and else of jumps. NUTS takes many parameters, and any density that disagrees with our own.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import jax
import numpy as np

from sbc_dropout.core.records import Array, Data, Fitter, Posterior, Settings
from sbc_dropout.dropout.cells import Cells
from sbc_dropout.dropout.likelihood import to_values
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.tuned.metropolis import propose_near_mode, run_covered, run_independent
from sbc_dropout.dropout.tuned.nuts import Potential
from sbc_dropout.dropout.tuned.nuts_runs import compile_nuts
from sbc_dropout.dropout.tuned.problem import Problem, Run
from sbc_dropout.frameworks.jax_setup import compile_batched, compile_for_cpu

_FEW_PARAMETERS = 6


def make_fitter(
    model: Model, potential: Potential[Cells], settings: Settings, batch: int = 1
) -> Fitter[Posterior]:
    """With a `batch` above 1, the proposals for that many surveys go to the accelerator as one."""
    is_small = len(model.parameters) <= _FEW_PARAMETERS
    lengths = settings.lengths(chains=2, warmup=20, draws=550 if is_small else 300)
    set_up = partial(Problem.of, model, chains=lengths.chains)
    example = set_up({"answered": np.array([1])}, 0)
    nuts = cache(partial(compile_nuts, potential, example, lengths))

    def to_posterior(run: Run) -> Posterior:
        return Posterior(to_values(model, run.points), run.divergences, run.notes)

    if not is_small:
        nuts()
        return Fitter(lambda data, seed: to_posterior(nuts()(set_up(data, seed))))

    def energies(over: Callable[..., jax.Array], points: Array, cells: Cells) -> jax.Array:
        flat = points.reshape(-1, points.shape[-1])
        return over(lambda point: potential(point, cells), flat).reshape(points.shape[:2])

    proposed = propose_near_mode(example, lengths)
    blank = proposed.points, example.cells
    score = compile_for_cpu(partial(energies, jax.lax.map), *blank)
    if batch == 1:
        score_all: Callable[..., list] = lambda pairs: [score(*pair) for pair in pairs]  # noqa: E731
    else:
        at_once = partial(energies, lambda function, points: jax.vmap(function)(points))
        score_all = compile_batched(at_once, batch, *blank)

    def run_hard(problem: Problem) -> Run:
        run = run_covered(problem, lengths, lambda x: np.asarray(score(x, problem.cells)))
        return run or nuts()(problem)

    def fit_many(datasets: Sequence[Data], seeds: Sequence[int]) -> list[Posterior]:
        problems = list(map(set_up, datasets, seeds, strict=True))
        easy = {
            k: propose_near_mode(x, lengths) for k, x in enumerate(problems) if x.landscape.easy
        }
        scored = score_all([(x.points, problems[k].cells) for k, x in easy.items()])
        runs = {
            k: run_independent(x, np.asarray(found), lengths.warmup, problems[k].rng)
            for (k, x), found in zip(easy.items(), scored, strict=True)
        }
        return [to_posterior(runs.get(k) or run_hard(x)) for k, x in enumerate(problems)]

    # These load the kernels, so that no fit's time includes that.
    run_independent(proposed, -proposed.log_densities, 0, example.rng)
    run_hard(example)
    return Fitter.of_batches(fit_many, batch)
