"""Users' models as studies, in this process."""

import bambi as bmb
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

from sbc_dropout import InputError
from sbc_dropout.core.records import Settings
from tests.helpers import assert_matches, draw, prepared, study_of

Y = np.array([0.5, 1.5, 2.0, 4.0])


def mean_in_pymc(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=y)
    return model


def mean_in_numpyro(y):
    numpyro.sample("obs", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=y)


def switch_in_pymc(y):
    with pm.Model() as model:
        mean = pm.Bernoulli("on", 0.5) * 0.5 + pm.Normal("shifts", 0, 1, shape=2).sum()
        pm.Normal("y", mean, observed=y)
    return model


def switch_in_numpyro(y):
    shifts = numpyro.sample("shifts", dist.Normal(jnp.zeros(2)))
    mean = numpyro.sample("on", dist.Bernoulli(0.5)) * 0.5 + shifts.sum()
    numpyro.sample("y", dist.Normal(mean), obs=y)


def potential_in_pymc(y):
    with pm.Model() as model:
        pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("mu")), pm.Data("y", y)))
    return model


def potential_in_numpyro(y):
    numpyro.factor("fit", dist.Normal(numpyro.sample("mu", dist.Normal())).log_prob(y))


def flat_in_pymc(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), observed=y)
    return model


def flat_in_numpyro(y):
    mu = numpyro.sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))
    numpyro.sample("y", dist.Normal(mu), obs=y)


def custom_in_pymc(y):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("mu"), logp=lambda y, mu: -((y - mu) ** 2), observed=y)
    return model


def simulator(mu, seed):
    return {"y": np.random.default_rng(seed).normal(mu, 1, 4)}


def exact(*samples):
    y = np.concatenate(samples)
    return {"mu": {"mean": y.sum() / (y.size + 1), "sd": (y.size + 1) ** -0.5}}


@pytest.mark.parametrize(
    ("model", "sampler", "settings"),
    [
        (mean_in_pymc, "pymc_nuts", {}),
        (mean_in_pymc, "numpyro_nuts", {}),
        (mean_in_pymc, "vi", {}),
        (mean_in_numpyro, "nuts", {}),
        (mean_in_numpyro, "vi", {}),
        (mean_in_pymc, "nuts", {"posterior": True}),
        (mean_in_numpyro, "nuts", {"posterior": True}),
        (potential_in_pymc, "nuts", {"simulator": simulator}),
        (potential_in_numpyro, "nuts", {"simulator": simulator}),
    ],
)
def test_each_new_data_set_gets_its_exact_posterior_and_likelihood(model, sampler, settings):
    study = study_of(model, **settings)
    fitter = prepared(sampler, study, Settings(draws=1500))
    for seed in (1, 2):
        data = draw(study, seed).data
        y = data.get("obs", data["y"])
        assert y.shape == Y.shape and len(set(y) - set(Y)) == 4
        assert_matches(fitter.fit(data, seed).draws, exact(y, *[Y] * study.posterior))
        found = study.derive({"mu": np.array([0.0, 1.0])}, data)["log_likelihood"]
        np.testing.assert_allclose(found, stats.norm.logpdf(y, [[0], [1]]).sum(axis=1))
    if study.posterior:
        truths = np.array([draw(study, seed).truth["mu"] for seed in range(400)])
        assert_matches({"mu": truths}, exact(Y), 0.2)


@pytest.mark.parametrize("model", [mean_in_pymc, mean_in_numpyro])
def test_simulations_follow_the_prior_predictive_and_their_seed(model):
    study = study_of(model)
    made = [draw(study, seed) for seed in range(400)]
    noise = np.concatenate([s.data.get("obs", s.data["y"]) - s.truth["mu"] for s in made])
    for sample in (noise, [s.truth["mu"] for s in made]):
        assert stats.kstest(sample, "norm").pvalue > 0.001
    assert draw(study, 0).truth["mu"] == made[0].truth["mu"]


@pytest.mark.parametrize("model", [switch_in_pymc, switch_in_numpyro])
def test_discrete_and_vector_parameters_are_sampled(model):
    study = study_of(model)
    draws = prepared("nuts", study, Settings(draws=2000)).fit({"y": Y}, 1).draws
    off, on = stats.norm.pdf(Y.mean(), [0, 0.5], np.sqrt(2.25))
    assert study.discrete == {"on"} and draws["shifts"].shape == (2, 2000, 2)
    assert draws["on"].mean() == pytest.approx(on / (on + off), abs=0.07)
    flat = {name: x.reshape(4000, *x.shape[2:]).astype(float) for name, x in draws.items()}
    assert np.isfinite(study.derive(flat, {"y": Y})["log_likelihood"]).all()
    with pytest.raises(InputError, match="discrete 'on'"):
        prepared("vi", study, Settings())


def test_a_bambi_model_is_a_study():
    table = pd.DataFrame({"x": np.arange(30.0), "y": np.random.default_rng(0).normal(size=30)})
    study = study_of(bmb.Model("y ~ x", table))
    truth, data, *_ = draw(study)
    slope = prepared("nuts", study, Settings()).fit(data, 1).draws["x"]
    assert set(truth) == {"Intercept", "x", "sigma"}
    assert abs(slope.mean() - np.polyfit(table["x"], data["y"], 1)[0]) < slope.std()


def test_rejected_data_sets_are_counted():
    study = study_of(mean_in_pymc, keep=lambda data: data["y"].mean() > 0)
    made = [draw(study, seed) for seed in range(200)]
    assert all(s.data["y"].mean() > 0 for s in made)
    assert np.mean([s.rejected for s in made]) == pytest.approx(1, abs=0.3)


def test_ready_made_data_sets_serve_a_model_that_cannot_simulate():
    study = study_of(flat_in_pymc, datasets=[({"mu": np.array(k)}, {"y": Y + k}) for k in range(3)])
    assert draw(study, 2).truth["mu"] == 2 and draw(study, 2).data["y"][0] == 2.5


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (flat_in_pymc, "'mu' has an improper prior.*`datasets`"),
        (flat_in_numpyro, "'mu' has an improper prior"),
        (potential_in_pymc, "'fit' is a bare potential.*`simulator`"),
        (potential_in_numpyro, "'fit' is a bare potential"),
        (custom_in_pymc, "can't be drawn from.*`simulator`"),
        (lambda why: None, "'why', which is no column"),
        (lambda: None, "neither returns a PyMC model"),
    ],
)
def test_a_model_that_cannot_be_simulated_is_refused_with_the_way_out(model, said):
    with pytest.raises(InputError, match=said):
        draw(study_of(model))
