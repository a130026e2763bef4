"""How often the checker is wrong: false alarms, and power against known faults.

The model is a conjugate regression with two correlated coefficients, so exact posteriors are
cheap. Every fit goes through the product's own scoring, pairing and judging.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from sbc_dropout.engine.sandbox import WORKER_ENVIRONMENT
from sbc_dropout.stats import scores
from sbc_dropout.stats.diagnostics import diagnose
from sbc_dropout.stats.paired import compare
from sbc_dropout.stats.verdicts import FALSE_ALARMS, add_z_and_contraction, judge_quantities

NAMES = ("intercept", "slope", "log_likelihood")
DESIGN = np.column_stack([np.ones(20), np.linspace(0, 2, 20)])
CHAINS, DRAWS, PAIRS = 2, 500, 40
FAULTS = (
    *("shift of 0.3 SD", "25% too narrow", "25% too wide"),
    *("half the data ignored", "prior returned", "correlation lost"),
)


def posterior(y, design=DESIGN):
    covariance = np.linalg.inv(np.eye(2) + design.T @ design)
    return covariance @ design.T @ y, covariance


def faulty_posterior(y, fault):
    mean, covariance = posterior(y)
    return {
        None: (mean, covariance),
        "shift of 0.3 SD": (mean + 0.3 * np.sqrt(np.diag(covariance)) * [1, -1], covariance),
        "25% too narrow": (mean, covariance * 0.75**2),
        "25% too wide": (mean, covariance * 1.25**2),
        "half the data ignored": posterior(y[::2], DESIGN[::2]),
        "prior returned": (np.zeros(2), np.eye(2)),
        "correlation lost": (mean, np.diag(np.diag(covariance))),
    }[fault]


def noise(rng, autocorrelation, *lead):
    """Stationary standard normal chains, (*lead, chain, draw)."""
    shocks = rng.standard_normal((*lead, CHAINS, DRAWS))
    shocks[..., 1:] *= np.sqrt(1 - autocorrelation**2)
    return lfilter([1], [1, -autocorrelation], shocks)


def with_log_likelihood(theta, y):
    fit = np.tensordot(DESIGN.T @ y, theta, 1)
    fit -= np.sum(theta * np.tensordot(DESIGN.T @ DESIGN, theta, 1), axis=0) / 2
    return np.concatenate([theta, np.asarray(fit)[None]])


def sample(mean, covariance, y, rng, autocorrelation=0.0):
    spread = np.tensordot(np.linalg.cholesky(covariance), noise(rng, autocorrelation, 2), 1)
    return with_log_likelihood(mean[:, None, None] + spread, y)


def fit_all(simulations, fault, autocorrelation, rng):
    """The ranks and pairs tables, and the unthinned ranks that simuk would report."""
    ranks, pairs, plain = [], [], []
    for _ in range(simulations):
        theta = rng.standard_normal(2)
        y = DESIGN @ theta + rng.standard_normal(len(DESIGN))
        draws, exact = (
            sample(*faulty_posterior(y, fault), y, rng, autocorrelation),
            sample(*posterior(y), y, rng),
        )
        ranks.append(scores.score(with_log_likelihood(theta, y), draws, rng))
        plain.append((draws[:2] < theta[:, None, None]).sum(axis=(1, 2)))
        for name, x, ess, other in zip(
            NAMES, draws, np.fmin(*ranks[-1][:, -2:].T), exact, strict=True
        ):
            pairs.append(
                {"quantity": name}
                | compare(x.ravel(), ess, other.ravel(), other.size, rng)._asdict()
            )
    table = pd.DataFrame(np.concatenate(ranks), columns=scores.COLUMNS)
    return table.assign(quantity=NAMES * simulations), pd.DataFrame(pairs), np.array(plain)


def _standard_quantities(u):
    return np.stack([u[0], 0.6 * u[1] - 0.8 * u[0], -np.sum(u**2, axis=0) / 2])


@cache
def _long_run_chains(simulations, autocorrelation):
    draws = _standard_quantities(noise(np.random.default_rng(0), autocorrelation, 2, simulations))
    draws = draws.swapaxes(0, 1).reshape(-1, CHAINS, DRAWS)
    ess = np.concatenate([np.fmin(*diagnose(part)[1:]) for part in np.array_split(draws, 50)])
    thinned = np.full((len(draws), CHAINS * DRAWS), np.inf, dtype=np.float32)
    for row, chains, each in zip(thinned, draws, ess, strict=True):
        kept = scores.thin(chains, each)
        row[: kept.size] = kept
    return draws.reshape(len(draws), -1).astype(np.float32), thinned, np.isfinite(thinned).sum(1)


def long_run_ranks(simulations, autocorrelation, rng):
    """With a vague prior, every centred posterior is the same normal distribution. So repeats can
    share their chains, whose ESS is the costly part, and draw only new truths."""
    draws, thinned, count = _long_run_chains(simulations, autocorrelation)
    truth = _standard_quantities(rng.standard_normal((2, simulations))).T.reshape(-1, 1)
    less, plain = ((x < truth.astype(np.float32)).sum(axis=1) for x in (thinned, draws))
    pit = scores.to_pit(less, np.zeros(len(less)), count, rng.random(len(less)))
    table = pd.DataFrame(1.0, range(len(pit)), scores.COLUMNS)
    table = table.assign(quantity=NAMES * simulations, pit=pit, max_rank=count, truth=truth[:, 0])
    return table, plain.reshape(simulations, 3)[:, :2]


def experiment(simulations, fault, autocorrelation, seed):
    """Whether a flag is raised: by us, by our ranks alone, and by simuk's default check."""
    rng = np.random.default_rng(seed)
    ranks, pairs, plain = fit_all(min(simulations, PAIRS), fault, autocorrelation, rng)
    if simulations > PAIRS:
        ranks, plain = long_run_ranks(simulations, autocorrelation, rng)
    ranks = add_z_and_contraction(ranks)
    ours, alone = (judge_quantities(ranks, x)["p_value"].min() for x in (pairs, pairs[:0]))
    # What `plot_ecdf_pit` does with simuk's ranks: rescale, then test each parameter at 1%.
    theirs = [array_stats.uniformity_test((r + 0.5) / (r.max() + 1), axis=-1)[0] for r in plain.T]
    return ours < FALSE_ALARMS, alone < FALSE_ALARMS, min(theirs) < 0.01


def main(scale):
    cases = [(n, None, rho, 1000 if n == 20 else 500) for n in (20, 5000) for rho in (0.0, 0.9)]
    cases += [(40, fault, 0.0, 200) for fault in FAULTS]
    print("| Approach | Simulations | Repeats | Flagged | By ranks alone | By simuk's check |")
    os.environ.update(WORKER_ENVIRONMENT)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for index, (n, fault, rho, repeats) in enumerate(cases):
            seeds = [(index, repeat) for repeat in range(int(repeats * scale))]
            columns = ([value] * len(seeds) for value in (n, fault, rho))
            rates = np.mean(list(pool.map(experiment, *columns, seeds, chunksize=10)), axis=0)
            name = fault or f"correct, {'autocorrelated' if rho else 'independent'} draws"
            print(
                f"| {name} | {n:,} | {len(seeds):,} |", *(f"{r:.1%} |" for r in rates), flush=True
            )


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
