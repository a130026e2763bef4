"""The product and its peers in one run, on the same surveys and cores, with warm caches.

Name parts to run only those: peers, book, small, discrete, scaling, others.
"""

import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import command, measure, row, run
from sbc_dropout import rebuild_report
from sbc_dropout.engine.hardware import describe_hardware
from sbc_dropout.stats.diagnostics import RHAT_LIMIT, diagnose

ROOT = Path(__file__).parents[1]
RELEASED = "8b71aaf"  # version 0.1.0


def peer(loop, simulations, priors="sapa"):
    os.environ["PRIORS"] = priors
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "fits.json")
        usage = measure("-m", "benchmarks.peers", loop, simulations, file)
        seconds, _, draws = zip(*json.loads(file.read_text()), strict=True)
    checks = [diagnose(np.array(fit)) for fit in draws if fit]
    ess = np.nanmedian([np.min(check[1:]) for check in checks])
    converged = sum(check.rhat.max() <= RHAT_LIMIT for check in checks)
    median = np.median(seconds)
    row(
        f"peer {loop}, {simulations} fits",
        f"median {median:.3g} s, ESS {ess:.0f}",
        f"whole run {usage.seconds:.1f} s",
        f"{1 - converged / simulations:.0%} unconverged",
    )
    return median, ess, usage.seconds


def smallest_ess(folder, adapter):
    """Of the median fit: the smaller of bulk and folded, among its parameters."""
    found = rebuild_report(folder).approaches[adapter]
    own = found.ranks[found.ranks["quantity"].isin(found.parameters)].set_index("simulation")
    return own[["ess_bulk", "ess_folded"]].min(axis=1).groupby(level=0).min().median()


def ours(title, adapter, simulations, *options, approach=None, **settings):
    base = {"priors": "sapa", "simulations": simulations, "approaches": {adapter: approach or {}}}
    with tempfile.TemporaryDirectory() as folder:
        usage, summary, megabytes = run(base | settings, *options, out=Path(folder))
        found, ess = summary["approaches"][adapter], smallest_ess(folder, adapter)
    row(
        f"{title}, {simulations} fits",
        f"mean {found['seconds_per_fit']:.3g} s, ESS {ess:.0f} (bulk {found['ess_bulk']:.0f})",
        f"whole run {usage.seconds:.1f} s, set-up {found['setup_seconds']:.1f} s",
        f"{found['verdict']}, {found['unconverged']} unconverged, {found['divergent']} divergent",
        f"parent {usage.parent_gb:.2f} GB, worker {usage.worker_gb:.2f} GB",
        f"page {megabytes:.1f} MB",
    )
    return found["seconds_per_fit"], ess, usage.seconds


def best_peer(priors):
    pilots = {loop: peer(loop, 30, priors) for loop in ("nutpie", "nutpie_tuned", "numpyro_jit")}
    return min(pilots, key=lambda loop: pilots[loop][0] / pilots[loop][1])


def peers():
    best = best_peer("sapa")
    stock, simuk = peer(best, 1000), peer("simuk", 6)
    for adapter in ("numpyro", "pymc_marginal"):
        ours(f"{adapter}, to fill the caches", adapter, 4)
        fit, ess, whole = ours(adapter, adapter, 1000)
        row(
            f"{adapter} against {best}",
            f"a fit {stock[0] / fit:.1f}×, and {stock[0] / fit * ess / stock[1]:.0f}× at equal ESS",
            f"run {stock[2] / whole:.1f}×",
        )
        row(f"{adapter}'s run against simuk's, scaled to 2 cores", f"{500 * simuk[0] / whole:.0f}×")


def book():
    """Under the default priors: against the best peer, and against version 0.1.0."""
    peer(best_peer("book"), 400, "book")
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", RELEASED, "sbc_dropout"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(old, filter="data")
        for count in (2, 400):
            usage, summary, _ = run({"simulations": count, "approaches": ["numpyro"]}, cwd=old)
    found = summary["approaches"]["numpyro"]
    fit = f"mean {found['seconds_per_fit']:.3g} s, bulk ESS {found['ess_bulk']:.0f}"
    row("version 0.1.0, 400 fits", fit, f"whole run {usage.seconds:.1f} s")
    ours("to fill the caches", "numpyro", 4, priors="book")
    whole = ours("numpyro", "numpyro", 400, priors="book")[2]
    row("against version 0.1.0", f"{usage.seconds / whole:.1f}×")


def small(repeats=3):
    """Medians. `reports/quick` is made first if it is not there."""
    quick = "run", ROOT / "experiments/quick.yaml", "--out", ROOT / "reports/quick"
    command(*quick)
    for title, arguments in (("quick.yaml again", quick), ("its report", ("report", quick[-1]))):
        seconds = [command(*arguments).seconds for _ in range(repeats)]
        row(title, f"{statistics.median(seconds):.1f} s")
    sales = ROOT / "experiments/regression/sales.py"
    for model in ("in_numpyro", "in_pymc"):
        study = {"model": f"{sales}:{model}", "table": f"{sales}:simulated_table"}
        first, *runs = (run({"study": study}) for _ in range(1 + repeats))
        row(
            f"a regression {model}",
            f"{statistics.median(usage.seconds for usage, *_ in runs):.1f} s",
            f"the first time {first[0].seconds:.1f} s",
            first[1]["approaches"]["nuts"]["verdict"],
        )


def discrete():
    stock, small = peer("pm_sample", 6), {"respondents": 23_680, "reference": 0}
    for step in ("gibbs", "pymc"):
        approach = {"subsample": 200, "options": {"step": step}}
        fit, ess, _ = ours(f"step {step}", "pymc_discrete", 6, approach=approach, **small)
        ratios = (
            f"time {stock[0] / fit:.1f}×",
            f"ESS a second {ess / fit * stock[0] / stock[1]:.0f}×",
        )
        row(f"step {step} against pm.sample", *ratios)
    ours(
        "step gibbs, everyone", "pymc_discrete", 2, approach={"options": {"step": "gibbs"}}, **small
    )


def scaling():
    ours("to fill the caches", "numpyro", 4)
    one, two = (ours(f"{n} workers", "numpyro", 5000, "--workers", n)[2] for n in (1, 2))
    row("2 workers against 1", f"{one / two:.2f}×")
    for adapter in ("numpyro", "pymc_marginal"):
        usual, large = (
            ours(f"{adapter}, {n:,} people", adapter, 1000, respondents=n)
            for n in (23_680, 236_800)
        )
        row(
            "10× the people", f"a fit {large[0] / usual[0]:.2f}×", f"run {large[2] / usual[2]:.2f}×"
        )
    usual, large = (ours("numpyro", "numpyro", n)[2] for n in (2000, 20_000))
    row("10× the simulations", f"{large / usual:.1f}×")


def others():
    ours("short layout", "numpyro", 200, survey={"items_per_page": [5, 7, 4]})
    ours("long layout", "numpyro", 200, survey={"items_per_page": "33x40,34x20", "stop_page": 4})
    ours("reference", "reference", 40)
    row("--help", f"{command('--help').seconds:.2f} s")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        file = folder / "experiment.yaml"
        file.write_text("approaches: {numpyro: {subsample: 99999}}")
        row("refusing a bad file", f"{command('run', file, allowed=(2,)).seconds:.2f} s")
        row("init", f"{command('init', folder / 'new.yaml').seconds:.2f} s")


if __name__ == "__main__":
    print(describe_hardware())
    for part in sys.argv[1:] or ("peers", "book", "small", "discrete", "scaling", "others"):
        globals()[part]()
