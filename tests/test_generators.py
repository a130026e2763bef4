"""Calibrations with no model: a generator and an adapter, or fits that already exist."""

import numpy as np
import pymc as pm
import pytest
from arviz_base import from_dict

from sbc_dropout import InputError, calibrate, calibrate_draws, rebuild_report
from sbc_dropout.core.records import Settings
from tests.helpers import assert_matches, draw, prepared, study_of

pytestmark = pytest.mark.usefixtures("without_pages")


def generator(seed):
    rng = np.random.default_rng(seed)
    slope, x = rng.normal(), rng.normal(size=rng.integers(16, 24))
    return {"slope": slope}, {"x": x, "y": rng.normal(slope * x)}


def fit(data, *, seed, share=1.0):
    x, y = (data[name][: round(share * len(data[name]))] for name in "xy")
    precision = 1 + x @ x
    return {"slope": np.random.default_rng(seed).normal(x @ y / precision, precision**-0.5, 200)}


def test_a_generator_alone_tells_a_posterior_from_one_that_ignores_data(tmp_path):
    approaches = {
        "right": {"adapter": fit, "simulations": 400},
        "prior": {"adapter": fit, "options": {"share": 0}},
        "a quarter": {"adapter": fit, "options": {"share": 0.25}},
    }
    results = calibrate(None, tmp_path, generator=generator, approaches=approaches, workers=1)
    assert results.verdicts["verdict"].tolist() == ["faithful", "biased", "biased"]
    assert "distance_from_guess" in results.verdicts["flagged"]["prior"]


def with_a_design(seed):
    rng = np.random.default_rng(seed)
    x, slopes = rng.normal(size=(25, 2)), rng.normal(size=2)
    return {"slopes": slopes}, {"x": x, "y": rng.normal(x @ slopes)}


def hashed(seed):
    """No summary of ours tells the parameter."""
    rng = np.random.default_rng(seed)
    slopes = rng.normal(size=2)
    return {"slopes": slopes}, {"y": np.sin(1e3 * slopes)}


@pytest.mark.parametrize(
    ("simulate", "verdict"), [(with_a_design, "biased"), (hashed, "inconclusive")]
)
def test_the_prior_is_not_faithful_whether_or_not_the_guess_learns(simulate, verdict, tmp_path):
    def prior(data, *, seed):
        return {"slopes": np.random.default_rng(seed).normal(size=(100, 2))}

    settings = {"approaches": {"prior": {"adapter": prior}}, "simulations": 450, "workers": 1}
    results = calibrate(None, tmp_path, generator=simulate, **settings)
    assert results.verdicts["verdict"].item() == verdict


def test_a_covariate_that_pymc_holds_as_a_constant_still_follows_the_generator():
    def model(x, y):
        with pm.Model() as built:
            pm.Normal("obs", pm.Normal("slope") * x, observed=y)
        return built

    study = study_of(model, {"unused": np.ones(1)}, generator=generator)
    data = draw(study, 5).data
    precision = 1 + data["x"] @ data["x"]
    exact = {"slope": {"mean": data["x"] @ data["y"] / precision, "sd": precision**-0.5}}
    assert_matches(prepared("laplace", study, Settings()).fit(data, 1).draws, exact)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "needs a `model`, a `generator`"),
        ({"generator": generator}, "the study has no `model`"),
        ({"generator": generator, "posterior": True}, "drop datasets, simulator and posterior"),
        ({"generator": lambda seed: 1, "approaches": {"a": {"adapter": fit}}}, "two mappings"),
    ],
)
def test_a_study_that_lacks_a_part_says_which(settings, said, tmp_path):
    with pytest.raises(InputError, match=said):
        calibrate(None, tmp_path, workers=1, **settings)


def conjugate(count=400, shift=0.0, learns=True):
    rng = np.random.default_rng(0)
    truths = rng.normal(size=(count, 2))
    centres = (truths + rng.normal(size=(count, 2))) / 2 * learns
    draws = centres[:, None] + shift + rng.normal(size=(count, 200, 2)) * 0.5 ** (learns / 2)
    return {"mu": truths}, {"mu": draws}


def test_ready_made_fits_get_a_verdict_that_says_what_it_shows(tmp_path):
    results = calibrate_draws(*conjugate(), tmp_path)
    assert results.verdicts["verdict"].item() == "faithful"
    assert "not that it used all of the data" in (tmp_path / "summary.json").read_text()
    truths, draws = conjugate()
    in_order = calibrate_draws(
        truths["mu"][:, 0], np.sort(draws["mu"][..., 0]), tmp_path / "sorted"
    )
    assert in_order.verdicts["verdict"].item() == "faithful"
    assert rebuild_report(tmp_path).ranks.equals(results.ranks)
    assert calibrate_draws(*conjugate(100, 0.5), tmp_path).verdicts["verdict"].item() == "biased"


def test_the_prior_is_never_faithful_though_its_ranks_are_uniform(tmp_path):
    results = calibrate_draws(*conjugate(learns=False), tmp_path)
    assert results.verdicts["verdict"].item() == "inconclusive"
    assert "may be the prior's" in (tmp_path / "summary.json").read_text()


def test_fits_may_come_one_by_one_with_a_log_likelihood_and_failures(tmp_path):
    rng, truths, fits = np.random.default_rng(0), [], []
    for _ in range(40):
        mu, draws = rng.normal(), rng.normal(size=(2, 50))
        y = rng.normal(mu, 0.2)
        truths.append({"mu": mu, "log_likelihood": -((y - mu) ** 2)})
        fits.append(from_dict({"posterior": {"mu": draws, "log_likelihood": -((y - draws) ** 2)}}))
    verdict = calibrate_draws(truths, [None, *fits[1:]], tmp_path).verdicts.iloc[0]
    assert (verdict["flagged"], verdict["failed"]) == (["log_likelihood"], 1)
    with pytest.raises(InputError, match="40 truths, but draws of 39"):
        calibrate_draws(truths, fits[1:], tmp_path)
    with pytest.raises(InputError, match=r"simulation 0.*shape"):
        calibrate_draws(truths, [{"mu": np.zeros((2, 9, 3)), "log_likelihood": 0}] * 40, tmp_path)
