import json
import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from sbc_dropout.calibration.check_runner import CheckRunner
from sbc_dropout.calibration.checking import FIRST_BLOCKS, blocks_needed
from sbc_dropout.calibration.own_models import ModelCalibration, plan_models
from sbc_dropout.calibration.plan import BLOCK
from sbc_dropout.calibration.study import ModelStudy, state
from sbc_dropout.dropout.models import Model
from sbc_dropout.dropout.planning import plan_surveys
from sbc_dropout.dropout.priors import PRESETS
from sbc_dropout.dropout.settings import SurveyCalibration
from sbc_dropout.dropout.survey import SAPA
from sbc_dropout.engine.code import user_code
from sbc_dropout.frameworks.loading import portable
from sbc_dropout.samplers.registry import prepare_sampler
from sbc_dropout.stats.density_check import judge_density

ROOT = Path(__file__).parents[1]
PLUGINS = Path(__file__).with_name("plugins.py")
SAPA_MODEL = Model("model3", SAPA, PRESETS["sapa"])
BOOK_MODEL = Model("model3", SAPA, PRESETS["book"])


def small_experiment(function="prior", simulations=12, **approach):
    """A plug-in that takes no time, on tiny surveys."""
    return {
        "priors": "sapa",
        "respondents": 20,
        "simulations": simulations,
        "reference": 0,
        "density_check": 0,
        "approaches": {"mine": {"adapter": f"{PLUGINS}:{function}", **approach}},
    }


def start(settings, folder, *options, **popen):
    file = folder / "experiment.yaml"
    file.write_text(json.dumps(settings))
    return subprocess.Popen(
        [sys.executable, "-m", "sbc_dropout.run", file, "--out", folder / "out", *options],
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | popen,
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)


def lines(path):
    return path.read_text().split() if path.exists() else []


def sapa_like(shared):
    table = pd.read_csv(shared / "sapa_like_histogram.csv")
    return np.repeat(table["items_answered"].to_numpy(), table["respondents"])


def reference_values(shared):
    return json.loads((shared / "reference_values.json").read_text())


def assert_matches(draws, expected, mean_error=0.15, sd_error=0.15):
    for name, target in expected.items():
        assert abs(draws[name].mean() - target["mean"]) < mean_error * target["sd"], name
        assert abs(draws[name].std() / target["sd"] - 1) < sd_error, name


def moments(draws, names):
    return {name: {"mean": draws[name].mean(), "sd": draws[name].std()} for name in names}


def survey_job(adapter, approach, **settings):
    experiment = SurveyCalibration(approaches={adapter: approach}, **settings)
    return plan_surveys(experiment, "", ROOT).approaches[0].job


def study_of(model, table=None, **settings):
    functions = ("simulator", "keep", "generator")
    codes = {name: user_code(settings[name], ROOT) for name in functions if name in settings}
    table = table or {"y": np.array([0.5, 1.5, 2.0, 4.0])}
    return ModelStudy(user_code(portable(model), ROOT), table, **settings | codes)


def tally_here(simulations=None, **study):
    """A density check's blocks, with no worker."""
    plan = plan_models(ModelCalibration(study=study), "", ROOT)
    runner = CheckRunner(plan.approaches[0].own.check)
    first = math.ceil(simulations / BLOCK) if simulations else FIRST_BLOCKS
    tallies = [block.tally for block in runner.run(range(first))]
    rest = () if simulations else range(first, blocks_needed(tallies))
    return tallies + [block.tally for block in runner.run(rest)]


def check_here(**settings):
    return judge_density(tally_here(**settings))


def prepared(sampler, study, settings):
    return prepare_sampler(sampler, state(study, settings), settings)


def draw(study, seed=1):
    return study.simulate(seed, np.random.default_rng(seed), None)


def assert_repeatable_without_compiling(fitter, datasets, monkeypatch):
    """Returns the posteriors of the two data sets."""
    import jax
    import pytensor
    from numba.core import event

    compilations = []

    def listen(name, *_, **__):
        compilations.extend([name] if "compile" in name else [])

    with monkeypatch.context() as patch, event.install_recorder("numba:compile") as numba_events:
        patch.setattr(pytensor.link.basic.LocalLinker, "make_thunk", compilations.append)
        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            first, other, again = (fitter.fit(datasets[k], 5 + k) for k in (0, 1, 0))
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)
    assert compilations + numba_events.buffer == []
    for name, draws in first.draws.items():
        assert draws.ndim >= 2 and np.isfinite(draws).all()
        np.testing.assert_array_equal(draws, again.draws[name])
        assert not np.array_equal(draws, other.draws[name])
    return first, other


def assert_all_end(processes):
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, processes)), seconds=10)
