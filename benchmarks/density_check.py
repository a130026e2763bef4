"""The density check: its power against faults planted in the corpus, its false alarms, its time.

python -m benchmarks.density_check [power] [ridges] [false_alarms] [time] [MODEL ...]
"""

import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm

from benchmarks.corpus.cases import CASES, cycle, noise
from benchmarks.corpus.faults import EDITS, edited
from benchmarks.timing import row
from sbc_dropout import check_model
from sbc_dropout.calibration.check_runner import CheckRunner
from sbc_dropout.calibration.checking import FIRST_BLOCKS, blocks_needed
from sbc_dropout.calibration.own_models import ModelCalibration, plan_models
from sbc_dropout.core.protocols import Slice
from sbc_dropout.core.threads import WORKER_ENVIRONMENT
from sbc_dropout.stats import steps
from sbc_dropout.stats.density_check import judge_density

RIDGED = (
    *("censored_regression", "negative_binomial", "mediation", "spline", "rugby"),
    *("zero_inflated", "logistic", "truncated_normal", "growth_curve", "ar2"),
)
RIDGE_SHIFT = 0.15


def repeat(name, model, repeats, distort=None):
    """Whole checks with new seeds, in this process. They share one compiled density."""
    study = CASES[name].settings | {"model": CASES[name].model}
    approaches = {"nuts": {"options": {"model": model}} if model else {}}
    compiled = []

    class Runner(CheckRunner):
        @property
        def _density(self):
            if not compiled:
                density = CheckRunner._density.func(self)
                compiled.append(distort(density, self._job) if distort else density)
            return compiled[0]

    for seed in range(1000, 1000 + repeats):
        settings = ModelCalibration(study=study, approaches=approaches, seed=seed)
        runner = Runner(plan_models(settings, "", Path()).approaches[0].own.check)
        tallies = [block.tally for block in runner.run(range(FIRST_BLOCKS))]
        tallies += [x.tally for x in runner.run(range(FIRST_BLOCKS, blocks_needed(tallies)))]
        yield judge_density(tallies)


def score(findings, right):
    """Repeats, those flagged, and those with a right parameter first."""
    found = list(findings)
    wrong = {x.suspects[0] for x in found if x.suspects} - set(right)
    named = sum(bool(x.suspects) and x.suspects[0] in right for x in found)
    return len(found), sum(x.flagged for x in found), named, sorted(wrong)


def power(fault, name):
    suspects, right, wrong = EDITS[fault][name]
    with tempfile.TemporaryDirectory() as folder:
        repeats = 4 if isinstance(CASES[name].model, str) else 10
        return score(repeat(name, edited(name, right, wrong, folder), repeats), suspects.split())


def local_covariance(at, lengths, everything):
    """Laplace's, at the truth. Only the planting uses it."""
    size, axes = at.origin.size, np.diag(lengths)
    sums, gaps = ((axes[:, None] + sign * axes).reshape(-1, size) for sign in (1, -1))
    around = (at.evaluate(at.origin + steps.both_ways(x)) for x in (gaps, sums))
    bends = [steps.changes(x, everything).sum(axis=0).reshape(size, size) for x in around]
    values, vectors = np.linalg.eigh(np.nan_to_num(bends[0] - bends[1], posinf=0, neginf=0) / 4)
    return np.outer(lengths, lengths) * ((vectors / np.abs(values).clip(1e-12)) @ vectors.T)


def ridge(_, name):
    """Each posterior is moved along its own ridge, by RIDGE_SHIFT SDs of the parameter that
    correlates most with the others. Any that moves at least 80% as far is a right suspect."""
    right = []

    def distort(density, job):
        everything = np.ones(len(density.terms), dtype=bool)
        pilot = [density.at(job.simulate(k)) for k in range(40)]
        size = len(density.coordinates)
        lengths = steps.find_lengths(pilot, np.eye(size), np.zeros(size, dtype=bool), everything)
        lengths = np.quantile(lengths, 0.2, axis=0) / 20
        sample = [local_covariance(at, lengths, everything) for at in pilot]
        correlation = np.median([x / np.sqrt(np.outer(*[np.diag(x)] * 2)) for x in sample], axis=0)
        moved = np.abs(correlation - np.eye(len(correlation))).max(axis=1).argmax()
        right.extend(
            density.coordinates[i].variable
            for i in np.flatnonzero(np.abs(correlation[moved]) > 0.8)
        )

        def at(simulation):
            true = density.at(simulation)
            covariance = local_covariance(true, lengths, everything)
            shift = RIDGE_SHIFT * covariance[moved] / np.sqrt(covariance[moved, moved])
            return Slice(true.origin, lambda points: true.evaluate(points - shift))

        return density._replace(at=at)

    return score(list(repeat(name, None, 6, distort)), right)


def false_alarms(_, name):
    return score(repeat(name, None, 20), ())


def dense_in_pymc(x, y):
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("w", shape=99), pm.HalfNormal("sd"), observed=y)
    return model


def grouped_in_pymc(group, x, y):
    with pm.Model() as model:
        level = pm.Normal("mean") + pm.HalfNormal("spread") * pm.Normal("z", shape=96)
        pm.Normal("y", level[group] + pm.Normal("slope") * x, pm.HalfNormal("sd"), observed=y)
    return model


def dense_in_numpyro(x, y):
    w = numpyro.sample("w", dist.Normal(0, 0.3).expand([100]))
    numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)


def grouped_in_numpyro(group, x, y):
    mean, slope = (numpyro.sample(name, dist.Normal()) for name in ("mean", "slope"))
    spread = numpyro.sample("spread", dist.HalfNormal())
    level = mean + spread * numpyro.sample("z", dist.Normal().expand([97]))
    numpyro.sample("y", dist.Poisson(jnp.exp(level[group] + slope * x)), obs=y)


def time_large_models():
    """100 parameters and 1,000 rows, from the call to its result, with empty caches."""
    grouped = {"group": cycle(96, 1000), "x": noise(1000), "y": cycle(2, 1000)}
    for model, table in {
        dense_in_pymc: {"x": noise(1000, 99), "y": noise(1000)},
        grouped_in_pymc: grouped,
        dense_in_numpyro: {"x": noise(1000, 100), "y": cycle(2, 1000)},
        grouped_in_numpyro: grouped,
    }.items():
        with tempfile.TemporaryDirectory() as cache:
            os.environ.update(SBC_DROPOUT_CACHE=cache, PYTENSOR_FLAGS=f"base_compiledir={cache}")
            start = time.perf_counter()
            check = check_model(model, table=table, progress=False)
            row(model.__name__, f"{time.perf_counter() - start:.1f} s", check.sentence)


PARTS = {
    "power": [(power, fault, name) for fault, edits in EDITS.items() for name in edits],
    "ridges": [(ridge, f"{RIDGE_SHIFT} SD along a ridge", name) for name in RIDGED],
    "false_alarms": [(false_alarms, "no fault", name) for name in RIDGED],
}


def run_case(function, fault, name):
    return function(fault, name)


def main(arguments):
    parts = [part for part in (*PARTS, "time") if part in arguments] or [*PARTS, "time"]
    names = CASES.keys() & arguments or CASES
    cases = [case for part in parts for case in PARTS.get(part, ()) if case[2] in names]
    totals = {}
    os.environ.update(WORKER_ENVIRONMENT)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        running = [pool.submit(run_case, *case) for case in cases]
        for (_, fault, name), future in zip(cases, running, strict=True):
            *counts, wrong = future.result()
            totals[fault] = totals.get(fault, 0) + np.array(counts)
            row(fault, name, "of {}, {} flagged and {} named".format(*counts), " ".join(wrong))
    for fault, (repeats, flagged, named) in totals.items():
        row(fault, str(repeats), f"{flagged / repeats:.1%} flagged", f"{named / repeats:.0%} named")
    if "time" in parts:
        time_large_models()


if __name__ == "__main__":
    main(sys.argv[1:])
