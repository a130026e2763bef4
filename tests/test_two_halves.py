"""Whole calibrations of users' models: the check, the automatic reference, and the rounds."""

import json

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest

from benchmarks import planted
from sbc_dropout import assert_calibrated, calibrate, rebuild_report, replay
from sbc_dropout.calibration.rounds import plan_looks
from sbc_dropout.calibration.study import state
from sbc_dropout.cli import main
from sbc_dropout.core.records import Settings
from sbc_dropout.samplers.nuts import USUAL, compile_run
from sbc_dropout.stats.density_check import DensityFinding
from sbc_dropout.stats.evidence import Reference, Stages
from sbc_dropout.stats.paired import compare
from sbc_dropout.stats.verdicts import judge
from tests.browser import first_screen
from tests.helpers import study_of

TABLE = {"y": np.zeros(9)}


def model(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=y)


def too_sure(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), 0.8), obs=y)


def exact(data, *, seed, shift=0.0, rare=0.0, fails=0.0):
    rng = np.random.default_rng(seed)
    if rng.random() < fails:
        raise RuntimeError("by chance")
    off = shift + 50 * (rng.random() < rare)
    return {"mu": data["y"].sum() / 10 + (off + rng.normal(size=(2, 500))) / 10**0.5}


def adapter(**options):
    return {"adapter": exact, "options": options}


APPROACHES = {
    "nuts": {},
    "right": adapter(),
    "shifted": adapter(shift=0.3),
    "failing": adapter(fails=0.5),
    "fixed": adapter() | {"simulations": 23},
    "too_sure": {"sampler": "nuts", "options": {"model": too_sure}},
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return calibrate(model, tmp_path_factory.mktemp("out"), table=TABLE, approaches=APPROACHES)


def test_each_approach_stops_when_its_verdict_is_sure_and_the_cause_is_named(results):
    summary = json.loads((results.folder / "summary.json").read_text())
    found = {
        k: (x["verdict"], x["cause"], x["simulations"]) for k, x in summary["approaches"].items()
    }
    assert found == {
        "nuts": ("faithful", None, 30),
        "right": ("faithful", None, 30),
        "shifted": ("biased", "sampler", 30),
        "failing": ("unconverged", None, 30),
        "fixed": ("inconclusive", None, 23),
        "too_sure": ("biased", "model", 10),
    }
    check = summary["density_check"]
    assert check["flagged"] and check["suspects"] == ["mu"] and check["seconds"] > 0
    text = first_screen(results.folder / "index.html")
    assert "The fault is in the model" in text and "only from 30 simulations" in text
    rebuilt = rebuild_report(results.folder).verdicts
    assert rebuilt.drop(columns="reused").equals(results.verdicts.drop(columns="reused"))


def test_the_result_does_not_depend_on_the_workers(results, tmp_path, without_pages):
    chosen = {name: APPROACHES[name] for name in ("nuts", "shifted")}
    again = calibrate(model, tmp_path, table=TABLE, approaches=chosen, workers=2)
    for label in chosen:
        assert again.approaches[label].pairs.equals(results.approaches[label].pairs)
    assert again.density_checks[0].finding == results.density_checks[0].finding


def test_assert_calibrated_passes_only_faithful(tmp_path, without_pages):
    approaches = {
        "rare": adapter(rare=0.04),
        "few": adapter() | {"simulations": 20},
        "ok": adapter(),
    }
    with pytest.raises(AssertionError, match=r"(?s)rare is biased.*few is inconclusive") as failure:
        assert_calibrated(model, table=TABLE, approaches=approaches, out=tmp_path)
    assert "ok is" not in str(failure.value)


def test_a_simulator_that_ignores_its_seed_gives_no_pairs_and_no_blame(tmp_path, without_pages):
    def simulator(mu, seed):
        return {"y": np.random.default_rng().normal(mu, 1, 9)}

    settings = {"simulator": simulator, "simulations": 12, "density_check": 1000}
    found = calibrate(model, tmp_path, table=TABLE, approaches={"right": adapter()}, **settings)
    # Nothing here is seeded, so only what holds for every draw is asserted.
    assert found.pairs.empty and found.verdicts["verdict"].item() != "faithful"
    again = replay(tmp_path, "right", 3)
    np.testing.assert_array_equal(again.data["y"], found.simulation(3).data["y"])


def two_modes(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(1, 3)) ** 2, 0.3), obs=y)


def two_modes_in_pymc(y):
    with pm.Model() as built:
        pm.Normal("y", pm.Normal("mu", 1, 3) ** 2, 0.3, observed=y)
    return built


def on_a_grid(data, *, seed, low=-15):
    mu = np.linspace(low, 15, 300_001)
    log_density = -((mu - 1) ** 2) / 18 - 9 * (data["y"].mean() - mu**2) ** 2 / 0.18
    weights = np.exp(log_density - log_density.max())
    return {"mu": np.random.default_rng(seed).choice(mu, 1000, p=weights / weights.sum())}


def test_where_the_reference_misses_modes_ranks_decide(tmp_path, without_pages):
    approaches = {
        "both": {"adapter": on_a_grid},
        "one": {"adapter": on_a_grid, "options": {"low": 0}},
    }
    found = calibrate(two_modes, tmp_path, table=TABLE, approaches=approaches, max_simulations=50)
    assert found.verdicts["verdict"].tolist() == ["inconclusive", "biased"]
    assert found.verdicts["simulations"].tolist() == [50, 30]
    assert "The reference was in doubt" in (tmp_path / "summary.json").read_text()


@pytest.mark.parametrize("bimodal", [two_modes, two_modes_in_pymc])
def test_the_first_chain_starts_where_it_is_told(bimodal):
    run = compile_run(state(study_of(bimodal, TABLE), Settings()), USUAL)
    for seed, truth in enumerate([5.0, -5.0] * 4):
        draws = run({"y": np.full(9, 25.0)}, seed, USUAL, {"mu": np.array(truth)}).draws["mu"]
        assert draws[0].mean() == pytest.approx(truth, abs=0.01)


def test_a_mode_that_only_the_approach_finds_is_not_held_against_it():
    fits = planted.fit_all(30, None, np.random.default_rng(0))
    own = planted.evidence_of(fits.reference_ranks)

    def verdict(beyond):
        pairs = fits.pairs.assign(shift=fits.pairs["shift"] + 0.15, beyond=beyond)
        reference = Reference(pairs, own=(own, judge(own)), vouched=0.1)
        return judge(planted.evidence_of(fits.ranks), reference).verdict

    assert (verdict(0.0), verdict(0.05)) == ("biased", "inconclusive")


def test_one_pair_that_is_far_apart_keeps_the_verdict_open():
    fits = planted.fit_all(30, None, np.random.default_rng(0))
    evidence = planted.evidence_of(fits.ranks)
    assert judge(evidence, Reference(fits.pairs, vouched=0.1)).verdict == "faithful"
    pairs = fits.pairs.assign(shift=fits.pairs["shift"] + 0.7 * (fits.pairs["simulation"] == 3))
    assert judge(evidence, Reference(pairs, vouched=0.1)).verdict == "inconclusive"
    assert not judge(evidence, Reference(pairs)).is_sure


def test_only_a_separate_mode_counts_as_one():
    rng = np.random.default_rng(0)
    z, ess = rng.normal(size=1000), np.full(5, 1000)
    draws = np.array([z + 30 * (np.arange(1000) < 100), z + 5, z + 30, 4 * z, 40 * z])
    beyond = compare(draws, ess, rng.normal(size=(5, 1000)), ess, rng).beyond
    assert beyond.tolist() == [0.1, 0, 0, 0, 0]


def test_a_prior_that_may_only_have_been_filtered_gives_neither_sure_verdict():
    evidence = planted.evidence_of(planted.fit_all(30, None, np.random.default_rng(0)).ranks)
    for filtered, verdict in ((True, "inconclusive"), (False, "biased")):
        density = DensityFinding(impossible={"a": 1.0}, may_be_filtered=filtered)
        assert judge(evidence, None, Stages(6, True, density)).verdict == verdict


def test_looks_keep_to_their_bounds():
    assert plan_looks(30, 1000) == (30, 50, 100, 250, 500, 1000)
    assert plan_looks(120, 300) == (120, 250, 300) and plan_looks(30, 12) == (12,)


def test_the_check_command_exits_with_its_finding(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "y.csv").write_text("y\n" + "0.5\n" * 9)
    (tmp_path / "m.py").write_text(
        "import numpy as np, numpyro, numpyro.distributions as dist\n"
        "def model(y):\n"
        "    numpyro.sample('y', dist.Normal(numpyro.sample('mu', dist.Normal())), obs=y)\n"
        "def data(mu, seed):\n"
        "    return {'y': np.random.default_rng(seed).normal(mu + 0.2, 1, 9)}\n"
    )
    assert main(["check", "m.py:model", "--table", "y.csv", "--simulator", "m.py:data"]) == 1
    assert "mu comes out too high" in capsys.readouterr().out
    (tmp_path / "e.yaml").write_text("priors: sapa\nrespondents: 200\napproaches: [numpyro]\n")
    assert main(["check", "e.yaml"]) == 0
    assert "NumPyro, summed out matches the simulator" in capsys.readouterr().out
    assert sorted(x.name for x in tmp_path.iterdir()) == ["e.yaml", "m.py", "y.csv"]
