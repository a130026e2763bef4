"""Model 3 as an ordinary model, under each library's own sampler and default starts."""

import inspect
import subprocess
import sys

import jax
import numpy as np
import pymc as pm
import pytest
from numpyro import infer

import sbc_dropout
from sbc_dropout import InputError, numpyro_model, pymc_model
from sbc_dropout.dropout.likelihood import Histogram, log_likelihood
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.survey import Survey
from tests.helpers import assert_matches, reference_values, sapa_like


def test_pm_sample_matches_the_published_posterior(shared):
    model = pymc_model(sapa_like(shared))
    draws = pm.sample(model=model, chains=4, cores=1, random_seed=1, progressbar=False)["posterior"]
    assert_matches(draws, reference_values(shared)["posteriors"][0]["parameters"])


def test_numpyros_mcmc_matches_it_in_its_default_precision(shared):
    model = numpyro_model(sapa_like(shared))
    with jax.enable_x64(False):
        lengths = {"num_warmup": 500, "num_samples": 500, "num_chains": 4}
        mcmc = infer.MCMC(
            infer.NUTS(model), **lengths, chain_method="vectorized", progress_bar=False
        )
        mcmc.run(jax.random.key(1))
        draws = {name: np.asarray(x, float) for name, x in mcmc.get_samples().items()}
    assert_matches(draws, reference_values(shared)["posteriors"][0]["parameters"])


@pytest.mark.parametrize("stop_page", [None, 2])
def test_both_have_the_likelihood_of_the_numba_kernels_and_the_stated_priors(stop_page):
    from scipy import stats

    answered, priors = np.array([0, 3, 5, 5, 9, 16]), {"beta1": "Normal(0, 2)"}
    survey = {"items_per_page": [5, 7, 4], "stop_page": stop_page}
    values = {"theta": 0.3, "beta0": 1.0, "beta1": -0.2} | ({"omega": 0.4} if stop_page else {})
    model = Model("model3", Survey((5, 7, 4), stop_page), {})
    expected = log_likelihood(model, values, Histogram.of(answered))[0]
    expected += stats.cauchy.logpdf(1.0) + stats.norm.logpdf(-0.2, 0, 2)
    built = pymc_model(answered, survey, priors)
    built.rvs_to_initial_values.update(dict.fromkeys(built.free_RVs))
    plain = pm.model.transform.conditioning.remove_value_transforms(built)
    assert plain.compile_logp(mode="FAST_COMPILE")(values) == pytest.approx(expected)
    found, _ = infer.util.log_density(numpyro_model(answered, survey, priors), (), {}, values)
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("answered", "said"),
    [([1, 323], "323 at position 1"), ([1.5], "whole"), ([np.nan], "nan"), ([], "one count a")],
)
def test_impossible_counts_are_refused(answered, said):
    with pytest.raises(InputError, match=said):
        pymc_model(answered)


def test_the_callers_precision_is_left_alone():
    code = (
        "import jax, sbc_dropout; sbc_dropout.numpyro_model([70]); print(jax.numpy.ones(1).dtype)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "float32", done.stderr


@pytest.mark.parametrize("name", sorted(set(sbc_dropout.__all__) - {"InputError"}))
def test_help_shows_every_parameter_of_a_public_function(name):
    parameters = inspect.signature(getattr(sbc_dropout, name)).parameters.values()
    assert all("VAR" not in each.kind.name for each in parameters)


def test_assert_calibrated_takes_all_that_calibrate_does():
    theirs, ours = (
        set(inspect.signature(function).parameters)
        for function in (sbc_dropout.calibrate, sbc_dropout.assert_calibrated)
    )
    assert theirs == ours
