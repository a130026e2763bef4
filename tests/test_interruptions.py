"""Real processes that are killed, interrupted, starved of disk or spread over a cluster."""

import json
import random
import resource
import signal
import time

import psutil
import pytest
from distributed import Client, LocalCluster

from sbc_dropout import InputError, rebuild_report, run_experiment
from tests.helpers import PLUGINS, assert_all_end, lines, small_experiment, start, wait_until

COUNT = 80


def slow(folder):
    return small_experiment(simulations=COUNT, options={"log": str(folder / "log"), "pause": 0.03})


def wait_for_fits(folder, more):
    target = len(lines(folder / "log")) + more
    wait_until(lambda: len(lines(folder / "log")) >= target)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run_experiment(small_experiment(simulations=COUNT), folder, workers=1)
    return (folder / "ranks.csv").read_bytes()


def test_a_run_killed_at_random_moments_resumes_to_the_same_ranks(unbroken, tmp_path):
    rng = random.Random(1)
    for _ in range(3):
        process = start(slow(tmp_path), tmp_path, "--workers", "2")
        wait_for_fits(tmp_path, rng.randint(5, 15))
        children = psutil.Process(process.pid).children(recursive=True)
        time.sleep(rng.random() / 20)
        process.kill()
        process.communicate()
        assert_all_end(children)
    assert rebuild_report(tmp_path / "out").partial
    assert "<b>Partial.</b>" in (tmp_path / "out/index.html").read_text()
    settings = slow(tmp_path)
    settings["approaches"]["mine"]["expect"] = "faithful"
    process = start(settings, tmp_path, "--workers", "2")
    assert "Expected mine to be faithful" in process.communicate()[0] and process.returncode == 1
    assert (tmp_path / "out/ranks.csv").read_bytes() == unbroken
    assert (len(lines(tmp_path / "log")) - COUNT) * 0.03 < 3
    assert not json.loads((tmp_path / "out/summary.json").read_text())["partial"]


def test_ctrl_c_stops_a_hung_run_which_held_its_folder_and_no_port(tmp_path):
    settings = small_experiment(options={"log": str(tmp_path / "log"), "pause": 600})
    process = start(settings, tmp_path, "--workers", "2", start_new_session=True)
    wait_for_fits(tmp_path, 2)
    with pytest.raises(InputError, match="another run is using"):
        run_experiment(settings, tmp_path / "out")
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    assert not [port for member in family for port in member.net_connections()]
    for member in family:
        member.send_signal(signal.SIGINT)
    said = process.communicate(timeout=10)[1]
    assert process.returncode == 130 and "same command" in said and "Traceback" not in said
    assert_all_end(family)


def test_a_full_disk_is_a_clear_error_and_loses_nothing(unbroken, tmp_path):
    process = start(slow(tmp_path), tmp_path, "--workers", "1")
    wait_for_fits(tmp_path, 1)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (400_000, 400_000))
    said = process.communicate()[1]
    assert process.returncode == 2 and "disk full" in said and "Traceback" not in said
    assert rebuild_report(tmp_path / "out").verdicts["simulations"]["mine"] > 10
    run_experiment(slow(tmp_path), tmp_path / "out")
    assert (tmp_path / "out/ranks.csv").read_bytes() == unbroken


def test_dask_gives_the_same_ranks_though_a_worker_is_killed(unbroken, tmp_path):
    settings, plugin = slow(tmp_path), tmp_path / "plugins.py"
    plugin.write_bytes(PLUGINS.read_bytes())
    settings["approaches"]["mine"]["adapter"] = "plugins.py:prior"
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **quiet) as cluster,
        Client(cluster) as client,
    ):
        victim = next(iter(cluster.workers.values())).pid
        process = start(settings, tmp_path, "--scheduler", cluster.scheduler_address)
        wait_for_fits(tmp_path, 10)
        plugin.unlink()  # The worker that replaces the victim has no such file.
        psutil.Process(victim).kill()
        said = process.communicate(timeout=120)[1]
        assert process.returncode == 0, said
        assert (tmp_path / "out/ranks.csv").read_bytes() == unbroken
        run_experiment(small_experiment(simulations=COUNT), tmp_path / "api", scheduler=client)
        assert (tmp_path / "api/ranks.csv").read_bytes() == unbroken
