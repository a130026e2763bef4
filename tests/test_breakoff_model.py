"""The break-off model's likelihood against its generator, and its findings against statsmodels."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import sbc_dropout.frameworks.jax_setup  # noqa: F401
from benchmarks.breakoff import survey
from sbc_dropout import fit_responses
from sbc_dropout.dropout.breakoff import cells, generator, model
from sbc_dropout.dropout.breakoff.cells import Layout, to_cells
from sbc_dropout.dropout.breakoff.findings import Breakoff
from sbc_dropout.dropout.breakoff.wording import answers, cautions
from sbc_dropout.dropout.reading.items import last_true
from tests.browser import first_screen

STEP_OF = np.array([0, 1, 1, 2])
TRUTH = {
    "log_hazard": np.log([0.3, 0.2, 0.25]),
    "effect": np.array([0.8]),
    "routed": np.array([0.3]),
    "answering": np.array([0.5, 1.0, -0.3, 0.2]),
    "spread": np.array(1.2),
}


def log_chances(given, step, ending, covariates, layout):
    values = TRUTH | {"log_hazard": TRUTH["log_hazard"][: layout.hazards]}
    made, cell = to_cells(given, np.ones(len(given), int), step, ending, covariates, layout)
    by_cell = jax.jit(model.log_cell_chances, static_argnums=1)(values, layout, made)
    return np.asarray(by_cell)[cell] + given @ TRUTH["answering"]


@pytest.mark.parametrize("markers", ["", "finished", "last_page", "finished last_page"])
def test_the_likelihood_gives_the_generators_frequencies(markers):
    layout = Layout(STEP_OF, np.zeros(4, bool), np.array([1]), "finished" in markers)
    truth = TRUTH | {"log_hazard": TRUTH["log_hazard"][: layout.hazards]}
    x = np.full((200_000, 1), 0.5)
    given, last, finished = generator.draw_starters(truth, layout, x, np.random.default_rng(0))
    step, ending = STEP_OF[last_true(given)], np.full(len(x), cells.UNKNOWN)
    if markers:
        ending = np.where(finished, cells.FINISHED, cells.UNFINISHED)
    if "last_page" in markers:
        step, ending = last, np.where(finished, cells.FINISHED, cells.LEFT_THERE)
    kinds, seen = np.unique(np.column_stack([given, step, ending]), axis=0, return_counts=True)
    chances = np.exp(log_chances(kinds[:, :4] > 0, *kinds[:, 4:].T, x[: len(kinds)], layout))
    assert chances.sum() == pytest.approx(1)
    assert stats.chisquare(seen, chances * len(x)).pvalue > 0.001


def test_many_values_of_a_covariate_are_interpolated_closely():
    layout = Layout(STEP_OF, np.zeros(4, bool), np.array([1]), False)
    given = np.array(list(itertools.product([False, True], repeat=4))[1:] * 4)
    rest = STEP_OF[last_true(given)], np.zeros(60, int), np.linspace(-2, 2, 60)[:, None]
    few = [log_chances(*(x[k : k + 10] for x in (given, *rest)), layout) for k in range(0, 60, 10)]
    np.testing.assert_allclose(log_chances(given, *rest, layout), np.hstack(few), atol=0.004)


@pytest.fixture(scope="module")
def hazards(tmp_path_factory):
    """Nobody skips, so each person's end is known, as a survival model needs."""
    rng, count = np.random.default_rng(0), 3000
    table = pd.DataFrame(
        {"age": rng.normal(40, 12, count), "arm": rng.choice(["<i>a", "b"], count)}
    )
    ratios = np.exp(0.6 * (table["arm"] == "<i>a") - 0.02 * (table["age"] - 40)).to_numpy()
    stays = rng.exponential(size=(count, 5)) > ratios[:, None] * [0.05, 0.3, 0.05, 0.1, 0.05]
    table["last"] = 1 + np.cumprod(stays, axis=1).sum(axis=1)
    items = {f"q{k}": np.where(k <= table["last"], "x", "") for k in range(1, 7)}
    folder, covariates = tmp_path_factory.mktemp("hazards"), ["age", "arm=B"]
    return table, fit_responses(table.assign(**items), folder, items="q*", covariates=covariates)


def test_kaplan_meier_is_statsmodels(hazards):
    table, results = hazards
    theirs = sm.SurvfuncRight(table["last"], table["last"] < 6)
    ours = pd.read_csv(results.folder / "breakoff.csv").query("1 <= step < 6")
    np.testing.assert_allclose(ours["remaining"], theirs.surv_prob, atol=1e-6)
    np.testing.assert_array_equal(ours["at_risk"], theirs.n_risk)
    widths = ours["remaining_high"] - ours["remaining_low"]
    np.testing.assert_allclose(widths, 2 * 1.645 * theirs.surv_prob_se, rtol=0.01)


def test_hazard_ratios_are_statsmodels(hazards):
    table, results = hazards
    x = np.column_stack([table["age"], table["arm"] == "<i>a"])
    cox = sm.PHReg(table["last"], x, status=table["last"] < 6, ties="efron").fit()
    ours = np.log(results.breakoff.effects[["hazard_ratio", "low", "high"]].to_numpy(float))
    assert (np.abs(ours[:, 0] - cox.params) < 0.3 * cox.bse).all()
    np.testing.assert_allclose(ours[:, 2] - ours[:, 1], 2 * 1.645 * cox.bse, rtol=0.15)
    plain = table.groupby("arm")["last"].agg(lambda last: (last == 6).mean())
    change = results.breakoff.effects["completion"][1]
    assert change == pytest.approx(plain["<i>a"] - plain["b"], abs=0.015)


def test_the_first_screen_answers_the_questions(hazards):
    table, results = hazards
    text = first_screen(results.folder / "index.html")
    assert f"{np.mean(table['last'] == 6):.0%} (" in text and "lost after 'q2'" in text
    assert "multiplies the hazard" in text and "would go on as the others did" in text
    assert "<i>" not in (results.folder / "index.html").read_text()
    left = table["last"].value_counts().sort_index().to_numpy()
    at_risk = left[::-1].cumsum()[::-1]
    usual = left[[0, 2, 3, 4]].sum() / at_risk[[0, 2, 3, 4]].sum()
    gain = (left[1] - usual * at_risk[1]) * left[5] / at_risk[2]
    # The model takes a few of those who stop at q5 to have skipped q6.
    assert results.breakoff.gain.finishers == pytest.approx(gain, rel=0.03)


def test_a_model_that_fails_its_check_makes_no_claim(hazards):
    found = hazards[1].breakoff
    for chain in (
        chains := [type(x)(**vars(x) | {"predictions": dict(x.predictions)}) for x in found.chains]
    ):
        chain.predictions["last_answer"] = chain.predictions["last_answer"][
            :, [1, 0, 2, 3, 4, 5, 6]
        ]
    wrong = Breakoff(found.design, found.table, chains)
    assert wrong.finish_rate is None and wrong.gain is None and len(wrong.parameters)
    assert "fails its check" in cautions(wrong)[0] and "finish." not in " ".join(
        answers(wrong).values()
    )


def test_skipping_the_last_questions_is_not_taken_for_leaving(tmp_path):
    table, truth = survey(1500, 16, last_items=(1.0, 0.0, 0.5))
    found = fit_responses(table, tmp_path, items="q*").breakoff
    assert (table["q16"] != "").mean() < truth - 0.2
    assert found.finish_rate.mean == pytest.approx(truth, abs=0.04)
