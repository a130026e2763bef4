"""One contract for every sampler in the registry, on a user's model and on Model 3."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from scipy import stats

from sbc_dropout import InputError, calibrate, numpyro_model, pymc_model, run_experiment
from sbc_dropout.core.records import Settings
from sbc_dropout.dropout.generator import draw_respondents
from sbc_dropout.dropout.implementations.numpyro_summed_out import summed_out
from sbc_dropout.frameworks.loading import load_model
from sbc_dropout.frameworks.targets import own_data_target
from sbc_dropout.samplers.registry import SAMPLERS, BatchedNutsOptions, prepare_sampler
from tests.helpers import (
    SAPA_MODEL,
    assert_matches,
    assert_repeatable_without_compiling,
    moments,
    survey_job,
)

CASES = [(name, framework) for name, entry in SAMPLERS.items() for framework in entry.frameworks]
CASES = [case for case in CASES if case[1] != "Stan"]  # test_stan.py has a user's program.
X = np.array([-1.0, -0.5, 0.0, 0.5, 1.0])
TRUTH = {"theta": 0.2, "omega": 0.6, "beta0": 4.6, "beta1": -0.1}


def in_pymc(y):
    with pm.Model() as model:
        scale, slopes = pm.LogNormal("scale", 1, 2), pm.Normal("slopes", 0, 3, shape=2)
        pm.Normal("y", pm.math.log(scale) + slopes[0] * X, 1, observed=y)
    return model


def in_numpyro(y):
    from jax.numpy import log

    scale = numpyro.sample("scale", dist.LogNormal(1, 2))
    slopes = numpyro.sample("slopes", dist.Normal(0, 3).expand([2]))
    numpyro.sample("y", dist.Normal(log(scale) + slopes[0] * X), obs=y)


def exact(y):
    """Independent normals on the unconstrained scale, which every sampler here can match."""
    level, slope = len(y) + 1 / 4, X @ X + 1 / 9
    return {
        "log scale": {"mean": (y.sum() + 1 / 4) / level, "sd": level**-0.5},
        "slope": {"mean": X @ y / slope, "sd": slope**-0.5},
        "unused": {"mean": 0, "sd": 3},
    }


@pytest.mark.parametrize(("name", "framework"), CASES)
def test_a_users_model_gets_its_exact_posterior(name, framework, monkeypatch):
    model = load_model({"PyMC": in_pymc, "NumPyro": in_numpyro}[framework], {"y": X})
    fitter = prepare_sampler(name, own_data_target(model), Settings(draws=1000))
    datasets = [{"y": 2 * X + 1}, {"y": 3 - X}]
    posteriors = assert_repeatable_without_compiling(fitter, datasets, monkeypatch)
    for data, (draws, *_) in zip(datasets, posteriors, strict=True):
        slope, unused = np.moveaxis(draws["slopes"], -1, 0)
        found = {"log scale": np.log(draws["scale"]), "slope": slope, "unused": unused}
        assert_matches(found, exact(data["y"]))


@pytest.mark.parametrize("name", ["nuts", "numpyro_nuts"])
def test_a_batch_gives_each_data_set_its_own_posterior_whatever_its_company(name):
    target = own_data_target(load_model(in_numpyro, {"y": X}))
    fitter = prepare_sampler(name, target, Settings(), BatchedNutsOptions(batch=3))
    datasets = [{"y": 2 * X + 1}, {"y": 3 - X}]
    posteriors = fitter.fit_many(datasets, [1, 2])
    for data, (draws, *_) in zip(datasets, posteriors, strict=True):
        slope, unused = np.moveaxis(draws["slopes"], -1, 0)
        found = {"log scale": np.log(draws["scale"]), "slope": slope, "unused": unused}
        assert_matches(found, exact(data["y"]), 0.2, 0.2)
    assert fitter.batch == 3
    np.testing.assert_allclose(fitter.fit(datasets[1], 2).draws["scale"], posteriors[1][0]["scale"])


def test_only_a_numpyro_model_takes_a_batch():
    target = own_data_target(load_model(in_pymc, {"y": X}))
    with pytest.raises(InputError, match="only a NumPyro model"):
        prepare_sampler("nuts", target, Settings(), BatchedNutsOptions(batch=3))


@pytest.mark.parametrize("name", SAMPLERS)
def test_model_3_gets_a_posterior_near_the_references(name, monkeypatch):
    """Near, since some approximate, and mean-field VI is known to be too narrow on correlated β.

    The survey is short, since on SAPA's NumPyro's own starts often end in a minor mode.
    """
    adapters = {"NumPyro": "numpyro", "PyMC": "pymc_marginal", "Stan": "stan"}
    adapter = next(adapters[x] for x in adapters if x in SAMPLERS[name].frameworks)
    settings = {
        "priors": "sapa",
        "respondents": 600,
        "survey": {"items_per_page": [4, 4, 4], "stop_page": 2},
    }
    one_run = (
        {"draws": 500} if name == "nuts" else {}
    )  # A longer one is compiled when it is needed.
    jobs = (
        survey_job(adapter, {"sampler": name} | one_run, **settings),
        survey_job("reference", {}, **settings),
    )
    fitters = [job.adapter.prepare(job.study, job.settings) for job in jobs]
    surveys = [jobs[0].simulate(index).data for index in range(2)]
    posterior, _ = assert_repeatable_without_compiling(fitters[0], surveys, monkeypatch)
    reference = moments(fitters[1].fit(surveys[0], 1).draws, ("theta", "omega", "beta0", "beta1"))
    assert_matches(posterior.draws, reference, 0.3, 0.7 if name == "vi" else 0.2)


@pytest.mark.parametrize(
    ("adapter", "sampler"),
    [
        ("pymc_marginal", "laplace"),
        ("pymc_auto", "pymc_nuts"),
        ("weibull_marginal", "numpyro_nuts"),
    ],
)
def test_the_pymc_statements_take_the_registrys_samplers(adapter, sampler):
    data = {"answered": draw_respondents(SAPA_MODEL, TRUTH, 100, np.random.default_rng(0)).answered}
    job = survey_job(adapter, {"sampler": sampler, "draws": 300}, priors="sapa", respondents=100)
    draws = job.adapter.prepare(job.study, job.settings).fit(data, 1).draws
    assert draws["theta"].mean() == pytest.approx(0.2, abs=0.07)
    assert draws["omega"].mean() == pytest.approx(0.6, abs=0.12)


def test_stock_pymc_nuts_has_the_defaults_of_pm_sample():
    theirs = pm.sample(model=in_pymc(X), cores=1, progressbar=False, random_seed=1)["posterior"]
    target = own_data_target(load_model(in_pymc, {"y": X}))
    ours = prepare_sampler("pymc_nuts", target, Settings()).fit({"y": X}, 1).draws
    assert ours["scale"].shape == theirs["scale"].shape
    assert theirs.attrs["tuning_steps"] == 400 and theirs.attrs["inference_library"] == "nutpie"


def test_smc_finds_both_modes_and_keeps_an_ordered_prior():
    def model(y):
        with pm.Model() as built:
            ordered = pm.distributions.transforms.ordered
            pm.Normal("cuts", [-1e-3, 1e-3], 1, transform=ordered)
            pm.Normal("y", pm.Normal("root", 0.2, 1) ** 2, 0.2, observed=y)
        return built

    target = own_data_target(load_model(model, {"y": np.array([4.0])}))
    draws = prepare_sampler("smc", target, Settings(draws=2000)).fit(target.example, 1).draws
    odds = stats.norm.pdf(2, 0.2) / stats.norm.pdf(-2, 0.2)
    assert (draws["root"] > 0).mean() == pytest.approx(odds / (1 + odds), abs=0.07)
    assert draws["cuts"][..., 1].mean() == pytest.approx(np.pi**-0.5, abs=0.07)


def test_laplace_says_so_when_there_is_no_peak():
    def funnel(y):
        scale = numpyro.sample("scale", dist.HalfCauchy(5))
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("means", dist.Normal(X * 0, scale)), 9), obs=y
        )

    fitter = prepare_sampler("laplace", own_data_target(load_model(funnel, {"y": X})), Settings())
    with pytest.raises(InputError, match="did not end at a peak"):
        fitter.fit({"y": X}, 1)


def sorted_draws(data, *, seed):
    """Exact and independent, but in an order that R-hat would take for a drifting chain."""
    mean = data["y"].sum() / (len(X) + 1)
    return {"mu": np.sort(np.random.default_rng(seed).normal(mean, (len(X) + 1) ** -0.5, 400))}


def test_independent_draws_have_no_r_hat(tmp_path):
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=y)

    approaches = {"few": {"sampler": "laplace", "draws": 8}, "mine": {"adapter": sorted_draws}}
    results = calibrate(
        model, tmp_path, table={"y": X}, simulations=40, approaches=approaches, density_check=0
    )
    assert results.verdicts["verdict"].tolist() == ["inconclusive"] * 2
    assert results.ranks["rhat"].isna().all() and not results.verdicts["unconverged"].any()


def off_by_a_page(data, *, seed):
    """The tuned sampler, given a density in which ψ belongs to the page before."""
    import jax.numpy as jnp

    from sbc_dropout.dropout.implementations.numpyro import make_potential
    from sbc_dropout.dropout.tuned.sampler import make_fitter

    def wrong(point, cells):
        return make_potential(SAPA_MODEL)(point - jnp.array([0, 0, point[3], 0]), cells)

    if not hasattr(off_by_a_page, "fitter"):
        off_by_a_page.fitter = make_fitter(SAPA_MODEL, wrong, Settings())
    return off_by_a_page.fitter.fit(data, seed)


def own_statement(counts, people, log_choose):
    summed_out(SAPA_MODEL, {"counts": counts, "people": people, "log_choose": log_choose})


def extended(answered):
    with pymc_model(answered, priors="sapa") as model:
        pm.Deterministic("finish", (1 - model["theta"]) ** 13)
    return model


def wrapped(answered):
    numpyro_model(answered, priors="sapa")()


@pytest.mark.parametrize("model", [extended, wrapped])
def test_a_take_home_model_is_built_for_each_survey(model):
    """Its starts follow the counts that it was built from."""
    approach = {"sampler": "laplace", "options": {"model": model, "starts": 2}}
    job = survey_job("mine", approach, priors="sapa", respondents=500)
    truth, data, *_ = job.simulate(3)
    draws = job.adapter.prepare(job.study, job.settings).fit(data, 1).draws
    assert draws["omega"].mean() == pytest.approx(truth["omega"], abs=0.08)


def test_the_tuned_sampler_does_not_hide_a_wrong_density(tmp_path, without_pages):
    """Its starts and proposals come from the right density, so it might have."""
    approaches = {
        "wrong": {"adapter": off_by_a_page},
        "mine": {"sampler": "laplace", "options": {"model": own_statement}},
    }
    settings = {"priors": "sapa", "respondents": 2000, "simulations": 16, "approaches": approaches}
    results = run_experiment(settings | {"density_check": 250}, tmp_path, workers=1)
    assert results.verdicts["verdict"].tolist() == ["biased", "faithful"]
    assert "beta0" in results.verdicts["flagged"]["wrong"]
    assert results.verdicts.loc["mine", ["model", "sampler"]].tolist() == [
        "own_statement",
        "Laplace",
    ]
