"""Every fit of every run in one SQLite file. docs/long-runs.md describes the format."""

import contextlib
import itertools
import json
import math
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sbc_dropout.core.errors import StoreError
from sbc_dropout.engine.fit import Fit
from sbc_dropout.engine.format import Row, decode, encode

FILE_NAME = "store.sqlite"
FORMAT = 4
_APPLICATION = 0x53424344  # "SBCD"
_JOBS = """CREATE TABLE jobs (
    key TEXT PRIMARY KEY, software TEXT NOT NULL, modules TEXT NOT NULL,
    unfinished INTEGER NOT NULL, checksum INTEGER NOT NULL
)"""
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE runs (manifest TEXT NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE setups (key TEXT PRIMARY KEY, seconds REAL NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE fits (
    key TEXT NOT NULL, simulation INTEGER NOT NULL, status TEXT NOT NULL, seconds REAL NOT NULL,
    details TEXT NOT NULL, scores BLOB NOT NULL, draws BLOB NOT NULL, checksum INTEGER NOT NULL,
    PRIMARY KEY (key, simulation)
);
{_JOBS};
COMMIT;
"""
_TABLES = {1: ("runs", "setups", "fits")} | dict.fromkeys(
    (2, 3, 4), ("runs", "setups", "fits", "jobs")
)
_ASIDE = "~"  # after the key of fits that were set aside


class _DamageError(Exception):
    pass


class History(NamedTuple):
    """What made a job's stored fits, beyond what its key says."""

    software: str = ""  # a digest of our source
    modules: dict[str, str] = {}  # digests of the user's modules, by path  # noqa: RUF012
    unfinished: bool = False  # its last run was cut short


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def upgrade(self) -> None:
        """Before a run writes. Reading leaves an older store as it is."""
        if (version := _read_pragma(self._connection, "user_version")) < FORMAT:
            added = f"{_JOBS};" if version == 1 else ""
            self._connection.executescript(
                f"BEGIN; {added} PRAGMA user_version = {FORMAT}; COMMIT;"
            )

    def begin_run(
        self,
        manifest: str | None,
        histories: Mapping[str, History],
        setups: Mapping[str, float],
        outdated: Iterable[str],
    ) -> None:
        with self._connection:
            if manifest is not None:
                _insert(self._connection, "runs", manifest)
            for key in outdated:
                self._set_aside(key)
            for key, history in histories.items():
                self._write_history(key, history)
            for key, seconds in setups.items():
                _insert(self._connection, "setups", key, float(seconds))

    def add(self, key: str, fits: Iterable[Fit], history: History) -> None:
        with self._connection:
            self._write_history(key, history)
            for fit in fits:
                _insert(self._connection, "fits", key, *encode(fit))

    def end_run(self, keys: Iterable[str]) -> None:
        with self._connection:
            for key in keys:
                self._write_history(key, self.history(key)._replace(unfinished=False))

    def history(self, key: str) -> History:
        query = "SELECT software, modules, unfinished FROM jobs WHERE key = ?"
        row = self._connection.execute(query, (key,)).fetchone()
        return History(row[0], json.loads(row[1]), bool(row[2])) if row else History()

    def _write_history(self, key: str, history: History) -> None:
        modules, unfinished = json.dumps(history.modules), int(history.unfinished)
        _insert(self._connection, "jobs", key, history.software, modules, unfinished)

    def _set_aside(self, key: str) -> None:
        """Not deleted: the code may differ only because a file is missing for now."""
        if self._has_results(key):
            self._move(key, key + _ASIDE)
        self._connection.execute("DELETE FROM fits WHERE key = ?", (key,))

    def take_back(self, key: str) -> None:
        """Fits that were set aside get another chance if nothing but failures replaced them."""
        if not self._has_results(key) and self._has_results(key + _ASIDE):
            with self._connection:
                self._move(key + _ASIDE, key)

    def _has_results(self, key: str) -> bool:
        query = "SELECT 1 FROM fits WHERE key = ? AND status NOT IN ('failed', 'timeout')"
        return self._connection.execute(query, (key,)).fetchone() is not None

    def _move(self, source: str, destination: str) -> None:
        """Row by row, since the key is in each checksum."""
        execute = self._connection.execute
        execute("DELETE FROM fits WHERE key = ?", (destination,))
        for (rowid,) in execute("SELECT rowid FROM fits WHERE key = ?", (source,)).fetchall():
            _, *values, _ = execute("SELECT * FROM fits WHERE rowid = ?", (rowid,)).fetchone()
            execute("DELETE FROM fits WHERE rowid = ?", (rowid,))
            _insert(self._connection, "fits", destination, *values)
        self._write_history(destination, self.history(source))

    def finished(
        self, key: str, indices: Sequence[int], timeout: float | None
    ) -> tuple[list[int], list[int]]:
        """The simulations that have a result, and those that would run out of time again."""
        query = """SELECT simulation, status, seconds FROM fits
            WHERE key = ? AND simulation >= ? AND simulation < ? ORDER BY simulation"""
        done, timeouts = [], []
        rows = (self._connection.execute(query, (key, *span)) for span in _spans(indices))
        for index, status, seconds in itertools.chain.from_iterable(rows):
            if status not in ("failed", "timeout"):
                done.append(index)
            elif status == "timeout" and timeout and seconds >= timeout:
                timeouts.append(index)
        return done, timeouts

    def manifest(self) -> str:
        """Of the latest calibration."""
        row = self._connection.execute("SELECT manifest FROM runs ORDER BY rowid DESC").fetchone()
        if row is None:
            raise StoreError(
                "the store holds no calibration. Run the experiment, `fit` or comparison again: "
                "it reuses the stored fits and writes its report."
            )
        return row[0]

    def setup_seconds(self, key: str) -> float:
        query = "SELECT seconds FROM setups WHERE key = ?"
        return (self._connection.execute(query, (key,)).fetchone() or (math.nan,))[0]

    def fits(
        self, key: str, indices: Sequence[int], draws: bool = True, data: bool = True
    ) -> Iterator[Fit]:
        """Without `draws`, fits have neither those nor their `data`."""
        query = """SELECT simulation, status, seconds, details, scores,
                CASE WHEN ? THEN draws ELSE x'' END
            FROM fits WHERE key = ? AND simulation >= ? AND simulation < ? ORDER BY simulation"""
        for span in _spans(indices):
            for values in self._connection.execute(query, (draws, key, *span)):
                yield decode(Row(*values), data)

    def fit(self, key: str, index: int) -> Fit | None:
        return next(self.fits(key, range(index, index + 1)), None)


@contextlib.contextmanager
def open_store(folder: Path, checked: bool = True) -> Iterator[Store]:
    """The caller holds the folder's lock. Every row is checked before any is used, unless this
    process has just done that."""
    path = folder / FILE_NAME
    try:
        with contextlib.closing(sqlite3.connect(path)) as connection:
            _check_format(connection, path)
            if checked:
                _check_rows(connection)
            yield Store(connection)
    except (_DamageError, sqlite3.DatabaseError) as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            raise StoreError(
                f"{path} is damaged, or is not a store. It was left as it is. "
                "Move it away, or choose another folder with --out."
            ) from None
        if code == sqlite3.SQLITE_CORRUPT:
            raise StoreError(_salvage(path)) from None
        raise StoreError(
            f"can't write {path}: {error}. Is the disk full or read-only? "
            "The fits stored so far are safe; make room and run the same command again."
        ) from None


def _spans(indices: Sequence[int]) -> list[tuple[int, int]]:
    if isinstance(indices, range):
        return [(indices.start, indices.stop)]
    return [(index, index + 1) for index in indices]


def _checksum(values: Iterable[object]) -> int:
    total = 0
    for value in values:
        total = zlib.crc32(value if isinstance(value, bytes) else str(value).encode(), total)
    return total


def _insert(connection: sqlite3.Connection, table: str, *values: object) -> None:
    marks = ", ".join("?" * (len(values) + 1))
    connection.execute(
        f"INSERT OR REPLACE INTO {table} VALUES ({marks})", (*values, _checksum(values))
    )


def _read_pragma(connection: sqlite3.Connection, name: str) -> int:
    return connection.execute(f"PRAGMA {name}").fetchone()[0]


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    application, version, pages = (
        _read_pragma(connection, name) for name in ("application_id", "user_version", "page_count")
    )
    if not pages:
        connection.executescript(_SCHEMA)
    elif application != _APPLICATION:
        raise StoreError(
            f"{path} was not written by sbc-dropout. Choose another folder with --out."
        )
    elif version not in _TABLES:
        raise StoreError(f"{path} has format {version}, which needs a newer sbc-dropout.")


def _check_rows(connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
        raise _DamageError
    for table in _TABLES[_read_pragma(connection, "user_version")]:
        for *values, checksum in connection.execute(f"SELECT * FROM {table}"):
            if _checksum(values) != checksum:
                raise _DamageError


def _intact_rows(connection: sqlite3.Connection, table: str, most: int) -> Iterator[list[object]]:
    """Row by row, so that a bad page hides only its own rows."""
    with contextlib.suppress(sqlite3.DatabaseError):
        most = connection.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0] or 0
    for rowid in range(1, min(most, 10**8) + 1):
        with contextlib.suppress(sqlite3.DatabaseError):
            query = f"SELECT * FROM {table} WHERE rowid = ?"
            for *values, checksum in connection.execute(query, (rowid,)):
                if _checksum(values) == checksum:
                    yield values


def _salvage(path: Path) -> str:
    """Put the intact rows in a new store, keep the damaged file, and say so."""
    names = (path.with_name(f"store.damaged-{n}.sqlite") for n in itertools.count(1))
    kept = next(name for name in names if not name.exists())
    path.rename(kept)
    try:
        with (
            contextlib.closing(sqlite3.connect(kept)) as old,
            contextlib.closing(sqlite3.connect(path)) as new,
        ):
            old.execute("PRAGMA writable_schema = ON")  # Lets SQLite read a truncated file.
            new.executescript(_SCHEMA)
            with new:
                for table in _TABLES[FORMAT]:
                    for values in _intact_rows(old, table, most=kept.stat().st_size // 100):
                        _insert(new, table, *values)
            saved = new.execute("SELECT count(*) FROM fits").fetchone()[0]
    except sqlite3.Error as error:
        kept.replace(path)
        return f"{path} is damaged, and its intact fits could not be copied: {error}."
    return (
        f"{path} was damaged. Its {saved:,} intact fits are now in a new store, and the damaged "
        f"file is kept as {kept.name}. Run the experiment again to fit the rest."
    )
