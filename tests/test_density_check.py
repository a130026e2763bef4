"""The density check, in this process."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.graph.op import Op
from scipy.special import softmax

from sbc_dropout.core.records import Tally
from sbc_dropout.engine.fit import CheckedBlock
from sbc_dropout.engine.format import decode, encode
from sbc_dropout.frameworks import jax_setup
from sbc_dropout.stats.balance import statistics
from tests.helpers import check_here, tally_here

X = np.linspace(2, 3, 30)  # far from 0, so that the level and the slope lie on a ridge
GROUP = np.arange(30) % 5
TABLE = {"x": X, "y": X}
RIDGE = np.linalg.inv(np.c_[X**0, X].T @ np.c_[X**0, X])[1]


@given(st.lists(st.floats(-8, 8), min_size=2, max_size=12), st.integers(1, 3))
def test_each_statistic_has_mean_zero_under_any_density(log_weights, step):
    padded = np.r_[[-np.inf] * step, log_weights, [-np.inf] * step]
    changes = np.array([padded[2 * step :], padded[: -2 * step]]) - log_weights
    ends = np.tanh(np.arange(len(log_weights)) + np.array([[step], [-step]]) / 2 - 3)
    found = statistics(changes, ends)
    np.testing.assert_allclose(found @ softmax(log_weights), 0, atol=1e-12)
    tilted = softmax(log_weights - np.arange(len(log_weights)))  # The density then lies too high.
    assert step >= len(log_weights) or found[0] @ tilted > 0


def line(seed):
    rng = np.random.default_rng(seed)
    (level, slope), sd = rng.normal(0, 5, 2), abs(rng.standard_cauchy()) / 5
    y = rng.normal(level + slope * X, sd)
    return {"level": level, "slope": slope, "sd": sd}, {"y": y}


def in_pymc(x, y, fault=None):
    with pm.Model() as model:
        level = pm.Normal("level", 0, 5)
        slope = pm.Normal("slope", 0, 10 if fault == "wide prior" else 5)
        if fault in ("by hand", "Jacobian"):
            sd = pm.HalfFlat("sd")
            lost = pt.log(sd) * int(fault == "Jacobian")
            pm.Potential("its prior", pm.logp(pm.HalfCauchy.dist(0.2), sd) - lost)
        else:
            sd = pm.HalfCauchy("sd", 0.2)
        pm.Normal("y", level + slope * x, sd**2 if fault == "variance" else sd, observed=y)
    return model


def in_numpyro(x, y, fault=None):
    level, slope = (numpyro.sample(name, dist.Normal(0, 5)) for name in ("level", "slope"))
    sd = numpyro.sample("sd", dist.HalfCauchy(5 if fault == "rate" else 0.2))
    if fault == "ridge":
        level, slope = jnp.array([level, slope]) - 0.15 * sd * RIDGE / np.sqrt(RIDGE[1])
    numpyro.sample("y", dist.Normal(level + slope * x, sd), obs=y)


@pytest.mark.parametrize(
    ("model", "fault", "suspects", "term"),
    [
        (in_pymc, "Jacobian", ["sd"], "the term its prior"),
        (in_pymc, "variance", ["sd"], "the likelihood of y"),
        (in_pymc, "wide prior", ["slope"], "the prior of slope"),
        (in_numpyro, "rate", ["sd"], "the prior of sd"),
        (in_numpyro, "ridge", ["level", "slope"], "the likelihood of y"),
    ],
)
def test_a_planted_fault_is_found_and_named(model, fault, suspects, term):
    found = check_here(model=partial(model, fault=fault), table=TABLE, generator=line)
    assert found.flagged and found.suspects[0] in suspects and term in found.terms


@pytest.mark.parametrize("model", [partial(in_pymc, fault="by hand"), in_numpyro])
def test_a_right_density_passes_with_power(model):
    found = check_here(model=model, table=TABLE, generator=line)
    assert not found.flagged and found.tests_prior and found.detectable_shift < 0.15


def test_a_ridge_that_turns_with_the_covariates_is_followed():
    def generate(seed):
        rng = np.random.default_rng(seed)
        x = np.c_[X**0, rng.normal(rng.normal(0, 20), 1, 30)]
        return {"w": (w := rng.normal(0, 10, 2))}, {"x": x, "y": rng.normal(x @ w)}

    def model(x, y, shift):
        w = numpyro.sample("w", dist.Normal(0, 10).expand([2]))
        column = jnp.linalg.inv(x.T @ x)[1]
        numpyro.sample("y", dist.Normal(x @ (w - shift * column / jnp.sqrt(column[1]))), obs=y)

    for shift in (0.0, 0.15):
        found = check_here(model=partial(model, shift=shift), generator=generate)
        assert found.flagged == bool(shift) and found.detectable_shift < 0.15


def mixed(seed):
    rng = np.random.default_rng(seed)
    shares, effects, turn = rng.dirichlet([2, 2, 2]), rng.normal(size=5), rng.integers(5, 25)
    data = {"y": rng.normal(effects[GROUP] + 2 * (np.arange(30) >= turn), 1)}
    data["counts"] = rng.multinomial(20, shares)
    return {"shares": shares, "effects": effects, "turn": turn}, data


def mixed_in_numpyro(y, counts, lag=0, early=0):
    shares = numpyro.sample("shares", dist.Dirichlet(jnp.full(3, 2.0)))
    effects = numpyro.sample("effects", dist.Normal(jnp.zeros(5)))
    turn = numpyro.sample("turn", dist.DiscreteUniform(5, 24))
    mean = effects[GROUP - lag] + 2 * (jnp.arange(30) >= turn - early)
    numpyro.sample("y", dist.Normal(mean), obs=y)
    numpyro.sample("counts", dist.Multinomial(20, shares), obs=counts)


def mixed_in_pymc(y, counts, early=0):
    with pm.Model() as model:
        pm.Multinomial("counts", 20, pm.Dirichlet("shares", [2, 2, 2]), observed=counts)
        after = np.arange(30) >= pm.DiscreteUniform("turn", 5, 24) - early
        pm.Normal("y", pm.Normal("effects", shape=5)[GROUP] + 2 * after, observed=y)
    return model


@pytest.mark.parametrize(
    ("model", "first"),
    [
        (mixed_in_numpyro, []),
        (mixed_in_pymc, []),
        (partial(mixed_in_numpyro, lag=1), ["effects"]),
        (partial(mixed_in_pymc, early=1), ["turn"]),
    ],
)
def test_simplex_vector_and_discrete_parameters_are_covered(model, first):
    found = check_here(model=model, generator=mixed, simulations=1000)
    assert list(found.suspects[:1]) == first and found.flagged == bool(first)
    assert list(found.terms) == ["the likelihood of y"] * len(first)


def mean(seed, floor=-np.inf):
    rng = np.random.default_rng(seed)
    while (y := rng.normal(mu := rng.normal(), 1, 20)).mean() < floor:
        pass
    return {"mu": mu}, {"y": y}


def mean_in_numpyro(y, law=dist.Normal):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", law())), obs=y)


def test_truths_that_the_model_rules_out_are_a_fault():
    found = check_here(model=partial(mean_in_numpyro, law=dist.HalfNormal), generator=mean)
    assert found.suspects[0] == "mu" and found.impossible["mu"] == pytest.approx(0.5, abs=0.07)


def test_rejecting_data_sets_is_not_taken_for_a_wrong_posterior():
    ours = check_here(model=mean_in_numpyro, generator=mean, keep=lambda data: data["y"].mean() > 0)
    assert not ours.flagged and not ours.tests_prior
    hidden = check_here(model=mean_in_numpyro, generator=partial(mean, floor=0))
    assert hidden.flagged and hidden.may_be_filtered


class BlackBox(Op):
    itypes = otypes = (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(inputs[0] + 0.1)


def test_a_graph_that_jax_cannot_take_is_checked_too():
    def model(y):
        with pm.Model() as built:
            pm.Normal("y", BlackBox()(pm.Normal("mu")), observed=y)
        return built

    found = check_here(model=model, generator=mean, simulations=500)
    assert [(x.probe.kind, x.statistic, x.effect < 0) for x in found.symptoms[:1]] == [
        ("marginal", "shift", True)
    ]


def test_too_few_ready_made_data_sets_vouch_for_nothing():
    found = check_here(model=mean_in_numpyro, datasets=[mean(seed) for seed in range(40)])
    assert "data sets or more" in found.unavailable and not found.flagged
    found = check_here(model=mean_in_numpyro, datasets=[mean(seed) for seed in range(200)])
    assert found.simulations < 200 and 0.25 < found.detectable_shift < 1 and not found.flagged


def test_a_block_is_stored_whole():
    tally = tally_here(model=mean_in_numpyro, generator=mean, simulations=1)[0]
    back = decode(encode(CheckedBlock(0, 1.0, tally))).tally
    np.testing.assert_array_equal(back.sums, tally.sums)
    assert back.probes == tally.probes and back.simulations == 250
    assert decode(encode(CheckedBlock(0, 1.0, Tally(unavailable="why")))).tally.unavailable == "why"


def test_an_accelerator_gives_the_same_tallies(monkeypatch):
    def tally(model):
        return tally_here(250, model=model, generator=line, table=TABLE)[0]

    apart = tally(partial(in_numpyro, fault="rate"))
    monkeypatch.setattr("sbc_dropout.frameworks.numpyro.has_accelerator", lambda: True)
    monkeypatch.setattr("sbc_dropout.calibration.sharing._targets", {})
    monkeypatch.setattr("sbc_dropout.calibration.sharing._studies", {})
    batches = []
    compile_batched = jax_setup.compile_batched
    monkeypatch.setattr(
        jax_setup, "compile_batched", lambda *x: batches.append(x[1]) or compile_batched(*x)
    )
    together = tally(partial(in_numpyro, fault="rate"))
    assert batches == [256] and together.probes == apart.probes
    np.testing.assert_allclose(together.sums, apart.sums, rtol=1e-6, atol=1e-6)
