"""Make whatever fits the store lacks, and store each as it arrives."""

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from itertools import islice

from sbc_dropout.core.errors import SetupError, describe
from sbc_dropout.core.records import Progress
from sbc_dropout.engine import reads, reuse
from sbc_dropout.engine.executors import Workers
from sbc_dropout.engine.fit import FailedFit
from sbc_dropout.engine.orders import Order, Repeat
from sbc_dropout.engine.sandbox import Outcome, Task
from sbc_dropout.engine.software import source_digest
from sbc_dropout.engine.store import History, Store

type Reused = dict[str, frozenset[int]]  # by key
_TASK_SECONDS = 0.4  # long enough to hide the messages, short enough to lose little
_LONGEST_TASK = 64
_LOOK_EVERY = 2.0  # seconds between looks at the workers
_SLOW_SECONDS, _SLOW_FACTOR = 10.0, 5  # a fit is named once it is slow by both


@dataclass
class _Queue:
    order: Order
    task: Task
    history: History
    kept: set[int]  # stored fits that need no new one
    timeouts: list[int]  # those of them that ran out of time
    outdated: bool = False  # what the store has under its key may not be used
    probes: list[int] = field(default_factory=list)
    repeats: list[Repeat] = field(default_factory=list)
    waiting: deque[int] = field(default_factory=deque)
    setup_seconds: float | None = None
    batch: int = 1
    finished: int = 0
    seconds: float = 0.0

    @property
    def planned(self) -> int:
        return len(self.order.indices) - len(self.kept)

    @property
    def pace(self) -> float:
        return self.seconds / self.finished if self.finished else math.inf

    def take(self, workers: int) -> Task:
        # A task grows only as fast as the evidence that fits are quick.
        count = min(_TASK_SECONDS / (self.pace + 0.005), _LONGEST_TASK, self.finished)
        # Tasks shrink toward the end, so that workers finish together; a batch is dear at any size.
        share = math.ceil((self.planned if self.batch > 1 else len(self.waiting)) / workers)
        count = min(max(count, self.batch), share, len(self.waiting))
        return self.task._replace(indices=[self.waiting.popleft() for _ in range(int(count))])

    def retry_timeouts(self, count: int) -> None:
        again, self.timeouts = self.timeouts[:count], self.timeouts[count:]
        self.kept -= set(again)
        self.waiting += again


class Run:
    def __init__(self, store: Store, workers: Workers, show: Callable[[Progress], None]) -> None:
        self._store = store
        self._workers = workers
        self._show = show
        self._queues: list[_Queue] = []
        self._running: dict[Future[Outcome], _Queue] = {}
        self._slots = max(1, workers.slots())
        self._looked = time.monotonic()
        self._remark = ""

    def complete(
        self, orders: Sequence[Order], manifest: str | None, fresh: bool, checked: Collection[str]
    ) -> Reused:
        """`checked` has the keys whose stored fits an earlier part of this run has vouched for."""
        self._store.upgrade()
        self._queues = [self._queue(order, fresh, order.key in checked) for order in orders]
        self._set_up()
        self._probe()
        self._begin(manifest)
        self._fit()
        self._store.end_run([order.key for order in orders])
        return {queue.order.key: frozenset(queue.kept) for queue in self._queues}

    def _queue(self, order: Order, fresh: bool, checked: bool) -> _Queue:
        self._store.take_back(order.key)
        history = self._store.history(order.key)
        task = Task.of(self._workers.run, order)
        if not checked and (fresh or reads.have_changed(history.modules)):
            return _Queue(order, task, History(), set(), [], outdated=True)
        done, timeouts = self._store.finished(order.key, order.indices, order.timeout)
        queue = _Queue(order, task, history, {*done, *timeouts}, timeouts)
        if checked or reuse.is_trusted(order, history):
            queue.timeouts = []
        else:
            queue.probes = reuse.choose_probes(order, self._store)
        return queue

    def _set_up(self) -> None:
        """Every job once, before any fit, so that a broken one stops the run at once."""
        needed = [
            queue for queue in self._queues if queue.planned or queue.probes or queue.timeouts
        ]
        # Users' code first: it is the likeliest to be broken, and the quickest to load.
        needed.sort(key=lambda queue: not queue.order.has_user_code)
        # A worker that waited here would only start on the same set-up later.
        again = (q for turn in range(1, self._slots) for q in needed if q.planned > turn * q.batch)
        for queue in needed:
            self._submit(queue, queue.task)
        for queue in islice(again, max(0, self._slots - len(needed))):
            self._workers.prepare(queue.task)
        for queue, outcome in self._drain("setting up"):
            queue.setup_seconds, queue.batch = outcome.setup

    def _probe(self) -> None:
        for queue in self._queues:
            for index in queue.probes:
                stored = self._store.fit(queue.order.key, index)
                self._submit(queue, queue.task._replace(stored=stored))
        for queue, outcome in self._drain("checking the stored fits"):
            queue.repeats.append(outcome.repeat)

    def _begin(self, manifest: str | None) -> None:
        for queue in self._queues:
            if not reuse.may_reuse(queue.history, queue.repeats):
                queue.outdated = True
                queue.history, queue.kept, queue.timeouts = History(), set(), []
            queue.history = History(source_digest(), queue.history.modules, unfinished=True)
            queue.waiting += (index for index in queue.order.indices if index not in queue.kept)
            queue.retry_timeouts(1)  # The others follow if it now finishes.
        self._store.begin_run(
            manifest,
            {queue.order.key: queue.history for queue in self._queues},
            {q.order.key: q.setup_seconds for q in self._queues if q.setup_seconds is not None},
            [queue.order.key for queue in self._queues if queue.outdated],
        )

    def _fit(self) -> None:
        retried = {q.order.key: q.waiting[-1] for q in self._queues if q.timeouts}
        while self._running or any(queue.waiting for queue in self._queues):
            while len(self._running) <= self._slots and (queue := self._furthest_behind()):
                self._submit(queue, queue.take(self._slots))
            for queue, outcome in self._collect():
                modules = queue.history.modules | reads.as_seen_here(outcome.modules)
                queue.history = queue.history._replace(modules=modules)
                self._store.add(queue.order.key, outcome.fits, queue.history)
                queue.finished += len(outcome.fits)
                for fit in outcome.fits:
                    queue.seconds += fit.seconds
                    late = isinstance(fit, FailedFit) and fit.timed_out
                    if fit.simulation == retried.get(queue.order.key) and not late:
                        queue.retry_timeouts(len(queue.timeouts))
            self._report("timing the first fits")

    def _furthest_behind(self) -> _Queue | None:
        """All jobs advance together, so a run that is cut short has something of each."""
        ready = [queue for queue in self._queues if queue.waiting]
        return max(ready, key=lambda queue: len(queue.waiting) / queue.planned, default=None)

    def _submit(self, queue: _Queue, task: Task) -> None:
        self._running[self._workers.submit(task)] = queue

    def _drain(self, stage: str) -> Iterator[tuple[_Queue, Outcome]]:
        while self._running:
            self._report(stage)
            yield from self._collect()

    def _collect(self) -> Iterator[tuple[_Queue, Outcome]]:
        done = wait(self._running, timeout=1, return_when=FIRST_COMPLETED).done
        for future in sorted(done, key=lambda each: each.cancelled() or bool(each.exception())):
            queue = self._running.pop(future)
            try:
                outcome = future.result()
            except Exception as error:
                self._workers.slots()  # If the cluster is what failed, this says so.
                cause = error if isinstance(error, SetupError) else describe(error)
                raise SetupError(f"'{queue.order.label}' can't run: {cause}") from None
            yield queue, outcome

    def _report(self, stage: str) -> None:
        if time.monotonic() > self._looked + _LOOK_EVERY:
            slots = self._workers.slots()
            self._slots = max(1, slots)
            self._remark = self._name_slow_work() if slots else "Waiting for a Dask worker."
            self._looked = time.monotonic()
        active = [queue for queue in self._queues if queue.planned]
        total = sum(len(queue.order.indices) for queue in self._queues)
        done = total - sum(queue.planned - queue.finished for queue in active)
        left = None
        if active and all(queue.finished for queue in active):
            left = sum((q.planned - q.finished) * (q.pace + 0.005) for q in active) / self._slots
        self._show(Progress(done, total, left, stage, self._remark))

    def _name_slow_work(self) -> str:
        queues = {queue.order.key: queue for queue in self._queues}
        for key, simulation, age in sorted(self._workers.activities(), key=lambda a: -a.seconds):
            if key not in queues:
                continue
            queue = queues[key]
            if age > max(_SLOW_SECONDS, _SLOW_FACTOR * queue.pace if queue.finished else 0):
                if simulation is None:
                    return f"'{queue.order.label}' has been setting up for {age:.0f} s."
                limit = queue.order.timeout
                setting = (
                    f"its `timeout` is {limit:g} s" if limit else "set `timeout` to limit a fit"
                )
                spent = f"has spent {age:.0f} s on {queue.order.each} {simulation}"
                return f"'{queue.order.label}' {spent}; {setting}."
        return ""
