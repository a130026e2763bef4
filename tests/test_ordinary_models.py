"""Models as people write them: each is simulated from the density that its sampler gets."""

import subprocess
import sys

import bambi as bmb
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytest
from numpyro import factor, handlers, plate, sample
from numpyro.contrib.control_flow import scan
from scipy import integrate, stats

from sbc_dropout import InputError, calibrate
from sbc_dropout.calibration.adapters import SampledModel
from sbc_dropout.calibration.own_models import _STATE
from sbc_dropout.calibration.scoring import score_fit
from sbc_dropout.comparison.own_model import OwnModel
from sbc_dropout.core.records import Posterior, Settings
from sbc_dropout.engine.code import user_code
from sbc_dropout.experiment.sources import load_table
from sbc_dropout.frameworks.loading import load_model
from sbc_dropout.samplers.registry import BatchedNutsOptions
from sbc_dropout.stats.posterior import has_converged, summarise_posterior
from tests.helpers import ROOT, assert_matches, draw, prepared, study_of

ORDERED = pm.distributions.transforms.ordered
Y = np.array([0.5, 1.5, 2.0, 4.0, 3.0, 1.0])
GAPS = np.where(np.arange(6) == 2, np.nan, Y)


def many(study, count=500):
    made = [draw(study, seed) for seed in range(count)]
    names = dict.fromkeys(made[0].truth, "truth") | dict.fromkeys(study.example, "data")
    return {name: np.array([getattr(s, part)[name] for s in made]) for name, part in names.items()}


def assert_standard_normal(values):
    assert stats.kstest(np.ravel(values), "norm").pvalue > 0.001


def log_likelihood(study, data, **values):
    return study.derive({name: np.array([x]) for name, x in values.items()}, data)["log_likelihood"]


def test_an_ordered_prior_tilts_its_hyperparameter_too():
    def model(y):
        with pm.Model() as built:
            gap = pm.Normal("gap")
            cuts = pm.Normal("cuts", gap * np.array([0, 1.0]), transform=ORDERED, initval=[0, 1])
            pm.Normal("y", cuts.sum(), observed=y)
        return built

    def weight(gap):
        return stats.norm.pdf(gap) * stats.norm.cdf(gap / 2**0.5)

    drawn = many(study_of(model))
    assert (np.diff(drawn["cuts"]) > 0).all()
    mean = 2 * integrate.quad(lambda gap: gap * weight(gap), -9, 9)[0]
    assert drawn["gap"].mean() == pytest.approx(mean, abs=0.12) and mean > 0.4


def test_many_exchangeable_cutpoints_are_their_order_statistics():
    def model(y):
        with pm.Model() as built:
            cuts = pm.Normal("cuts", 0, 1, shape=12, transform=ORDERED, initval=np.arange(12))
            pm.OrderedLogistic("y", 0, cuts, observed=y, compute_p=False)
        return built

    drawn = many(study_of(model, {"y": np.arange(6)}), 200)
    assert (np.diff(drawn["cuts"]) > 0).all()
    assert_standard_normal(drawn["cuts"])


def cut_in_pymc(y):
    with pm.Model() as model:
        mu = pm.Normal("mu", initval=1)
        pm.Potential("positive", pm.math.switch(mu > 0, 0, -np.inf))
        pm.Normal("y", mu, observed=y)
    return model


def cut_in_numpyro(y):
    mu = sample("mu", dist.Normal())
    factor("positive", jnp.where(mu > 0, 0, -jnp.inf))
    sample("y", dist.Normal(mu), obs=y)


@pytest.mark.parametrize("model", [cut_in_pymc, cut_in_numpyro])
def test_a_hard_constraint_cuts_the_prior(model):
    assert stats.kstest(many(study_of(model), 200)["mu"], "halfnorm").pvalue > 0.001


def test_a_categorical_column_keeps_its_order_for_bambi():
    levels = ["low", "middle", "high", "beyond"]
    answers = pd.Categorical(np.tile(levels, 3), levels, ordered=True)
    table = load_table(pd.DataFrame({"x": np.arange(12) / 6, "answer": answers}), ROOT)
    study = study_of(lambda df: bmb.Model("answer ~ 0 + x", df, family="cumulative"), table)
    assert study.statement.model.signature.observations["answer"].tolist() == [0, 1, 2, 3] * 3
    assert (np.diff(many(study, 30)["threshold"]) > 0).all()


def test_an_outcome_and_the_latents_below_it_come_from_one_pass():
    def model(y):
        with pm.Model() as built:
            seen = pm.Normal("seen", pm.Normal("mu"), observed=y)
            pm.Normal("z", seen, 0.5)
        return built

    drawn = many(study_of(model), 100)
    assert_standard_normal((drawn["z"] - drawn["seen"]) / 0.5)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_the_missing_and_seen_parts_of_a_vector_come_from_one_pass():
    def model(y):
        with pm.Model() as built:
            pm.MvNormal("y", pm.Normal("mu") * np.ones(6), 4 + 0.01 * np.eye(6), observed=y)
        return built

    drawn = many(study_of(model, {"y": GAPS}), 100)
    assert_standard_normal((drawn["y_unobserved"][:, 0] - drawn["y_observed"][:, 0]) / 0.02**0.5)


def test_numpyros_way_of_imputing_is_simulated_with_its_density():
    def model(y):
        law = dist.Normal(sample("mu", dist.Normal()), 2)
        filled = jnp.asarray(y).at[np.array([2])].set(sample("gap", law.expand([1]).mask(False)))
        sample("y", law, obs=filled)

    study = study_of(model, {"y": GAPS})
    drawn = many(study, 200)
    assert_standard_normal((drawn["gap"][:, 0] - drawn["mu"]) / 2)
    data = draw(study).data
    known = stats.norm.logpdf(np.delete(data["y"], 2), 1, 2).sum()
    assert log_likelihood(study, data, mu=1.0, gap=[0.0]) == pytest.approx(known)


def masked(y):
    law = dist.Normal(sample("mu", dist.Normal()))
    with handlers.mask(mask=~np.isnan(y)):
        sample("y", law, obs=np.nan_to_num(y))


def imputed(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=y)
    return model


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("model", [masked, imputed])
def test_an_adapter_gets_the_simulated_column_with_its_gaps(model):
    study = study_of(model, {"y": GAPS})
    data = draw(study).data
    assert np.flatnonzero(np.isnan(data["y"])).tolist() == [2] and not set(data["y"]) & set(GAPS)
    known = stats.norm.logpdf(np.delete(data["y"], 2), 1).sum()
    assert log_likelihood(study, data, mu=1.0, y_unobserved=[0.0]) == pytest.approx(known)


def test_a_formula_keeps_the_names_that_it_uses():
    study = study_of(lambda df: bmb.Model("y ~ np.log(x)", df), {"x": Y, "y": Y[::-1]})
    assert "np.log(x)" in draw(study).truth


def test_a_gap_in_a_covariate_is_refused():
    def model(x, y):
        sample("y", dist.Normal(sample("slope", dist.Normal()) * x), obs=y)

    with pytest.raises(InputError, match="'x' has no value in record 3"):
        load_model(model, {"x": GAPS, "y": Y})


def scan_by_condition(y):
    rho = sample("rho", dist.Uniform(-0.9, 0.9))
    with handlers.condition(data={"y": y}):
        scan(lambda last, _: (sample("y", dist.Normal(rho * last)), None), 0.0, None, length=len(y))


def scan_by_obs(y):
    rho = sample("rho", dist.Uniform(-0.9, 0.9))
    scan(lambda last, seen: (sample("y", dist.Normal(rho * last), obs=seen), None), 0.0, y)


def own_lags(y):
    rho = sample("rho", dist.Uniform(-0.9, 0.9))
    sample("y", dist.Normal(rho * jnp.append(0.0, y[:-1])), obs=y)


def own_lags_in_pymc(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("rho", -0.9, 0.9) * np.append(0.0, y[:-1]), observed=y)
    return model


def lagged(y):
    return np.concatenate([np.zeros_like(y[..., :1]), y[..., :-1]], axis=-1)


@pytest.mark.parametrize(
    ("model", "held"),
    [(scan_by_condition, False), (scan_by_obs, False), (own_lags, True), (own_lags_in_pymc, True)],
)
def test_a_series_follows_its_own_past_or_the_real_one_on_both_sides(model, held):
    study = study_of(model, {"y": Y})
    drawn = many(study, 200)
    assert_standard_normal(drawn["y"] - drawn["rho"][:, None] * lagged(Y if held else drawn["y"]))
    data = draw(study).data
    expected = stats.norm.logpdf(data["y"], 0.5 * lagged(Y if held else data["y"])).sum()
    assert log_likelihood(study, data, rho=0.5) == pytest.approx(expected)
    assert ("held at your real values" in "".join(study.conditions)) == held


@pytest.mark.parametrize("model", [own_lags, own_lags_in_pymc])
def test_another_statement_of_a_true_series_gets_the_simulated_lags(model):
    study = study_of(scan_by_obs, {"y": Y})
    fitter = prepared("laplace", study, Settings(options={"model": user_code(model, ROOT)}))
    y = 3 * 0.5 ** np.arange(6) * 50
    assert fitter.fit({"y": y}, 1).draws["rho"].mean() == pytest.approx(0.5, abs=0.01)
    assert ("compiled it anew" in "".join(fitter.conditions)) == (model is own_lags_in_pymc)


def test_a_site_is_not_the_argument_of_its_name():
    def model(y):
        mu = sample("mu", dist.Normal(np.log(y).mean(), 1))
        sample("y", dist.Normal(mu), obs=jnp.log(y))

    study = study_of(model, {"y": Y})
    data = draw(study).data
    mean = (np.log(Y).mean() + data["y"].sum()) / 7
    draws = prepared("laplace", study, Settings()).fit(data, 1).draws
    assert_matches(draws, {"mu": {"mean": mean, "sd": 7**-0.5}})
    assert "The priors depend on 'y'" in study.conditions[0]


def test_compare_fits_a_residual_as_numpyro_would():
    def model(y):
        sample("residual", dist.Normal(), obs=y - sample("mu", dist.Normal()))

    candidate = OwnModel(user_code(model, ROOT), {"y": Y}, "none")
    posterior = candidate.compile(Settings(None, 1, 200, thorough=True)).fit(candidate.data(0), 1)
    assert_matches(posterior.draws, {"mu": {"mean": Y.sum() / 7, "sd": 7**-0.5}})
    assert candidate.data(0)["residual"].tolist() == Y.tolist()


@pytest.mark.parametrize("scale", [np.asarray, np.log])
def test_the_real_outcome_never_reaches_an_adapter_under_its_own_name(scale):
    def model(x, y):
        sample("obs", dist.Normal(sample("slope", dist.Normal()) * x), obs=scale(y))

    data = draw(study_of(model, {"x": Y.copy(), "y": Y})).data
    assert data["x"].tolist() == data["y_observed"].tolist() == Y.tolist()
    if scale is np.log:
        with pytest.raises(KeyError, match="'y' is your real outcome"):
            data["y"]
    else:
        assert data["y"].tolist() == data["obs"].tolist() != Y.tolist()


def counts_in_pymc(y):
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Uniform("log_rate", 5, 60)), observed=y)
    return model


def counts_in_numpyro(y):
    sample("y", dist.Poisson(jnp.exp(sample("log_rate", dist.Uniform(5, 60)))), obs=y)


@pytest.mark.parametrize("model", [counts_in_pymc, counts_in_numpyro])
def test_counts_are_right_at_large_rates_and_redrawn_if_they_overflow(model):
    study = study_of(model, {"y": np.arange(6)})
    drawn = many(study, 300)
    rate = np.exp(drawn["log_rate"])[:, None]
    assert_standard_normal(((drawn["y"] - rate) / rate**0.5)[rate[:, 0] < 1e12])
    assert drawn["y"].min() > 0 and sum(draw(study, seed).rejected for seed in range(30)) > 3


def test_constant_entries_are_neither_tested_nor_watched(tmp_path):
    def model(y):
        root = sample("root", dist.LKJCholesky(2, 2.0))
        sample("pairs", dist.MultivariateNormal(jnp.zeros(2), scale_tril=root), obs=y.reshape(3, 2))

    results = calibrate(
        model, tmp_path, table={"y": Y}, simulations=6, reference=0, density_check=250
    )
    assert results.verdicts["verdict"].item() == "inconclusive"
    assert set(results.ranks["quantity"]) == {"root[1,0]", "root[1,1]", "log_likelihood"}
    assert "nuts: It ran in float64" in (tmp_path / "index.html").read_text()


def test_a_constant_that_is_wrong_or_alone_is_still_a_stuck_chain():
    study = study_of(lambda y: sample("y", dist.Normal(sample("v", dist.Normal(Y)).sum()), obs=y))
    simulation = draw(study)
    draws = np.random.default_rng(0).normal(size=(2, 100, 6))
    draws[..., 0] = 0
    assert has_converged(summarise_posterior({"v": draws}, {}))
    assert not has_converged(summarise_posterior({"v": 0 * draws}, {}))
    assert not score_fit(study, 1, 0, simulation, Posterior({"v": draws})).converged


def test_a_discrete_support_need_not_start_at_0():
    def model(y):
        late = jnp.arange(6) >= sample("change", dist.DiscreteUniform(3, 5))
        sample("y", dist.Normal(late + 0 * sample("unused", dist.Normal())), obs=y)

    y = np.array([0, 0, 0, 0.2, 0.9, 1.0])
    draws = prepared("nuts", study_of(model, {"y": y}), Settings()).fit({"y": y}, 1).draws["change"]
    odds = np.array([stats.norm.pdf(y, np.arange(6) >= k).prod() for k in (3, 4, 5)])
    shares = np.bincount(draws.ravel(), minlength=6) / draws.size
    np.testing.assert_allclose(shares, np.r_[0, 0, 0, odds / odds.sum()], atol=0.05)


def test_pymc_leaps_between_a_change_points_modes():
    def model(y):
        with pm.Model() as built:
            at = pm.DiscreteUniform("at", 0, 39)
            pm.Normal("y", 5.0 * pm.math.eq(at, np.arange(40)), observed=y)
        return built

    y = 5.0 * np.isin(np.arange(40), (1, 38))
    draws = prepared("nuts", study_of(model, {"y": y}), Settings()).fit({"y": y}, 1).draws["at"]
    np.testing.assert_allclose((draws == 1).mean(axis=1), 0.5, atol=0.2)


def test_an_enumerated_mixture_is_summed_out_row_by_row():
    def model(y):
        share = sample("share", dist.Beta(1, 1))
        with plate("rows", len(y)):
            kind = sample("kind", dist.Bernoulli(share), infer={"enumerate": "parallel"})
            sample("y", dist.Normal(20.0 * kind), obs=y)

    y = np.array([0, 1, -1, 0, 20, 19.0])
    study = study_of(model, {"y": y})
    draws = prepared("nuts", study, Settings()).fit({"y": y}, 1).draws
    assert_matches(draws, {"share": {"mean": 3 / 8, "sd": stats.beta(3, 5).std()}}, 0.2)
    terms = study.binding.model.log_likelihood({"share": np.array([0.3])}, {"y": y})
    exact = np.log(0.7 * stats.norm.pdf(y) + 0.3 * stats.norm.pdf(y, 20))
    np.testing.assert_allclose(terms, [exact])


def test_a_column_against_a_row_is_refused_with_both_shapes():
    def model(y):
        sample("obs", dist.Normal(sample("slope", dist.Normal()) * Y), obs=y[:, None])

    with pytest.raises(InputError, match=r"shape \(6, 1\) under a distribution of shape \(6,\)"):
        draw(study_of(model, {"y": Y}))


def test_float32_can_be_chosen():
    study = study_of(lambda y: sample("y", dist.Normal(sample("mu", dist.Normal())), obs=y))
    adapter = SampledModel("nuts", _STATE, "nuts", BatchedNutsOptions())
    fitter = adapter.prepare(study, Settings(options={"precision": "float32"}))
    data = draw(study).data
    draws = fitter.fit(data, 1).draws
    assert draws["mu"].dtype == np.float32 and fitter.conditions == ("It ran in float32.",)
    assert_matches(draws, {"mu": {"mean": data["y"].sum() / 5, "sd": 5**-0.5}}, 0.2)


SCRIPT = """
import jax, numpy as np, numpyro, numpyro.distributions as dist, sbc_dropout

def model(level):
    ordered = dist.transforms.OrderedTransform()
    law = dist.TransformedDistribution(dist.Normal().expand([2]), ordered)
    numpyro.sample("level", dist.OrderedLogistic(0.0, numpyro.sample("cuts", law)), obs=level)

def fit(data, *, seed):
    return {"cuts": np.random.default_rng(seed).normal(size=(20, 2)) + [-5, 5]}

settings = {"table": {"level": np.arange(3)}, "approaches": {"a": {"adapter": fit}}}
results = sbc_dropout.calibrate(model, simulations=2, density_check=0, **settings)
assert len(results.rank_quantity(lambda draws, data: draws["cuts"][:, 0])) == 2
assert jax.numpy.ones(1).dtype == np.float32
"""


def test_a_script_with_numpyro_at_its_top_runs_and_keeps_its_precision(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_the_default_sampler_retries_unless_its_lengths_are_set():
    def ridge(y):
        a, b = sample("a", dist.Normal(0, 100)), sample("b", dist.Normal(0, 100))
        sample("y", dist.Normal(a + b, 0.03), obs=y)

    study, data = study_of(ridge, {"y": np.ones(4)}), {"y": np.ones(4)}
    fitter = prepared("nuts", study, Settings())
    retried = next(fit for seed in range(9) if (fit := fitter.fit(data, seed)).retried)
    assert retried.notes[0] == "needed a second run, of 4 × (1,000 + 1,000)"
    assert_matches(retried.draws, {"a": {"mean": 0.5, "sd": 100 / 2**0.5}})
    fixed = prepared("nuts", study, Settings(draws=500))
    assert not any(fixed.fit(data, seed).retried for seed in range(9))
