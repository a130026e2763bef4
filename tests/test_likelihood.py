import itertools
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit, logsumexp

from sbc_dropout.dropout.cells import to_cells
from sbc_dropout.dropout.generator import draw_respondents
from sbc_dropout.dropout.implementations import numpyro as numpyro_adapter
from sbc_dropout.dropout.implementations import numpyro_blocks, pymc_auto
from sbc_dropout.dropout.implementations.pymc_blocks import summed_out_potential
from sbc_dropout.dropout.implementations.pymc_discrete import build_model
from sbc_dropout.dropout.kernels.density import log_cell_chances
from sbc_dropout.dropout.latents import Conditional
from sbc_dropout.dropout.likelihood import Histogram, log_likelihood, make_target, mean_hazard
from sbc_dropout.dropout.models import MODELS, Model
from sbc_dropout.dropout.priors import PRESETS
from sbc_dropout.dropout.survey import Survey
from tests.helpers import BOOK_MODEL, reference_values, sapa_like

CHANCE, SLOPE = st.floats(0.01, 0.99), st.floats(-3, 3)
RANGES = {"beta0": SLOPE, "beta1": SLOPE, "a": st.floats(0.3, 4), "b": st.floats(0.5, 9)}


@st.composite
def cases(draw, names=tuple(MODELS), most_pages=6, starters=(False, True)):
    pages = draw(st.lists(st.integers(1, 9), min_size=1, max_size=most_pages))
    survey = Survey(tuple(pages), draw(st.none() | st.integers(1, len(pages))))
    model = Model(draw(st.sampled_from(names)), survey, {}, draw(st.sampled_from(starters)))
    return model, {name: draw(RANGES.get(name, CHANCE)) for name in model.parameters}


def every_count(model):
    counts = np.arange(model.starters_only, model.survey.items + 1)
    return Histogram(counts, np.ones_like(counts))


def chances(model, values):
    target = make_target(model, every_count(model))
    return np.exp(log_cell_chances(np.array(list(values.values())), target))


def unconstrained(values):
    return np.array([x if name.startswith("beta") else logit(x) for name, x in values.items()])


@given(cases())
@settings(max_examples=100)
def test_probabilities_sum_to_one(case):
    assert chances(*case).sum() == pytest.approx(1, abs=1e-9)


@given(cases(starters=(False,)))
@settings(max_examples=60)
def test_simulated_frequencies_match_the_likelihood(case):
    people, expected = 40_000, chances(*case)
    answered = draw_respondents(*case, people, np.random.default_rng(0)).answered
    counts = np.bincount(answered, minlength=expected.size)
    tails = np.minimum(
        stats.binom.cdf(counts, people, expected), stats.binom.sf(counts - 1, people, expected)
    )
    assert tails.min() > 1e-6


@given(cases(("model3",), 3, (False,)))
@settings(max_examples=4)
def test_summing_out_equals_the_discrete_pymc_model_enumerated(case):
    model, values = case
    stated, last = build_model(model, np.array([0])), model.survey.pages
    latents = [stated[name] for name in ("alpha", "z", "y") if name in stated]
    density = stated.compile_fn(
        stated.logp(latents),
        inputs=stated.value_vars,
        on_unused_input="ignore",
        mode="FAST_COMPILE",
    )
    names = [var.name for var in stated.continuous_value_vars]
    point = dict(zip(names, unconstrained(values), strict=True))
    for y, expected in enumerate(chances(model, values)):
        stated.set_data("answered", [y])
        terms = [
            # α at the last page stands for itself and all beyond: the geometric tail is P(α) / θ.
            density(point | {"alpha": [alpha]} | z) - (alpha == last) * np.log(values["theta"])
            for alpha in range(1, last + 1)
            for z in ([{"z": [0]}, {"z": [1]}] if model.stop_page else [{}])
        ]
        assert np.exp(logsumexp(terms)) == pytest.approx(expected, rel=1e-6, abs=1e-12)


@given(cases())
@settings(max_examples=12)
def test_numpyro_states_the_same_likelihood(case):
    model, values = case
    histogram = every_count(model)
    theirs = jax.jit(lambda v, c: numpyro_blocks.log_likelihood(model, v, c))
    ours = log_likelihood(model, values, histogram)[0]
    assert theirs(values, to_cells(model, histogram)) == pytest.approx(ours, rel=1e-8, abs=1e-7)


@given(cases(("model3", "weibull"), starters=(False,)), st.integers(0, 99))
@settings(max_examples=5)
def test_pymc_and_numpyro_agree_in_value_and_gradient(case, seed):
    model = case[0]
    point = np.random.default_rng(seed).normal(-1, 0.5, len(model.parameters))
    cells = to_cells(model, every_count(model))
    pymc, numpyro = (
        np.hstack(jax.jit(jax.value_and_grad(make(model)))(point, cells))
        for make in (summed_out_potential, numpyro_adapter.make_potential)
    )
    np.testing.assert_allclose(pymc, numpyro, rtol=1e-6, atol=1e-6)


@cache
def book_potential(make):
    return jax.jit(jax.value_and_grad(make(BOOK_MODEL)))


@pytest.mark.parametrize("make", [summed_out_potential, numpyro_adapter.make_potential])
def test_values_and_gradients_stay_finite_at_extremes(make):
    cells, edges = to_cells(BOOK_MODEL, every_count(BOOK_MODEL)), logit([1e-12, 0.5, 1 - 1e-12])
    for point in itertools.product(edges, edges, (-1e4, 0, 1e4), (-1e4, 0, 1e4)):
        assert np.isfinite(np.hstack(book_potential(make)(np.array(point), cells))).all(), point


def test_automatic_marginalisation_gives_the_same_density():
    cells, point = to_cells(BOOK_MODEL, every_count(BOOK_MODEL)), np.array([-1, 1, 2.0, -0.1])
    auto, by_hand = (
        np.hstack(book_potential(make)(point, cells))
        for make in (pymc_auto.make_potential, summed_out_potential)
    )
    np.testing.assert_allclose(auto, by_hand, rtol=1e-6)


@pytest.mark.parametrize("make", [summed_out_potential, numpyro_adapter.make_potential])
def test_log_likelihoods_match_the_published_values(make, shared):
    histogram = Histogram.of(sapa_like(shared))
    cells, nobody = (
        to_cells(BOOK_MODEL, h)
        for h in (histogram, histogram._replace(people=0 * histogram.people))
    )
    for row in reference_values(shared)["log_likelihood"]:
        values = {name: float(row[name]) for name in BOOK_MODEL.parameters}
        prior, both = (book_potential(make)(unconstrained(values), c)[0] for c in (nobody, cells))
        assert prior - both == pytest.approx(row["value"], abs=2e-3)
        assert log_likelihood(BOOK_MODEL, values, histogram) == pytest.approx(
            row["value"], abs=2e-3
        )


@pytest.mark.parametrize("rho", [0.3, 1e-3, 1e-17, 1e-100])
def test_beta_binomial_matches_scipy_and_becomes_the_binomial(rho):
    model = Model("overdispersed", Survey((30,)), PRESETS["book"])
    values = {"theta": 0.5, "beta0": 1.0, "beta1": 0.5, "rho": rho}
    y, psi, total = np.arange(31), expit(1.5), (1 - rho) / rho
    law = (
        stats.betabinom(30, psi * total, (1 - psi) * total) if rho > 1e-9 else stats.binom(30, psi)
    )
    np.testing.assert_allclose(chances(model, values), law.pmf(y), rtol=1e-8)
    cells = jax.device_put(to_cells(model, every_count(model)))
    assert numpyro_blocks.log_likelihood(model, values, cells) == pytest.approx(law.logpmf(y).sum())


def test_the_weibull_mean_hazard_is_theta_under_the_geometric_law():
    assert mean_hazard(np.array(1.0), -1 / np.log(np.array(0.8)), 14) == pytest.approx(0.2)


@pytest.mark.parametrize(("rule", "shift"), [("book", 0), ("blog", 1), ("script", -1)])
def test_latents_are_drawn_from_their_exact_conditional(rule, shift):
    model, people = Model("model3", Survey((3, 3, 3), 2), {}), 100_000
    values = {"theta": 0.3, "omega": 0.4, "beta0": 0.5, "beta1": -0.3}
    z, alpha = Conditional(model, np.full(people, 3), rule).draw(values, np.random.default_rng(1))
    stops, patience = np.meshgrid([0, 1], np.arange(1, 80))
    pages = np.where(stops, 2, np.clip(patience + shift, 1, 3))
    weights = stats.bernoulli.pmf(stops, 0.4) * stats.geom.pmf(patience, 0.3)
    weights *= stats.binom.pmf(3, 3 * pages, expit(0.5 - 0.3 * pages))
    seen = np.bincount(2 * (alpha - 1) + z, minlength=weights.size) / people
    np.testing.assert_allclose(seen, weights.ravel() / weights.sum(), atol=0.005)
