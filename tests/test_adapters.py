"""Every adapter, with its real sampler, in this process."""

from functools import cache

import jax
import numpy as np
import pytest

from sbc_dropout.core.records import Settings
from sbc_dropout.dropout.generator import draw_respondents
from sbc_dropout.dropout.implementations.catalogue import IMPLEMENTATIONS
from sbc_dropout.dropout.implementations.numpyro import make_potential
from sbc_dropout.dropout.tuned.metropolis import JUMPED
from sbc_dropout.dropout.tuned.sampler import make_fitter
from sbc_dropout.stats.diagnostics import diagnose
from tests.helpers import (
    BOOK_MODEL,
    SAPA_MODEL,
    assert_matches,
    assert_repeatable_without_compiling,
    moments,
    reference_values,
    sapa_like,
    survey_job,
)

TRUTH = {"theta": 0.2, "omega": 0.6, "beta0": 4.6, "beta1": -0.1}
NAMES = SAPA_MODEL.parameters
SHORT = {"pymc_discrete": (20, 20), "weibull": (20, 20), "jags": (20, 20)}


def survey(people, seed=0, **changes):
    rng = np.random.default_rng(seed)
    return {"answered": draw_respondents(SAPA_MODEL, TRUTH | changes, people, rng).answered}


@cache
def prepared(name, book=False, people=40, lengths=(None, None), **options):
    approach = {"warmup": lengths[0], "draws": lengths[1], "options": options}
    job = survey_job(name, approach, priors="book" if book else "sapa", respondents=people)
    return job.adapter.prepare(job.study, job.settings)


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in IMPLEMENTATIONS), ("pymc_discrete", {"step": "gibbs"})],
)
def test_a_fit_depends_only_on_data_and_seed_and_compiles_nothing(name, options, monkeypatch):
    fitter = prepared(name, lengths=SHORT.get(name, (None, None)), **options)
    assert_repeatable_without_compiling(fitter, [survey(40, 0), survey(40, 1)], monkeypatch)


@pytest.mark.parametrize("name", ["numpyro", "pymc_marginal", "reference"])
def test_posteriors_match_the_published_values(name, shared):
    fitter = prepared(name, book=True, lengths=(None, 1000))
    draws = fitter.fit({"answered": sapa_like(shared)}, 1).draws
    assert_matches(draws, reference_values(shared)["posteriors"][0]["parameters"])


@pytest.mark.parametrize("name", ["numpyro", "pymc_marginal", "reference"])
def test_cauchy_tails_are_explored_when_nobody_answers(name):
    """The exact posterior is then a reweighting of prior draws."""
    from sbc_dropout.dropout.generator import draw_prior
    from sbc_dropout.dropout.likelihood import Histogram, log_likelihood

    data, rng = {"answered": np.zeros(200, dtype=int)}, np.random.default_rng(0)
    prior = {key: draw_prior(each, rng, 200_000) for key, each in BOOK_MODEL.priors.items()}
    weights = np.exp(log_likelihood(BOOK_MODEL, prior, Histogram.of(data["answered"])))
    posterior = prepared(name, book=True, lengths=(None, 1000)).fit(data, 2)
    assert (JUMPED in posterior.notes) == (name != "reference")
    for key in NAMES:
        cuts = np.quantile(prior[key], (0.1, 0.5, 0.9), weights=weights, method="inverted_cdf")
        below = (posterior.draws[key].reshape(-1, 1) < cuts).mean(axis=0)
        np.testing.assert_allclose(below, (0.1, 0.5, 0.9), atol=0.06)


@pytest.mark.parametrize(
    ("name", "options", "fault", "direction"),
    [("pymc_discrete", {"step": "gibbs"}, "blog", 1), ("jags", {}, "script", -1)],
)
def test_latent_samplers_match_the_reference_unless_off_by_a_page(name, options, fault, direction):
    data = survey(200)
    exact = moments(prepared("reference").fit(data, 1).draws, NAMES)
    book, faulty = (
        prepared(name, people=200, page_rule=rule, **options).fit(data, 1).draws
        for rule in ("book", fault)
    )
    assert_matches(book, exact, mean_error=0.3, sd_error=0.2)
    assert (
        direction * (faulty["theta"].mean() - exact["theta"]["mean"]) > 0.5 * exact["theta"]["sd"]
    )


def test_stan_matches_the_reference_on_all_people():
    data = survey(23_680)
    exact = moments(prepared("reference").fit(data, 1).draws, NAMES)
    assert_matches(prepared("stan").fit(data, 1).draws, exact, mean_error=0.25, sd_error=0.2)


def test_an_easy_survey_gets_nearly_independent_draws():
    posterior = prepared("numpyro").fit(survey(23_680), 1)
    found = diagnose(np.array(list(posterior.draws.values())))
    assert posterior.notes == ()
    assert min(*found.ess_bulk, *found.ess_folded) > 0.6 * posterior.draws["theta"].size


def test_a_bent_ridge_is_covered_from_end_to_end():
    """Only the first pages get answers, so that θ, ω and β trade against each other."""
    data = survey(23_680, theta=0.22, omega=0.8, beta0=0.57, beta1=-1.92)
    posterior = prepared("numpyro", book=True).fit(data, 1)
    exact = prepared("reference", book=True, lengths=(None, 2000)).fit(data, 1).draws
    assert posterior.notes == (JUMPED,) and posterior.divergences is None
    for key in NAMES:
        cuts = np.quantile(exact[key], (0.05, 0.5, 0.95))
        below = (posterior.draws[key].reshape(-1, 1) < cuts).mean(axis=0)
        np.testing.assert_allclose(below, (0.05, 0.5, 0.95), atol=0.06)


def test_the_density_under_test_decides_where_ours_differs():
    """Tilted by (1 − θ)², which the exact posterior follows by reweighting."""

    def tilted(point, cells):
        return make_potential(BOOK_MODEL)(point, cells) + 2 * jax.nn.softplus(point[0])

    answered = np.zeros(200, dtype=int)
    exact = prepared("reference", book=True, lengths=(None, 2000)).fit({"answered": answered}, 1)
    theta = exact.draws["theta"].ravel()
    fitter = make_fitter(BOOK_MODEL, tilted, Settings(draws=1000))
    found = fitter.fit({"answered": answered}, 1).draws["theta"].mean()
    assert found == pytest.approx(
        np.average(theta, weights=(1 - theta) ** 2), abs=0.15 * theta.std()
    )


def test_a_batch_gives_each_survey_its_own_posterior():
    fitter = make_fitter(SAPA_MODEL, make_potential(SAPA_MODEL), Settings(draws=700), batch=4)
    datasets = [survey(2000, theta=0.1), {"answered": np.array([0, 322])}, survey(500, theta=0.3)]
    for data, posterior in zip(datasets, fitter.fit_many(datasets, [1, 2, 3]), strict=True):
        assert posterior.draws["theta"].shape == (2, 700)
        assert_matches(
            posterior.draws, moments(prepared("reference").fit(data, 1).draws, NAMES), 0.2
        )
