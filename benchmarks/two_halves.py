"""Default runs of users' models: how much sooner they end, and that hard cases never pass.

python -m benchmarks.two_halves [speed] [hard]

The loop that `speed` is held to compiles once on each core, and then makes the same first runs as
`nuts` with no simulation, scoring, retry or report. Its 420 fits are scaled up from 30.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import loky
import numpy as np
import numpyro
import numpyro.distributions as dist

from benchmarks.corpus import bambi_gallery, numpyro_gallery, pymc_gallery, stan_collections
from benchmarks.corpus.cases import CASES, cycle, noise
from benchmarks.timing import row
from sbc_dropout import calibrate
from sbc_dropout.calibration.own_models import ModelCalibration, plan_models
from sbc_dropout.core.threads import WORKER_ENVIRONMENT

RANK_FITS, TIMED_FITS = 420, 30
ROWS = 3000
SLOW = {
    "robust line, Bambi": (
        bambi_gallery.robust_line,
        {"x": noise(2 * ROWS), "y": noise(2 * ROWS, seed=1)},
    ),
    "negative binomial, PyMC": (
        pymc_gallery.negative_binomial,
        {"a": cycle(2, 600), "b": cycle(4, 600) // 2, "count": cycle(7, 600)},
    ),
    "zero-inflated counts, NumPyro": (
        numpyro_gallery.zero_inflated,
        {"X": np.c_[np.ones(ROWS), noise(ROWS)], "Y": cycle(4, ROWS)},
    ),
    "exact GP, NumPyro": (numpyro_gallery.exact_gp, {"X": np.linspace(-1, 1, 80), "Y": noise(80)}),
    "item response, NumPyro": (
        stan_collections.item_response,
        CASES["item_response"].settings["table"],
    ),
}


def loop(title, indices):
    """Seconds for the fits alone."""
    model, table = SLOW[title]
    settings = ModelCalibration(
        study={"model": model, "table": table}, approaches={"nuts": {"draws": 500}}
    )
    job = plan_models(settings, "", Path()).approaches[0].job
    datasets = [job.simulate(index).data for index in indices]
    fitter = job.adapter.prepare(job.study, job.settings)
    start = time.perf_counter()
    for seed, data in zip(indices, datasets, strict=True):
        fitter.fit(data, seed)
    return time.perf_counter() - start


def speed():
    cores = loky.cpu_count()
    os.environ.update(WORKER_ENVIRONMENT)
    for title, (model, table) in SLOW.items():
        # Each side starts with empty caches.
        with tempfile.TemporaryDirectory() as folder:
            use_cache(f"{folder}/loop")
            start = time.perf_counter()
            with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
                shares = [range(k, TIMED_FITS, cores) for k in range(cores)]
                fitting = list(pool.map(loop, [title] * cores, shares))
            pace = sum(fitting) / TIMED_FITS
            theirs = time.perf_counter() - start - max(fitting) + RANK_FITS * pace / cores
            use_cache(f"{folder}/ours")
            start = time.perf_counter()
            found = calibrate(model, f"{folder}/out", table=table, progress=False).verdicts.iloc[0]
            ours = time.perf_counter() - start
        verdict = f"{found['verdict']} in {found['simulations']}"
        row(
            title,
            f"{pace:.2f} s",
            f"{theirs:.0f} s",
            f"{ours:.0f} s",
            verdict,
            f"{theirs / ours:.1f}×",
        )


def use_cache(folder):
    os.environ.update(SBC_DROPOUT_CACHE=folder, PYTENSOR_FLAGS=f"base_compiledir={folder}")


def two_modes(y):
    """The negative mode holds about a sixth of the prior."""
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(2, 2)) ** 2, 0.5), obs=y)


def positive_mode(data, *, seed):
    mu = np.linspace(0, 15, 30_001)
    log_density = -((mu - 2) ** 2) / 8 - 20 * (data["y"].mean() - mu**2) ** 2
    weights = np.exp(log_density - log_density.max())
    return {"mu": np.random.default_rng(seed).choice(mu, 1000, p=weights / weights.sum())}


def centred_schools(error, y):
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
    theta = numpyro.sample("theta", dist.Normal(mu, tau).expand([8]))
    numpyro.sample("y", dist.Normal(theta, error), obs=y)


def line(x, y):
    level, slope = (numpyro.sample(name, dist.Normal()) for name in ("level", "slope"))
    numpyro.sample("y", dist.Normal(level + slope * x), obs=y)


HARD = {
    "a missed mode": (
        two_modes,
        {"y": np.zeros(10)},
        {"one mode": {"adapter": positive_mode}, "laplace": {}, "numpyro_nuts": {}},
    ),
    "centred schools": (
        centred_schools,
        {"error": np.array([15.0, 10, 16, 11, 9, 11, 10, 18]), "y": np.zeros(8)},
        ["nuts", "numpyro_nuts"],
    ),
    "a correlation of 0.6": (line, {"x": 0.75 + noise(30), "y": np.zeros(30)}, ["vi"]),
}


def hard(seeds=range(1, 4)):
    for title, (model, table, approaches) in HARD.items():
        ends = Counter()
        for seed in seeds:
            with tempfile.TemporaryDirectory() as out:
                found = calibrate(
                    model, out, table=table, approaches=approaches, seed=seed, progress=False
                )
            ends.update(found.verdicts[["verdict", "simulations"]].itertuples(name=None))
        for (label, verdict, fits), count in sorted(ends.items()):
            row(title, label, f"{verdict} in {fits}", f"{count} of {len(seeds)} seeds")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "hard"):
        {"speed": speed, "hard": hard}[part]()
