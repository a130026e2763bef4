"""Importance sampling, refits, groups and forward prediction, against exact values."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from sbc_dropout import InputError
from sbc_dropout.stats.loo import leave_one_out, monte_carlo_error, stacking_weights, unreliable
from sbc_dropout.stats.psis import smooth_weights
from tests import conjugate
from tests.conjugate import contender, cross_validate, held_out

ROWS = np.arange(24)
TABLE = conjugate.regression_table(2, len(ROWS)) | {"town": np.array(list("cab"))[ROWS % 3]}


@pytest.mark.parametrize("spread", [0.3, 1.5, 3])
def test_smoothed_weights_are_arvizs(spread):
    ratios = np.random.default_rng(0).normal(0, spread, (5, 2000))
    weights, pareto_k = smooth_weights(ratios, 0.8)
    theirs = array_stats.psislw(-ratios, 0.8)
    np.testing.assert_allclose(pareto_k, theirs[1], atol=1e-6)
    np.testing.assert_allclose(weights, theirs[0], atol=1e-6)


def test_stacking_finds_the_mixture_that_made_the_data():
    def loo(chances):
        return leave_one_out(np.broadcast_to(np.log(chances), (2, 50, 2)), np.array([62, 38]))

    found = stacking_weights({"a": loo([0.9, 0.1]), "b": loo([0.2, 0.8])})
    assert found == pytest.approx({"a": 0.6, "b": 0.4}, abs=1e-4)


@pytest.mark.parametrize("model", [conjugate.regression, conjugate.regression_in_pymc])
def test_a_refit_mends_a_gross_outlier(model):
    table = TABLE | {"y": TABLE["y"] + 40 * (ROWS == 5)}
    raw, mended = cross_validate(contender(model, table, thorough=False))
    exact = np.array([held_out(table, row == ROWS) for row in ROWS])
    assert raw.elpd[5] > exact[5] + 5 and mended.refitted[5] and not unreliable(mended).any()
    assert abs(mended.elpd[5] - exact[5]) < 0.05
    assert abs(mended.elpd.sum() - exact.sum()) < 3 * monte_carlo_error(mended) < 0.5


def test_an_effect_for_each_row_is_mended_by_folds():
    def model(y):
        effects = numpyro.sample("effects", dist.Normal().expand(y.shape))
        numpyro.sample("y", dist.Normal(effects, 0.4).to_event(1), obs=y)

    y = np.random.default_rng(0).normal(size=40)
    raw, mended = cross_validate(contender(model, {"y": y}, thorough=False))
    exact = stats.norm.logpdf(y, 0, 1.16**0.5)
    refitted = mended.refitted
    assert refitted.sum() > 10 and raw.elpd.sum() > exact.sum() + 4
    gap = (mended.elpd - exact)[refitted].sum()
    assert abs(gap) < 3 * np.linalg.norm(mended.error[refitted]) < 2


def test_groups_are_left_out_whole():
    _, loo = cross_validate(contender(conjugate.regression, TABLE, False, leave_out="Town"))
    exact = [held_out(TABLE, TABLE["town"] == town) for town in "abc"]
    assert (np.abs(loo.elpd - exact) < 4 * loo.error).all() and loo.counts.tolist() == [1, 1, 1]


def test_a_series_is_predicted_from_its_past_alone():
    table = TABLE | {"y": TABLE["y"] + 8 * (ROWS > 14)}
    _, loo = cross_validate(contender(conjugate.regression, table, False, forward=6))
    exact = np.array([held_out(table, row == ROWS, row > ROWS) for row in ROWS[6:]])
    sound = ~unreliable(loo)
    assert 1 < loo.refitted.sum() < 10 and sound.sum() >= 17
    assert (np.abs(loo.elpd - exact) < 4 * loo.error + 0.03)[sound].all()


def test_groups_are_refused_for_a_model_that_reorders_the_rows():
    with pytest.raises(InputError, match="another order"):
        contender(lambda y: conjugate.mean(np.sort(y)), TABLE, leave_out="town")


def test_months_by_name_are_not_predicted_in_the_alphabets_order():
    table = TABLE | {"month": np.repeat(["Jan", "Feb", "Mar", "Apr"], 6)}
    with pytest.raises(ValueError, match="can't tell the order in time"):
        contender(conjugate.regression, table, leave_out="month", forward=2)
