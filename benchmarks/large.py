"""A model of 5,000 parameters, in 400 fits: its store, and the time for its report.

python -m benchmarks.large [FOLDER]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist

from benchmarks.timing import command, row
from sbc_dropout import calibrate

SIZE = 5000


def model(y):
    with numpyro.plate("group", SIZE):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=y)


def fit(data, *, seed):
    """Exact, but for one element. Its chains are short, to save time, so some R-hat is high in
    nearly every fit."""
    mean = data["y"] / 2 + 0.4 * (np.arange(SIZE) == 41)
    return {"mu": np.random.default_rng(seed).normal(mean, 0.5**0.5, (2, 99, SIZE))}


def main(out):
    table, approaches = {"y": np.zeros(SIZE)}, {"mine": {"adapter": fit}}
    results = calibrate(model, out, table=table, simulations=400, approaches=approaches)
    print(results)
    row("store", f"{(out / 'store.sqlite').stat().st_size / 1e9:.2f} GB")
    row("page", f"{(out / 'index.html').stat().st_size / 1e6:.1f} MB")
    usage = command("report", out)
    row("statistics and report", f"{usage.seconds:.0f} s", f"{usage.parent_gb:.1f} GB of memory")
    start = time.perf_counter()
    ranks = results.rank_quantity(lambda draws, data: ((draws["mu"] - data["y"]) ** 2).sum(axis=1))
    row("rank_quantity", f"{time.perf_counter() - start:.0f} s", f"{len(ranks)} ranks")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(*sys.argv[1:] or [scratch]))
