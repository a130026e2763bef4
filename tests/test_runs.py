"""Runs through the Python API, with real worker processes."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from sbc_dropout import InputError, calibrate_draws, rebuild_report, run_experiment
from sbc_dropout.dropout.planning import plan_surveys
from sbc_dropout.dropout.settings import SurveyCalibration
from tests.helpers import PLUGINS, small_experiment


def test_each_kind_of_failure_is_recorded_against_its_own_fit(tmp_path):
    settings = small_experiment("troubled", timeout=3, options={"log": str(tmp_path / "log")})
    settings["approaches"]["=1+1<b>"] = {"adapter": f"{PLUGINS}:prior", "options": {"pause": 0.1}}
    results = run_experiment(settings, tmp_path / "out", workers=2)
    assert results.verdicts["failed"].tolist() == [8, 0]
    assert results.verdicts["verdict"]["mine"] == "unconverged"
    fits = pd.read_csv(tmp_path / "out/fits.csv")
    assert fits["status"].value_counts().to_dict() == {"ok": 16, "failed": 7, "timeout": 1}
    for cause in ("HYPERLINK", "NaN", "shape", "beta1", "NoneType", "SystemExit", "died", "3 s"):
        assert fits["error"].str.contains(cause).sum() == 1, cause
    assert set(fits["approach"]) == {"mine", "'=1+1<b>"}
    page = (tmp_path / "out/index.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "1+1<b>" not in page


def test_a_datatree_counts_like_a_dict_and_constant_draws_are_unconverged(tmp_path):
    from tests.plugins import prior

    settings = small_experiment("as_datatree", simulations=60)
    settings["approaches"] |= {"stuck": {"adapter": f"{PLUGINS}:stuck"}, "live": {"adapter": prior}}
    results = run_experiment(settings, tmp_path, workers=1)
    assert results.verdicts["verdict"].tolist() == ["biased", "unconverged", "biased"]
    assert results.verdicts["flagged"]["mine"] == ["log_likelihood"]
    assert results.verdicts["divergences"]["mine"] == 180
    assert results.ranks.groupby(["simulation", "quantity"])["truth"].nunique().eq(1).all()
    new = results.rank_quantity(lambda draws, data: draws["theta"] * 2.0 ** len(data["answered"]))
    np.testing.assert_array_equal(new["rank"], results.ranks.query("quantity == 'theta'")["rank"])


@pytest.mark.parametrize(
    ("function", "said"), [("absent", "nothing named 'absent'"), ("takes_no_seed", "seed=…")]
)
def test_an_adapter_that_cannot_be_set_up_stops_the_run_with_its_cause(function, said, tmp_path):
    with pytest.raises(InputError, match=said):
        run_experiment(small_experiment(function), tmp_path)


def test_charts_are_drawn_again_only_if_what_they_show_has_changed(tmp_path, monkeypatch):
    from sbc_dropout.calibration import page

    drawn, draw = [], page._draw
    monkeypatch.setattr(page, "_draw", lambda *given: drawn.append(1) or draw(*given))

    def charts(centre):
        rng = np.random.default_rng(1)
        calibrate_draws(
            {"x": rng.normal(size=20)}, {"x": rng.normal(centre, 1, (20, 50))}, tmp_path
        )
        return re.findall('src="(.*?)"', (tmp_path / "index.html").read_text())

    first = charts(0)
    assert charts(0) == first and len(drawn) == 1
    assert charts(0.1) != first and len(drawn) == 2
    (tmp_path / ".sbc-dropout-charts").write_text("damaged")
    assert charts(0) == first and len(drawn) == 3


def test_the_key_changes_with_everything_that_determines_a_fit(tmp_path, monkeypatch):
    shutil.copy(PLUGINS, tmp_path / "helper.py")
    (tmp_path / "mine.py").write_text("from helper import prior")

    def key(approach=None, **changes):
        approaches = {"mine": {"adapter": "mine.py:prior", **(approach or {})}}
        settings = SurveyCalibration.model_validate({"approaches": approaches, **changes})
        return plan_surveys(settings, "", tmp_path).approaches[0].job.key

    assert key() == key({"expect": "biased"}, simulations=7, reference=3, name="other")
    keys = [key(), key(seed=2), key(priors="sapa"), key(respondents=9), key(model="model2")]
    keys += [key(survey={"stop_page": 3}), key({"subsample": 9}), key({"options": {"pause": 1}})]
    for name in ("mine.py", "helper.py"):
        with (tmp_path / name).open("a") as file:
            file.write("\nedited = True")
        keys.append(key())
    monkeypatch.setattr("sbc_dropout.engine.software._versions", lambda: "upgraded")
    assert len({*keys, key()}) == 11


def test_a_file_that_we_did_not_write_is_left_alone(tmp_path):
    (tmp_path / "index.html").write_text("my home page")
    with pytest.raises(InputError, match="not written by sbc-dropout"):
        run_experiment(small_experiment(), tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["my home page"]


def high_where_omega_is(data, *, seed):
    """The tuned posterior, but a little too high in ω for the surveys with the most stops."""
    from sbc_dropout.core.records import Settings
    from sbc_dropout.dropout.implementations.numpyro import prepare
    from sbc_dropout.dropout.study import DropoutStudy
    from tests.helpers import SAPA_MODEL

    if not hasattr(high_where_omega_is, "fitter"):
        high_where_omega_is.fitter = prepare(DropoutStudy(SAPA_MODEL, 2000), Settings())
    draws = dict(high_where_omega_is.fitter.fit(data, seed).draws)
    return draws | {"omega": draws["omega"] + (draws["omega"].mean() > 0.88) * draws["omega"].std()}


def test_follow_ups_are_fitted_stored_and_rebuilt(tmp_path, without_pages):
    settings = {"priors": "sapa", "respondents": 2000, "simulations": 200}
    results = run_experiment(
        settings | {"approaches": {"mine": {"adapter": high_where_omega_is}}}, tmp_path, fresh=True
    )
    mine = results.approaches["mine"]
    assert mine.summary.pairs == 40 and min(mine.entry.follow_ups) >= 40 and not results.partial
    assert mine.judgement.faults["omega"].region.bound == pytest.approx(0.89, abs=0.02)
    pd.testing.assert_frame_equal(rebuild_report(tmp_path).quantities, results.quantities)
