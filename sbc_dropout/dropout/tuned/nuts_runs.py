"""NUTS in the metric of a mode: plain if there is one near-normal mode, and else between jumps."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from scipy.special import softmax

from sbc_dropout.core.records import Array, Lengths
from sbc_dropout.dropout.cells import Cells
from sbc_dropout.dropout.kernels.jumps import run_jumps
from sbc_dropout.dropout.tuned.metropolis import JUMPED, RERAN
from sbc_dropout.dropout.tuned.nuts import CAPACITY, NutsSegment, Potential, advance
from sbc_dropout.dropout.tuned.problem import Problem, Run, has_mixed
from sbc_dropout.frameworks.jax_setup import CPU, compile_for_cpu

_MOVES = (60, 400)  # before each iteration, in successive attempts
_FEW_MOVES = 12  # They cost more than NUTS, and a lone mode may need no more.
_SETTLING_MOVES = 3000
_FROM_MODES = 0.2  # of the moves
_STEP_SIZE = 0.5
_ENOUGH_ESS = 150  # Among a hazard for each page, few jumps move the parameters that mix slowly.

type _Advance = Callable[[NutsSegment, Cells, int], tuple[jax.Array, ...]]
type _Chain = tuple[Array, Array]  # points (iteration, parameter), and which of them diverged


def compile_nuts(
    potential: Potential[Cells], example: Problem, lengths: Lengths
) -> Callable[[Problem], Run]:
    segment = _first_segment(example, example.starts[0])
    step = compile_for_cpu(partial(advance, potential), segment, example.cells, 1)
    chains, warmup, draws = lengths

    def attempt(run_chain: Callable[[Array], _Chain], starts: Array) -> Run:
        points, diverged = (np.array(x) for x in zip(*map(run_chain, starts), strict=True))
        return Run(points[:, warmup:], int(diverged[:, warmup:].sum()))

    def sample(problem: Problem) -> Run:
        problem = problem._replace(cells=jax.device_put(problem.cells, CPU))
        if problem.landscape.easy:
            run = attempt(partial(_run_plain, step, problem, warmup + draws), problem.starts)
            if not run.divergences and has_mixed(run.points, 0):
                return run
        if len(problem.landscape.modes.axes) == 1:
            few = partial(_run_with_jumps, step, problem, lengths, _FEW_MOVES)
            if has_mixed((run := attempt(few, problem.starts)).points, chains * draws / 2):
                return run._replace(notes=(JUMPED,))
        for moves in _MOVES:
            run = attempt(partial(_run_with_jumps, step, problem, lengths, moves), problem.starts)
            if has_mixed(run.points, min(chains * draws / 4, _ENOUGH_ESS)):
                break
        return run._replace(notes=(JUMPED,) if moves == _MOVES[0] else (JUMPED, RERAN))

    return sample


def _first_segment(problem: Problem, start: Array) -> NutsSegment:
    axes, seed = problem.landscape.modes.axes[0], int(problem.rng.integers(2**62))
    return NutsSegment(np.array([start, start]), 0.0, axes, _STEP_SIZE, seed)


def _run_plain(step: _Advance, problem: Problem, count: int, x: Array) -> _Chain:
    paths, flags = [], []
    for done in range(0, count, CAPACITY):
        length = min(CAPACITY, count - done)
        path, diverged, _ = map(np.asarray, step(_first_segment(problem, x), problem.cells, length))
        paths.append(path[:length])
        flags.append(diverged[:length])
        x = path[length - 1]
    return np.concatenate(paths), np.concatenate(flags)


def _run_with_jumps(
    step: _Advance, problem: Problem, lengths: Lengths, moves: int, x: Array
) -> _Chain:
    """Alternate a proposal of jumps, judged by the framework's own density, with NUTS."""
    target, modes, rng = problem.target, problem.landscape.modes, problem.rng
    mixture = modes.as_mixture()
    x = run_jumps(x, target, mixture, _FROM_MODES, 1, _SETTLING_MOVES, rng)[0][1]
    total, step_size = lengths.warmup + lengths.draws, _STEP_SIZE / 2
    # The metric is drawn without regard to where the chain is, which keeps the move reversible.
    metrics = rng.choice(len(modes.axes), total, p=softmax(modes.log_masses))
    seeds = rng.integers(2**62, size=total).tolist()
    slack = rng.exponential(size=total).tolist()  # −log of each Metropolis choice's uniform
    points, diverged = np.empty((total, x.size)), np.empty(total, dtype=bool)
    for i in range(total):
        ends, heights = run_jumps(x, target, mixture, _FROM_MODES, 1, moves, rng)
        allowance = slack[i] - float(heights[1] - heights[0])
        segment = NutsSegment(ends, allowance, modes.axes[metrics[i]], step_size, seeds[i])
        path, flags, acceptance = map(np.asarray, step(segment, problem.cells, 1))
        x, diverged[i] = path[0].copy(), flags[0]
        points[i] = x
        if i < lengths.warmup:
            step_size = float(np.clip(step_size * np.exp((acceptance - 0.8) / 2), 0.15, 1.0))
    return points, diverged
