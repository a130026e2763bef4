"""What a calibration finds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sbc_dropout.calibration.apart import simulating_apart
from sbc_dropout.calibration.check_results import DensityCheck
from sbc_dropout.calibration.manifest import Entry, Manifest
from sbc_dropout.calibration.plan import Plan
from sbc_dropout.core.records import Array, Data, Simulation, Values
from sbc_dropout.engine.fit import Bars, ScoredFit
from sbc_dropout.engine.folder import claim
from sbc_dropout.engine.seeds import stream
from sbc_dropout.engine.store import open_store
from sbc_dropout.report.shown import ShownAsTable
from sbc_dropout.stats.cost import Timing
from sbc_dropout.stats.scores import COLUMNS, flatten, score
from sbc_dropout.stats.verdicts import Judgement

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

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        rows = [asdict(approach.summary) for approach in self.approaches.values()]
        return pd.DataFrame(rows, index=pd.Index(self.approaches, name="approach"))

    @cached_property
    def quantities(self) -> pd.DataFrame:
        return self._join(lambda approach: approach.quantities)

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

    def rank_quantity(self, function: Quantity) -> pd.DataFrame:
        """Rank `function(draws, data)` without refitting. Each array's first axis is the draw."""
        if self.plan is None:
            raise ValueError("This needs the study: use the results of run_experiment.")
        rows = []
        with (
            claim(self.folder, {}),
            open_store(self.folder) as store,
            simulating_apart() as simulate,
        ):
            for approach in self.plan.approaches:
                job = approach.job
                for fit in store.fits(job.key, range(approach.simulations)):
                    if isinstance(fit, ScoredFit):
                        simulation = simulate(job, fit.simulation)
                        scores = _score_new(fit, simulation, job.seed, function)
                        rows.append((approach.label, fit.simulation, *scores))
        return pd.DataFrame(rows, columns=["approach", "simulation", *COLUMNS])


def _score_new(fit: ScoredFit, simulation: Simulation, seed: int, function: Quantity) -> Array:
    truth, data, _ = simulation
    draws, start = {}, 0
    for name, shape in fit.shapes.items():
        size = int(np.prod(shape))
        draws[name] = fit.draws[start : start + size].reshape(size, -1).T.reshape(-1, *shape)
        start += size

    def evaluate(values: Values) -> Array:
        return flatten({"new": function(values, data)}, lead=1)[1]

    true = evaluate({name: np.asarray(value, dtype=float)[None] for name, value in truth.items()})
    drawn = evaluate(draws).reshape(1, *fit.draws.shape[1:])
    return score(true[:, 0], drawn, stream(seed, "new ties", fit.simulation))[0]
