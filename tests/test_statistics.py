import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import planted
from sbc_dropout.stats.diagnostics import diagnose
from sbc_dropout.stats.loo import leave_one_out, rank_models
from sbc_dropout.stats.posterior import find_ridges
from sbc_dropout.stats.scores import COLUMNS, score, thin
from sbc_dropout.stats.uniformity import ecdf_band, rank_p_values, shape_p_value


def scored(truths, draws):
    return pd.DataFrame(score(truths, draws, np.random.default_rng(1)), columns=COLUMNS)


@given(st.sampled_from([1, 2, 5, 10**9]), st.integers(1, 3), st.integers(8, 40))
def test_exact_draws_give_uniform_pit_values_ties_included(distinct, chains, draws):
    rng = np.random.default_rng(distinct + draws)
    truths, sample = (rng.integers(distinct, size=s) for s in (400, (400, chains, draws)))
    table = scored(truths.astype(float), sample.astype(float))
    assert stats.kstest(table["pit"], "uniform").pvalue > 1e-4
    assert table["rank"].between(0, table["max_rank"]).all()


def test_diagnostics_equal_those_of_arviz():
    draws = np.exp(planted.noise(np.random.default_rng(0), 0.7, 5)[..., :301])
    found = diagnose(draws)
    np.testing.assert_allclose(found.rhat, array_stats.rhat(draws))
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws, method="bulk"))


def test_a_lone_chain_is_split_and_constant_draws_have_no_ess():
    found = diagnose(np.array([[np.arange(100.0)], [np.ones(100)]]))
    assert found.rhat[0] > 1.5 and np.isnan(found.ess_bulk[1])


def test_thinning_leaves_near_independent_draws():
    chains = planted.noise(np.random.default_rng(0), 0.9, 200)
    kept = [thin(x, ess) for x, ess in zip(chains, diagnose(chains).ess_bulk, strict=True)]
    assert abs(np.mean(np.concatenate([x[1:] * x[:-1] for x in kept]))) < 0.06


def test_ranks_in_the_lower_half_and_a_few_stuck_chains_are_both_caught():
    pit = np.random.default_rng(0).random(1000)
    assert min(rank_p_values(pit).values()) > 0.01
    assert rank_p_values(pit / 2)["shift"] < 1e-9
    stuck = np.r_[pit[30:], [0.001, 0.999] * 15]
    assert rank_p_values(stuck)["extremes"] < 1e-6 < 0.05 < stats.kstest(stuck, "uniform").pvalue
    with pytest.raises(ValueError, match="NaN"):
        rank_p_values(np.r_[pit, np.nan])


def test_the_band_holds_99_percent_of_whole_curves():
    points, low, high = ecdf_band(200)
    curves = (np.random.default_rng(5).random((3000, 200, 1)) <= points).mean(axis=1)
    assert ((curves >= low) & (curves <= high)).all(axis=1).mean() == pytest.approx(0.99, abs=0.007)


def test_histogram_loo_equals_arviz_on_every_respondent():
    import arviz as az

    rng, counts = np.random.default_rng(0), np.array([30, 1, 12, 5])
    cells = {
        k: stats.poisson.logpmf(np.arange(4), rng.gamma(40, k / 40, (2, 500, 1))) for k in (1, 2)
    }
    table = rank_models(
        {k: leave_one_out(x, counts) for k, x in cells.items()}, dict.fromkeys(cells, True)
    )
    people = {
        k: az.loo(
            az.from_dict({"log_likelihood": {"y": np.repeat(x, counts, -1)}}),
            reff=1,
            pointwise=True,
        )
        for k, x in cells.items()
    }
    for k, theirs in people.items():
        ours = table.loc[k, ["elpd_loo", "se", "p_loo"]].to_numpy(float)
        np.testing.assert_allclose(ours, [theirs.elpd, theirs.se, theirs.p], atol=0.01)
    gap = people[1].elpd_i - people[2].elpd_i
    assert table["diff_se"].max() == pytest.approx(float(gap.std(ddof=1)) * np.sqrt(48), abs=0.01)


def test_a_model_that_did_not_converge_is_never_ranked_first():
    scores = {"sound": np.full((2, 9, 3), -2.0), "lost": np.full((2, 9, 3), 5.0)}
    loo = {name: leave_one_out(x) for name, x in scores.items()}
    table = rank_models(loo, {"sound": True, "lost": False})
    assert list(table.index) == ["sound", "lost"] and table["elpd_diff"]["sound"] == 0


def test_two_scales_that_trade_off_are_a_ridge_and_two_loose_ones_are_not():
    angle, *loose = np.random.default_rng(0).uniform(0, np.pi / 2, (3, 2000))
    scalars = {"a": np.sin(angle), "b": np.cos(angle), "c": loose[0], "d": loose[1]}
    assert find_ridges(scalars) == [("a", "b")]


@pytest.mark.parametrize("power", [1.0, 1.2, 3.0])
def test_the_shape_test_is_arvizs(power):
    pit = np.random.default_rng(1).random(150) ** power
    theirs = array_stats.uniformity_test(pit, axis=-1, method="pot_c")[0]
    assert shape_p_value(pit) == pytest.approx(theirs, rel=1e-6, abs=1e-14)
