"""What version 0.1.0 gave for the same seeds, through the public interface alone."""

import json
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest

from sbc_dropout import calibrate, compare_models, fit_responses, run_experiment, simulate_survey
from tests.helpers import PLUGINS

PINNED = Path(__file__).parent / "fixtures" / "version_0_1_0.json"
TABLE = {"x": np.linspace(-1, 1, 12), "y": np.sin(np.arange(12.0))}


def line_in_pymc(x, y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * x, pm.HalfNormal("sigma"), observed=y)
    return model


def line_in_numpyro(x, y):
    slope = numpyro.sample("slope", dist.Normal())
    numpyro.sample("y", dist.Normal(slope * x, numpyro.sample("sigma", dist.HalfNormal())), obs=y)


def prior_of_line(data, *, seed):
    slope, sigma = np.random.default_rng(seed).normal(size=(2, 2, 50))
    return {"slope": slope, "sigma": np.abs(sigma)}


def truths_and_ranks(results):
    """The log-likelihood is among the truths, so they pin the data too."""
    return results.ranks[["truth", "rank", "pit"]].to_numpy().tolist()


def surveys(priors, folder):
    approach = {"adapter": f"{PLUGINS}:prior"}
    approaches = {"everyone": approach, "few": approach | {"subsample": 100}}
    settings = {"priors": priors, "seed": 3, "simulations": 4, "reference": 0}
    return truths_and_ranks(
        run_experiment(settings | {"approaches": approaches}, folder, workers=1)
    )


def own_model(model, folder):
    approaches = {"mine": {"adapter": prior_of_line}}
    return truths_and_ranks(
        calibrate(model, folder, table=TABLE, simulations=4, approaches=approaches, density_check=0)
    )


def ranking(results):
    return results.models.sort_index()[["elpd_loo", "se"]].to_numpy().tolist()


def responses(folder):
    layout, truth = {"items_per_page": [5, 7, 4]}, {"theta": 0.3, "beta0": 2, "beta1": -0.3}
    table = simulate_survey(survey=layout, respondents=500, truth=truth).table
    models = ["model1", "model3"]
    return ranking(
        fit_responses(table, folder, count="items_answered", survey=layout, models=models)
    )


def comparison(folder):
    models = {"pymc": line_in_pymc, "numpyro": line_in_numpyro}
    return ranking(compare_models(models, folder, table=TABLE))


# NUTS takes other paths on other processors, so its results are pinned within their own error.
CASES = {
    "sapa surveys": (lambda folder: surveys("sapa", folder), 1e-6),
    "book surveys": (lambda folder: surveys("book", folder), 1e-6),
    "a PyMC model": (lambda folder: own_model(line_in_pymc, folder), 1e-6),
    "a NumPyro model": (lambda folder: own_model(line_in_numpyro, folder), 1e-6),
    "responses": (responses, 0.3),
    "a comparison": (comparison, 0.3),
}


@pytest.mark.parametrize("name", CASES)
def test_the_same_seed_gives_what_it_gave(name, tmp_path, without_pages):
    make, tolerance = CASES[name]
    np.testing.assert_allclose(make(tmp_path), json.loads(PINNED.read_text())[name], atol=tolerance)
