"""Whether the count models' fits and their check are right.

Name parts to run only those: calibration, false_alarms.
"""

import sys

import numpy as np

from benchmarks.timing import row, run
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
    for part in sys.argv[1:] or ("calibration", "false_alarms"):
        globals()[part]()
