"""A calibration's job in a worker: simulate, fit and score."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sbc_dropout.calibration.adapters import AutomaticReference
from sbc_dropout.calibration.plan import Job
from sbc_dropout.calibration.repeats import are_same, resembles
from sbc_dropout.calibration.scoring import score_fit, summarise, true_quantities
from sbc_dropout.calibration.sharing import shared_study
from sbc_dropout.core.errors import describe
from sbc_dropout.core.records import OwnRanks, Posterior, Simulation
from sbc_dropout.engine import reads
from sbc_dropout.engine.fit import FailedFit, Fit, RankedFit
from sbc_dropout.engine.orders import Repeat
from sbc_dropout.engine.seeds import fit_seed
from sbc_dropout.stats.diagnostics import diagnose

type _Result = Posterior | OwnRanks


class CalibrationRunner:
    def __init__(self, job: Job) -> None:
        if job.has_user_code:
            reads.watch()
        self._job = job = replace(job, study=shared_study(job.study))
        true_quantities(job.study, job.simulate(0))  # A broken study stops the run here.
        # ArviZ loads much at its first use, which must not count toward a fit's time limit.
        diagnose(np.arange(16.0).reshape(1, 2, 8))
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
            return [FailedFit(index, seconds, describe(error)) for index in indices]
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

    def circumstances(self, index: int) -> dict[str, float]:
        simulation = self._job.simulate(index)
        names, truths = true_quantities(self._job.study, simulation)
        summaries = summarise(self._job.study.sketch(simulation.data))
        return dict(zip(names, truths.tolist(), strict=True)) | summaries

    def _record(self, index: int, simulation: Simulation, result: _Result, seconds: float) -> Fit:
        if isinstance(result, OwnRanks):
            return RankedFit(index, seconds, result.ranks, result.max_rank)
        try:
            fit = score_fit(self._job.study, self._job.seed, index, simulation, result)
        except Exception as error:
            return FailedFit(index, seconds, describe(error))
        conditions = (*self._job.study.conditions, *self._conditions)
        return replace(fit, seconds=seconds, conditions=conditions)


class ReferenceRunner(CalibrationRunner):
    """The one runner that hands the truth to a sampler."""

    def _prepare(self) -> None:
        job = self._job
        assert isinstance(job.adapter, AutomaticReference)
        self._sample = job.adapter.prepare(job.study, job.settings)
        self.batch, self._conditions = 1, ()

    def _fit(self, simulations: Sequence[Simulation], seeds: Sequence[int]) -> Sequence[_Result]:
        return [self._sample(simulations[0].data, seeds[0], simulations[0].truth)]
