"""PyMC's step methods, run without `pm.sample`, which compiles at every call."""

import copy
from collections.abc import Callable

import numpy as np
import pymc as pm
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import CompoundStep, flatten_steps

from sbc_dropout.core.records import Array

type Point = dict[str, Array]
type Chain = tuple[list[Point], int]  # the points after warm-up, and their divergences
type StepSampler = Callable[[Point, int, int, np.random.Generator], Chain]


def run_steps(
    step: CompoundStep,
    point: Point,
    warmup: int,
    draws: int,
    rng: np.random.Generator,
    keep: list[str],
) -> tuple[Chain, Point]:
    """A chain of the variables in `keep`, and its last point in full."""
    step.setup_chain(rng, warmup, draws)
    step.tune = True
    step.reset_tuning()
    points, divergences = [], 0
    for iteration in range(warmup + draws):
        if iteration == warmup:
            step.stop_tuning()
        point, stats = step.step(point)
        if iteration >= warmup:
            points.append({name: point[name] for name in keep})
            divergences += any(stat.get("diverging") for stat in stats)
    return (points, divergences), point


def assigned_sampler(
    model: pm.Model, keep: list[str], target_accept: float | None = None
) -> StepSampler:
    """The step methods that PyMC assigns, compiled once."""
    provided, selected = assign_step_methods(model)
    tuning = (
        {"nuts": {"target_accept": target_accept}} if target_accept and pm.NUTS in selected else {}
    )
    step = CompoundStep(instantiate_steppers(model, provided, selected, step_kwargs=tuning))
    # Steps keep more than `reset_tuning` clears, so a fit would depend on the one before it.
    pristine = copy.deepcopy(step.sampling_state)

    def sample(start: Point, warmup: int, draws: int, rng: np.random.Generator) -> Chain:
        step.sampling_state = copy.deepcopy(pristine)
        for method in flatten_steps(step):
            method.tune = True
        return run_steps(step, start, warmup, draws, rng, keep)[0]

    return sample
