"""How often a comparison picks the model that made the data, and whether its probabilities hold."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sbc_dropout.comparison.job import RecoveryJob
from sbc_dropout.comparison.recovery_wording import (
    METHODS,
    NO_PICK,
    describe_calibration,
    describe_picks,
    describe_troubles,
)
from sbc_dropout.core.records import Array
from sbc_dropout.engine.fit import FailedFit, Fit, Trial
from sbc_dropout.engine.running import Engine
from sbc_dropout.stats.model_probabilities import Calibration, judge_probabilities, to_probabilities


@dataclass(frozen=True)
class Recovery:
    labels: tuple[str, ...]
    # A row a data set: size, true, the pick of each method, and whether LOO's lead was clear.
    trials: pd.DataFrame
    probabilities: Array  # (data set, model)
    calibration: Calibration
    troubles: Counter[str]
    unit: str  # what a size counts
    reused: int

    @property
    def verdict(self) -> str:
        """On the model probabilities."""
        return self.calibration.verdict

    @cached_property
    def chosen(self) -> pd.DataFrame:
        """Data sets by size, method and true model (rows), and by the model picked (columns)."""
        picks = [*self.labels, NO_PICK]
        tables = {
            (size, method): pd.crosstab(rows["true"], rows[method]).reindex(
                index=self.labels, columns=picks, fill_value=0
            )
            for size, rows in self.trials.groupby("size")
            for method in METHODS
        }
        table = pd.concat(tables, names=["size", "method", "true"]).rename_axis(columns="picked")
        return table if table[NO_PICK].any() else table.drop(columns=NO_PICK)

    @property
    def summary(self) -> dict[str, object]:
        def nested(table: pd.DataFrame) -> dict[str, object]:
            totals = table.groupby(["method", "true"], sort=False).sum()
            return {method: totals.loc[method].to_dict("index") for method in METHODS}

        return {
            "verdict": self.verdict,
            "simulations": len(self.trials),
            "with_probabilities": self.calibration.usable,
            "sentences": self.sentences,
            "chosen": nested(self.chosen),
            "sizes": {size: {"chosen": nested(x)} for size, x in self.chosen.groupby("size")},
            "troubles": self.troubles,
            "reused": self.reused,
        }

    @property
    def sentences(self) -> list[str]:
        return [*self.findings, f"The model probabilities are {self.verdict}. {self.reason}"]

    @property
    def findings(self) -> list[str]:
        """For each size."""
        return [
            f"With {size:,} {self.unit}, {describe_picks(rows, len(self.labels))}"
            for size, rows in self.trials.groupby("size")
        ]

    @property
    def reason(self) -> str:
        said = describe_calibration(self.calibration, self.labels, len(self.trials))
        return f"{said} {describe_troubles(self.troubles)}".strip()


def recover(
    job: RecoveryJob, count: int, timeout: float | None, engine: Engine, unit: str, rows: int = 0
) -> Recovery:
    """`count` data sets of each size. `rows` is the size of the real data."""
    indices = range(count * len(job.sizes))
    engine.run([job.order(indices, timeout)], unit="data sets")
    labels = tuple(each.label for each in job.jobs)
    trials = [_as_trial(fit, job) for fit in engine.store.fits(job.key, indices)]
    true = np.array([trial.true_model for trial in trials])
    evidence = np.array([trial.log_evidence for trial in trials])
    table = pd.DataFrame(
        {
            "size": [job.design(index)[1] or rows for index in indices],
            "true": np.array(labels)[true],
            "bayes_factor": [_pick(x, labels) for x in evidence],
            "loo": [_pick(trial.elpd, labels) for trial in trials],
            "loo_is_clear": [trial.is_clear for trial in trials],
        }
    ).rename_axis("simulation")
    table["loo_is_clear"] &= table["loo"] != NO_PICK
    troubles = Counter(
        f"{label}: {text}"
        for trial in trials
        for label, text in zip(labels, trial.troubles, strict=True)
        if text
    )
    second = np.array([trial.by_sampling for trial in trials])
    calibration = judge_probabilities(evidence, true, second)
    reused = len(engine.reused[job.key])
    return Recovery(labels, table, to_probabilities(evidence), calibration, troubles, unit, reused)


def _as_trial(fit: Fit, job: RecoveryJob) -> Trial:
    """A data set that failed stays in every count, with no pick."""
    if isinstance(fit, Trial):
        return fit
    assert isinstance(fit, FailedFit)
    true, nothing = job.design(fit.simulation)[0], np.full(len(job.jobs), np.nan)
    troubles = tuple(fit.error * (model == true) for model in range(len(job.jobs)))
    return Trial(fit.simulation, fit.seconds, true, nothing, False, nothing, nothing, troubles)


def _pick(scores: Array, labels: tuple[str, ...]) -> str:
    """As in a comparison on real data, a model that has no rival is not picked."""
    chances = to_probabilities(scores)
    return NO_PICK if np.isnan(chances).all() else labels[int(np.nanargmax(chances))]
