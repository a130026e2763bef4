"""LOO has one term an observation, on one measure; and comparisons run through the store."""

import json
import os
import time

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from scipy import stats

from sbc_dropout import InputError, compare_models
from sbc_dropout.comparison.own_model import OwnModel
from sbc_dropout.comparison.pipeline import _check_comparable
from sbc_dropout.comparison.wording import unsettled
from sbc_dropout.core.records import Posterior, Settings
from sbc_dropout.engine.code import user_code
from sbc_dropout.stats.loo import leave_one_out
from sbc_dropout.stats.posterior import summarise_posterior
from tests.helpers import ROOT
from tests.test_reuse import interrupted_after

RNG = np.random.default_rng(0)
Y = RNG.normal(size=30)
COINS = (Y > 0).astype(int)


def mu():
    return numpyro.sample("mu", dist.Normal())


def plain(y):
    numpyro.sample("y", dist.Normal(mu()), obs=y)


def as_event(y):
    numpyro.sample("y", dist.Normal(mu()).expand(y.shape).to_event(y.ndim), obs=y)


def joint_rows(y):
    numpyro.sample("y", dist.MultivariateNormal(np.zeros(2) + mu(), np.eye(2)), obs=y)


def bernoulli(y):
    numpyro.sample("y", dist.Bernoulli(logits=mu()), obs=y)


def masked(y):
    numpyro.sample("y", dist.Normal(mu()).mask(np.arange(len(y)) > 4), obs=y)


def scaled(y):
    with numpyro.handlers.scale(scale=0.5):
        plain(y)


def broadcast(y):
    numpyro.sample("y", dist.Normal(mu() * np.arange(len(y))), obs=y[:, None])


def in_pymc(make):
    def model(y):
        with pm.Model() as built:
            make(pm.Normal("mu"), y)
        return built

    return model


AUTOREGRESSION = in_pymc(lambda mu, y: pm.AR("y", [mu], init_dist=pm.Normal.dist(), observed=y))
MARGINAL_GP = in_pymc(
    lambda mu, y: pm.gp.Marginal(
        cov_func=pm.gp.cov.ExpQuad(1, pm.math.exp(mu))
    ).marginal_likelihood("y", np.arange(30.0)[:, None], y, 0.5)
)
NORMAL = in_pymc(lambda mu, y: pm.Normal("y", mu, observed=y))
POISSON = in_pymc(lambda mu, y: pm.Poisson("y", pm.math.exp(mu), observed=y))
CENSORED = in_pymc(lambda mu, y: pm.Censored("y", pm.Normal.dist(mu), 0, None, observed=y))


def assessed(model, y):
    candidate = OwnModel(user_code(model, ROOT), {"y": y}, "none")
    draws = Posterior({"mu": np.linspace(-0.3, 0.3, 100).reshape(2, 50)})
    return candidate.assess(draws, candidate.data(0), np.random.default_rng(0))


@pytest.mark.parametrize(("model", "shape"), [(as_event, 30), (as_event, (15, 2))])
def test_to_event_changes_no_term(model, shape):
    terms = assessed(model, Y.reshape(shape)).log_likelihood
    np.testing.assert_allclose(terms[0, 0], stats.norm.logpdf(Y, -0.3))


def test_an_event_inside_a_plate_is_taken_apart_too():
    def model(y):
        law = dist.Normal(np.zeros(2) + mu()).to_event(1)
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", law, obs=y)

    terms = assessed(model, Y.reshape(15, 2)).log_likelihood
    np.testing.assert_allclose(terms[0, 0], stats.norm.logpdf(Y, -0.3))


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (AUTOREGRESSION, "LOO does not apply.*one joint term"),
        (MARGINAL_GP, "LOO does not apply.*one joint term"),
        (broadcast, "900 terms"),
        (scaled, "scaled"),
    ],
)
def test_a_likelihood_without_a_term_for_each_observation_is_refused(model, said):
    with pytest.raises(InputError, match=said):
        OwnModel(user_code(model, ROOT), {"y": Y}, "none").compile(Settings())


@pytest.mark.parametrize(
    ("one", "other", "y", "said"),
    [
        (bernoulli, plain, COINS, "'one' is discrete.*'other' is continuous"),
        (plain, bernoulli, 1.0 * COINS, "'other' is discrete"),
        (POISSON, NORMAL, 1.0 * COINS, "'one' is discrete"),
        (CENSORED, NORMAL, np.maximum(Y, 0), f"for {30 - COINS.sum()} of the observations"),
        (joint_rows, plain, Y.reshape(15, 2), "15 terms.*30"),
        (masked, plain, Y, "mask different"),
    ],
)
def test_models_on_different_measures_are_not_ranked(one, other, y, said):
    with pytest.raises(InputError, match=said):
        _check_comparable({"one": assessed(one, y), "other": assessed(other, y)})


def test_whole_numbers_under_a_continuous_law_are_densities():
    fits = {"one": assessed(plain, COINS), "other": assessed(NORMAL, COINS)}
    _check_comparable(fits)
    assert not fits["one"].is_mass.any()


@pytest.mark.parametrize("share", [0.5, 0.1, 0.99, 0.002])
def test_a_likelihood_with_two_values_has_its_exact_loo(share):
    """Its harmonic mean over the posterior."""
    scores = np.where(RNG.permutation(4000) < share * 4000, -3.0, -1.0).reshape(4, 1000, 1)
    exact = -np.log(share * np.exp(3) + (1 - share) * np.exp(1))
    assert leave_one_out(scores).elpd[0] == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize(("centre", "said"), [(0, "as wide as the prior"), (2, "the prior's tail")])
def test_a_wide_posterior_is_told_from_one_that_the_data_moved(centre, said):
    rng = np.random.default_rng(0)
    draws, prior = {"a": rng.normal(centre, 0.9, (2, 500))}, {"a": rng.normal(size=1000)}
    (sentence,) = unsettled("m", summarise_posterior(draws, prior), str)
    assert said in sentence


def test_pooled_effects_are_not_called_unidentified_but_collinear_ones_are():
    prior = {name: RNG.normal(size=(4000, size)) for name, size in (("z", 6), ("beta", 2))}
    draws = {
        "z": RNG.normal(0, 0.9, (2, 500, 6)),
        "beta": RNG.normal(0, 0.8, (2, 500, 1)) * [1, -1],
    }
    identified = summarise_posterior(draws, prior)["identified"]
    assert identified.tolist() == [True] * 6 + [False] * 2


def pooled(y, group):
    with pm.Model() as model:
        offsets = pm.Exponential("tau", 1) * pm.Normal("z", shape=6)
        pm.Normal(
            "y", pm.Normal("mu", 0, 5) + offsets[group], pm.Exponential("sigma", 1), observed=y
        )
    return model


def test_ordinary_partial_pooling_and_to_event_through_the_whole_job(tmp_path):
    models = {"plain": plain, "event": as_event, "pooled": pooled}
    results = compare_models(models, tmp_path, table={"y": Y, "group": np.arange(30) % 6}, chains=2)
    assert results.models["elpd_loo"]["event"] == pytest.approx(
        results.models["elpd_loo"]["plain"], abs=0.3
    )
    assert "not identif" not in (tmp_path / "index.html").read_text()


def shifted_prior(y):
    mean = numpyro.sample("mu", dist.Normal(float(os.environ["CENTRE"]), 0.1))
    numpyro.sample("y", dist.Normal(mean), obs=y)


def slow(y):
    """It is traced during the set-up too, but compiled code runs only within a fit."""
    import jax

    mean = numpyro.sample("mu", dist.Normal())
    if isinstance(mean, jax.core.Tracer):
        jax.debug.callback(lambda: time.sleep(600))
    numpyro.sample("y", dist.Normal(mean), obs=y)


def test_a_comparison_resumes_times_out_and_sees_a_changed_prior(tmp_path, monkeypatch):
    monkeypatch.setenv("CENTRE", "0")
    arguments = {
        "table": {"y": Y},
        "draws": 100,
        "warmup": 100,
        "workers": 1,
    }
    models = {"plain": plain, "shifted": shifted_prior}
    with interrupted_after(1), pytest.raises(KeyboardInterrupt):
        compare_models(models, tmp_path, **arguments)
    assert compare_models(models, tmp_path, **arguments).run.reused == 1
    monkeypatch.setenv("CENTRE", "2")
    results = compare_models(models | {"slow": slow}, tmp_path, timeout=15, **arguments)
    assert results.run.reused == 1 and results.parameters["mean"]["shifted", "mu"] > 1
    assert list(results.models.index) == ["plain", "shifted"]
    assert list(json.loads((tmp_path / "summary.json").read_text())["timed_out"]) == ["slow"]
    assert "slow is not ranked" in (tmp_path / "index.html").read_text()
