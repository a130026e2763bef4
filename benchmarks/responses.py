"""Response files: time and memory from file to report, and whether the comparison is right.

Name parts to run only those: files, calibration, false_alarms.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import command, row, run
from sbc_dropout import simulate_survey
from sbc_dropout.core.records import Settings
from sbc_dropout.dropout.models import MODELS, Model
from sbc_dropout.dropout.priors import PRESETS
from sbc_dropout.dropout.responses.candidate import DropoutModel
from sbc_dropout.dropout.survey import SAPA


def fit_model(model, samples, settings):
    """The product's own fit and assessment of each sample, from one compilation."""
    candidate = DropoutModel(model, [np.bincount(counts) for counts in samples])
    fitter, found = candidate.compile(settings), []
    for index in range(len(samples)):
        data, rng = candidate.data(index), np.random.default_rng(index + 1)
        found.append(candidate.assess(fitter.fit(data, index + 1), data, rng))
    return found


def files():
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "wide.tab"), Path(folder, "out")
        options = "--items", "q_*", "--pages", "18x4,25x10"
        for rows, models in ((23_680, ["model3"]), (23_680, list(MODELS)), (236_800, ["model3"])):
            made = command(
                "simulate", "--wide", "--priors", "sapa", "--respondents", rows, "--out", file
            )
            used = command("fit", file, *options, "--models", *models, "--out", out)
            row(
                f"{rows:,} × 719, {len(models)} models",
                f"simulate {made.seconds:.1f} s, {made.parent_gb:.2f} GB",
                f"fit {used.seconds:.1f} s, {used.parent_gb:.2f} GB",
                f"worker {used.worker_gb:.2f} GB",
            )


def calibration():
    for name in MODELS:
        settings = {"model": name, "priors": "sapa", "respondents": 2000, "simulations": 200}
        found = run(settings | {"reference": 20, "approaches": ["numpyro"]})[1]["approaches"][
            "numpyro"
        ]
        shift = f"could see {found['detectable_shift']:.2f} SD"
        row(
            name,
            found["verdict"],
            shift,
            f"{found['pairs']} pairs",
            f"{found['seconds_per_fit']:.2g} s",
        )


def false_alarms(surveys=400):

    tables = (
        simulate_survey(seed=k, priors="sapa", respondents=2000).table for k in range(surveys)
    )
    samples = [table["items_answered"].to_numpy() for table in tables]
    fits = fit_model(
        Model("model3", SAPA, PRESETS["book"], True), samples, Settings(None, 2, 20, 300)
    )
    p_values = np.array([fit.checks["histogram"] for fit in fits])
    row(
        "the check on true models",
        *(f"{np.mean(p_values < p):.1%} below {p}" for p in (0.005, 0.05, 0.5)),
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("files", "calibration", "false_alarms"):
        globals()[part]()
