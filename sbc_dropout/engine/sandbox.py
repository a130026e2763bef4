"""A child process that runs fits, so that a hang or a crash costs one fit and blames no other.

Each thread of the executor, local or on a Dask worker, owns one sandbox.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import NamedTuple

import psutil
from loky import ProcessPoolExecutor

from sbc_dropout.core.errors import SetupError
from sbc_dropout.engine.fit import FailedFit, Fit, timed_out
from sbc_dropout.engine.worker import Setup, run_fits, set_up

# One fit takes one core. The last two size XLA's thread pool.
_ONE_THREAD = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS", "PJRT_NPROC", "NPROC"),
)
WORKER_ENVIRONMENT = dict.fromkeys(_ONE_THREAD, "1") | {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Workers share a GPU.
    # loky takes growth of 300 MB for a leak, and would replace a worker for loading a framework.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}


class Task(NamedTuple):
    """Fits of one job. With no indices, only its set-up."""

    run: str
    key: str
    order: bytes
    indices: Sequence[int] = ()
    timeout: float | None = None


class Outcome(NamedTuple):
    setup: Setup
    fits: list[Fit]


class Sandbox:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._prepared: dict[str, Setup] = {}
        self._closed = False
        self._lock = threading.Lock()

    def run(self, task: Task) -> Outcome:
        setup = self._prepare(task)
        fits: list[Fit] = []
        for start in range(0, len(task.indices), setup.batch):
            indices = task.indices[start : start + setup.batch]
            done = self._fit(task, indices)
            if len(indices) > 1 and all(isinstance(fit, FailedFit) for fit in done):
                done = [self._fit(task, [index])[0] for index in indices]  # Find the culprit.
            fits += done
        return Outcome(setup, fits)

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _prepare(self, task: Task) -> Setup:
        if task.key not in self._prepared:
            try:
                self._prepared[task.key] = self._call(set_up, None, task.order)
            except BrokenExecutor as error:
                self._kill()
                raise SetupError(_last_words(error)) from None
        return self._prepared[task.key]

    def _fit(self, task: Task, indices: Sequence[int]) -> list[Fit]:
        self._prepare(task)
        start = time.perf_counter()
        fits: list[Fit]
        try:
            limit = task.timeout and task.timeout * len(indices)
            return self._call(run_fits, limit, task.key, indices)
        except TimeoutError:
            fits = [timed_out(index, task.timeout or 0) for index in indices]
        except BrokenExecutor as error:
            fits = [FailedFit(i, time.perf_counter() - start, _last_words(error)) for i in indices]
        self._kill()
        return fits

    def _call[Result](
        self, function: Callable[..., Result], timeout: float | None, *arguments: object
    ) -> Result:
        with self._lock:
            if self._closed:
                raise SetupError("the run was stopped.")
            if self._pool is None:
                # A Dask worker is a daemon, and daemons may not have children.
                multiprocessing.current_process()._config["daemon"] = False  # type: ignore[attr-defined]
                self._pool = ProcessPoolExecutor(
                    1, initializer=_start, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT
                )
            future = self._pool.submit(function, *arguments)
        return future.result(timeout)

    def _kill(self) -> None:
        with self._lock:
            pool, self._pool, self._prepared = self._pool, None, {}
        if pool is not None:
            pool.shutdown(wait=True, kill_workers=True)


def _last_words(error: BaseException) -> str:
    codes = str(error).partition("exit codes of the workers are ")[2].partition("\n")[0]
    return f"its process died. {codes}".strip()


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    sys.dont_write_bytecode = True
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.3)
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(1)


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


def close_sandboxes(run: str) -> None:
    with _registry_lock:
        _ended_runs.add(run)
        closing = [_sandboxes.pop(owner) for owner in list(_sandboxes) if owner[0] == run]
    for sandbox in closing:
        sandbox.close()
