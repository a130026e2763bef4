"""One `concurrent.futures` executor, over local cores or a Dask cluster."""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

import loky

from sbc_dropout.core import limits
from sbc_dropout.core.errors import InputError, describe
from sbc_dropout.engine.sandbox import close_sandboxes


class Workers(NamedTuple):
    executor: Executor
    slots: Callable[[], int]  # a cluster may grow while the run goes on
    run: str


def open_workers(
    count: int | None, scheduler: object
) -> contextlib.AbstractContextManager[Workers]:
    """`scheduler` is an address, a Dask client or None."""
    if count is not None and not 1 <= count <= limits.WORKERS:
        raise InputError(f"workers must be from 1 to {limits.WORKERS:,}, not {count}.")
    return _local(count or loky.cpu_count()) if scheduler is None else _cluster(scheduler)


@contextlib.contextmanager
def _local(count: int) -> Iterator[Workers]:
    executor, run = ThreadPoolExecutor(count), uuid.uuid4().hex
    try:
        yield Workers(executor, lambda: count, run)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        close_sandboxes(run)


@contextlib.contextmanager
def _cluster(scheduler: Any) -> Iterator[Workers]:
    run = uuid.uuid4().hex
    with contextlib.ExitStack() as stack:
        client = (
            stack.enter_context(_connect(scheduler)) if isinstance(scheduler, str) else scheduler
        )
        executor = client.get_executor(pure=False)
        try:
            yield Workers(executor, lambda: max(1, sum(client.nthreads().values())), run)
        finally:
            executor.shutdown(wait=False)
            with contextlib.suppress(OSError):  # The cluster may be what failed.
                client.run(close_sandboxes, run, on_error="ignore")


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'sbc-dropout[dask]'") from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}. {describe(error)}") from None
