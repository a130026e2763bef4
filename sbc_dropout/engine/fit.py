"""The records of one fit, as workers send them and the store keeps them."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from sbc_dropout.core.naming import PLAIN, Naming
from sbc_dropout.core.records import Array, Data, LogEvidence, Pointwise, Shape, Tally, Values

NO_EVIDENCE = LogEvidence(withheld="it was not computed")


@dataclass(frozen=True)
class Fit:
    simulation: int  # the data set's number within its job
    seconds: float


class KeptData(NamedTuple):
    names: tuple[str, ...]
    arrays: Data  # those that simulation 0 does not hold


@dataclass(frozen=True)
class FailedFit(Fit):
    error: str
    timed_out: bool = False
    # Of a simulation: its true quantities, and summaries of its data.
    circumstances: dict[str, float] = field(default_factory=dict)
    traceback: str = ""  # through the user's code
    truth: Values = field(default_factory=dict, compare=False)
    data: KeptData | None = field(default=None, compare=False)


def timed_out(simulation: int, limit: float) -> FailedFit:
    return FailedFit(simulation, limit, f"no result within {limit:g} s.", timed_out=True)


class Bars(NamedTuple):
    counts: list[int]
    edges: list[float]


@dataclass(frozen=True)
class ScoredFit(Fit):
    """A posterior against the truth that it was simulated from."""

    names: tuple[str, ...]  # of the quantities; the parameters' elements come first
    shapes: dict[str, Shape]  # of the parameters
    converged: bool
    worst_rhat: float  # NaN for one run of independent draws
    divergences: int | None
    notes: tuple[str, ...]
    doubted: bool
    rejected: int
    sketch: dict[str, Bars]  # of the first few data sets
    summaries: dict[str, float]  # of its data
    scores: Array  # (quantity, stats.scores.COLUMNS)
    draws: Array  # (quantity, chain, draw)
    constant: tuple[str, ...] = ()  # the elements that are constant by construction
    retried: bool = False
    conditions: tuple[str, ...] = ()
    deterministics: dict[str, Shape] = field(default_factory=dict)  # whole ones, which come next
    naming: Naming = PLAIN
    variables: tuple[str, ...] = ()  # that the user chose to test
    data: KeptData | None = None

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters' elements."""
        return self.names[: sum(map(math.prod, self.shapes.values()))]


@dataclass(frozen=True)
class RankedFit(Fit):
    """Another calibration tool's ranks."""

    ranks: dict[str, int]
    max_rank: int


@dataclass(frozen=True)
class CheckedBlock(Fit):
    """A block of the density check's simulations, which needs no sampler."""

    tally: Tally


@dataclass(frozen=True)
class ModelFit(Fit):
    """A posterior given real data, with what a comparison of models needs."""

    draws: Values  # (chain, draw, ...)
    prior: Values  # (draw, ...)
    discrete: tuple[str, ...]
    log_effects: tuple[str, ...]  # parameters that multiply the outcome by e^β
    labels: dict[str, str]
    divergences: int
    notes: tuple[str, ...]
    outcome: Array  # on its original scale
    weights: Array  # (term): how many observations each term of the likelihood stands for
    is_mass: Array  # (term): whether it is a probability, as against a density
    loo: Pointwise
    checks: dict[str, float]  # predictive p-values, by statistic
    log_density: float  # at its first draw, which shows whether the model has changed since
    predictions: Values  # whatever the subject's page draws
    unconverged: bool = False  # for a reason that R-hat does not show
    evidence: LogEvidence = NO_EVIDENCE


@dataclass(frozen=True)
class Trial(Fit):
    """A comparison on data simulated from one of its models. Arrays have an entry a model."""

    true_model: int
    elpd: Array  # NaN if its fit failed or did not converge; −∞ if it rules the data out
    is_clear: bool  # LOO's best model ties with no other
    log_evidence: Array  # NaN if it was withheld
    by_sampling: Array  # our estimate, also where the user's function gave the log evidence
    troubles: tuple[str, ...]  # why it lacks a figure, or nothing


@dataclass(frozen=True)
class Chain(Fit):
    """One chain of a fit to real data, with whatever the subject computed from its draws."""

    draws: Values  # (draw, ...)
    divergences: int
    predictions: Values
