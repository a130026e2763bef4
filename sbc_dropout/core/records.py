"""The records that studies, samplers and the engine pass to each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Data = dict[str, Array]
type Values = dict[str, Array]
type Shape = tuple[int, ...]


class Simulation(NamedTuple):
    truth: Values
    data: Data
    rejected: int = 0  # data sets that the study's rule threw away before this one
    # The deterministics that a generator gave.
    recorded: Mapping[str, Array] = {}


class Origin(NamedTuple):
    """Where a study's truths come from."""

    from_prior: bool = True  # and not from a posterior
    may_be_filtered: bool = False  # The user's code may have thrown some data sets away.
    datasets: int | None = None  # how many there are, if they are ready-made
    error: float = 0.0  # in SDs, of the mean of truths that are a sampler's draws


class Lengths(NamedTuple):
    chains: int
    warmup: int
    draws: int


class Tuning(NamedTuple):
    """One run of NUTS. The defaults are the library's own."""

    lengths: Lengths
    target_accept: float | None = None
    careful: bool = False  # it mends the library's starts and its steps for discrete parameters
    correlated: bool = False  # its metric learns correlations


class StanProgram(NamedTuple):
    name: str
    text: str  # with the files that it includes


@dataclass(frozen=True)
class Settings:
    """What an experiment asks of one approach. `None` leaves the choice to the sampler."""

    size: int | None = None
    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    thorough: bool = False  # its few fits are results in themselves, so its defaults are longer

    @property
    def identity(self) -> object:
        return self.size, self.chains, self.warmup, self.draws, self.options

    @property
    def has_lengths(self) -> bool:
        return (self.chains, self.warmup, self.draws) != (None, None, None)

    def lengths(self, chains: int, warmup: int, draws: int) -> Lengths:
        """The lengths that were set, and these defaults for the others."""
        return Lengths(
            self.chains or chains,
            warmup if self.warmup is None else self.warmup,
            self.draws or draws,
        )


class Posterior(NamedTuple):
    """Draws as arrays (chain, draw, ...), and what the sampler has to say of them."""

    draws: Mapping[str, Array]
    divergences: int | None = None
    notes: tuple[str, ...] = ()
    internal: tuple[str, ...] = ()  # draws beyond the study's parameters that must converge too
    # The draws are no Markov chain. Each "chain" is a separate run, so one alone has no R-hat.
    independent: bool = False
    # A bound on the ESS that the draws' order can't show, as after resampling.
    effective_draws: float = np.inf
    doubted: bool = False  # by which a reference withdraws from the paired comparison
    retried: bool = False  # its first run failed its diagnostics
    unconverged: bool = False  # for a reason that R-hat does not show
    diverging: Array | None = None  # (chain, draw), from samplers that tell

    @staticmethod
    def of_nuts(draws: Mapping[str, Array], diverging: Array) -> Posterior:
        return Posterior(draws, int(diverging.sum()), diverging=diverging.astype(bool))


class OwnRanks(NamedTuple):
    """What another calibration tool returns in place of a posterior: it simulates for itself."""

    ranks: dict[str, int]
    max_rank: int


class Fitter[Result](NamedTuple):
    """A sampler once everything is compiled. A fit depends on its data and seed alone."""

    fit: Callable[[Data, int], Result]
    # Used in place of `fit` where it is given.
    fit_many: Callable[[Sequence[Data], Sequence[int]], Sequence[Result]] | None = None
    batch: int = 1  # how many data sets `fit_many` likes at once
    conditions: tuple[str, ...] = ()  # sentences without which a verdict on it would mislead

    @staticmethod
    def of_batches[Each](
        fit_many: Callable[[Sequence[Data], Sequence[int]], Sequence[Each]], batch: int
    ) -> Fitter[Each]:
        """A lone fit is a batch too, so that it rounds as it would among others."""
        return Fitter(lambda data, seed: fit_many([data], [seed])[0], fit_many, batch)


def as_column(value: Any) -> Array:
    """A plain number stays one, since a model may use it as a size. So does a mapping, and a
    categorical, whose levels a model of the whole table needs."""
    if np.isscalar(value) or value is None or isinstance(value, Mapping):
        return cast(Array, value)
    return getattr(value, "array", value) if is_categorical(value) else np.asarray(value)


def is_categorical(column: object) -> bool:
    return str(getattr(column, "dtype", "")) == "category"


def plain(column: Array) -> Array:
    """As a function of the user's gets it."""
    return np.asarray(column) if is_categorical(column) else column


def merge_chains(draws: Mapping[str, Array]) -> Values:
    """(chain, draw, ...) as (draw, ...)."""
    return {name: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for name, x in draws.items()}


class Pointwise(NamedTuple):
    """Cross-validation, with one entry for each unit that is left out: a term, or a group."""

    elpd: Array
    pareto_k: Array  # before any refit
    p_loo: Array
    error: Array  # the elpd's Monte Carlo error
    refitted: Array  # its elpd is from a fit that did not see it
    counts: Array  # how many observations it stands for
    shared_error: float  # of the sum over the units that need no refit, which share their draws


class LogEvidence(NamedTuple):
    """The logarithm of a density's integral, with its Monte Carlo error."""

    value: float = np.nan
    error: float = np.nan
    withheld: str = ""  # why there is no value
    method: str = "bridge sampling"

    def over(self, other: LogEvidence) -> LogEvidence:
        """The ratio of two integrals."""
        error = float(np.hypot(self.error, other.error))
        withheld = self.withheld or other.withheld
        return LogEvidence(self.value - other.value, error, withheld, self.method)


# What the density check measures in each direction. Their order is part of the store's format.
STATISTICS = ("shift", "width", "stretch")


class Probe(NamedTuple):
    """A direction in which the density check steps, or a variable's directions pooled."""

    variable: str
    name: str
    # "marginal" is along its axis, where it has no ridge. Otherwise "ridge" is along that and
    # "conditional" along its axis. "turning" is along each data set's own ridge. "prior" is along
    # its axis, with the prior's terms alone.
    kind: str
    alignment: float | None  # the part of a shift in its parameter that shows; None if pooled

    @property
    def is_main(self) -> bool:
        return self.kind in ("marginal", "ridge", "turning") and self.alignment is not None


@dataclass(frozen=True)
class Tally:
    """What the density check found in a block of simulations."""

    simulations: int = 0
    left_out: int = 0  # as their density is not finite
    impossible: Mapping[str, int] = field(default_factory=dict)  # by parameter or term
    # (probe, statistic, 4): the count, and the sums of the values, their squares and their sizes
    sums: Array = field(default_factory=lambda: np.zeros((0, len(STATISTICS), 4)))
    gains: Mapping[str, float] = field(default_factory=dict)  # of `stats.gains`
    # The rest is the same in every block.
    probes: tuple[Probe, ...] = ()
    terms: Mapping[str, Sequence[str]] = field(default_factory=dict)  # that each variable enters
    prior: Sequence[str] = ()  # the terms that were tested apart
    cost: float = 1.0  # of a simulation, in numbers that the density reads
    # The deterministics that differ from the simulator's, with the shares in which they do.
    mismatched: Mapping[str, float] = field(default_factory=dict)
    error: float = 0.0  # this and the next are the study's Origin's
    may_be_filtered: bool = False
    unavailable: str = ""  # why there can be no check


class Progress(NamedTuple):
    done: int
    total: int
    seconds_left: float | None  # None until every job has been timed
    stage: str  # what to say until then
    remark: str = ""  # on work that is slow or stuck
    unit: str = "fits"
