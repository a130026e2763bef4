"""Log evidence against exact values, and the cases in which it is withheld."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

from sbc_dropout import InputError
from sbc_dropout.core.records import Posterior, Settings
from sbc_dropout.dropout.likelihood import Histogram, make_target
from sbc_dropout.dropout.responses.candidate import DropoutModel
from sbc_dropout.dropout.tuned.reference import tempered_evidence
from sbc_dropout.stats.bridge import bridge
from tests import conjugate
from tests.conjugate import attempt, contender
from tests.helpers import BOOK_MODEL, SAPA_MODEL

Y = np.random.default_rng(0).normal(0.2, size=12)


def evidence(model, table=None, **settings):
    return attempt(contender(model, table or {"y": Y}, thorough=False, **settings)).evidence()


def assert_near(found, exact):
    assert abs(found.value - exact) < min(0.05, 4 * found.error + 0.001), found


def test_bridge_states_its_error_on_a_skewed_correlated_density():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(8, 8))
    law = stats.loggamma(3)

    def log_density(x):
        return 7 + law.logpdf(x @ np.linalg.inv(mixing)).sum(1) - np.linalg.slogdet(mixing)[1]

    found = [bridge(law.rvs((2, 500, 8), rng) @ mixing, log_density, rng) for _ in range(100)]
    misses = np.array([(each.value - 7) / each.error for each in found])
    assert 0.5 < misses.std() < 1.1 and abs(misses.mean()) < 0.3


def test_an_estimate_with_no_overlap_is_withheld():
    rng = np.random.default_rng(0)
    found = bridge(rng.standard_cauchy((2, 100, 60)), lambda x: -np.log1p(x**2).sum(1), rng)
    assert "not settled" in found.withheld and np.isnan(found.value)


def test_fifty_parameters():
    table = conjugate.regression_table(49)
    found = attempt(contender(conjugate.regression, table)).evidence()
    assert_near(found, conjugate.regression_evidence(table))


def test_a_prior_cut_by_a_transform_is_normalised():
    assert_near(evidence(conjugate.positive_mean), conjugate.mean_evidence(Y, above=0))


def test_a_prior_shaped_by_a_potential_is_normalised():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal(0, 2**0.5))
        numpyro.factor("narrower", 3 - mu**2 / 4)
        numpyro.sample("y", dist.Normal(mu), obs=y)

    assert_near(evidence(model, potentials="prior"), conjugate.mean_evidence(Y))
    assert "may be part of the prior or of the likelihood" in evidence(model).withheld


def test_a_constraint_is_the_priors_without_asking():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal())
        numpyro.factor("above", jnp.where(mu > -0.3, 0, -np.inf))
        numpyro.sample("y", dist.Normal(mu), obs=y)

    assert_near(evidence(model), conjugate.mean_evidence(Y, above=-0.3))


def test_a_transformed_outcome_gets_its_jacobian_with_the_users_function_too():
    def model(y):
        conjugate.mean(np.log(y))

    def own(data, *, seed):
        return conjugate.mean_evidence(np.log(data["y"]))

    exact = conjugate.mean_evidence(Y) - Y.sum()
    one = contender(model, {"y": np.exp(Y)}, False, transform="log", evidence=own)
    assert_near(attempt(one).evidence(), exact)
    assert one.candidate.stated_evidence(one.candidate.data(0), 1).value == pytest.approx(exact)


def test_a_discrete_parameter():
    def model(y):
        level = numpyro.sample("level", dist.Categorical(np.ones(3) / 3))
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()) + level), obs=y)

    exact = logsumexp([conjugate.mean_evidence(Y - level) for level in range(3)]) - np.log(3)
    found = evidence(model)
    assert abs(found.value - exact) < 4 * found.error < 0.3


def test_an_improper_prior_has_no_evidence():
    def model(y):
        mu = numpyro.sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.sample("y", dist.Normal(mu), obs=y)

    assert "mu is flat or improper" in evidence(model).withheld


def test_chains_in_one_of_two_mirrored_modes_give_no_evidence():
    def model(y):
        means = numpyro.sample("means", dist.Normal(0, 5).expand([2]))
        numpyro.sample(
            "y", dist.MixtureSameFamily(dist.Categorical(np.ones(2) / 2), dist.Normal(means)), obs=y
        )

    candidate = contender(model, {"y": np.r_[Y - 4, Y + 4]}).candidate
    rng, data = np.random.default_rng(0), candidate.data(0)
    stuck = Posterior({"means": rng.normal(Y.mean() + np.array([-4, 4]), 12**-0.5, (2, 500, 2))})
    found = candidate.normalise(candidate.integrate(stuck, data, rng), stuck, data)
    assert "mirror image in means" in found.withheld


def censored_by_a_factor(y, limit):
    mu = numpyro.sample("mu", dist.Normal())
    numpyro.sample("y", dist.Normal(mu), obs=y)
    numpyro.factor("censored", jnp.log(dist.Normal(mu).cdf(limit)).sum())


def truncated_by_a_factor(y):
    mu = numpyro.sample("mu", dist.Normal())
    numpyro.sample("y", dist.Normal(mu), obs=y)
    numpyro.factor("truncation", -len(y) * jnp.log(dist.Normal().cdf(mu + 3)))


def built_with_a_term_a_row():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=Y)
        pm.Potential("censored", pm.logcdf(pm.Normal.dist(mu), Y))
    return model


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (truncated_by_a_factor, "column 'y'"),
        (censored_by_a_factor, "column 'limit'"),
        (built_with_a_term_a_row(), "12 terms"),
    ],
)
def test_a_potential_that_scores_data_is_not_taken_for_a_prior(model, said):
    with pytest.raises(InputError, match=said):
        contender(model, {"y": Y, "limit": np.array([0.0, 1.0, 1.0])})


@pytest.mark.parametrize("model", [SAPA_MODEL, BOOK_MODEL])
def test_bridge_sampling_and_tempering_agree_on_model_3(model):
    rng = np.random.default_rng(1)
    data = {"answered": DropoutModel(SAPA_MODEL, []).simulate(rng, 2000)}
    candidate = DropoutModel(model, [])
    bridged = candidate.integrate(candidate.compile(Settings()).fit(data, 1), data, rng)
    tempered = tempered_evidence(make_target(model, Histogram.of(data["answered"])), rng, effort=4)
    gap = bridged.over(tempered)
    assert bridged.method != tempered.method and abs(gap.value) < 3 * gap.error < 0.3
