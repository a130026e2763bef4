"""An adapter that works alone works here, its own subprocesses included, and ends when we do."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from distributed import LocalCluster

from sbc_dropout import InputError, run_experiment
from sbc_dropout.cli import main
from tests.helpers import assert_all_end, lines, small_experiment, start, wait_until

pytestmark = pytest.mark.usefixtures("without_pages")
ADAPTERS = """
import concurrent.futures, functools, multiprocessing
import joblib
import numpy as np

NAMES = ("theta", "omega", "beta0", "beta1")
scale = None

@functools.cache
def prior_shape(depth=1):
    return prior_shape(0) if depth else (3, 17)

def remember(value):
    global scale
    scale = value

def chain(seed):
    return np.random.default_rng(seed).beta(*prior_shape(), (4, 20))

def uniform_chain(seed):
    return np.random.default_rng(seed).random((4, 20))

def scaled_chain(seed):
    return scale * chain(seed)

def fit(data, *, seed, way):
    seeds = seed, seed + 1
    if way == "pool":
        with multiprocessing.Pool(2, remember, (0.5,)) as pool:
            chains = pool.map(scaled_chain, seeds)
    elif way == "spawn":
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context, remember, (0.5,)) as pool:
            chains = list(pool.map(scaled_chain, seeds))
    else:
        chains = joblib.Parallel(2)(joblib.delayed(uniform_chain)(each) for each in seeds)
    return dict(zip(NAMES, np.stack(chains, axis=1)))
"""
SCRIPT = """
if __name__ == "__main__":
    import sbc_dropout
    approaches = {
        f"{place} {way}": {"adapter": adapter, "options": {"way": way}, "timeout": 60}
        for place, adapter in (("script", fit), ("file", "script.py:fit"))
        for way in ("pool", "spawn", "joblib")
    }
    settings = {"respondents": 20, "simulations": 1, "reference": 0, "approaches": approaches}
    print(sbc_dropout.run_experiment(settings, workers=1).fits[["status", "error"]].to_json())
"""


def assert_script_fits(script, count, folder):
    (folder / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    fits = json.loads(done.stdout)
    assert list(fits["status"].values()) == ["ok"] * count, fits["error"]


def test_pools_and_cached_functions_work_from_a_script_and_from_a_file(tmp_path):
    assert_script_fits(ADAPTERS + SCRIPT, 6, tmp_path)


def pm_sample_on_two_cores(data, *, seed):
    import pymc as pm

    with pm.Model():
        for name in ("theta", "omega", "beta0", "beta1"):
            pm.Beta(name, 3, 17)
        lengths = {"draws": 30, "tune": 30, "chains": 2, "cores": 2}
        return pm.sample(**lengths, nuts_sampler="pymc", random_seed=seed, progressbar=False)


def test_pm_sample_may_use_two_cores(tmp_path):
    settings = small_experiment(simulations=1)
    settings["approaches"]["mine"] = {"adapter": pm_sample_on_two_cores, "timeout": 200}
    fits = run_experiment(settings, tmp_path, workers=1).fits
    assert fits["status"].tolist() == ["ok"], fits["error"].tolist()


def test_everything_ends_with_a_killed_parent_though_a_fit_holds_the_gil(tmp_path):
    settings = small_experiment("holds_the_gil", options={"log": str(tmp_path / "log")})
    process = start(settings, tmp_path, "--workers", "1", stdout=None, stderr=None)
    wait_until(lambda: len(lines(tmp_path / "log")) == 2)
    family = psutil.Process(process.pid).children(recursive=True)
    family += [psutil.Process(int(pid)) for pid in lines(tmp_path / "log")]
    process.kill()
    process.wait()
    assert_all_end(family)


def test_a_timeout_ends_the_fits_own_subprocesses(tmp_path):
    options = {"log": str(tmp_path / "log")}
    run_experiment(
        small_experiment("holds_the_gil", 1, timeout=1, options=options), tmp_path / "out"
    )
    pids = [int(pid) for pid in lines(tmp_path / "log")]
    assert len(pids) == 2
    assert_all_end([psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)])


def test_progress_names_a_fit_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr("sbc_dropout.engine.schedule._SLOW_SECONDS", 2)
    monkeypatch.setattr("sbc_dropout.core.console._LOG_EVERY", 0)
    said = []

    def listen(console, text, **_):
        said.append(text)
        if "has spent" in text:
            raise KeyboardInterrupt

    monkeypatch.setattr("rich.console.Console.print", listen)
    with pytest.raises(KeyboardInterrupt):
        run_experiment(small_experiment(options={"pause": 600}), tmp_path, workers=1)
    assert "'mine' has spent" in said[-1] and " s on simulation 0; set `timeout`" in said[-1]


def test_ctrl_c_that_a_library_swallows_still_exits_with_130(tmp_path, monkeypatch):
    def swallow(results):
        try:
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait(5)
        except KeyboardInterrupt:
            pass

    monkeypatch.setattr("sbc_dropout.calibration.page.describe", swallow)
    (tmp_path / "e.yaml").write_text(json.dumps(small_experiment(simulations=1)))
    assert main(["run", str(tmp_path / "e.yaml"), "--out", str(tmp_path / "out")]) == 130


def slow(folder):
    return small_experiment(simulations=400, options={"log": str(folder / "log"), "pause": 0.05})


def stored_fits(folder):
    from sbc_dropout import rebuild_report

    return rebuild_report(folder).verdicts["simulations"]["mine"]


QUIET = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}


def test_a_cluster_that_loses_its_last_worker_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("sbc_dropout.engine.executors._PATIENCE", 3)
    with LocalCluster(n_workers=1, threads_per_worker=1, **QUIET) as cluster:

        def lose():
            wait_until(lambda: len(lines(tmp_path / "log")) > 20)
            cluster.scale(0)

        threading.Thread(target=lose).start()
        with pytest.raises(InputError, match=r"lost its last worker.*Finished fits are stored"):
            run_experiment(slow(tmp_path), tmp_path / "out", scheduler=cluster.scheduler_address)
    assert stored_fits(tmp_path / "out") > 5


def test_a_lost_scheduler_is_one_plain_message(tmp_path):
    dask, file = Path(sys.executable).with_name("dask"), tmp_path / "scheduler.json"
    shared = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    scheduler = subprocess.Popen(
        [dask, "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0", *shared], **silent
    )
    worker = subprocess.Popen([dask, "worker", "--nthreads", "1", "--no-nanny", *shared], **silent)
    try:
        wait_until(lambda: lines(file))
        process = start(
            slow(tmp_path), tmp_path, "--scheduler", json.loads(file.read_text())["address"]
        )
        wait_until(lambda: len(lines(tmp_path / "log")) > 20)
        scheduler.kill()
        said = process.communicate(timeout=90)[1]
    finally:
        for each in (scheduler, worker):
            each.kill()
            each.wait()
    assert process.returncode == 2 and "Traceback" not in said, said
    assert "scheduler no longer answers" in said and stored_fits(tmp_path / "out") > 5


def test_the_store_needs_no_recent_sqlite(tmp_path, monkeypatch):
    """`iif` came with SQLite 3.32, which some supported Linux releases lack."""
    import sqlite3

    connect = sqlite3.connect

    def without_iif(path):
        connection = connect(path)
        connection.set_authorizer(lambda _, __, name, *___: sqlite3.SQLITE_DENY * (name == "iif"))
        return connection

    monkeypatch.setattr(sqlite3, "connect", without_iif)
    assert len(run_experiment(small_experiment(simulations=2), tmp_path, workers=1).fits) == 2


def hashed(data, *, seed):
    raise ValueError(hash("a name in a set"))


def test_every_worker_orders_a_set_alike(tmp_path, without_pages, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED")
    settings = small_experiment() | {"approaches": {"mine": {"adapter": hashed}}}
    runs = [run_experiment(settings, tmp_path / name) for name in "ab"]
    assert len({error for run in runs for error in run.fits["error"]}) == 1


ANNOTATED = """
import dataclasses, typing
import numpy as np, numpyro, numpyro.distributions as dist

if typing.TYPE_CHECKING:
    from numpy.typing import ArrayLike

@dataclasses.dataclass
class Prior:
    sd: ArrayLike

    def draw(self, rng) -> ArrayLike:
        return rng.normal(0, self.sd)

def model(y: ArrayLike = np.zeros(1)) -> None:
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal())), obs=y)

def generator(seed: int) -> dict[str, ArrayLike]:
    rng = np.random.default_rng(seed)
    mean = Prior(1.0).draw(rng)
    return {"mean": mean}, {"y": rng.normal(mean, 1, 1)}

def fit(data: dict[str, ArrayLike], *, seed: int):
    rng = np.random.default_rng(seed)
    return {"mean": data["y"] / 2 + np.sqrt(0.5) * rng.normal(size=(2, 200))}

if __name__ == "__main__":
    import sbc_dropout
    approaches = {"script": {"adapter": fit}, "file": {"adapter": "script.py:fit"}}
    settings = {"simulations": 1, "reference": 0, "density_check": 0, "workers": 1}
    results = sbc_dropout.calibrate(model, generator=generator, approaches=approaches, **settings)
    print(results.fits[["status", "error"]].to_json())
"""


def test_annotations_may_name_what_only_a_type_checker_imports(tmp_path):
    assert_script_fits(ANNOTATED, 2, tmp_path)
