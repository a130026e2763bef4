"""A stored fit is reused only if the code as it stands would give it again."""

import importlib
import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from sbc_dropout import calibrate, fit_responses, run_experiment
from sbc_dropout.cli import main
from sbc_dropout.engine import code
from sbc_dropout.engine.store import Store
from tests.helpers import lines, small_experiment, survey_job
from tests.plugins import prior

pytestmark = pytest.mark.usefixtures("without_pages")
ADAPTER = """
import functools, os, pathlib, sys
import numpy as np
HERE = pathlib.Path({here!r})
sys.path.insert(0, str(HERE / "elsewhere"))
{imports}

def fit(data, *, seed, unused=0):
    rng = np.random.default_rng(seed)
    draws = {{name: rng.beta(3, 17, (2, 20)) for name in ("theta", "omega", "beta0", "beta1")}}
    return draws | {{"beta0": draws["beta0"] + ({shift})}}

@functools.cache
def cached():
    return {own}
"""
# The imports, the shift, and the file to rewrite. The shift is rare, so refits miss it.
RARELY = "(data['answered'].sum() % 9 == 0) * "
SOURCES = {
    "a relative sibling": ("from . import knob", "knob.shift(data)", "package/knob.py"),
    "an absolute sibling": ("import package.knob", "package.knob.shift(data)", "package/knob.py"),
    "another folder": ("import far_knob", "far_knob.shift(data)", "elsewhere/far_knob.py"),
    "a file": ("", RARELY + "float((HERE / 'shift.txt').read_text())", "shift.txt"),
    "the environment": ("", RARELY + "float(os.environ['SHIFT'])", None),
    "its own cached function": ("", "cached()", "package/adapter.py"),
}


def tiny(adapter, simulations=12, **approach):
    return small_experiment(simulations=simulations) | {
        "approaches": {"mine": {"adapter": adapter, **approach}}
    }


def run(experiment, folder, **execution):
    return run_experiment(experiment, folder, workers=1, progress=False, **execution)


def reused(results):
    return int(results.verdicts["reused"].iloc[0])


def knob(shift, everywhere=True):
    where = "True" if everywhere else "data['answered'].sum() % 9 == 0"
    return f"def shift(data):\n    return {shift} * ({where})  # {'.' * shift}\n"


@pytest.mark.parametrize("source", SOURCES)
def test_a_change_from_any_source_is_seen(source, tmp_path, monkeypatch):
    imports, expression, file = SOURCES[source]
    for name in ("package", "elsewhere"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")

    def results(shift):
        own = shift if file == "package/adapter.py" else 0
        text = ADAPTER.format(here=str(tmp_path), imports=imports, shift=expression, own=own)
        (tmp_path / "package/adapter.py").write_text(text)
        if file is None:
            monkeypatch.setenv("SHIFT", str(shift))
        elif "adapter" not in file:
            (tmp_path / file).write_text(knob(shift, False) if ".py" in file else str(shift))
        importlib.invalidate_caches()
        adapter = partial(importlib.import_module("package.adapter").fit, unused=1)
        try:
            return run(tiny(adapter, 24), tmp_path / "out")
        finally:
            for name in ("package", "package.adapter", "package.knob", "far_knob"):
                sys.modules.pop(name, None)

    before, after = results(0), results(3)
    assert reused(after) == 0
    assert (after.ranks["mean"] - before.ranks["mean"])[
        after.ranks["quantity"] == "beta0"
    ].max() == pytest.approx(3)


def test_only_what_is_new_is_fitted_beyond_a_few_checks(tmp_path, capsys):
    log, out = tmp_path / "log", tmp_path / "out"

    def fits_made(simulations, fresh=False, **options):
        before = len(lines(log))
        experiment = small_experiment(simulations=simulations, options={"log": str(log), **options})
        results = run(experiment, out, fresh=fresh)
        summary = json.loads((out / "summary.json").read_text())["approaches"]["mine"]
        assert summary["simulations"] == simulations
        assert results.ranks["max_rank"].max() <= 2 * options.get("draws", 100)
        return len(lines(log)) - before, summary["reused"]

    steps = fits_made(4), fits_made(60), fits_made(3, draws=10), fits_made(50), fits_made(2, True)
    assert steps == ((4, 0), (57, 4), (3, 0), (3, 50), (2, 0))
    (tmp_path / "e.yaml").write_text(json.dumps(small_experiment(options={"log": str(log)})))
    assert main(["run", str(tmp_path / "e.yaml"), "--out", str(out)]) == 0
    assert "Reused 2 of 12 fits" in capsys.readouterr().out


def needs_a_file(data, *, seed, path, log):
    Path(path).read_text()
    return prior(data, seed=seed, log=log)


def test_failed_fits_are_tried_again_and_a_missing_file_loses_nothing(tmp_path):
    path, log = tmp_path / "weights", tmp_path / "log"
    experiment = tiny(needs_a_file, options={"path": str(path), "log": str(log)})
    assert run(experiment, tmp_path / "out").verdicts["failed"]["mine"] == 12
    path.touch()
    good = run(experiment, tmp_path / "out")
    assert good.verdicts["failed"]["mine"] == 0
    path.unlink()
    assert run(experiment, tmp_path / "out").verdicts["failed"]["mine"] == 12
    path.touch()
    again = run(experiment, tmp_path / "out")
    assert reused(again) == 12 and len(set(lines(log))) == 12
    pd.testing.assert_frame_equal(again.ranks, good.ranks)


def hangs_until(data, *, seed, path):
    import time

    time.sleep(600 * (seed % 3 == 0 and not Path(path).exists()))
    return prior(data, seed=seed)


def test_timeouts_are_tried_again_once_one_of_them_finishes(tmp_path):
    experiment = tiny(hangs_until, 7, timeout=0.5, options={"path": str(tmp_path / "mended")})
    assert run(experiment, tmp_path / "out").verdicts["failed"]["mine"] >= 2
    (tmp_path / "mended").touch()
    assert run(experiment, tmp_path / "out").verdicts["failed"]["mine"] == 0


def interrupted_after(fits):
    """Ctrl-C, once that many more fits are stored."""
    add, left = Store.add, [fits]

    def add_then_stop(store, key, new, history):
        add(store, key, new[: left[0]], history)
        left[0] -= len(new)
        if left[0] <= 0:
            raise KeyboardInterrupt

    return mock.patch.object(Store, "add", add_then_stop)


def ignores_its_seed(data, *, seed):
    draws = prior(data, seed=None)
    return draws | {"beta0": draws["beta0"] + float(os.environ.get("SHIFT", 0))}


def test_an_adapter_that_is_not_repeatable_resumes_unless_it_has_changed(tmp_path, monkeypatch):
    def after_interruption(shift):
        monkeypatch.setenv("SHIFT", "0")
        with interrupted_after(5), pytest.raises(KeyboardInterrupt):
            run(tiny(ignores_its_seed), tmp_path, fresh=True)
        monkeypatch.setenv("SHIFT", shift)
        return reused(run(tiny(ignores_its_seed), tmp_path))

    assert (after_interruption("1.5"), after_interruption("0")) == (0, 5)
    assert reused(run(tiny(ignores_its_seed), tmp_path)) == 0  # A finished run proves nothing.


def test_an_edit_to_one_of_our_adapters_refits_that_one_alone(tmp_path, monkeypatch):
    experiment = small_experiment(simulations=3) | {"approaches": ["reference", "numpyro"]}
    run(experiment, tmp_path / "out")
    copy = shutil.copytree(code._PACKAGE, tmp_path / "copy" / "sbc_dropout")
    with (copy / "dropout/implementations/numpyro.py").open("a") as file:
        file.write("# edited\n")
    monkeypatch.setattr(code, "_PACKAGE", copy)
    monkeypatch.setattr("sbc_dropout.engine.reuse.source_digest", lambda: "edited")
    assert run(experiment, tmp_path / "out").verdicts["reused"].tolist() == [3, 0]
    assert survey_job("numpyro", {}).key != survey_job("numpyro", {"sampler": "laplace"}).key


def test_a_default_path_never_replaces_the_results_of_other_input(tmp_path, monkeypatch):
    import numpyro
    import numpyro.distributions as dist

    def centred_at(location):
        def model():
            numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(location))))

        return model

    monkeypatch.chdir(tmp_path)
    guess = {"mine": {"adapter": lambda data, *, seed: {"mu": np.arange(20.0)}}}
    arguments = {"observed": "y", "simulations": 2, "approaches": guess, "density_check": 0}
    folders = [calibrate(centred_at(x), **arguments).folder.name for x in (0.0, 1.0, 0.0)]
    assert folders == ["calibration", "calibration-2", "calibration"]

    for wave in (1, 2):
        Path(f"wave{wave}").mkdir()
        assert main(["simulate", "--respondents", str(20 * wave), "--priors", "sapa"]) == 0
    assert [len(pd.read_csv(f"simulated{n}.csv")) for n in ("", "-2")] == [20, 40]

    arguments = {"count": "items_answered", "models": "model1", "draws": 50, "workers": 1}
    arguments["pages"] = "18x4,25x10"
    shutil.copy("simulated.csv", "wave1/responses.csv")
    shutil.copy("simulated-2.csv", "wave2/responses.csv")
    fitted = [fit_responses(f"wave{wave}/responses.csv", **arguments) for wave in (1, 2, 1)]
    assert [each.folder.name for each in fitted] == ["responses", "responses-2", "responses"]
    assert [each.run.reused for each in fitted] == [0, 0, 1]


MACHINE_ADAPTER = """
import os, pathlib, sys
import numpy as np
HERE = pathlib.Path(__file__).parent
sys.path.insert(0, str(HERE / "elsewhere"))
import far_knob

def fit(data, *, seed):
    shift = {own} + far_knob.shift(data) + float(os.environ["SHIFT"])
    shift += float((HERE / "shift.txt").read_text())
    draws = np.random.default_rng(seed).beta(3, 17, (4, 2, 20))
    return dict(zip(("theta", "omega", "beta0", "beta1"), draws * (1 + shift / 100)))
"""


class Experiments(RuleBasedStateMachine):
    """Whatever was done before, a run's results are those of a fresh run."""

    @initialize()
    def start(self):
        self.folder = Path(tempfile.mkdtemp())
        (self.folder / "elsewhere").mkdir()
        self.shifts = dict.fromkeys(("own", "module", "file", "environment"), 0)
        self.simulations = 8
        self.write()
        self.run("out")

    def write(self):
        (self.folder / "mine.py").write_text(MACHINE_ADAPTER.format(own=self.shifts["own"]))
        (self.folder / "elsewhere/far_knob.py").write_text(knob(self.shifts["module"], False))
        (self.folder / "shift.txt").write_text(str(self.shifts["file"]))
        os.environ["SHIFT"] = str(self.shifts["environment"])

    def run(self, out, **execution):
        experiment = tiny(f"{self.folder}/mine.py:fit", self.simulations)
        return run(experiment, self.folder / out, **execution)

    @rule(source=st.sampled_from(["own", "module", "file", "environment"]), shift=st.integers(1, 2))
    def edit(self, source, shift):
        self.shifts[source] = (self.shifts[source] + shift) % 3
        self.write()

    @rule(change=st.sampled_from([-3, 4, 9]))
    def extend(self, change):
        self.simulations = max(2, self.simulations + change)

    @rule(fits=st.integers(1, 4))
    def interrupt(self, fits):
        try:
            with interrupted_after(fits):
                self.run("out")
        except KeyboardInterrupt:
            pass

    @rule()
    def rerun(self):
        found, fresh = self.run("out"), self.run("fresh", fresh=True)
        pd.testing.assert_frame_equal(found.ranks, fresh.ranks)
        pd.testing.assert_frame_equal(found.quantities, fresh.quantities)

    def teardown(self):
        if hasattr(self, "folder"):
            self.rerun()
            shutil.rmtree(self.folder)
        os.environ.pop("SHIFT", None)


TestExperiments = Experiments.TestCase
TestExperiments.settings = settings(
    max_examples=int(os.environ.get("MACHINE_EXAMPLES", 2)), stateful_step_count=8
)
