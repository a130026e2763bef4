"""Simulations for the caller, made in another process.

A framework's settings, such as JAX's precision, are global, and the caller's must stay as they are.
"""

import contextlib
import pickle
from collections.abc import Callable, Iterator

from loky import ProcessPoolExecutor

from sbc_dropout.calibration.plan import Job
from sbc_dropout.core.records import Simulation
from sbc_dropout.core.threads import WORKER_ENVIRONMENT
from sbc_dropout.engine import pickling

type Simulate = Callable[[Job, int], Simulation]
_jobs: dict[str, Job] = {}


def _simulate(key: str, pickled_job: bytes | None, index: int) -> Simulation:
    if pickled_job:
        _jobs[key] = pickle.loads(pickled_job)
    return _jobs[key].simulate(index)


@contextlib.contextmanager
def simulating_apart() -> Iterator[Simulate]:
    sent: set[str] = set()
    with ProcessPoolExecutor(1, env=WORKER_ENVIRONMENT) as pool:

        def simulate(job: Job, index: int) -> Simulation:
            pickled = None if job.key in sent else pickling.dumps(job)
            sent.add(job.key)
            return pool.submit(_simulate, job.key, pickled, index).result()

        yield simulate
