"""Where tasks run: on local cores, or on a Dask cluster."""

import contextlib
import logging
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import loky

from sbc_dropout.core import limits
from sbc_dropout.core.errors import InputError, describe
from sbc_dropout.engine.sandbox import (
    Activity,
    Outcome,
    Task,
    close_sandboxes,
    is_begun_elsewhere,
    list_activities,
    prepare_quietly,
    run_task,
)

_NOISY_LOGGERS = (
    "distributed.client",
    "distributed.batched",
    "distributed.core",
    "tornado",
    "tornado.application",  # Dask gives the second a level of its own.
)
_PATIENCE = 60  # seconds for a cluster to replace its last worker
_NOTHING_LOST = "Finished fits are stored: run the same command again to go on."


class Workers(Protocol):
    run: str

    def submit(self, task: Task) -> Future[Outcome]: ...

    def prepare(self, task: Task) -> None:
        """Have a worker set the task's job up. Nothing waits for it."""

    def slots(self) -> int:
        """How many tasks can run now. A cluster may grow, shrink or be lost."""

    def activities(self) -> list[Activity]: ...

    def close(self) -> None: ...


@contextlib.contextmanager
def open_workers(count: int | None, scheduler: object) -> Iterator[Workers]:
    """`scheduler` is an address, a Dask client or None."""
    if count is not None and not 1 <= count <= limits.WORKERS:
        raise InputError(f"workers must be from 1 to {limits.WORKERS:,}, not {count}.")
    with contextlib.ExitStack() as stack:
        if isinstance(scheduler, str):
            scheduler = stack.enter_context(_connect(scheduler))
        workers = _Local(count or loky.cpu_count()) if scheduler is None else _Cluster(scheduler)
        yield stack.enter_context(contextlib.closing(workers))


class _Local:
    def __init__(self, count: int) -> None:
        self.run = uuid.uuid4().hex
        self._count = count
        self._executor = ThreadPoolExecutor(count)

    def submit(self, task: Task) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        self._executor.submit(self._take, task, future)
        return future

    def _take(self, task: Task, future: Future[Outcome]) -> None:
        """No task waits for a second set-up: the first worker may finish the job sooner."""
        try:
            if is_begun_elsewhere(task):
                self._executor.submit(self._take, task, future)
                prepare_quietly(task)
            else:
                future.set_result(run_task(task))
        except BaseException as error:
            future.set_exception(error)

    def prepare(self, task: Task) -> None:
        self._executor.submit(prepare_quietly, task)

    def slots(self) -> int:
        return self._count

    def activities(self) -> list[Activity]:
        return list_activities(self.run)

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        close_sandboxes(self.run)


class _Cluster:
    def __init__(self, client: Any) -> None:
        self.run = uuid.uuid4().hex
        self._client = client
        self._executor = client.get_executor(pure=False)
        self._last_had_workers: float | None = None  # A queued cluster may start with none.
        self._lost = False

    @contextlib.contextmanager
    def _reaching_scheduler(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise OSError("not connected")
            yield
        except Exception:  # Dask has several errors for a closed connection, some of them bare.
            self._lost = True
            raise InputError(f"the Dask scheduler no longer answers. {_NOTHING_LOST}") from None

    def submit(self, task: Task) -> Future[Outcome]:
        with self._reaching_scheduler():
            return self._executor.submit(run_task, task)

    def prepare(self, task: Task) -> None:
        with self._reaching_scheduler():
            self._executor.submit(prepare_quietly, task)

    def slots(self) -> int:
        with self._reaching_scheduler():
            count = sum(self._client.nthreads().values())
        if count:
            self._last_had_workers = time.monotonic()
        elif self._last_had_workers and time.monotonic() > self._last_had_workers + _PATIENCE:
            raise InputError(
                f"the Dask cluster lost its last worker, and none came in {_PATIENCE} s. "
                + _NOTHING_LOST
            )
        return count

    def activities(self) -> list[Activity]:
        with self._reaching_scheduler():
            answers = self._client.run(list_activities, self.run, on_error="ignore")
        return [activity for answer in answers.values() for activity in answer]

    def close(self) -> None:
        with contextlib.suppress(InputError):
            if not self._lost:
                with self._reaching_scheduler():
                    self._executor.shutdown(wait=False)
                    self._client.run(close_sandboxes, self.run, on_error="ignore")


@contextlib.contextmanager
def _connect(address: str) -> Iterator[object]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'sbc-dropout[dask]'") from None
    # A lost scheduler gets our one sentence, not a traceback for each task.
    for name in _NOISY_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}. {describe(error)}") from None
    try:
        yield client
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=5)
