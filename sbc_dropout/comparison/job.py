"""A model's fits to real data, as a job for the engine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from sbc_dropout.core.records import Array, Data, Fitter, Posterior, Settings, Values
from sbc_dropout.engine.code import Builtin
from sbc_dropout.engine.orders import Order
from sbc_dropout.engine.software import job_key, source_digest

_RUNNER = Builtin("sbc_dropout.comparison.runner", "ComparisonRunner")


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


class Candidate(Protocol):
    """A model and its data sets, inside a worker."""

    discrete: tuple[str, ...]
    log_effects: tuple[str, ...]
    labels: dict[str, str]

    def compile(self, settings: Settings) -> Fitter[Posterior]: ...

    def data(self, index: int) -> Data: ...

    def log_density(self, values: Values, data: Data) -> float:
        """Of one draw and the data."""

    def assess(self, posterior: Posterior, data: Data, rng: np.random.Generator) -> Assessment: ...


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

    @cached_property
    def key(self) -> str:
        parts = self.seed, self.label, self.candidate, self.arguments, self.settings
        return job_key(*parts, source_digest())

    def load(self) -> Candidate:
        make: Callable[..., Candidate] = self.candidate.load()
        return make(*self.arguments)

    def order(self, indices: range, timeout: float | None) -> Order:
        return Order(self.label, self.key, _RUNNER, self, indices, timeout, self.has_user_code)
