"""The product and its peers in one run, on the same surveys and cores, with warm caches.

Name parts to run only those: peers, discrete, scaling, others.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import command, measure, row, run
from sbc_dropout.engine.hardware import describe_hardware
from sbc_dropout.stats.diagnostics import diagnose


def peer(loop, simulations):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "fits.json")
        usage = measure("-m", "benchmarks.peers", loop, simulations, file)
        seconds, _, draws = zip(*json.loads(file.read_text()), strict=True)
    checks = [diagnose(np.array(fit)) for fit in draws]
    bulk, folded = (np.median([check[k].min() for check in checks]) for k in (1, 2))
    median = np.median(seconds)
    text = f"median {median:.3g} s, ESS {bulk:.0f} (folded {folded:.0f})"
    row(f"peer {loop}, {simulations} fits", text, f"whole run {usage.seconds:.1f} s")
    return median, bulk, usage.seconds


def ours(title, adapter, simulations, *options, approach=None, **settings):
    base = {"priors": "sapa", "simulations": simulations, "approaches": {adapter: approach or {}}}
    usage, summary, megabytes = run(base | settings, *options)
    found = summary["approaches"][adapter]
    row(
        f"{title}, {simulations} fits",
        f"mean {found['seconds_per_fit']:.3g} s, ESS {found['ess_bulk']:.0f}",
        f"whole run {usage.seconds:.1f} s, set-up {found['setup_seconds']:.1f} s",
        f"{found['verdict']}, {found['unconverged']} unconverged",
        f"parent {usage.parent_gb:.2f} GB, worker {usage.worker_gb:.2f} GB",
        f"page {megabytes:.1f} MB",
    )
    return found["seconds_per_fit"], found["ess_bulk"], usage.seconds


def peers():
    pilots = {loop: peer(loop, 30) for loop in ("nutpie", "nutpie_tuned", "numpyro_jit")}
    best = min(pilots, key=lambda loop: pilots[loop][0] / pilots[loop][1])
    stock, simuk = peer(best, 1000), peer("simuk", 6)
    for adapter in ("numpyro", "pymc_marginal"):
        ours(f"{adapter}, to fill the caches", adapter, 4)
        fit, _, whole = ours(adapter, adapter, 1000)
        row(
            f"{adapter} against {best}",
            f"a fit {stock[0] / fit:.1f}×",
            f"run {stock[2] / whole:.1f}×",
        )
        row(f"{adapter}'s run against simuk's, scaled to 2 cores", f"{500 * simuk[0] / whole:.0f}×")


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
    ours("book priors", "numpyro", 100, priors="book", reference=0)
    ours("reference", "reference", 40)
    row("--help", f"{command('--help').seconds:.2f} s")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        file = folder / "experiment.yaml"
        file.write_text("approaches: {numpyro: {subsample: 99999}}")
        row("refusing a bad file", f"{command('run', file, allowed=(2,)).seconds:.2f} s")
        row("init", f"{command('init', folder / 'new.yaml').seconds:.2f} s")
        for count in (200, 2000):
            file.write_text(f"{{priors: sapa, simulations: {count}, approaches: [numpyro]}}")
            command("run", file, "--out", folder)
            row(
                f"statistics and report, {count} fits", f"{command('report', folder).seconds:.1f} s"
            )


if __name__ == "__main__":
    print(describe_hardware())
    for part in sys.argv[1:] or ("peers", "discrete", "scaling", "others"):
        globals()[part]()
