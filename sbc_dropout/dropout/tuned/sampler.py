"""The tuned sampler of every summed-out approach, given its framework's potential energy.

A survey whose posterior has one near-normal mode gets plain NUTS in that mode's metric. Any other,
and any whose plain run fails its diagnostics, gets a move between modes before each iteration.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from arviz_stats.base import array_stats
from scipy.special import softmax

from sbc_dropout.core.records import Array, Data, Fitter, Posterior, Settings
from sbc_dropout.dropout.cells import Cells, to_cells
from sbc_dropout.dropout.kernels.density import Target
from sbc_dropout.dropout.kernels.jumps import propose_jumps
from sbc_dropout.dropout.likelihood import Histogram, make_target, to_values
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.tuned.nuts import CAPACITY, NutsSegment, Potential, advance
from sbc_dropout.dropout.tuned.starts import Landscape, draw_starts, explore
from sbc_dropout.frameworks.jax_setup import CPU, compile_for_cpu
from sbc_dropout.stats.diagnostics import diagnose

JUMPED = "added moves between modes and along ridges, where NUTS alone tends to diverge"
RERAN = "ran again with more such moves after failing its own diagnostics"
_MOVES = (60, 400, 2400)  # before each iteration, in successive attempts
_SETTLING_MOVES = 3000
_GOOD_RHAT = 1.025
_FEW_PARAMETERS, _LARGE_ESS = 6, 150


class _Problem(NamedTuple):
    target: Target
    cells: Cells
    landscape: Landscape
    starts: Array
    rng: np.random.Generator


type _Advance = Callable[[NutsSegment, Cells, int], tuple[jax.Array, ...]]
type _Run = tuple[Array, Array]  # points (…, draw, parameter), and which of them diverged


def make_fitter(
    model: Model, potential: Potential[Cells], settings: Settings, batch: int = 1
) -> Fitter[Posterior]:
    """With a `batch` above 1, the plain runs of that many surveys go to the accelerator as one."""
    chains, warmup, draws = settings.lengths(chains=2, warmup=20, draws=300)
    example = _set_up_problem(model, {"answered": np.array([1])}, 0, chains)
    first_segment = _first_segment(example, 0)
    step = compile_for_cpu(partial(advance, potential), first_segment, example.cells, 1)
    propose_jumps(example.starts[0], example.target, example.landscape.modes, 1, example.rng)

    # Among a hazard for each page, few jumps move the parameters that mix slowly.
    is_large = len(model.parameters) > _FEW_PARAMETERS
    enough = min(chains * draws / 4, _LARGE_ESS if is_large else np.inf)

    def finish(problem: _Problem, plain: _Run | None) -> Posterior:
        if plain is not None and _is_sound(*(part[:, warmup:] for part in plain)):
            return Posterior(to_values(model, plain[0][:, warmup:]), 0)
        for moves in _MOVES[: 2 if is_large else None]:
            runs = [_run_with_jumps(step, problem, x, warmup, draws, moves) for x in problem.starts]
            points, diverged = map(np.array, zip(*runs, strict=True))
            checks = diagnose(np.moveaxis(points, -1, 0))
            if checks.rhat.max() < _GOOD_RHAT and checks.ess_bulk.min() > enough:
                break
        notes = (JUMPED,) if moves == _MOVES[0] else (JUMPED, RERAN)
        return Posterior(to_values(model, points), int(diverged.sum()), notes)

    def fit(data: Data, seed: int) -> Posterior:
        problem = _set_up_problem(model, data, seed, chains)
        problem = problem._replace(cells=jax.device_put(problem.cells, CPU))
        if not problem.landscape.easy:
            return finish(problem, None)
        segments = [_first_segment(problem, chain) for chain in range(chains)]
        runs = [_run_nuts(step, segment, problem.cells, warmup + draws) for segment in segments]
        points, diverged = map(np.array, zip(*runs, strict=True))
        return finish(problem, (points, diverged))

    if batch == 1:
        return Fitter(fit)
    # In a batch, every chain waits for the deepest tree. A near-normal posterior needs depth 2.
    over_chains = jax.vmap(partial(advance, potential, depth=3), (0, None, None))
    blank = _stack([_stack([first_segment] * chains)] * batch), _stack([example.cells] * batch)
    step_all = jax.jit(jax.vmap(over_chains, (0, 0, None))).lower(*blank, 1).compile()

    def fit_many(datasets: Sequence[Data], seeds: Sequence[int]) -> list[Posterior]:
        problems = [
            _set_up_problem(model, *pair, chains) for pair in zip(datasets, seeds, strict=True)
        ]
        easy = [problem for problem in problems if problem.landscape.easy]
        runs: Iterator[_Run] = iter(())
        if easy:
            segments = [
                _stack([_first_segment(problem, c) for c in range(chains)]) for problem in easy
            ]
            spare = batch - len(easy)  # filled with repeats, since the shapes are fixed
            cells = _stack([problem.cells for problem in easy] + [easy[0].cells] * spare)
            segments += segments[:1] * spare
            runs = zip(*_run_nuts(step_all, _stack(segments), cells, warmup + draws), strict=True)
        return [finish(p, next(runs) if p.landscape.easy else None) for p in problems]

    return Fitter(fit, fit_many, batch)


def _set_up_problem(model: Model, data: Data, seed: int, chains: int) -> _Problem:
    rng = np.random.default_rng(seed)
    histogram = Histogram.of(data["answered"])
    target = make_target(model, histogram)
    landscape = explore(target, rng)
    starts = draw_starts(landscape.modes, chains, rng)
    return _Problem(target, to_cells(model, histogram), landscape, starts, rng)


def _stack[Record](records: Sequence[Record]) -> Record:
    return jax.tree.map(lambda *fields: np.array(fields), *records)


def _normal_step(size: int) -> float:
    """On a standard normal, a step of 1 turns round in three leapfrogs, and 0.9 needs seven."""
    return 1.0 if size <= 6 else 0.5


def _first_segment(problem: _Problem, chain: int) -> NutsSegment:
    start, axes = problem.starts[chain], problem.landscape.modes.axes[0]
    seed = int(problem.rng.integers(2**62))
    return NutsSegment(np.array([start, start]), 0.0, axes, _normal_step(start.size), seed)


def _run_nuts(step: _Advance, segment: NutsSegment, cells: Cells, count: int) -> _Run:
    """Plain NUTS, for one chain or a batch."""
    paths, flags = [], []
    for done in range(0, count, CAPACITY):
        length = min(CAPACITY, count - done)
        path, diverged, _ = map(np.asarray, step(segment, cells, length))
        paths.append(path[..., :length, :])
        flags.append(diverged[..., :length])
        segment = segment._replace(points=path[..., [length - 1] * 2, :], seed=segment.seed + 1)
    return np.concatenate(paths, axis=-2), np.concatenate(flags, axis=-1)


def _is_sound(points: Array, diverged: Array) -> bool:
    half = points.shape[1] // 2
    halves = np.concatenate([points[:, :half], points[:, -half:]])
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = array_stats.rhat(halves, chain_axis=0, draw_axis=1, method="identity")
    return bool(not diverged.any() and rhat.max() < _GOOD_RHAT)


def _run_with_jumps(
    step: _Advance, problem: _Problem, x: Array, warmup: int, draws: int, moves: int
) -> _Run:
    """Alternate a proposal of jumps, judged by the framework's own density, with NUTS."""
    target, modes, rng = problem.target, problem.landscape.modes, problem.rng
    x = propose_jumps(x, target, modes, _SETTLING_MOVES, rng)[0]
    total = warmup + draws
    step_size = _normal_step(x.size) / 2
    # The metric is drawn without regard to where the chain is, which keeps the move reversible.
    metrics = rng.choice(len(modes.axes), total, p=softmax(modes.log_masses))
    seeds = rng.integers(2**62, size=total).tolist()
    slack = rng.exponential(size=total).tolist()  # −log of each Metropolis choice's uniform
    points, diverged = np.empty((total, x.size)), np.empty(total, dtype=bool)
    for i in range(total):
        proposal, rise = propose_jumps(x, target, modes, moves, rng)
        segment = NutsSegment(
            np.array([x, proposal]), slack[i] - rise, modes.axes[metrics[i]], step_size, seeds[i]
        )
        path, flags, acceptance = map(np.asarray, step(segment, problem.cells, 1))
        x, diverged[i] = path[0].copy(), flags[0]
        points[i] = x
        if i < warmup:
            step_size = float(np.clip(step_size * np.exp((acceptance - 0.8) / 2), 0.15, 1.0))
    return points[warmup:], diverged[warmup:]
