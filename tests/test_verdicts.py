"""Approaches of known wrongness get the right verdict, and a sentence that says why."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import planted
from sbc_dropout import calibrate
from sbc_dropout.calibration.wording import sentence
from sbc_dropout.stats import misses, regions, scores
from sbc_dropout.stats.cost import Timing, extrapolate, find_stall
from sbc_dropout.stats.evidence import Reference
from sbc_dropout.stats.verdicts import choose_follow_ups, decide, judge

ROWS = 25
SD = (ROWS + 1) ** -0.5


def model(y):
    from numpyro import distributions as dist
    from numpyro import sample

    sample("y", dist.Normal(sample("mu", dist.Normal())), obs=y)


def fit(data, *, seed, shift=0.0, above=-np.inf, rare=1.0, fails=None, width=1.0, draws=500):
    """The exact posterior, moved by `shift` SDs: `above` a mean, and on a `rare` share."""
    mean = data["y"].sum() / (ROWS + 1)
    broken = {"high": mean > 1.8, "outlier": np.ptp(data["y"]) > 5.4, "by chance": seed % 50 == 0}
    if broken.get(fails):
        raise FloatingPointError("overflow")
    hit = mean > above and abs(mean) * 1000 % 1 < rare
    return {
        "mu": np.random.default_rng(seed).normal(mean + hit * shift * SD, width * SD, (2, draws))
    }


def run(folder, simulations, **approaches):
    approaches = {label: {"adapter": fit, "options": each} for label, each in approaches.items()}
    results = calibrate(
        model,
        folder,
        table={"y": np.zeros(ROWS)},
        simulations=simulations,
        approaches=approaches,
        density_check=0,  # These tests are of ranks, and of a reference that the user names.
        reference_approach="reference" if "reference" in approaches else None,
    )
    said = {label: sentence(results, each) for label, each in results.approaches.items()}
    return results, results.verdicts["verdict"], said


@pytest.fixture(scope="module")
def hidden_faults(tmp_path_factory):
    return run(
        tmp_path_factory.mktemp("faults"),
        400,
        reference={},
        rare={"shift": 50, "rare": 0.01},
        top={"shift": 1, "above": 1.6},
        high={"fails": "high"},
        outlier={"fails": "outlier"},
        unlucky={"fails": "by chance"},
        half={"width": 0.5},
    )


def test_rare_gross_misses_are_biased_and_named(hidden_faults):
    results, verdicts, said = hidden_faults
    ranks = results.ranks.query("approach == 'rare' and quantity == 'mu'")
    off = ranks.loc[ranks["z"] > 20, "simulation"].tolist()
    assert verdicts["rare"] == "biased" and 0 < len(off) < 10
    assert list(map(int, re.findall(r"\d+", said["rare"]))) == off


def test_a_fault_in_one_region_is_biased_and_located(hidden_faults):
    _, verdicts, said = hidden_faults
    found = re.search(r"Overestimates mu by about (\S+) .* the true mu above (\S+),", said["top"])
    assert verdicts["top"] == "biased" and found, said["top"]
    assert float(found[1]) == pytest.approx(1, abs=0.1)
    assert float(found[2]) == pytest.approx(1.6, abs=SD)


def test_failures_that_follow_the_data_bar_faithful_and_others_are_counted(hidden_faults):
    results, verdicts, said = hidden_faults
    failed = results.verdicts["failed"]
    assert failed[["high", "outlier", "unlucky"]].between(3, 19).all()
    assert verdicts["high"] == verdicts["outlier"] == "unconverged"
    assert re.search(r"have (the true mu|the mean of y) above 1\.\d+,", said["high"])
    assert "the SD of y" in said["outlier"]
    assert verdicts["unlucky"] == "faithful" and f"{failed['unlucky']} failed" in said["unlucky"]


def test_faithful_says_how_rare_a_fault_could_have_been_missed(hidden_faults):
    _, verdicts, said = hidden_faults
    share = float(re.search(r"gross errors in (\S+)% of data sets", said["reference"])[1]) / 100
    assert verdicts["reference"] == "faithful"
    assert stats.binom.sf(0, 400, share) == pytest.approx(0.8, abs=0.01)


def test_a_size_comes_with_an_interval_that_holds_it(hidden_faults):
    found = re.search(
        r"about \S+ \((\S+) to (\S+)\) times the right width", hidden_faults[2]["half"]
    )
    assert float(found[1]) <= 0.5 <= float(found[2])
    rng, held = np.random.default_rng(0), []
    for _ in range(40):
        rows = scores.score(rng.normal(size=60), rng.normal(0, 0.5, (60, 2, 200)), rng)
        table = judge(
            planted.evidence_of(planted.rank_table(rows[:, None], ["x"]), ["x"])
        ).quantities
        low, high = table["width_ratio_range"][0]
        held.append(low <= 0.5 <= high)
    assert np.mean(held) >= 0.85


def test_pairs_prove_no_more_than_is_proved_of_the_reference(tmp_path):
    bug = {"shift": 0.45}
    _, verdicts, said = run(tmp_path, 40, reference=bug, port=bug | {"draws": 600}, exact={})
    assert verdicts.tolist() == ["inconclusive"] * 3
    assert "proves no more than is proved" in said["port"]
    assert "can't yet tell which" in said["exact"]


def test_a_flagged_reference_blames_nobody(tmp_path):
    _, verdicts, said = run(tmp_path, 400, reference={"shift": 0.8}, exact={})
    assert verdicts.tolist() == ["biased", "faithful"]
    assert "the reference, reference, fails its own tests" in said["exact"]


def fitted(fault, simulations=40, **others):
    return planted.fit_all(simulations, fault, np.random.default_rng(1), **others)


def test_a_well_tested_reference_does_blame_and_does_vouch():
    wrong, right = fitted("shift of 0.3 SD", 900), fitted(None, 900)
    for fits, verdict in ((wrong, "biased"), (right, "faithful")):
        own, few = planted.evidence_of(fits.reference_ranks), fits.choose(np.arange(30))
        evidence = planted.evidence_of(few.ranks)
        assert judge(evidence).verdict == "inconclusive"
        assert judge(evidence, Reference(few.pairs, own=(own, judge(own)))).verdict == verdict


def test_pairs_prove_nothing_where_the_hard_ones_were_left_out():
    fits = fitted(None)
    evidence = planted.evidence_of(fits.ranks)
    verdicts = [judge(evidence, Reference(fits.pairs, left_out)).verdict for left_out in (2, 10)]
    assert verdicts == ["faithful", "inconclusive"]


@pytest.mark.parametrize(
    ("fault", "quantity", "name"),
    [
        ("shift of 0.3 SD", "intercept", "high"),
        ("shift of 0.3 SD", "slope", "low"),
        ("25% too narrow", "slope", "narrow"),
        ("25% too wide", "slope", "wide"),
        ("half the data ignored", "slope", "wide"),
        ("prior returned", "log_likelihood", "low"),
        ("correlation lost", "log_likelihood", "wide"),
    ],
)
def test_known_faults_are_caught_in_40_simulations(fault, quantity, name):
    assert fitted(fault).judge("exact").faults[quantity].kind == name


def test_effect_sizes_are_those_that_were_planted():
    shift = fitted("shift of 0.3 SD").judge("exact").faults["intercept"].size
    width = fitted("25% too narrow").judge("exact").faults["slope"].size
    assert shift.value == pytest.approx(0.3, abs=0.04)
    assert width.value == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("autocorrelation", [0.0, 0.9])
def test_a_correct_approach_is_rarely_flagged(autocorrelation):
    fits = fitted(None, 500, autocorrelation=autocorrelation)
    verdicts = [fits.choose(part).judge("exact").verdict for part in np.arange(500).reshape(25, 20)]
    assert verdicts.count("biased") <= 1


def test_few_fits_can_see_only_large_shifts():
    few, more = (fitted(None, count).judge("exact").detectable_shift for count in (3, 40))
    assert few > 0.25 > more


def test_the_first_verdict_that_applies_is_given():
    assert decide(True, True, False, 0.1) == "unconverged"
    assert decide(False, True, True, 0.1) == "biased"
    assert (
        decide(False, False, False, 0.26) == decide(False, False, False, np.nan) == "inconclusive"
    )
    assert decide(False, False, True, 0.1) == "inconclusive"
    assert decide(False, False, False, 0.25) == "faithful"
    ranks = fitted(None, 100).ranks
    verdicts = [judge(planted.evidence_of(ranks, unconverged=count)).verdict for count in (5, 6)]
    assert verdicts == ["inconclusive", "unconverged"]


def judged(truths, draws):
    rows = scores.score(truths, draws, np.random.default_rng(0))
    return judge(planted.evidence_of(planted.rank_table(rows[:, None], ["x"]), ["x"]))


def test_thinning_does_not_hide_what_the_intervals_do():
    """Chains that hardly move keep ten draws, and a truth just beyond them has an ordinary rank."""
    draws = np.broadcast_to(np.linspace(-1, 1, 1000).reshape(2, 500), (20, 2, 500))
    truths = np.r_[np.linspace(-0.7, 0.7, 8), [-0.95, 0.95] * 6]
    found = judged(truths, draws)
    assert found.quantities["coverage_0.9"][0] == 0.4 and "x" in found.faults


def test_two_central_ranks_prove_nothing():
    draws = np.random.default_rng(0).normal(size=(2, 2, 500))
    assert judged(np.median(draws, axis=(1, 2)), draws).verdict == "inconclusive"


@pytest.mark.parametrize("chance", [0.1, 0.02])
def test_the_shift_claimed_for_a_binary_parameter_is_seen(chance):
    rng = np.random.default_rng(0)
    shift = judge(planted.binary_ranks(200, chance, chance, rng)).detectable_shift
    believed = chance + shift * np.sqrt(chance * (1 - chance))
    seen = [judge(planted.binary_ranks(200, chance, believed, rng)).verdict for _ in range(30)]
    assert seen.count("biased") >= 21  # 24 are expected; at the old claim, 10 and 3 were.


@given(st.sampled_from(["cauchy", "far mode", "rare value"]), st.integers(0, 10**6))
def test_heavy_tails_and_minor_modes_are_no_gross_misses(law, seed):
    rng, shape = np.random.default_rng(seed), (600, 101)
    rare = rng.random(shape) < 0.01
    points = {
        "cauchy": rng.standard_cauchy(shape),
        "far mode": rng.normal(100 * rare),
        "rare value": 1.0 * rare,
    }[law]
    gap, is_truth = np.array([misses.find_gap(row[0], row[1:]) for row in points]).T
    assert (gap > misses.FAR).sum() > 100
    assert misses.quantity_p_value(gap, is_truth, np.full(600, 100)) > 1e-4


def test_the_scans_p_values_are_uniform_or_larger():
    rng = np.random.default_rng(0)
    covariate = regions.Covariate("x", rng.normal(size=300), 0.0)
    found = np.array(
        [regions.scan_shift(z, covariate, 500).p_value for z in rng.normal(size=(3000, 300))]
    )
    assert 0.004 < np.mean(found < 0.01) < 0.015


def test_an_error_that_averages_to_nothing_is_found_by_the_ranks_alone():
    rng = np.random.default_rng(0)
    means = rng.normal(0, 5, 400)
    draws = rng.normal(0.9 * means[:, None, None], 1.1, (400, 2, 300))
    fault = judged(rng.normal(means), draws).faults["x"]
    assert fault.region and fault.kind == ("low" if fault.region.above else "high")


def test_coverage_intervals_equal_scipys():
    row = pd.Series(fitted(None).judge(None).quantities.iloc[0])
    theirs = stats.binomtest(round(40 * row["coverage_0.9"]), 40).proportion_ci(method="wilson")
    assert (row["coverage_0.9_low"], row["coverage_0.9_high"]) == pytest.approx(theirs)


def test_a_cost_is_extrapolated_from_the_largest_sizes_that_mixed():
    timings = [Timing(25, 1, 200), Timing(50, 2, 100), Timing(100, 4, 50), Timing(400, 5, 3)]
    found = extrapolate(timings, 1000)
    assert (found.seconds, found.exponent, found.lower_bound) == (pytest.approx(3200), 2, False)
    assert extrapolate(timings[2:], 1000).lower_bound and extrapolate(timings[:1], 1000) is None
    assert find_stall([Timing(25, 1, 2.4), Timing(25, 9, 2.5)])
    assert not find_stall([Timing(25, 1, 2.4), Timing(25, 9, 8)])


def test_our_reference_follows_up_a_region_that_the_first_pairs_missed():
    fits = fitted("1 SD on a twentieth of the prior", 440)
    inside = fits.pairs.query("quantity == 'intercept' and shift > 0.6")["simulation"].to_numpy()
    kept = np.setdiff1d(np.arange(440), inside[inside < 70])
    assert "intercept" in fits.choose(kept).judge("exact").faults
    chosen = choose_follow_ups(planted.evidence_of(fits.choose(kept).ranks), 40)
    assert np.isin(chosen, inside).sum() >= 5


def test_intervals_far_too_narrow_are_called_that_and_not_occasional_misses():
    rng = np.random.default_rng(0)
    fault = judged(rng.normal(size=200), rng.normal(0, 0.28, (200, 2, 500))).faults["x"]
    assert fault.kind == "narrow" and fault.size.low < 0.28 < fault.size.high
