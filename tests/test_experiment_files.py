import json
import subprocess
import sys

import pandas as pd
import pytest

from sbc_dropout import InputError, run_experiment, simulate_survey
from sbc_dropout.cli import main
from sbc_dropout.dropout.settings import SurveySection
from sbc_dropout.dropout.survey import SAPA
from tests.helpers import ROOT

ONE = "approaches: [numpyro]\n"
BOMB = "a0: &a0 [x, x, x, x, x, x]\n" + "".join(
    f"a{k}: &a{k} [{', '.join([f'*a{k - 1}'] * 9)}]\n" for k in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (ONE + "simulatons: 5", "line 2: simulatons: unknown key. Did you mean 'simulations'?"),
        ("approaches:\n  a: {adapter: numpyo}", "line 2: approaches.a.adapter: unknown adapter"),
        ("approaches: [pymc_margnal]", "Did you mean 'pymc_marginal'?"),
        ("seed: 1\n" + ONE + "seed: 2", 'line 3: found duplicate key "seed"'),
        (ONE + "priors:\n  theta: Normal(0, 1)", "line 3: priors.theta: 'Normal(0, 1)' is imposs"),
        (ONE + "priors: {omega: 'Beta(0, 1)'}", "a must be above 0"),
        (ONE + "priors: {thetta: 'Beta(1, 1)'}", "Did you mean 'theta'?"),
        (ONE + "priors: sappa", "Did you mean 'sapa'?"),
        ("respondents: 50\napproaches: {weibull: {subsample: 51}}", "more than the 50 respondents"),
        ("approaches: {jags: {options: {page_rule: blogg}}}", "Did you mean 'blog'?"),
        ("approaches: {numpyro: {options: {step: gibbs}}}", "unknown option 'step'"),
        ("approaches: {numpyro: {expect: faithfull}}", "Did you mean 'faithful'?"),
        ("approaches: {mine: {adapter: 'gone.py:fit'}}", "can't read"),
        ("approaches: {}", "at least 1"),
        ("seed: 1", "approaches: this setting is required"),
        (ONE + "reference_approach: numpyo", "Did you mean 'numpyro'?"),
        (ONE + "simulations: true", "whole number"),
        (ONE + "simulations: 2.5", "whole number"),
        (ONE + "simulations: 1000001", "over the limit of 1,000,000"),
        (ONE + "respondents: 1e12", "over the limit"),
        (ONE + "survey: {items_per_page: 1x999999999}", "limit of 200 pages"),
        (ONE + "survey: {items_per_page: [9000, 9000]}", "limit of 10,000"),
        (ONE + "survey: {items_per_page: [5], stop_page: 2}", "only 1 pages"),
        ("approaches: {numpyro: {draws: 100001}}", "over the limit"),
        (ONE + "survey: {items_per_page: [10001]}", "10,001 is over the limit of 10,000.\n"),
        pytest.param(
            f"approaches: {json.dumps({f'a{k}': {'adapter': 'numpyro'} for k in range(51)})}",
            "approaches: its entries are over the limit of 50.",
            id="approaches",
        ),
        ("approaches: {numpyro: {sampler: laplas}}", "Did you mean 'laplace'?"),
        ("approaches: {numpyro: {sampler: pymc_nuts}}", "needs a PyMC model"),
        ("approaches: {jags: {sampler: smc}}", "a sampler of its own"),
        ("approaches: [laplace]", "Name an implementation too"),
        ("approaches: {numpyro: {sampler: smc, options: {moves: 0}}}", "moves: it should be at"),
        (ONE + "name: ../outside", "can't name a folder"),
        (ONE + "name: '..'", "can't name a folder"),
        pytest.param(BOMB, "aliases", id="aliases"),
        pytest.param("#" * 300_000, "over the limit", id="size"),
        pytest.param("[" * 5000, "nested too deeply", id="depth"),
        ("a: !!python/object/apply:os.getcwd []", "line 1"),
        ("approaches: [numpyro", "line 1"),
        ("", "should hold settings"),
        ("data: {path: x.csv}", "either `items`"),
    ],
)
def test_a_bad_file_is_refused_with_place_and_cause(text, said, tmp_path, capsys):
    (tmp_path / "bad.yaml").write_text(text)
    assert main(["run", str(tmp_path / "bad.yaml"), "--out", str(tmp_path / "out")]) == 2
    error = capsys.readouterr().err
    assert said in error and "validation" not in error
    assert not (tmp_path / "out").exists()


def test_a_missing_program_or_download_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="apt-get install jags"):
        run_experiment({"approaches": ["jags"]}, tmp_path)
    (tmp_path / "sapa.yaml").write_bytes((ROOT / "experiments/sapa.yaml").read_bytes())
    with pytest.raises(InputError, match=r"10\.7910/DVN/SD7SVE"):
        run_experiment(tmp_path / "sapa.yaml", tmp_path)


def test_refusing_a_file_imports_no_framework(tmp_path):
    (tmp_path / "bad.yaml").write_text("approaches: {numpyro: {subsample: 99999}}")
    code = "from sbc_dropout.cli import *; print(main(['run', 'bad.yaml']), *sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    status, *modules = done.stdout.split()
    assert status == "2" and not {"pymc", "jax", "numba", "pandas", "scipy"} & set(modules)


def test_only_sapas_layout_has_a_stop_page_by_default():
    assert SurveySection(items_per_page="18x4, 25x10").layout == SAPA
    assert SurveySection(stop_page=None).layout.stop_page is None
    assert SurveySection(items_per_page=[5, 7]).layout.stop_page is None


def test_simulate_writes_the_same_survey_as_counts_or_wide(tmp_path):
    common = ["simulate", "--respondents", "50", "--priors", "sapa", "--set", "theta=0.3", "--out"]
    assert main([*common, str(tmp_path / "counts.csv")]) == 0
    assert main([*common, str(tmp_path / "wide.tab"), "--wide"]) == 0
    wide, counts = (
        pd.read_csv(tmp_path / "wide.tab", sep="\t"),
        pd.read_csv(tmp_path / "counts.csv"),
    )
    assert wide.shape == (50, 719)
    assert wide.filter(regex="^q_").count(axis=1).tolist() == counts["items_answered"].tolist()
    assert json.loads((tmp_path / "wide.truth.json").read_text())["theta"] == 0.3
    with pytest.raises(InputError, match="theta must lie between 0 and 1"):
        simulate_survey(truth={"theta": 2})


@pytest.mark.parametrize("command", [["simulate", "--out"], ["init"]])
def test_no_command_overwrites_a_users_file(command, tmp_path):
    (tmp_path / "mine.csv").write_text("precious")
    assert main([*command, str(tmp_path / "mine.csv")]) == 2
    assert (tmp_path / "mine.csv").read_text() == "precious"
