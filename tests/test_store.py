import contextlib
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sbc_dropout import InputError, rebuild_report, run_experiment
from sbc_dropout.engine.fit import ScoredFit, timed_out
from sbc_dropout.engine.folder import replacing
from sbc_dropout.engine.format import Row, decode
from sbc_dropout.engine.store import History, open_store
from tests.helpers import small_experiment

FIXTURE = Path(__file__).parent / "fixtures" / "format_1"


def fit(index):
    draws = np.full((1, 2, 200), index + 0.5)
    return ScoredFit(
        index, 1.0, ("x",), {"x": ()}, True, 1.0, 0, (), False, 0, {}, {}, np.zeros((1, 13)), draws
    )


@pytest.fixture
def stored(tmp_path):
    with open_store(tmp_path) as store:
        store.add("key", map(fit, range(40)), History())
    return tmp_path / "store.sqlite"


def intact(folder):
    with open_store(folder) as store:
        fits = list(store.fits("key", range(1000)))
    assert all((each.draws == each.simulation + 0.5).all() for each in fits)
    return len(fits)


def test_a_store_of_format_1_opens_whole(tmp_path):
    shutil.copy(FIXTURE / "store.sqlite", tmp_path)
    results = rebuild_report(tmp_path)
    pd.testing.assert_frame_equal(*(pd.read_csv(f / "ranks.csv") for f in (tmp_path, FIXTURE)))
    assert results.verdicts["pairs"].tolist() == [2, 2] and results.verdicts["failed"].sum() == 1
    one = results.simulation(0, results.verdicts.index[0])
    assert one.posterior["posterior"]["theta"].ndim == 2 and 0 < one.truth["theta"] < 1
    assert (tmp_path / "store.sqlite").read_bytes() == (FIXTURE / "store.sqlite").read_bytes()


def test_a_store_of_format_2_opens_whole(tmp_path, without_pages):
    fixture = FIXTURE.with_name("format_2")
    shutil.copy(fixture / "store.sqlite", tmp_path)
    results = rebuild_report(tmp_path)
    pd.testing.assert_frame_equal(*(pd.read_csv(f / "ranks.csv") for f in (tmp_path, fixture)))
    assert results.verdicts[["pairs", "failed"]].to_numpy().tolist() == [[2, 0], [1, 1]]
    with contextlib.closing(sqlite3.connect(tmp_path / "store.sqlite")) as connection:
        rows = [Row(*values[1:-1]) for values in connection.execute("SELECT * FROM fits")]
    (model,) = (decode(row) for row in rows if row.status == "model")
    assert model.draws["theta"].shape == (1, 30) and model.weights.tolist() == [2, 1, 1]
    assert model.loo.elpd.shape == (3,) and model.predictions["psi"].shape == (30, 2)


def test_a_store_of_format_3_opens_whole(tmp_path, without_pages):
    fixture = FIXTURE.with_name("format_3")
    shutil.copy(fixture / "store.sqlite", tmp_path)
    results = rebuild_report(tmp_path)
    pd.testing.assert_frame_equal(*(pd.read_csv(f / "ranks.csv") for f in (tmp_path, fixture)))
    failed, fitted = results.simulation(1), results.simulation(2)
    assert (
        failed.data["y"][0] > 2 and failed.truth["a"].shape == (2,) and "in fit" in failed.traceback
    )
    assert fitted.data["x"].tolist() == [1, 2] and results.density_checks[0].simulations == 250
    assert list(fitted.posterior["posterior"]["town"]) == ["Oslo", "Bergen"]


def test_a_store_of_format_4_opens_whole(tmp_path):
    shutil.copy(FIXTURE.with_name("format_4") / "store.sqlite", tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "store.sqlite")) as connection:
        keys = [key for (key,) in connection.execute("SELECT key FROM fits ORDER BY rowid")]
    with open_store(tmp_path) as store:
        chain, model, _, trial = (
            x for key in dict.fromkeys(keys) for x in store.fits(key, range(2))
        )
    assert chain.draws["log_hazard"].shape == (30, 2) and chain.predictions["finished"].shape == (
        30,
        3,
    )
    assert model.loo.counts.tolist() == [1, 1, 2] and model.evidence.method == "bridge sampling"
    assert trial.true_model == 1 and trial.log_evidence[1] > trial.log_evidence[0]


@pytest.mark.parametrize("old", ["format_1", "format_2"])
def test_a_run_upgrades_an_older_store_and_keeps_its_fits(old, tmp_path, without_pages):
    def rows():
        with contextlib.closing(sqlite3.connect(tmp_path / "store.sqlite")) as connection:
            return set(connection.execute("SELECT * FROM fits"))

    shutil.copy(FIXTURE.with_name(old) / "store.sqlite", tmp_path)
    before = rows()
    run_experiment(small_experiment(simulations=2), tmp_path, workers=1)
    assert before < rows() and len(rebuild_report(tmp_path).fits) == 2


@pytest.mark.parametrize(
    ("damage", "fewest"), [("a flipped byte", 39), ("a page", 38), ("cut", 25)]
)
def test_damage_is_reported_and_intact_fits_are_kept(damage, fewest, stored):
    content = bytearray(stored.read_bytes())
    middle = content.index(np.float64(20.5).tobytes() * 9)
    if damage == "a flipped byte":
        content[middle] ^= 1
    elif damage == "a page":
        content[middle // 4096 * 4096 : middle // 4096 * 4096 + 4096] = b"\xff" * 4096
    else:
        del content[len(content) * 3 // 4 :]
    stored.write_bytes(content)
    with pytest.raises(InputError, match="was damaged"):
        intact(stored.parent)
    assert fewest <= intact(stored.parent) < 40
    assert (stored.parent / "store.damaged-1.sqlite").read_bytes() == content


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("PRAGMA user_version = 99", "newer"),
        ("PRAGMA application_id = 0", "not written by"),
        ("", "not a store"),
    ],
)
def test_a_store_that_is_not_ours_to_read_is_left_as_it_is(change, said, stored):
    with contextlib.closing(sqlite3.connect(stored)) as connection:
        connection.execute(change)
    if not change:
        stored.write_text("notes " * 100)
    before = stored.read_bytes()
    with pytest.raises(InputError, match=said):
        intact(stored.parent)
    assert stored.read_bytes() == before


def test_a_timeout_is_due_again_under_a_longer_limit(tmp_path):
    with open_store(tmp_path) as store:
        store.add("key", [timed_out(0, 5.0)], History())
        kept = [store.finished("key", range(1), limit)[1] for limit in (4, 5, 6, None)]
    assert kept == [[0], [0], [], []]


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    (tmp_path / "page").write_text("old")
    with pytest.raises(InputError, match="No space"), replacing(tmp_path / "page") as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
