"""The shipped examples, shortened, and the code in the README and the docs."""

import re
import shlex
import subprocess
import sys

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from ruamel.yaml import YAML

from sbc_dropout import InputError, assert_calibrated, calibrate, compare_models, run_experiment
from sbc_dropout.calibration.own_models import ModelCalibration
from sbc_dropout.cli import _parser
from sbc_dropout.comparison.settings import Comparison
from sbc_dropout.dropout.settings import Analysis, SurveyCalibration, SurveyRecovery
from tests.browser import first_screen
from tests.helpers import ROOT

EXAMPLES = ROOT / "experiments" / "regression"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.S)
    return [(page.name, code) for page in PAGES for code in pattern.findall(page.read_text())]


def example(name):
    return YAML(typ="safe").load(EXAMPLES / name)


@pytest.fixture
def in_examples(monkeypatch):
    monkeypatch.chdir(EXAMPLES)


def test_both_frameworks_are_faithful_and_the_planted_bug_is_biased(in_examples, tmp_path):
    settings = example("calibrate.yaml")
    results = run_experiment(settings, tmp_path)
    assert results.verdicts["verdict"].tolist() == ["faithful", "faithful", "biased", "biased"]
    assert results.verdicts["cause"].tolist()[2:] == ["sampler", "model"]
    assert not results.unmet and "variance_as_sd" in results._repr_html_()


def test_the_pytest_helper_catches_the_centred_schools(in_examples, tmp_path):
    study = example("schools.yaml")["study"]
    with pytest.raises(AssertionError, match=r"nuts is unconverged. Of 40 fits, \d+ did not"):
        assert_calibrated(study["model"], 40, table=study["table"], out=tmp_path, density_check=0)
    assert "Divergences: " in (tmp_path / "index.html").read_text()


def test_a_report_of_ten_approaches_and_fifty_parameters_fits_the_page(tmp_path):
    def model():
        with numpyro.plate("groups", 50):
            numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())))

    def fit(data, *, seed, shift):
        shifted = data["y"] / 2 + shift * (np.arange(50) == 41)
        return {"mu": np.random.default_rng(seed).normal(shifted, 0.5**0.5, (2, 100, 50))}

    approaches = {f"{'long ' * k}{k}": {"adapter": fit, "options": {"shift": k}} for k in range(10)}
    total = {"total": lambda draws, data: (draws["mu"] - data["y"]).sum(axis=1)}
    results = calibrate(
        model,
        tmp_path,
        observed="y",
        simulations=12,
        approaches=approaches,
        quantities=total,
        density_check=0,
    )
    assert (
        results.verdicts["flagged"].iloc[0] == []
        and "mu[41]" in results.verdicts["flagged"].iloc[-1]
    )
    assert "total" in set(results.quantities["quantity"])
    first_screen(tmp_path / "index.html")
    assert (tmp_path / "index.html").stat().st_size < 5e6


def test_a_transformed_outcome_is_compared_on_the_original_scale(in_examples, tmp_path):
    """A normal model of the log is the log-normal model, so their elpd must agree."""

    def log_normal(y):
        with pm.Model() as model:
            pm.LogNormal("y", pm.Normal("mu"), 1, observed=y)
        return model

    def of_log(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu"), 1, observed=np.log(y))
        return model

    table = {"y": np.random.default_rng(0).lognormal(1, 1, 50)}
    models = {"direct": log_normal, "logged": {"model": of_log, "transform": "log"}}
    results = compare_models(models, tmp_path, table=table, workers=1)
    assert results.models["elpd_diff"].max() < 0.3 and results.models["tied"].all()
    with pytest.raises(InputError, match="do not model the same outcome"):
        compare_models(models | {"logged": of_log}, tmp_path, table=table, workers=1, draws=50)


def test_the_tips_example_shows_that_two_sds_are_not_identified(in_examples, tmp_path):
    settings = example("compare.yaml") | {"draws": 1000}  # It is not run again.
    settings["compare"]["refits"] = 0
    run_experiment(settings, tmp_path)
    text = first_screen(tmp_path / "index.html")
    assert "sigma and sigma_person are not separately identified" in text


def test_real_tips_and_beer_sales_give_the_known_answers(in_examples, shared, tmp_path):
    settings = example("compare.yaml")
    settings["compare"]["table"] = shared / "tips.csv"
    del settings["compare"]["models"]["log_tip_by_person"]
    tips = run_experiment(settings, tmp_path)
    errors = tips.models["mean_absolute_error"].to_dict()
    assert errors == pytest.approx({"tip": 0.74, "log_tip": 0.76}, abs=0.01)
    assert tips.parameters.loc[("tip", "female"), "mean"] == pytest.approx(0.03, abs=0.015)
    assert tips.parameters.loc[("log_tip", "female"), "percent"] == pytest.approx(1.4, abs=0.4)
    models = {name: f"sales.py:{name}" for name in ("in_pymc", "in_numpyro")}
    beer = compare_models(models, tmp_path, table=shared / "beer_sales.csv")
    assert beer.models["converged"].all()
    for name in models:
        assert beer.parameters["mean"][name].tolist() == pytest.approx([21.2, 2.46, 17], rel=0.03)


def test_every_experiment_that_we_ship_or_show_is_valid():
    kinds = {"data": Analysis, "study": ModelCalibration, "compare": Comparison}
    shipped = [file.read_text() for file in (ROOT / "experiments").rglob("*.yaml")]
    for text in shipped + [code for _, code in blocks("yaml")]:
        settings = YAML(typ="safe").load(text)
        schema = next((kinds[key] for key in kinds if key in settings), SurveyCalibration)
        if isinstance(settings.get("compare", {}).get("models"), list):
            schema = SurveyRecovery
        assert schema.model_validate(settings).seed >= 0


def test_every_command_in_the_docs_parses():
    lines = [line for _, code in blocks("sh") for line in code.splitlines()]
    commands = [
        found[1] for line in lines if (found := re.match(r"(?:uv run )?sbc-dropout (.*)", line))
    ]
    assert commands
    for command in commands:
        assert _parser().parse_args(shlex.split(command, comments=True)).command


@pytest.mark.parametrize("page", sorted({name for name, _ in blocks("python")}))
def test_the_python_on_each_page_runs(page, tmp_path):
    code = "\n".join(code for name, code in blocks("python") if name == page)
    (tmp_path / "example.py").write_text(code)
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
