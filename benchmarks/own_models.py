"""Whole runs of 500 simulations on users' models, against simuk's at equal draws.

simuk runs in one process, so its time is halved to credit it with both cores.
"""

import importlib
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import row, run

EXAMPLES = Path(__file__).parents[1] / "experiments" / "regression"
SCHOOLS = {"effect": [28.0, 8, -3, 7, -1, 1, 18, 12], "error": [15.0, 10, 16, 11, 9, 11, 10, 18]}
CASES = {
    "regression, PyMC": ("sales", "in_pymc"),
    "regression, NumPyro": ("sales", "in_numpyro"),
    "eight schools, PyMC": ("schools", "non_centred"),
    "eight schools, NumPyro": ("schools", "non_centred_numpyro"),
}
TIMED_FITS = 10


def simuk_seconds(module, function):
    """A fit's time once caches are warm, at 1,000 warm-up iterations and 1,000 draws in all."""
    import numpyro
    import simuk

    sys.path.insert(0, str(EXAMPLES))
    examples = importlib.import_module(module)
    table = examples.simulated_table() if module == "sales" else SCHOOLS
    table, model = {name: np.array(x) for name, x in table.items()}, getattr(examples, function)
    if "numpyro" in function:
        lengths = {"num_warmup": 1000, "num_samples": 1000, "progress_bar": False}
        arguments = {"model": numpyro.infer.NUTS(model), "data_dir": table}
        if module == "sales":  # With no plate, its prior predictive needs the outcome's shape.
            arguments["simulator"] = lambda intercept, slope, sigma, seed: {
                "sales": np.random.default_rng(seed).normal(
                    intercept + slope * table["temperature"], sigma
                )
            }
    else:
        lengths = {"tune": 500, "draws": 500, "chains": 2, "cores": 1, "progressbar": False}
        arguments = {"model": model(**table)}
    for count in (1, TIMED_FITS):
        start = time.perf_counter()
        sbc = simuk.SBC(**arguments, num_simulations=count, sample_kwargs=lengths, seed=count)
        sbc.run_simulations()
        assert len(sbc.posteriors) == count
    return (time.perf_counter() - start) / TIMED_FITS


def main():
    for title, (module, function) in CASES.items():
        timed = subprocess.run(
            [sys.executable, "-m", "benchmarks.own_models", module, function],
            capture_output=True,
            text=True,
            check=True,
        )
        theirs = json.loads(timed.stdout.splitlines()[-1])
        table = f"{EXAMPLES}/sales.py:simulated_table" if module == "sales" else SCHOOLS
        study = {"model": f"{EXAMPLES}/{module}.py:{function}", "table": table}
        run({"study": study, "simulations": 2})
        usage, summary, _ = run({"study": study, "simulations": 500})
        row(
            title,
            f"ours {usage.seconds:.1f} s, {summary['approaches']['nuts']['verdict']}",
            f"simuk {theirs:.2f} s a fit",
            f"{500 * theirs / usage.seconds:.0f}× as it runs",
            f"{250 * theirs / usage.seconds:.0f}× on both cores",
        )


if __name__ == "__main__":
    print(simuk_seconds(*sys.argv[1:])) if sys.argv[1:] else main()
