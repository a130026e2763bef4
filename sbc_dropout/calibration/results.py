"""What a calibration finds."""

from __future__ import annotations  # or `inspect.signature` would fail on the lazy imports

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sbc_dropout.calibration.apart import Simulate, simulating_apart
from sbc_dropout.calibration.check_results import DensityCheck
from sbc_dropout.calibration.diagnosis import Diagnosis
from sbc_dropout.calibration.keeping import restore_data
from sbc_dropout.calibration.manifest import Entry, Manifest
from sbc_dropout.calibration.plan import Plan
from sbc_dropout.calibration.simulations import FittedSimulation, from_stored, split_variables
from sbc_dropout.core.errors import InputError
from sbc_dropout.core.records import Array, Data, Values
from sbc_dropout.engine.fit import Bars, FailedFit, Fit, ScoredFit
from sbc_dropout.engine.folder import claim
from sbc_dropout.engine.seeds import stream
from sbc_dropout.engine.store import open_store
from sbc_dropout.report.shown import ShownAsTable
from sbc_dropout.stats.cost import Timing
from sbc_dropout.stats.evidence import Judgement
from sbc_dropout.stats.scores import COLUMNS, flatten, score

if TYPE_CHECKING:
    import xarray as xr

_SYMBOLS = {
    "log_likelihood": "log-likelihood",
    "log_density": "log density",
    "distance_from_guess": "distance from a guess",
}

type Quantity = Callable[[Values, Data], Array]


@dataclass(frozen=True)
class Summary:
    """An approach's row of `verdicts`, and its entry in summary.json."""

    verdict: str
    model: str
    sampler: str
    cause: str | None  # of a bias: "model" or "sampler"
    worst: str | None  # the quantity to look at first, unless it is faithful
    example: int | None  # and the simulation that shows its trouble best
    flagged: list[str]
    simulations: int
    reused: int | None  # fits that the run took from the store; None in a rebuilt report
    failed: int
    unconverged: int
    retried: int  # fits whose first run did not converge
    divergent: int  # fits
    divergences: int
    rejected: int
    detectable_shift: float
    detectable_share: float  # of data sets with a gross error
    seconds_per_fit: float
    ess_bulk: float
    ess_per_second: float
    planned: int
    missing: int  # fits that were planned, its reference's too, and are not stored
    pairs: int
    pairs_left_out: int
    setup_seconds: float


@dataclass(frozen=True)
class ApproachResults:
    entry: Entry
    summary: Summary
    judgement: Judgement
    ranks: pd.DataFrame  # a row a fit and quantity
    fits: pd.DataFrame
    pairs: pd.DataFrame  # a row a fit and quantity that was compared with the reference
    parameters: list[str]
    notes: Counter[str]
    conditions: tuple[str, ...]
    sketches: list[dict[str, Bars]]
    worst: ScoredFit | None
    timings: list[Timing]
    diagnosis: Diagnosis
    check: DensityCheck | None  # of its own model
    reference_check: DensityCheck | None  # of the model that an automatic reference would fit

    @property
    def quantities(self) -> pd.DataFrame:
        return self.judgement.quantities


@dataclass(frozen=True, repr=False)
class Results(ShownAsTable):
    """`verdicts`, `quantities`, `ranks`, `fits` and `pairs` are DataFrames of all approaches."""

    approaches: dict[str, ApproachResults]
    opinions: pd.DataFrame  # other tools' ranks
    manifest: Manifest
    folder: Path
    plan: Plan | None = None
    density_checks: Sequence[DensityCheck] = ()  # one for each model
    findings: Sequence[str] = ()  # for each approach, its verdict in words and the next step

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        rows = [asdict(approach.summary) for approach in self.approaches.values()]
        return pd.DataFrame(rows, index=pd.Index(self.approaches, name="approach"))

    @cached_property
    def quantities(self) -> pd.DataFrame:
        return self._join(lambda approach: approach.quantities)

    @cached_property
    def variables(self) -> pd.DataFrame:
        """Each variable's elements, pooled."""
        return self._join(lambda approach: approach.judgement.variables)

    @cached_property
    def ranks(self) -> pd.DataFrame:
        return self._join(lambda approach: approach.ranks)

    @cached_property
    def fits(self) -> pd.DataFrame:
        return self._join(lambda approach: approach.fits)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        return self._join(lambda approach: approach.pairs)

    def _join(self, table_of: Callable[[ApproachResults], pd.DataFrame]) -> pd.DataFrame:
        tables = [table_of(each).assign(approach=label) for label, each in self.approaches.items()]
        whole = pd.concat([t for t in tables if len(t)] or tables[:1], ignore_index=True)
        return whole[["approach", *whole.columns.drop("approach")]]

    @property
    def headline(self) -> pd.DataFrame:
        return self.verdicts[["verdict", "flagged", "simulations", "failed", "unconverged"]]

    @property
    def footnotes(self) -> Sequence[str]:
        return self.findings

    @property
    def partial(self) -> bool:
        return any(approach.summary.missing for approach in self.approaches.values())

    @property
    def unmet(self) -> list[str]:
        """The approaches whose `expect` was not met."""
        return [
            label
            for label, approach in self.approaches.items()
            if approach.entry.expect and approach.summary.verdict not in approach.entry.expect
        ]

    def symbol(self, quantity: str) -> str:
        """How the report writes a quantity."""
        symbols = _SYMBOLS | self.manifest.subject.symbols
        return symbols.get(quantity, quantity)

    def to_datatree(self, approach: str) -> xr.DataTree:
        """PIT values in the group `prior_sbc`, for `arviz.plot_ecdf_pit(tree, group=...)`."""
        import xarray as xr

        by_quantity = self.approaches[approach].ranks.groupby("quantity", sort=False)["pit"]
        pits = {name: (("chain", "draw"), pit.to_numpy()[None]) for name, pit in by_quantity}
        return xr.DataTree.from_dict({"prior_sbc": xr.Dataset(pits)})

    def simulation(self, number: int, approach: str | None = None) -> FittedSimulation:
        """One simulation's `truth` and `data`, and its stored draws as the DataTree `posterior`."""
        entry = self.manifest.find(approach, number)
        with claim(self.folder, {}), open_store(self.folder, checked=False) as store:
            fit, first = store.fit(entry.key, number), store.fit(entry.key, 0)
        if not isinstance(fit, ScoredFit | FailedFit):
            raise InputError(f"{entry.label} has not yet fitted simulation {number}.")

        def load_data() -> Data:
            with simulating_apart() as simulate:
                return self._data_of(entry, fit, first, simulate)

        return from_stored(fit, entry.label, load_data)

    def _data_of(
        self, entry: Entry, fit: ScoredFit | FailedFit, first: Fit | None, simulate: Simulate
    ) -> Data:
        """From the store or, if it was too large for that, from the study."""
        if (data := restore_data(fit.data, getattr(first, "data", None))) is not None:
            return data
        jobs = {each.label: each.job for each in self.plan.approaches} if self.plan else {}
        if entry.label not in jobs:
            raise InputError(
                "the store does not hold these data. Use the results of the run itself, which can "
                "make them again, or `replay`."
            )
        return simulate(jobs[entry.label], fit.simulation).data

    def rank_quantity(self, function: Quantity) -> pd.DataFrame:
        """Rank `function(draws, data)` without refitting. Each array's first axis is the draw."""
        rows = []
        with (
            claim(self.folder, {}),
            open_store(self.folder, checked=False) as store,
            simulating_apart() as simulate,
        ):
            for label, entry in self.manifest.approaches.items():
                first = store.fit(entry.key, 0)
                for fit in store.fits(entry.key, range(entry.simulations)):
                    if isinstance(fit, ScoredFit):
                        data = self._data_of(entry, fit, first, simulate)
                        scores = _score_new(fit, data, self.manifest.seed, function)
                        rows.append((label, fit.simulation, *scores))
        return pd.DataFrame(rows, columns=["approach", "simulation", *COLUMNS])


def _score_new(fit: ScoredFit, data: Data, seed: int, function: Quantity) -> Array:
    def evaluate(rows: Array) -> Array:
        values = split_variables(rows, fit.shapes | fit.deterministics)
        return flatten({"new": np.asarray(function(values, data))}, lead=1)[1]

    true = evaluate(fit.scores[:, :1])
    drawn = evaluate(fit.draws.reshape(len(fit.draws), -1)).reshape(1, *fit.draws.shape[1:])
    return score(true[:, 0], drawn, stream(seed, "new ties", fit.simulation))[0]
