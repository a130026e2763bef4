"""A child process that runs fits, so that a hang or a crash costs one fit and blames no other.

Each thread of the executor, local or on a Dask worker, owns one sandbox.
"""

import contextlib
import gc
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import NamedTuple

from loky import ProcessPoolExecutor

from sbc_dropout.core.errors import SetupError
from sbc_dropout.core.threads import COLLECT_EVERY, WORKER_ENVIRONMENT
from sbc_dropout.engine import pickling, reaper, worker
from sbc_dropout.engine.fit import FailedFit, Fit, timed_out
from sbc_dropout.engine.orders import Order, Repeat
from sbc_dropout.engine.pickling import allow_multiprocessing

_PROBE_LIMIT = 4  # timeouts, for up to two fits that once finished within one


class Task(NamedTuple):
    """Fits of one job, or the repeat of a stored fit. With neither, only its set-up."""

    run: str
    key: str
    order: bytes
    timeout: float | None = None
    indices: Sequence[int] = ()
    stored: Fit | None = None

    @classmethod
    def of(cls, run: str, order: Order) -> Task:
        return cls(run, order.key, pickling.dumps(order), order.timeout)


class Outcome(NamedTuple):
    setup: worker.Setup
    fits: list[Fit]
    modules: dict[str, str]  # digests of what the user's code has read in the worker
    repeat: Repeat


class Activity(NamedTuple):
    key: str
    simulation: int | None  # None during the set-up
    seconds: float


class Sandbox:
    def __init__(self) -> None:
        self._mark = uuid.uuid4().hex
        self._pool: ProcessPoolExecutor | None = None
        self._reaper: subprocess.Popen[bytes] | None = None
        self._prepared: dict[str, worker.Setup] = {}
        self._begun: set[str] = set()
        self._modules: dict[str, str] = {}
        self._current: tuple[str, int | None, float] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def run(self, task: Task) -> Outcome:
        self._modules = {}
        try:
            setup = self._prepare(task)
            fits: list[Fit] = []
            for start in range(0, len(task.indices), setup.batch):
                fits += self._fit_batch(task, task.indices[start : start + setup.batch])
            repeat = self._repeat(task, task.stored) if task.stored else Repeat.SAME
            return Outcome(setup, fits, self._modules, repeat)
        finally:
            self._current = None

    def has_begun(self, key: str) -> bool:
        """To set that job up, whatever came of it."""
        return key in self._begun

    def activity(self) -> Activity | None:
        if (current := self._current) is None:
            return None
        key, simulation, start = current
        return Activity(key, simulation, time.perf_counter() - start)

    def close(self) -> None:
        self._closed = True
        self._kill()
        if self._reaper is not None:
            self._reaper.kill()
            self._reaper.communicate()

    def _prepare(self, task: Task) -> worker.Setup:
        if task.key not in self._prepared:
            self._begun.add(task.key)
            self._current = task.key, None, time.perf_counter()
            try:
                self._prepared[task.key] = self._call(worker.set_up, None, task.order)
            except BrokenExecutor as error:
                self._kill()
                raise SetupError(_last_words(error)) from None
        return self._prepared[task.key]

    def _fit_batch(self, task: Task, indices: Sequence[int]) -> list[Fit]:
        fits = self._fit(task, indices)
        if len(indices) > 1 and all(isinstance(fit, FailedFit) for fit in fits):
            fits = [self._fit(task, [index])[0] for index in indices]  # Find the culprit.
        return [self._explained(task, fit) if isinstance(fit, FailedFit) else fit for fit in fits]

    def _fit(self, task: Task, indices: Sequence[int]) -> list[Fit]:
        self._prepare(task)
        start = time.perf_counter()
        self._current = task.key, indices[0], start
        try:
            limit = task.timeout and task.timeout * len(indices)
            fits, modules = self._call(worker.run_fits, limit, task.key, indices)
            self._modules |= modules
            return fits
        except TimeoutError:
            fits = [timed_out(index, task.timeout or 0) for index in indices]
        except BrokenExecutor as error:
            fits = [FailedFit(i, time.perf_counter() - start, _last_words(error)) for i in indices]
        self._kill()
        return fits

    def _explained(self, task: Task, fit: FailedFit) -> FailedFit:
        """Asked apart from the fit, which may have taken its process with it."""
        self._prepare(task)
        return self._call(worker.explain_failure, None, task.key, fit)

    def _repeat(self, task: Task, stored: Fit) -> Repeat:
        self._current = task.key, stored.simulation, time.perf_counter()
        try:
            limit = task.timeout and _PROBE_LIMIT * task.timeout
            return self._call(worker.repeat_fit, limit, task.key, stored)
        except TimeoutError, BrokenExecutor:
            self._kill()
            return Repeat.CHANGED

    def _call[Result](
        self, function: Callable[..., Result], timeout: float | None, *arguments: object
    ) -> Result:
        with self._lock:
            if self._closed:
                raise SetupError("the run was stopped.")
            if self._pool is None:
                # A Dask worker is a daemon, and daemons may not have children.
                multiprocessing.current_process()._config["daemon"] = False  # type: ignore[attr-defined]
                self._reaper = self._reaper or reaper.start_reaper(self._mark)
                environment = WORKER_ENVIRONMENT | {reaper.MARK: self._mark}
                self._pool = ProcessPoolExecutor(1, initializer=_start, env=environment)
            future = self._pool.submit(function, *arguments)
        return future.result(timeout)

    def _kill(self) -> None:
        with self._lock:
            pool, self._pool, self._prepared = self._pool, None, {}
        if pool is not None:
            pool.shutdown(wait=True, kill_workers=True)
            reaper.end_processes(self._mark)


def _last_words(error: BaseException) -> str:
    codes = str(error).partition("exit codes of the workers are ")[2].partition("\n")[0]
    return f"its process died. {codes}".strip()


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    gc.set_threshold(COLLECT_EVERY)
    sys.dont_write_bytecode = True
    allow_multiprocessing()


_sandboxes: dict[tuple[str, int], Sandbox] = {}
_ended_runs: set[str] = set()
_registry_lock = threading.Lock()


def _own_sandbox(run: str) -> Sandbox:
    with _registry_lock:
        if run in _ended_runs:
            raise SetupError("the run was stopped.")
        return _sandboxes.setdefault((run, threading.get_ident()), Sandbox())


def run_task(task: Task) -> Outcome:
    return _own_sandbox(task.run).run(task)


def prepare_quietly(task: Task) -> None:
    """A failure is met again, and reported, by a task that the run waits for."""
    with contextlib.suppress(Exception):
        run_task(Task(task.run, task.key, task.order))


def is_begun_elsewhere(task: Task) -> bool:
    """Whether another thread's sandbox has begun to set the job up, and this one's has not."""
    begun = [sandbox for sandbox in _sandboxes_of(task.run) if sandbox.has_begun(task.key)]
    return bool(begun) and _own_sandbox(task.run) not in begun


def _sandboxes_of(run: str) -> list[Sandbox]:
    with _registry_lock:
        return [sandbox for (owner, _), sandbox in _sandboxes.items() if owner == run]


def list_activities(run: str) -> list[Activity]:
    return [activity for sandbox in _sandboxes_of(run) if (activity := sandbox.activity())]


def close_sandboxes(run: str) -> None:
    with _registry_lock:
        _ended_runs.add(run)
        closing = [_sandboxes.pop(owner) for owner in list(_sandboxes) if owner[0] == run]
    for sandbox in closing:
        sandbox.close()
