"""A short version of the main job, from the file to the browser."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sbc_dropout import run_experiment
from tests.browser import first_screen

BLOG = {"step": "gibbs", "page_rule": "blog"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    settings = {
        "priors": "sapa",
        "simulations": 100,
        "reference": 16,
        "density_check": 250,
        "approaches": {
            "numpyro": {},
            "blog": {
                "adapter": "pymc_discrete",
                "subsample": 200,
                "simulations": 16,
                "options": BLOG,
            },
            "weibull": {"subsample": 200, "simulations": 2, "warmup": 20, "draws": 20},
        },
        "simuk": {"simulations": 1, "subsample": 20, "warmup": 60, "draws": 30},
    }
    return run_experiment(settings, tmp_path_factory.mktemp("main"))


def test_verdicts_and_files_follow_the_interface(results):
    assert results.verdicts["verdict"].tolist() == ["faithful", "biased", "unconverged"]
    summary = json.loads((results.folder / "summary.json").read_text())["approaches"]["numpyro"]
    assert (summary["simulations"], summary["failed"], summary["pairs"]) == (100, 0, 16)
    names = "theta omega beta0 beta1 psi_4 psi_14 log_likelihood"
    assert " ".join(summary["quantities"]) == names
    theta, ranks = summary["quantities"]["theta"], pd.read_csv(results.folder / "ranks.csv")
    assert list(theta["coverage"]) == ["0.5", "0.8", "0.9", "0.95"]
    assert stats.binomtest(round(100 * theta["coverage"]["0.9"]), 100, 0.9).pvalue > 0.001
    own = ranks.query("approach == 'numpyro' and quantity == 'theta'")
    assert theta["rmse"] == pytest.approx(np.sqrt(((own["mean"] - own["truth"]) ** 2).mean()))


def test_the_first_screen_answers_the_question(results):
    text = first_screen(results.folder / "index.html")
    for words in (
        "faithful",
        "Recovers θ, ω, β₀ and β₁",
        "Overestimates θ by about",
        "not converge",
    ):
        assert words in text


def test_simuk_gives_a_second_opinion_in_both_frameworks(results):
    assert results.opinions["error"].isna().all(), results.opinions["error"].tolist()
    assert results.opinions.groupby("tool")["rank"].count().tolist() == [4, 4]
    assert "simuk, NumPyro" in (results.folder / "index.html").read_text()


def test_ranks_plot_with_arviz(results):
    plot = az.plot_ecdf_pit(results.to_datatree("numpyro"), group="prior_sbc", backend="matplotlib")
    assert len(plot.viz["plot"].data_vars) == 7


def test_our_ranks_equal_simuks_on_the_same_draws():
    from sbc_dropout.core.records import Settings
    from sbc_dropout.dropout.implementations.simuk_opinion import make_sbc
    from sbc_dropout.stats.scores import count_ranks
    from tests.helpers import SAPA_MODEL

    sbc = make_sbc(SAPA_MODEL, "pymc", Settings(20, 2, 50, 50), 2, seed=1)
    sbc.run_simulations()
    for name in SAPA_MODEL.parameters:
        draws = [posterior[name].to_numpy() for posterior in sbc.posteriors]
        less, equal, _ = count_ranks(sbc.ref_params[name].to_numpy(), draws)
        assert not equal.any()
        np.testing.assert_array_equal(less, sbc.simulations["prior_sbc"][name].to_numpy().ravel())
