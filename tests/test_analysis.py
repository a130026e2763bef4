import json

import arviz as az
import numpy as np
import pandas as pd
import pytest

from sbc_dropout import fit_responses, simulate_survey
from sbc_dropout.cli import main
from sbc_dropout.core.records import Settings
from sbc_dropout.dropout.implementations.pymc_discrete import build_model
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.responses.candidate import DropoutModel
from sbc_dropout.dropout.survey import SAPA, Survey
from sbc_dropout.stats.posterior import summarise_posterior
from tests.browser import first_screen
from tests.helpers import assert_matches, reference_values, sapa_like

LAYOUT = {"items_per_page": [4, 4, 4, 4], "stop_page": 2}
TRUTH = {"theta": 0.25, "omega": 0.4, "beta0": 3.0, "beta1": -0.6}


def fitted(name, survey, counts):
    model = Model(name, survey, {}, starters_only=True)
    candidate = DropoutModel(model, [np.bincount(counts[counts > 0])])
    posterior = candidate.compile(Settings(thorough=True)).fit(candidate.data(0), 1)
    return candidate.assess(posterior, candidate.data(0), np.random.default_rng(1))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    tables = [
        simulate_survey(
            wide=True, survey=LAYOUT, respondents=1500, truth=TRUTH | change, seed=seed
        ).table.assign(arm=arm)
        for seed, (arm, change) in enumerate({"=<i>$old$": {}, "new": {"theta": 0.35}}.items())
    ]
    nobody = pd.DataFrame({"arm": ["new"] * 500})
    return fit_responses(
        pd.concat([*tables, nobody]),
        tmp_path_factory.mktemp("analysis"),
        survey=LAYOUT,
        items="q_*",
        group="arm",
        order="random",
        models=["model1", "model3", "overdispersed"],
        draws=400,
        posterior_sbc={"simulations": 20, "density_check": 250, "approaches": ["numpyro"]},
    )


def test_the_true_model_is_chosen_and_a_wrong_one_fails_its_check(results):
    summary = json.loads((results.folder / "summary.json").read_text())
    assert summary["chosen"] == "model3" and summary["data"]["non_starters"] >= 500
    assert summary["data"]["respondents"] + summary["data"]["non_starters"] == 3500
    assert summary["models"]["model3"]["fits_data"] and not summary["models"]["model1"]["fits_data"]
    for name, true in (TRUTH | {"theta": 0.3}).items():
        found = summary["models"]["model3"]["parameters"][name]
        assert abs(found["mean"] - true) < 4 * found["sd"]


def test_groups_differ_where_they_were_made_to(results):
    theta = results.differences.set_index("quantity").loc["theta"]
    assert theta["low"] > 0 and theta["median"] == pytest.approx(0.1, abs=0.06)


def test_posterior_sbc_draws_truths_near_the_data(results):
    assert results.posterior_sbc.verdicts["verdict"]["numpyro"] == "faithful"
    truths = results.posterior_sbc.ranks.query("quantity == 'omega'")["truth"]
    assert truths.between(0.3, 0.5).all() and truths.nunique() > 15


def test_exports_open_and_the_page_reads(results):
    posterior = az.from_netcdf(results.folder / "posterior.nc")["posterior"]
    np.testing.assert_array_equal(posterior["theta"], results.fits["model3"].draws["theta"])
    rows = pd.read_csv(results.folder / "respondents.csv")
    assert len(rows) == 3500 and rows["group"][0] == "'=<i>$old$"
    totals = rows.filter(like="p_pages").sum(axis=1, min_count=1)
    np.testing.assert_allclose(totals, np.where(rows["answered"], 1, np.nan), atol=1e-5)
    assert "stop at page 2 as instructed" in first_screen(results.folder / "index.html")
    assert "<i>" not in (results.folder / "index.html").read_text()


def test_page_probabilities_agree_with_the_discrete_pymc_models_draws(results):
    """PyMC's own Gibbs and Metropolis steps move the latents, at the posterior mean."""
    import pymc as pm

    fit, counts = results.fits["model3"], np.repeat([3, 4, 6, 8], 10)
    means = {name: x.mean() for name, x in fit.draws.items()}
    draws = pm.sample(
        **{"draws": 3000, "tune": 100, "chains": 1, "random_seed": 1, "progressbar": False},
        model=pm.do(build_model(fit.model, counts), means),
        initvals={"alpha": np.full(40, 3), "z": np.zeros(40, dtype=int)},
        compute_convergence_checks=False,
    )["posterior"]
    z, alpha = (draws[name].to_numpy().reshape(-1, 4, 10) for name in ("z", "alpha"))
    pages = np.where(z, 2, np.minimum(alpha, 4))
    theirs = np.stack([*(pages == page for page in range(1, 5)), z], axis=-1).mean(axis=(0, 2))
    np.testing.assert_allclose(fit.latents[[2, 3, 5, 7]], theirs, atol=0.04)


def test_the_first_screen_says_when_no_model_fits(tmp_path, capsys):
    (tmp_path / "odd.csv").write_text("n,people\n1,500\n2,5\n3,500\n4,5\n9,500\n")
    arguments = "--count n --weight people --pages 4x4 --stop-page 2 --models model1,model3"
    for _ in range(2):  # The second run must know the first one's files as its own.
        assert (
            main(["fit", str(tmp_path / "odd.csv"), *arguments.split(), "--out", str(tmp_path)])
            == 0
        )
    assert "1,510 people" in capsys.readouterr().out
    assert "No model fits these data" in first_screen(tmp_path / "index.html")
    assert "reach the last page" not in (tmp_path / "index.html").read_text()
    assert json.loads((tmp_path / "summary.json").read_text())["breakoff"]["finish_rate"] is None


def test_a_constant_hazard_names_no_worst_page(results):
    text = (results.folder / "index.html").read_text()
    assert "reach the last page" in text and "largest losses" not in text


def test_the_check_passes_model_3_and_fails_model_1_on_sapa_like_data(shared):
    right, wrong = (fitted(name, SAPA, sapa_like(shared)) for name in ("model3", "model1"))
    assert right.checks["histogram"] > 0.005 > wrong.checks["histogram"]
    assert_matches(right.draws, reference_values(shared)["posteriors"][0]["parameters"])


@pytest.mark.parametrize(("index", "errors"), [(1, (0.15, 0.15)), (2, (0.4, 0.3))])
def test_real_surveys_match_the_published_posteriors(index, errors, shared):
    expected = reference_values(shared)["posteriors"][index]
    counts = pd.read_csv(shared / expected["file"])["items_answered"].to_numpy()
    fit = fitted("model3", Survey(tuple(expected["items_per_page"])), counts)
    assert_matches(fit.draws, expected["parameters"], *errors)
    assert summarise_posterior(fit.draws, fit.prior)["identified"].all() == (index == 1)
