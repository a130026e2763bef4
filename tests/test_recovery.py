"""Recovery studies, and the test of model probabilities."""

import json
from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from sbc_dropout import InputError, compare_models, run_experiment
from sbc_dropout.comparison.job import RecoveryJob
from sbc_dropout.comparison.recovery_runner import RecoveryRunner
from sbc_dropout.stats.model_probabilities import judge_probabilities
from tests import conjugate
from tests.browser import first_screen

Y = np.random.default_rng(0).normal(size=6)


def exact_study(spreads, count=300, seed=0):
    """Each model is a normal law of one statistic. Gives log evidences and true models."""
    true, spreads = np.arange(count) % len(spreads), np.array(spreads)
    seen = np.random.default_rng(seed).normal(0, spreads[true])
    return stats.norm.logpdf(seen[:, None], 0, spreads), true


def verdicts(spreads, distort=lambda x: x, repeats=40, count=300):
    studies = (exact_study(spreads, count, seed) for seed in range(repeats))
    return [judge_probabilities(distort(x), true, distort(x)).verdict for x, true in studies]


@pytest.mark.parametrize("spreads", [(1, 1), (1, 4), (1, 3, 6)])
def test_right_probabilities_pass_and_a_lost_log_2_does_not(spreads):
    assert verdicts(spreads).count("faithful") >= 39
    lost = np.log(2) * np.eye(len(spreads))[1]
    assert verdicts(spreads, lambda x: x - lost).count("biased") >= 38


def test_overconfidence_is_biased_though_the_means_are_right():
    true = np.arange(300) % 2
    evidence = 3 * stats.norm.logpdf(np.random.default_rng(0).normal(true)[:, None], [0, 1])
    assert judge_probabilities(evidence, true, evidence)[:2] == ("biased", "too_sure")


def test_models_that_are_never_in_doubt_prove_nothing():
    assert set(verdicts((1, 1e4))) == {"inconclusive"}


def test_missing_evidence_bars_faithful():
    evidence, true = exact_study((1, 3))
    evidence[evidence[:, 0] < -8, 0] = np.nan
    assert judge_probabilities(evidence, true, evidence).verdict == "unconverged"


def test_a_function_that_ignores_the_data_is_biased_beside_our_estimate():
    evidence, true = exact_study((1, 3))
    assert judge_probabilities(0 * evidence, true, evidence)[:2] == ("biased", "differs")


def wider(y):
    numpyro.sample("obs", dist.Normal(2 * numpyro.sample("mu", dist.Normal())), obs=y)


def lost_constant(data, *, seed, lost):
    return stats.multivariate_normal(cov=np.eye(6) + 4).logpdf(data["y"]) - lost


def test_a_users_evidence_is_judged_through_the_whole_job(tmp_path):
    models = {
        "<b>plain": conjugate.mean,
        "wider": {"model": wider, "evidence": partial(lost_constant, lost=np.log(2))},
    }
    settings = {"table": {"y": Y}, "recovery": 60, "chains": 2, "warmup": 200, "draws": 300}
    results = compare_models(models, tmp_path, **settings)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["recovery"]["verdict"] == "biased"
    assert sum(summary["recovery"]["chosen"]["loo"]["wider"].values()) == 30
    assert summary["recovery"]["chosen"]["bayes_factor"]["<b>plain"]["<b>plain"] > 24
    assert "by your function, but" in repr(results)
    plain = summary["models"]["<b>plain"]
    assert plain["log_evidence"] == pytest.approx(conjugate.mean_evidence(Y), abs=0.02)
    assert results.models[["probability", "stacking_weight"]].sum().tolist() == pytest.approx(
        [1, 1]
    )
    assert "With 6 observations, the Bayes factor picks" in first_screen(tmp_path / "index.html")
    assert "<b>plain" not in (tmp_path / "index.html").read_text()


def test_data_that_a_model_rules_out_have_no_probability_under_it():
    def of_logs(y):
        conjugate.mean(np.log(y))

    table = {"y": np.exp(Y)}
    jobs = [
        conjugate.contender(conjugate.mean, table).job,
        conjugate.contender(of_logs, table, transform="log").job,
    ]
    runner = RecoveryRunner(RecoveryJob(tuple(jobs)))
    trials = [runner.run([index])[0] for index in range(8)]
    assert any(trial.log_evidence[1] == trial.elpd[1] == -np.inf for trial in trials[::2])
    assert np.isfinite([trial.log_evidence for trial in trials[1::2]]).all()


def test_the_dropout_models_at_two_sizes_and_again_from_the_store(tmp_path):
    experiment = {
        "priors": "sapa",
        "respondents": [30, 500],
        "compare": {"models": ["model1", "model3"], "recovery": 6},
    }
    first, again = (run_experiment(experiment, tmp_path).recovery for _ in range(2))
    assert first.chosen.loc[500, "bayes_factor"].to_numpy().tolist() == [[3, 0], [0, 3]]
    assert again.reused == 12 and again.chosen.equals(first.chosen)
    assert "With 500 people" in (tmp_path / "index.html").read_text()


def test_one_model_allows_no_recovery(tmp_path):
    with pytest.raises(InputError, match="two or more"):
        compare_models({"one": conjugate.mean}, tmp_path, table={"y": Y}, recovery=50)
