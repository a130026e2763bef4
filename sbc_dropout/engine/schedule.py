"""Fit whatever the store lacks, and store each result as it arrives."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

import cloudpickle

from sbc_dropout.core.errors import SetupError, describe
from sbc_dropout.core.records import Progress
from sbc_dropout.engine.executors import Workers
from sbc_dropout.engine.orders import Order
from sbc_dropout.engine.sandbox import Outcome, Task, run_task
from sbc_dropout.engine.store import Store

_TASK_SECONDS = 0.4  # long enough to hide the messages, short enough to lose little
_LONGEST_TASK = 64


@dataclass
class _Queue:
    order: Order
    task: Task
    waiting: deque[int]
    planned: int
    batch: int = 1
    finished: int = 0
    seconds: float = 0.0

    def take(self, workers: int) -> Task:
        pace = self.seconds / self.finished if self.finished else math.inf
        # A task grows only as fast as the evidence that fits are quick.
        count = min(_TASK_SECONDS / (pace + 0.005), _LONGEST_TASK, self.finished)
        # Tasks shrink toward the end, so that workers finish together; a batch is dear at any size.
        share = math.ceil((self.planned if self.batch > 1 else len(self.waiting)) / workers)
        count = min(max(count, self.batch), share, len(self.waiting))
        return self.task._replace(indices=[self.waiting.popleft() for _ in range(int(count))])


def run_orders(
    orders: Sequence[Order],
    manifest: str | None,
    store: Store,
    workers: Workers,
    fresh: bool,
    show: Callable[[Progress], None],
) -> None:
    queues = [_queue(order, store, workers.run, fresh) for order in orders]
    queues = [queue for queue in queues if queue.waiting]
    total = sum(len(order.indices) for order in orders)
    show(_progress(queues, total, 1))
    setups = _set_up(queues, workers)
    store.begin_run(manifest, setups, forget=fresh)
    running: dict[Future[Outcome], _Queue] = {}
    count, counted = workers.slots(), time.monotonic()
    while running or any(queue.waiting for queue in queues):
        if time.monotonic() > counted + 5:
            count, counted = workers.slots(), time.monotonic()
        while len(running) <= count and (ready := [q for q in queues if q.waiting]):
            # All jobs advance together, so a run that is cut short has something of each.
            queue = max(ready, key=lambda q: len(q.waiting) / q.planned)
            running[workers.executor.submit(run_task, queue.take(count))] = queue
        for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            queue = running.pop(future)
            fits = _outcome(future, queue).fits
            store.add(queue.task.key, fits)
            queue.finished += len(fits)
            queue.seconds += sum(fit.seconds for fit in fits)
        show(_progress(queues, total, count))


def _queue(order: Order, store: Store, run: str, fresh: bool) -> _Queue:
    done = set() if fresh else store.finished(order.key, order.timeout)
    waiting = deque(index for index in order.indices if index not in done)
    task = Task(run, order.key, cloudpickle.dumps(order), timeout=order.timeout)
    return _Queue(order, task, waiting, len(waiting))


def _set_up(queues: list[_Queue], workers: Workers) -> dict[str, float]:
    """Every job once, before any fit, so that a broken adapter stops the run at once."""
    # Users' adapters first: they are the likeliest to be broken, and the quickest to load.
    ordered = sorted(queues, key=lambda queue: not queue.order.has_user_code)
    running = {workers.executor.submit(run_task, queue.task): queue for queue in ordered}
    seconds = {}
    while running:
        for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            queue = running.pop(future)
            seconds[queue.task.key], queue.batch = _outcome(future, queue).setup
    return seconds


def _outcome(future: Future[Outcome], queue: _Queue) -> Outcome:
    try:
        return future.result()
    except Exception as error:
        raise SetupError(f"'{queue.order.label}' can't run: {describe(error)}") from None


def _progress(queues: list[_Queue], total: int, workers: int) -> Progress:
    done = total - sum(queue.planned - queue.finished for queue in queues)
    if not all(queue.finished for queue in queues):
        return Progress(done, total, None)
    work = sum((q.planned - q.finished) * (q.seconds / q.finished + 0.005) for q in queues)
    return Progress(done, total, work / workers)
