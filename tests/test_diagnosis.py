"""From a verdict to the fix: the model's names, one simulation, its replay, and where it fails."""

import json
import subprocess
import sys

import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from benchmarks import locating, planted
from sbc_dropout import InputError, calibrate, rebuild_report, replay
from sbc_dropout.calibration.scoring import score_fit
from sbc_dropout.core.naming import Naming
from sbc_dropout.core.records import Posterior, Simulation
from sbc_dropout.engine.arrays import pack, unpack
from sbc_dropout.engine.format import decode, encode
from sbc_dropout.stats.verdicts import judge
from tests.browser import first_screen
from tests.helpers import check_here, draw, study_of

TOWNS = ["Oslo", "Bergen", "<b>Tromsø"]
TABLE = {"y": np.zeros(3), "note": np.array(["a", "b", "c"], dtype=object)}
ADAPTERS = """
import numpy as np

def invert(level):
    if level > 0.6:
        raise ZeroDivisionError("too high")

def fit(data, *, seed, fragile=False):
    if fragile:
        invert(data["y"].mean())
    covariance = np.linalg.inv(np.eye(4) + 100 * (X := np.c_[np.ones(3), 0.1 * np.eye(3)]).T @ X)
    rng = np.random.default_rng(seed)
    draws = rng.multivariate_normal(100 * covariance @ X.T @ data["y"], covariance, (2, 300))
    return {"level": draws[..., 0], "z": draws[..., 1:]}
"""


def towns(y, factor=0.1):
    with pm.Model(coords={"town": TOWNS}) as model:
        level, z = pm.Normal("level"), pm.Normal("z", dims="town")
        pm.Deterministic("alpha", level + factor * z, dims="town")
        pm.Deterministic("nothing", (z - z.mean()).sum())
        pm.Normal("y", level + 0.1 * z, 0.1, observed=y, dims="town")
    return model


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("towns")
    (folder / "mine.py").write_text(ADAPTERS)
    adapter = {"adapter": f"{folder}/mine.py:fit"}
    approaches = {"right": adapter, "fragile": adapter | {"options": {"fragile": True}}}
    return calibrate(towns, folder / "out", table=TABLE, approaches=approaches)


def test_deterministics_are_tested_under_the_models_own_labels(results):
    elements = [f"{name}[{town}]" for name in ("z", "alpha") for town in TOWNS]
    right = results.approaches["right"]
    assert right.quantities["quantity"].tolist() == ["level", *elements, "log_likelihood"]
    assert right.summary.verdict == "faithful"
    assert results.variables.query("approach == 'right'")["variable"].tolist() == ["z", "alpha"]


def test_a_failure_is_located_and_keeps_its_traceback(results):
    fragile = json.loads((results.folder / "summary.json").read_text())["approaches"]["fragile"]
    assert fragile["trouble"]["quantity"] == "level"
    assert fragile["trouble"]["above"] == pytest.approx(0.6, abs=0.2)
    assert f"replay DIR fragile {fragile['example']}" in fragile["next_step"]
    one = results.simulation(fragile["example"], "fragile")
    assert one.posterior is None and one.data["y"].mean() > 0.6 and one.truth["z"].shape == (3,)
    assert "in fit\n" in one.traceback and "line 6, in invert" in one.traceback
    text = first_screen(results.folder / "index.html")
    assert text.index("fragile") < text.index("Recovers level and z (3)")
    assert "failed fits have the true level above" in text
    page = (results.folder / "index.html").read_text()
    assert (
        "<b>Tromsø" not in page and "in invert" in page and str(results.folder.parent) not in page
    )


def test_a_simulation_comes_back_whole_after_a_rebuild(results):
    rebuilt = rebuild_report(results.folder)
    one = rebuilt.simulation(7, "right")
    made = results.plan.approaches[0].job.simulate(7)
    for name, value in made.data.items():
        np.testing.assert_array_equal(one.data[name], value)
    np.testing.assert_array_equal(one.truth["z"], made.truth["z"])
    draws = one.posterior["posterior"]
    assert draws["alpha"].dims == ("chain", "draw", "town") and list(draws["town"]) == TOWNS
    np.testing.assert_allclose(draws["alpha"], draws["level"] + 0.1 * draws["z"])
    assert "alpha[Oslo]" in az.summary(one.posterior).index
    assert len(rebuilt.rank_quantity(lambda draws, data: draws["alpha"] @ data["y"])) > 30
    for arguments, said in (
        ((7,), "name one"),
        ((7, "rigth"), "'right'"),
        ((5000, "right"), "0 to "),
    ):
        with pytest.raises(InputError, match=said):
            rebuilt.simulation(*arguments)


def test_a_replay_equals_the_stored_fit_and_sees_edits(results):
    command = [sys.executable, "-c", "from sbc_dropout.cli import main; main()", "replay"]
    done = subprocess.run([*command, results.folder, "right", "7"], capture_output=True, text=True)
    assert "equals the stored fit" in done.stdout, done.stderr
    saved = az.from_netcdf(results.folder / "replays" / "right-7.nc")
    assert saved["posterior"].equals(results.simulation(7, "right").posterior["posterior"])
    failed = results.approaches["fragile"].summary.example
    with pytest.raises(ZeroDivisionError, match="too high"):
        replay(results.folder, "fragile", failed)
    (results.folder.parent / "mine.py").write_text(ADAPTERS.replace("0.6", "99"))
    assert replay(results.folder, "fragile", failed).posterior["posterior"].sizes["draw"] == 300


def test_a_broken_set_up_shows_the_users_line(tmp_path):
    def broken(y):
        return {}["missing"]

    with pytest.raises(InputError, match=r'(?s)KeyError.*in broken\n +return \{\}\["missing"\]'):
        calibrate(broken, tmp_path, table=TABLE)


def test_variables_choose_what_is_tested(tmp_path, without_pages):
    def wrong_in_z(data, *, seed):
        rng = np.random.default_rng(seed)
        return {"level": rng.normal(size=100), "z": rng.normal(5, 1, (100, 3))}

    settings = {"table": TABLE, "simulations": 12, "density_check": 0}
    approaches = {"mine": {"adapter": wrong_in_z}}
    found = calibrate(towns, tmp_path, variables="alpha", approaches=approaches, **settings)
    assert set(found.quantities["quantity"].str.partition("[")[0]) == {"alpha", "log_likelihood"}
    with pytest.raises(InputError, match="Did you mean 'alpha'"):
        draw(study_of(towns, TABLE, variables=("alpa",)))


def test_a_deterministic_that_differs_from_the_generators_is_the_models_fault():
    def generate(seed):
        rng = np.random.default_rng(seed)
        alpha = (level := rng.normal()) + 0.1 * (z := rng.normal(size=3))
        return {"level": level, "z": z, "alpha": alpha}, {"y": rng.normal(alpha, 0.1)}

    found = check_here(model=lambda y: towns(y, 0.11), generator=generate, simulations=1)
    assert found.suspects == ["alpha"] and not found.symptoms


def test_a_deterministic_for_each_row_is_sampled():
    def line(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Deterministic("mu", pm.Normal("b") * np.arange(500.0)), observed=y)
        return model

    study = study_of(line, {"y": np.zeros(500)})
    found = study.record({"b": np.array([1.0, 2.0])}, draw(study).data, {})
    assert len(found) == 20 and found["mu[499]"].tolist() == [499, 998]
    assert "Of the 500 elements of mu, 20 were tested" in study.conditions[0]


def test_labels_that_cannot_tell_elements_apart_give_way_to_numbers():
    naming = Naming({"a": ("x", "y")}, {"x": ["p", "p"], "y": [2020]})
    assert naming.elements("a", (2, 1)) == ["a[0,2020]", "a[1,2020]"]


def test_pooling_finds_a_small_shared_shift_but_is_not_fooled_by_dependence():
    rng = np.random.default_rng(0)
    shifted = judge(planted.shared_chain_ranks(rng.normal(0.1, 1, (100, 60)), 0.0, rng)[0])
    assert list(shifted.faults) == ["mu"] and shifted.faults["mu"].kind == "low"
    for _ in range(10):
        alike = rng.normal(size=(100, 1)).repeat(60, axis=1)
        assert "mu" not in judge(planted.shared_chain_ranks(alike, 0.0, rng)[0]).faults


@pytest.mark.parametrize("kind", ["does not converge", "1 SD off"])
def test_trouble_is_located_only_where_it_has_a_place(kind, monkeypatch):
    monkeypatch.setattr(locating, "POOL", 250)
    monkeypatch.setattr(locating.rounds, "CAP", 250)
    placed, scattered = (
        locating.experiment(kind, 0.2, selective, np.random.default_rng(1))[1]
        for selective in (True, False)
    )
    assert (placed.covariate, placed.above) == ("slope", False) and scattered is None
    assert placed.bound == pytest.approx(-0.84, abs=0.25)


@given(st.dictionaries(st.text(), arrays.arrays(st.sampled_from(["i8", "f8", "?", "U3"]), (2, 3))))
def test_any_data_are_stored_as_they_are(data):
    back = unpack(pack(data))
    assert list(back) == list(data)
    for name, value in data.items():
        np.testing.assert_array_equal(back[name], value, strict=True)


def test_a_large_fit_is_stored_small_and_precise():
    from sbc_dropout.calibration.ready_fits import _AsGiven

    rng = np.random.default_rng(0)
    centres = np.where(np.arange(5000) % 2, 1e9, 0.0)
    posterior = Posterior({"mu": centres + rng.normal(size=(2, 99, 5000))})
    fit = score_fit(_AsGiven(frozenset()), 1, 0, Simulation({"mu": centres}, {}), posterior)
    row = encode(fit)
    assert 400 * sum(map(len, row[3:])) < 0.9e9 and fit.draws[0].size >= 64
    np.testing.assert_allclose(decode(row).draws, fit.draws, rtol=0, atol=1e-6)
