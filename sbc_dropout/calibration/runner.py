"""A calibration's job in a worker: simulate, fit and score."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace

from sbc_dropout.calibration.adapters import AutomaticReference
from sbc_dropout.calibration.keeping import keep_data
from sbc_dropout.calibration.plan import Job
from sbc_dropout.calibration.repeats import are_same, resembles
from sbc_dropout.calibration.scoring import score_fit, summarise, true_quantities
from sbc_dropout.calibration.sharing import shared_study
from sbc_dropout.core.errors import describe
from sbc_dropout.core.records import OwnRanks, Posterior, Simulation
from sbc_dropout.engine import reads
from sbc_dropout.engine.fit import FailedFit, Fit, KeptData, RankedFit
from sbc_dropout.engine.orders import Repeat
from sbc_dropout.engine.seeds import fit_seed
from sbc_dropout.engine.tracebacks import trace_user_code

type _Result = Posterior | OwnRanks


def _failure(index: int, seconds: float, error: BaseException) -> FailedFit:
    return FailedFit(index, seconds, describe(error), traceback=trace_user_code(error))


class CalibrationRunner:
    def __init__(self, job: Job) -> None:
        if job.has_user_code:
            reads.watch()
        self._job = job = replace(job, study=shared_study(job.study))
        self._first = job.simulate(0)
        true_quantities(job.study, self._first)  # A broken study stops the run here.
        self._prepare()

    def _prepare(self) -> None:
        job = self._job
        assert not isinstance(job.adapter, AutomaticReference)
        self._fitter = job.adapter.prepare(job.study, job.settings)
        self.batch, self._conditions = self._fitter.batch, self._fitter.conditions

    def _fit(self, simulations: Sequence[Simulation], seeds: Sequence[int]) -> Sequence[_Result]:
        # Copies, since an adapter may change what it is given.
        data, fitter = [copy.deepcopy(each.data) for each in simulations], self._fitter
        return fitter.fit_many(data, seeds) if fitter.fit_many else [fitter.fit(data[0], seeds[0])]

    def run(self, indices: Sequence[int]) -> list[Fit]:
        """One fit, or a batch for an adapter that has `fit_many`."""
        job = self._job
        simulations = [job.simulate(index) for index in indices]
        seeds = [fit_seed(job.seed, job.adapter.name, index) for index in indices]
        start = time.perf_counter()
        try:
            results = self._fit(simulations, seeds)
        except BaseException as error:  # A panic in Rust, as in nutpie, is no Exception.
            seconds = (time.perf_counter() - start) / len(indices)
            return [_failure(index, seconds, error) for index in indices]
        seconds = (time.perf_counter() - start) / len(indices)
        return [
            self._record(index, simulation, result, seconds)
            for index, simulation, result in zip(indices, simulations, results, strict=True)
        ]

    def repeat(self, stored: Fit) -> Repeat:
        (again,) = self.run([stored.simulation])
        if are_same(stored, again):
            return Repeat.SAME
        (twice,) = self.run([stored.simulation])
        random = not are_same(again, twice) and resembles(stored, again, twice)
        return Repeat.RANDOM if random else Repeat.CHANGED

    def explain(self, fit: FailedFit) -> FailedFit:
        simulation = self._job.simulate(fit.simulation)
        names, truths = true_quantities(self._job.study, simulation)
        summaries = summarise(self._job.study.sketch(simulation.data))
        return replace(
            fit,
            circumstances=dict(zip(names, truths.tolist(), strict=True)) | summaries,
            truth=simulation.truth,
            data=self._keep(fit.simulation, simulation),
        )

    def _keep(self, index: int, simulation: Simulation) -> KeptData | None:
        return keep_data(index, simulation.data, self._first.data)

    def _record(self, index: int, simulation: Simulation, result: _Result, seconds: float) -> Fit:
        if isinstance(result, OwnRanks):
            return RankedFit(index, seconds, result.ranks, result.max_rank)
        try:
            fit = score_fit(self._job.study, self._job.seed, index, simulation, result)
        except Exception as error:
            return _failure(index, seconds, error)
        conditions = (*self._job.study.conditions, *self._conditions)
        return replace(
            fit, seconds=seconds, conditions=conditions, data=self._keep(index, simulation)
        )


class ReferenceRunner(CalibrationRunner):
    """The one runner that hands the truth to a sampler."""

    def _prepare(self) -> None:
        job = self._job
        assert isinstance(job.adapter, AutomaticReference)
        self._sample = job.adapter.prepare(job.study, job.settings)
        self.batch, self._conditions = 1, ()

    def _keep(self, index: int, simulation: Simulation) -> None:
        """The approach's own fit has the data."""

    def _fit(self, simulations: Sequence[Simulation], seeds: Sequence[int]) -> Sequence[_Result]:
        return [self._sample(simulations[0].data, seeds[0], simulations[0].truth)]
