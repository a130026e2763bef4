"""What the engine knows of any subject: a study that simulates, and adapters that fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Data = dict[str, Any]
type Values = dict[str, Array]

# The note by which a reference posterior withdraws from the paired comparison.
DOUBTED = "doubted its own result"


class ShownAsTable:
    """Results that show as their `headline` DataFrame, in a terminal or a notebook."""

    @property
    def headline(self) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.headline.to_string()

    def _repr_html_(self) -> str:
        return self.headline.to_html()


class Simulation(NamedTuple):
    truth: Values
    data: Data
    rejected: int = 0  # data sets that the study's rule threw away before this one


class Study(Protocol):
    """Draws parameters, simulates data from them and computes test quantities."""

    @property
    def identity(self) -> Any:
        """JSON-like values that change whenever the simulations or the quantities would."""

    @property
    def discrete(self) -> frozenset[str]:
        """The parameters whose draws may rightly be constant."""

    def simulate(self, index: int, rng: np.random.Generator, size: int | None) -> Simulation:
        """Simulation `index`. With a `size`, a random subsample of that same data set."""

    def derive(self, values: Values, data: Data) -> Values:
        """The test quantities other than the parameters. Every array's first axis is the draw."""

    def sketch(self, data: Data) -> dict[str, Array]:
        """Samples whose histograms show what a data set looks like, by axis label."""


@dataclass(frozen=True)
class Settings:
    """What an experiment asks of one approach. `None` leaves the choice to the adapter."""

    size: int | None = None
    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def lengths(self, chains: int, warmup: int, draws: int) -> tuple[int, int, int]:
        """Chains, warm-up and draws, with the adapter's defaults where none is set."""
        return (
            self.chains or chains,
            warmup if self.warmup is None else self.warmup,
            self.draws or draws,
        )


class Posterior(NamedTuple):
    """Draws as arrays (chain, draw, ...), and what the sampler has to say of them."""

    draws: Mapping[str, Any]
    divergences: int | None = None
    notes: tuple[str, ...] = ()
    internal: tuple[str, ...] = ()  # draws beyond the study's parameters that must converge too


class OwnRanks(NamedTuple):
    """What another calibration tool returns in place of a posterior: it simulates for itself."""

    ranks: dict[str, int]
    max_rank: int


class Fitter(NamedTuple):
    """What an adapter's `prepare(study, settings)` returns once everything is compiled."""

    fit: Callable[[Data, int], Any]  # a Posterior, or OwnRanks
    # Used in place of `fit` where it is given.
    fit_many: Callable[[Sequence[Data], Sequence[int]], Sequence[Posterior]] | None = None
    batch: int = 1  # how many data sets `fit_many` likes at once
