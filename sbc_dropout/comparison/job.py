"""A model's fits to real data, as a job for the engine."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from sbc_dropout.core.records import Array, Data, Fitter, LogEvidence, Posterior, Settings, Values
from sbc_dropout.engine.code import Builtin
from sbc_dropout.engine.orders import Order
from sbc_dropout.engine.software import job_key, source_digest

UNCONVERGED, OWN_FUNCTION = "its fit did not converge", "your function"
_RUNNER = Builtin("sbc_dropout.comparison.runner", "ComparisonRunner")
_RECOVERY = Builtin("sbc_dropout.comparison.recovery_runner", "RecoveryRunner")


class Terms(NamedTuple):
    log_likelihood: Array  # (chain, draw, term)
    weights: Array  # how many observations each term stands for


class Assessment(NamedTuple):
    """What only the subject can say of a posterior. The fields are those of a ModelFit."""

    draws: Values  # the posterior's, and any that are derived from them
    prior: Values
    log_likelihood: Array  # (chain, draw, term)
    outcome: Array
    weights: Array
    is_mass: Array
    checks: dict[str, float]
    predictions: Values
    notes: tuple[str, ...] = ()


class Candidate(Protocol):
    """A model and its data sets, inside a worker."""

    discrete: tuple[str, ...]
    log_effects: tuple[str, ...]
    labels: dict[str, str]
    units: Array | None  # for each term, the unit with which it is left out; None for itself alone
    can_refit: bool

    def compile(self, settings: Settings) -> Fitter[Posterior]: ...

    def data(self, index: int) -> Data: ...

    def log_density(self, values: Values, data: Data) -> float:
        """Of one draw and the data."""

    def assess(self, posterior: Posterior, data: Data, rng: np.random.Generator) -> Assessment: ...

    def score(self, posterior: Posterior, data: Data) -> Terms: ...

    def without(self, data: Data, terms: Array) -> Data:
        """The data set less one observation for each of the terms that are true."""

    def integrate(self, posterior: Posterior, data: Data, rng: np.random.Generator) -> LogEvidence:
        """Its density as it is stated, over the parameters."""

    def normalise(self, integral: LogEvidence, posterior: Posterior, data: Data) -> LogEvidence:
        """That integral as the evidence."""

    def stated_evidence(self, data: Data, seed: int) -> LogEvidence | None:
        """By the user's own function, if there is one."""

    def simulate(self, rng: np.random.Generator, size: int | None) -> Array:
        """An outcome from the prior predictive distribution, on the scale that all models share."""

    def observe(self, outcome: Array) -> Data | None:
        """Such an outcome as a data set; None if the model rules it out."""


_loaded: dict[str, Candidate] = {}


@dataclass(frozen=True)
class Job:
    """All that determines one model's fits."""

    seed: int
    label: str
    candidate: Builtin  # in a worker, `candidate(*arguments)` is a Candidate
    arguments: tuple[object, ...]
    settings: Settings = field(default_factory=Settings)
    has_user_code: bool = False
    # A posterior this wide, against its prior, is "not identified": half of the variance is left.
    unsettled_share: float = 0.5**0.5
    forward: int = 0  # if not 0, units are predicted in order, after that many
    refits: int | None = None  # the most that cross-validation may make

    @cached_property
    def key(self) -> str:
        parts = self.seed, self.label, self.candidate, self.arguments, self.settings
        return job_key(*parts, self.forward, self.refits, source_digest())

    def load(self) -> Candidate:
        """Once in a worker, so that a recovery study uses what the fit to real data compiled."""
        if self.key not in _loaded:
            _loaded[self.key] = self.candidate.load()(*self.arguments)
        return _loaded[self.key]

    def order(self, indices: range, timeout: float | None) -> Order:
        return Order(self.label, self.key, _RUNNER, self, indices, timeout, self.has_user_code)


@dataclass(frozen=True)
class RecoveryJob:
    """Comparisons on simulated data. The sizes take turns, and within a size the true models."""

    jobs: tuple[Job, ...]
    sizes: tuple[int | None, ...] = (None,)  # None is that of the real data

    @cached_property
    def key(self) -> str:
        return job_key("recovery", [job.key for job in self.jobs], self.sizes)

    def design(self, index: int) -> tuple[int, int | None]:
        """A data set's true model and size."""
        turn, size = divmod(index, len(self.sizes))
        return turn % len(self.jobs), self.sizes[size]

    def order(self, indices: range, timeout: float | None, whole: int = 0) -> Order:
        """`whole` is how many the run will come to ask for, if that is more."""
        limit = timeout and timeout * len(self.jobs)
        has_user_code = any(job.has_user_code for job in self.jobs)
        return Order(
            "recovery", self.key, _RECOVERY, self, indices, limit, has_user_code, range(whole)
        )
