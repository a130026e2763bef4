"""How often the checker is wrong: its false alarms, and its power against planted faults.

Name parts to run only those: false_alarms, power, rounds, references,
rare, failures, discrete, large.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
from arviz_stats.base import array_stats

from benchmarks import planted
from benchmarks.timing import row
from sbc_dropout.core.threads import WORKER_ENVIRONMENT
from sbc_dropout.stats.verdicts import judge

POOL = 6000
FAULTS = (
    *("shift of 0.3 SD", "25% too narrow", "25% too wide"),
    *("half the data ignored", "prior returned", "correlation lost"),
)
RARE = ("30 SD on 1% of data sets", "1 SD on a twentieth of the prior")


@cache
def _pool(fault, autocorrelation, reference_fault):
    return planted.fit_all(POOL, fault, np.random.default_rng(0), autocorrelation, reference_fault)


def _draw(simulations, rng, fault=None, autocorrelation=0.0, reference_fault=None):
    """One experiment's simulations, out of a pool that all repeats share."""
    chosen = np.sort(rng.choice(POOL, simulations, replace=False))
    return _pool(fault, autocorrelation, reference_fault).choose(chosen)


def _simuk_flags(ranks):
    """What `plot_ecdf_pit` does with simuk's ranks: rescale, then test each parameter at 1%."""
    tests = (array_stats.uniformity_test((r + 0.5) / (r.max() + 1), axis=-1) for r in ranks.T)
    return "biased" if min(test[0] for test in tests) < 0.01 else "not flagged"


def regression(simulations, references, rng, **faults):
    fits = _draw(simulations, rng, **faults)
    verdicts = {f"{each or 'no'} reference": fits.judge(each).verdict for each in references}
    return verdicts | {"simuk": _simuk_flags(fits.unthinned_ranks)}


def in_rounds(references, rng, **faults):
    fits = _pool(**{"fault": None, "autocorrelation": 0.0, "reference_fault": None} | faults)
    order = rng.permutation(POOL)
    return {f"{each or 'no'} reference": fits.in_rounds(order, each).verdict for each in references}


def many_fits(autocorrelation, rng):
    """The data say nothing here, so the estimates differ by noise alone: the hard case."""
    evidence, ranks = planted.shared_chain_ranks(rng.normal(size=(5000, 3)), autocorrelation, rng)
    return {"no reference": judge(evidence).verdict, "simuk": _simuk_flags(ranks)}


def many_parameters(fault, rng):
    truths, locations = rng.normal(size=(400, 200)), 5 * rng.normal(size=(400, 200))
    if fault == RARE[0]:
        truths[:, 41] -= 30 * (rng.random(400) < 0.01)
    elif fault == RARE[1]:
        truths[:, 41] -= locations[:, 41] > 5 * 1.645
    elif fault:
        truths[:, 41] -= 0.3
    evidence, _ = planted.shared_chain_ranks(truths, 0.0, rng, locations)
    return {"no reference": judge(evidence).verdict}


def failing(share, selective, rng):
    ranks = _draw(400, rng).ranks
    table = ranks.pivot(index="simulation", columns="quantity")
    top = table["mean"]["intercept"].to_numpy() > np.quantile(
        _pool(None, 0.0, None).ranks["mean"][::3], 1 - share
    )
    failed = top if selective else rng.random(400) < share
    circumstances = {name: table["truth"][name].to_numpy() for name in planted.NAMES}
    kept = ranks[np.repeat(~failed, len(planted.NAMES))]
    evidence = planted.evidence_of(kept, failed=failed, circumstances=circumstances)
    return {"no reference": judge(evidence).verdict}


@cache
def _claimed_shift(chance):
    evidence = planted.binary_ranks(400, chance, chance, np.random.default_rng(0))
    return judge(evidence).detectable_shift


def binary(chance, sign, rng):
    believed = max(0, chance + sign * _claimed_shift(chance) * np.sqrt(chance * (1 - chance)))
    return {"no reference": judge(planted.binary_ranks(400, chance, believed, rng)).verdict}


AUTOMATIC = ("automatic", None)
ALL = ("exact", "named", None)
# By part: the title, the simulations, the repeats, and a function of a generator.
CASES = {
    "false_alarms": [
        *(
            (f"right, {kind} draws", n, 1000, partial(regression, n, ALL, autocorrelation=rho))
            for kind, rho in (("independent", 0.0), ("autocorrelated", 0.9))
            for n in (20, 400)
        ),
        ("right, independent draws", 5000, 500, partial(many_fits, 0.0)),
        ("right, autocorrelated draws", 5000, 500, partial(many_fits, 0.9)),
    ],
    "power": [(fault, 40, 200, partial(regression, 40, ALL, fault=fault)) for fault in FAULTS],
    "rounds": [
        *(
            (f"right, {kind}", "rounds", 1000, partial(in_rounds, ways, **faults))
            for kind, ways, faults in (
                ("independent draws", AUTOMATIC, {}),
                ("autocorrelated draws", AUTOMATIC, {"autocorrelation": 0.8}),
                (
                    "both autocorrelated",
                    ["automatic"],
                    {"autocorrelation": 0.8, "reference_fault": "slow"},
                ),
            )
        ),
        *(
            (fault, "rounds", 200, partial(in_rounds, ["automatic"], fault=fault))
            for fault in (*FAULTS, *RARE)
        ),
    ],
    "references": [
        (title, n, 500, partial(regression, n, ["named"], fault=own, reference_fault=theirs))
        for title, own, theirs in (
            ("0.45 SD off, like its reference", "shift of 0.45 SD", "shift of 0.45 SD"),
            ("right, its reference 0.3 SD off", None, "shift of 0.3 SD"),
            ("right, its reference 25% too wide", None, "25% too wide"),
            ("right, its reference 1 SD off on a twentieth", None, RARE[1]),
        )
        for n in (40, 400)
    ],
    "rare": [(fault, 400, 300, partial(regression, 400, ALL, fault=fault)) for fault in RARE],
    "failures": [
        ("fails on the top 3% of data sets", 400, 300, partial(failing, 0.03, True)),
        ("fails on the top 1%", 400, 300, partial(failing, 0.01, True)),
        ("right, but 2% fail at random", 400, 500, partial(failing, 0.02, False)),
    ],
    "discrete": [
        (f"binary, p = {chance}, {title}", 400, repeats, partial(binary, chance, sign))
        for chance in (0.1, 0.02)
        for title, sign, repeats in (
            ("right", 0, 400),
            ("too high by the shift claimed", 1, 200),
            ("too low by it", -1, 100),
        )
    ],
    "large": [
        (f"200 parameters, {fault or 'right'}", 400, repeats, partial(many_parameters, fault))
        for fault, repeats in ((None, 300), ("shift of 0.3 SD", 60), (RARE[0], 60), (RARE[1], 60))
    ],
}


def run_case(part, index):
    title, simulations, repeats, experiment = CASES[part][index]
    found = [experiment(np.random.default_rng([index, k, *part.encode()])) for k in range(repeats)]
    cells = []
    for way in found[0]:
        verdicts = np.array([each[way] for each in found])
        shown = ("biased",) if way == "simuk" else ("biased", "faithful", "unconverged")
        shares = {verdict: np.mean(verdicts == verdict) for verdict in shown}
        text = ", ".join(f"{v} {x:.1%}" for v, x in shares.items() if x or v != "unconverged")
        cells.append(f"{way}: {text}")
    return title, str(simulations), f"{repeats:,}", *cells


if __name__ == "__main__":
    os.environ.update(WORKER_ENVIRONMENT)
    cases = [(part, index) for part in sys.argv[1:] or CASES for index in range(len(CASES[part]))]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for cells in pool.map(run_case, *zip(*cases, strict=True)):
            row(*cells)
