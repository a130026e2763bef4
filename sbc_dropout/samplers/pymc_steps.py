"""PyMC's step methods, run without `pm.sample`, which compiles at every call."""

import copy
from collections.abc import Callable

import numpy as np
import pymc as pm
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import CompoundStep, flatten_steps
from pytensor.graph.traversal import ancestors

from sbc_dropout.core.records import Array

_LEAPS = 8  # proposals an iteration

type Point = dict[str, Array]
type Chain = tuple[list[Point], int]  # the points after warm-up, and their divergences
type Leap = Callable[[Point, np.random.Generator], Point]
type StepSampler = Callable[[Point, int, int, np.random.Generator], Chain]


def run_steps(
    step: CompoundStep,
    point: Point,
    warmup: int,
    draws: int,
    rng: np.random.Generator,
    keep: list[str],
    leap: Leap | None = None,
) -> tuple[Chain, Point]:
    """A chain of the variables in `keep`, and its last point in full."""
    step.setup_chain(rng, warmup, draws)
    step.tune = True
    step.reset_tuning()
    points, divergences = [], 0
    for iteration in range(warmup + draws):
        if iteration == warmup:
            step.stop_tuning()
        point, stats = step.step(leap(point, rng) if leap else point)
        if iteration >= warmup:
            points.append({name: point[name] for name in keep})
            divergences += any(stat.get("diverging") for stat in stats)
    return (points, divergences), point


def _uniform_leaps(model: pm.Model) -> Leap | None:
    """PyMC walks a change point step by step, and so stays in one mode. These proposals come from
    its whole range."""
    ranges = {
        rv.name: [
            int(bound.eval(mode="FAST_COMPILE")) for bound in rv.owner.op.dist_params(rv.owner)
        ]
        for rv in model.free_RVs
        if isinstance(rv.owner.op, pm.DiscreteUniform)
        and not rv.ndim
        and not set(model.basic_RVs) & set(ancestors(rv.owner.inputs))
    }
    if not ranges:
        return None
    log_density = model.compile_logp()

    def leap(point: Point, rng: np.random.Generator) -> Point:
        here = log_density(point)
        for name, (low, high) in ranges.items():
            for value in rng.integers(low, high + 1, _LEAPS):
                proposal = point | {name: np.asarray(value)}
                if (there := log_density(proposal)) - here > -rng.exponential():
                    point, here = proposal, there
        return point

    return leap


def assigned_sampler(
    model: pm.Model, keep: list[str], target_accept: float | None = None, leaps: bool = False
) -> StepSampler:
    """The step methods that PyMC assigns, compiled once."""
    provided, selected = assign_step_methods(model)
    tuning = (
        {"nuts": {"target_accept": target_accept}} if target_accept and pm.NUTS in selected else {}
    )
    steps = instantiate_steppers(model, provided, selected, step_kwargs=tuning)
    step = CompoundStep(steps if isinstance(steps, list) else [steps])
    # Steps keep more than `reset_tuning` clears, so a fit would depend on the one before it.
    pristine = copy.deepcopy(step.sampling_state)
    leap = _uniform_leaps(model) if leaps else None

    def sample(start: Point, warmup: int, draws: int, rng: np.random.Generator) -> Chain:
        step.sampling_state = copy.deepcopy(pristine)
        for method in flatten_steps(step):
            method.tune = True
        return run_steps(step, start, warmup, draws, rng, keep, leap)[0]

    return sample
